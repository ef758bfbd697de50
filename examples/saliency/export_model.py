"""Exports a classifier of timm to a folder that the example `saliency` reads.

python export_model.py timm/resnet18.a1_in1k exported
"""

import argparse
import json
from pathlib import Path

import timm
import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a name on huggingface.co, or a folder")
parser.add_argument("folder", type=Path)
options = parser.parse_args()

source = "local-dir" if Path(options.model).is_dir() else "hf-hub"
model = timm.create_model(f"{source}:{options.model}", pretrained=True).eval()
settings = model.pretrained_cfg
options.folder.mkdir(parents=True, exist_ok=True)
torch.onnx.export(
    model,
    (torch.zeros(2, *settings["input_size"]),),
    options.folder / "model.onnx",
    input_names=["image"],
    output_names=["logits"],
    dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
    dynamo=False,
)

names = {}
if subset := timm.data.infer_imagenet_subset(model):
    classes = timm.data.ImageNetInfo(subset)
    names = {i: classes.index_to_description(i) for i in range(classes.num_classes())}
(options.folder / "config.json").write_text(json.dumps({"id2label": names}))
(options.folder / "preprocessor_config.json").write_text(
    json.dumps({"image_mean": settings["mean"], "image_std": settings["std"]})
)

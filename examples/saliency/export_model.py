"""Exports a classifier of timm to a folder that the example `saliency` reads.

python export_model.py timm/resnet18.a1_in1k exported
"""

import argparse
import json
import warnings
from pathlib import Path

import timm
import torch


def load(name_or_folder: str) -> torch.nn.Module:
    source = "local-dir" if Path(name_or_folder).is_dir() else "hf-hub"
    return timm.create_model(f"{source}:{name_or_folder}", pretrained=True).eval()


def export(
    model: torch.nn.Module, folder: Path, *, folds_batch_norm: bool = True
) -> Path:
    """Gives the path of the ONNX file."""
    settings = model.pretrained_cfg
    folder.mkdir(parents=True, exist_ok=True)
    # The newer exporter would need one more package.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            model,
            (torch.zeros(2, *settings["input_size"]),),
            folder / "model.onnx",
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
            do_constant_folding=folds_batch_norm,
            dynamo=False,
        )
    names = {}
    if subset := timm.data.infer_imagenet_subset(model):
        info = timm.data.ImageNetInfo(subset)
        names = {i: info.index_to_description(i) for i in range(info.num_classes())}
    (folder / "config.json").write_text(json.dumps({"id2label": names}))
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": settings["mean"], "image_std": settings["std"]})
    )
    return folder / "model.onnx"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on huggingface.co, or a folder")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    export(load(options.model), options.folder)


if __name__ == "__main__":
    main()

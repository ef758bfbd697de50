"""Compares two ONNX models with onnxruntime, and a ResNet's gradients with PyTorch.

    ninja -C build tests/onnx-probe
    python tests/models/check_onnx_models.py build/tests/onnx-probe

It needs torch, onnx, onnxruntime, safetensors and huggingface_hub. It fetches MiniLM
and ResNet-18 unless given folders. It exits with 1 if a check fails, and 77 if it
cannot fetch a model.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import huggingface_hub
import safetensors.torch
import torch
from torch import nn

# isort: split
# It would load the system's C++ library, which may be too old for a conda PyTorch.
import onnxruntime

TOLERANCE = 1e-4
CANNOT_FETCH = 77

Named = dict[str, torch.Tensor]


def fetch(model: str, file: str) -> Path:
    if Path(model).is_dir():
        return Path(model) / file
    try:
        return Path(huggingface_hub.hf_hub_download(model, file))
    except Exception as error:
        print(f"Cannot fetch {model} from huggingface.co, so nothing was checked:")
        print(error)
        sys.exit(CANNOT_FETCH)


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (y + self.downsample(x)).relu()


def resnet18(weights: Path) -> nn.Module:
    """The layers have timm's names, and export to the graph that timm's do."""
    model = nn.Sequential()
    model.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
    model.bn1 = nn.BatchNorm2d(64)
    model.act1 = nn.ReLU()
    model.maxpool = nn.MaxPool2d(3, 2, 1)
    for i, width in enumerate([64, 128, 256, 512], 1):
        blocks = Block(max(width // 2, 64), width), Block(width, width)
        model.add_module(f"layer{i}", nn.Sequential(*blocks))
    model.global_pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model.fc = nn.Linear(512, 1000)
    model.load_state_dict(safetensors.torch.load_file(weights))
    return model.eval()


def export(model: nn.Module, path: Path, *, folds_batch_norm: bool) -> Path:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            (torch.zeros(2, 3, 224, 224),),
            path,
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
            do_constant_folding=folds_batch_norm,
            dynamo=False,
        )
    return path


def sentences(batch: int, length: int) -> Named:
    """Random tokens, of which the later rows have more and more padding."""
    lengths = length - torch.arange(batch) * (length // batch)
    return {
        "input_ids": torch.randint(30522, (batch, length)),
        "attention_mask": (torch.arange(length) < lengths[:, None]).long(),
        "token_type_ids": torch.randint(2, (batch, length)),
    }


class Checker:
    def __init__(self, program: str, scratch: Path) -> None:
        self.program = program
        self.scratch = scratch
        self.has_failed = False

    def report(self, what: str, error: float) -> None:
        passes = error <= TOLERANCE
        self.has_failed |= not passes
        print(f"  {what:44} {error:8.1e}  {'ok' if passes else 'FAILED'}", flush=True)

    def compare(self, what: str, ours: torch.Tensor, theirs: torch.Tensor) -> None:
        fits = ours.shape == theirs.shape
        self.report(what, float((ours - theirs).abs().max() if fits else "inf"))

    def check_outputs(self, model: Path, cases: list[Named]) -> Named:
        """Gives all the results of the probe."""
        paths = [self.scratch / f"{i}.safetensors" for i in range(len(cases))]
        for case, path in zip(cases, paths, strict=True):
            safetensors.torch.save_file(case, path)
        results = self.scratch / "results.safetensors"
        subprocess.run([self.program, model, results, *paths], check=True)
        ours: Named = safetensors.torch.load_file(results)
        session = onnxruntime.InferenceSession(model)
        output = session.get_outputs()[0].name
        for i, case in enumerate(cases):
            feed = {x.name: case[x.name].numpy() for x in session.get_inputs()}
            theirs = torch.from_numpy(session.run([output], feed)[0])
            for mode in ("eager", "traced"):
                what = f"{output} {list(theirs.shape)}, {mode}"
                self.compare(what, ours[f"{i}.{mode}.{output}"], theirs)
        halved = ours[f"halved.traced.{output}"], ours[f"halved.eager.{output}"]
        self.compare("traced against eager, after an assignment", *halved)
        return ours

    def check_gradients(
        self, model: nn.Module, cases: list[Named], ours: Named
    ) -> None:
        """An error is relative to the largest entry of PyTorch's, in float64.

        In float32, rounding puts some Relu on the other side of its kink for some
        pictures, even in PyTorch. A fault would show in every picture, so the
        least error counts.
        """
        by_input, by_weights = [], []
        for i, case in enumerate(cases):
            tensors = {"image": case["image"].double().requires_grad_()}
            tensors.update(model.double().named_parameters())
            loss = (model(tensors["image"]) * case["cotangent"]).sum()
            gradients = torch.autograd.grad(loss, list(tensors.values()))
            errors = [
                (ours[f"{i}.gradient.{name}"] - exact).abs().max() / exact.abs().max()
                for name, exact in zip(tensors, gradients, strict=True)
            ]
            by_input.append(errors[0])
            by_weights.append(torch.stack(errors[1:]).max())
        self.report("gradient by the input", float(torch.stack(by_input).min()))
        self.report("gradients by the weights", float(torch.stack(by_weights).min()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--minilm", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--resnet", default="timm/resnet18.a1_in1k")
    parser.add_argument("--keep", type=Path, help="a folder for the ONNX files")
    options = parser.parse_args()
    minilm = fetch(options.minilm, "onnx/model.onnx")
    resnet = resnet18(fetch(options.resnet, "model.safetensors"))
    torch.manual_seed(0)

    with tempfile.TemporaryDirectory() as scratch:
        checker = Checker(options.program, Path(scratch))
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if options.keep:
            shutil.copyfile(minilm, folder / "minilm.onnx")

        print("MiniLM")
        sizes = [(1, 1), (1, 16), (3, 37), (8, 128)]
        checker.check_outputs(minilm, [sentences(*size) for size in sizes])

        print("ResNet-18")
        path = export(resnet, folder / "resnet18.onnx", folds_batch_norm=True)
        images = [{"image": torch.randn(n, 3, 224, 224)} for n in (1, 3, 8)]
        checker.check_outputs(path, images)

        print("ResNet-18, with its batch normalisations")
        path = export(resnet, folder / "resnet18-bn.onnx", folds_batch_norm=False)
        images = [
            {"image": torch.randn(1, 3, 224, 224), "cotangent": torch.randn(1, 1000)}
            for _ in range(4)
        ]
        checker.check_gradients(resnet, images, checker.check_outputs(path, images))
    return int(checker.has_failed)


if __name__ == "__main__":
    sys.exit(main())

"""Compares two ONNX models with onnxruntime, and a ResNet's gradients with PyTorch.

    ninja -C build tests/onnx-probe
    python tests/models/check_onnx_models.py build/tests/onnx-probe

It needs timm, onnx and onnxruntime. It fetches MiniLM and ResNet-18 unless given
folders. With --saliency it also runs that example. It exits with 1 if a check fails,
and 77 if it cannot fetch a model.
"""

import argparse
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import huggingface_hub
import safetensors.torch
import torch
from PIL import ExifTags, Image, ImageChops, ImageOps
from torch import nn

# isort: split
# They would load the system's C++ library, which may be too old for a conda PyTorch.
import onnx
import onnxruntime

EXPORTER = Path(__file__).parents[2] / "examples/saliency/export_model.py"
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


def expose_relus(path: Path) -> list[str]:
    """Makes the result of each Relu an output too, and gives their names in order."""
    model = onnx.load(path)
    names = [node.output[0] for node in model.graph.node if node.op_type == "Relu"]
    model.graph.output.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 4)
        for name in names
    )
    onnx.save(model, path)
    return names


def relative_error(ours: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    return ((ours - exact).abs().max() / exact.abs().max()).detach()


def run_with_activations(
    model: nn.Module, image: torch.Tensor, activations: list[torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Makes each Relu give the next of the activations, with the slope that goes
    with it. Gives the logits, and the most that an activation had to change.
    """
    remaining = iter(activations)
    errors = []

    def replace(_: nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        x, given = inputs[0], next(remaining)
        errors.append(relative_error(given, x.relu()))
        return given + (x - x.detach())

    relus = [layer for layer in model.modules() if isinstance(layer, nn.ReLU)]
    hooks = [relu.register_forward_pre_hook(replace) for relu in relus]
    logits = model(image)
    for hook in hooks:
        hook.remove()
    return logits, torch.stack(errors).max()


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
        self, model: nn.Module, cases: list[Named], ours: Named, relus: list[str]
    ) -> None:
        """An error is relative to the largest entry of PyTorch's, in float64.

        In float32, rounding puts a few of the two million Relus on the other side
        of their kinks, in PyTorch too, and the gradient jumps there. So PyTorch
        takes the sides that tapeflow took, and the activations are compared too.
        """
        for i, case in enumerate(cases):
            tensors = {"image": case["image"].double().requires_grad_()}
            tensors.update(model.double().named_parameters())
            activations = [ours[f"{i}.primal.{name}"] for name in relus]
            logits, change = run_with_activations(model, tensors["image"], activations)
            loss = (logits * case["cotangent"]).sum()
            gradients = torch.autograd.grad(loss, list(tensors.values()))
            errors = [
                relative_error(ours[f"{i}.gradient.{name}"], exact)
                for name, exact in zip(tensors, gradients, strict=True)
            ]
            self.report(f"picture {i}, activations", float(change))
            self.report(f"picture {i}, gradient by the input", float(errors[0]))
            by_weights = torch.stack(errors[1:]).max()
            self.report(f"picture {i}, gradients by the weights", float(by_weights))

    def check_saliency(self, program: Path, model: Path) -> None:
        """The example must draw a JPEG as it does Pillow's upright copy of it."""
        picture = Image.effect_mandelbrot((96, 64), (-2, -0.5, 0.5, 1), 30)

        def draw(file: Path) -> Image.Image:
            output = self.scratch / "saliency.png"
            options = ["--model", str(model), "--samples", "1", "--output", str(output)]
            subprocess.run([program, file, *options], check=True, capture_output=True)
            drawn = Image.open(output).convert("L")
            return drawn.crop((0, 0, drawn.height, drawn.height))

        jpeg, png = self.scratch / "turned.jpg", self.scratch / "upright.png"
        for orientation in range(1, 9):
            exif = Image.Exif()
            exif.endian = "<>"[orientation % 2]
            exif[ExifTags.Base.Orientation] = orientation
            picture.save(jpeg, exif=exif)
            ImageOps.exif_transpose(Image.open(jpeg)).save(png)
            most = ImageChops.difference(draw(jpeg), draw(png)).getextrema()[1]
            self.report(f"a JPEG of orientation {orientation}", most / 255)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--minilm", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--resnet", default="timm/resnet18.a1_in1k")
    parser.add_argument("--keep", type=Path, help="a folder for the ONNX files")
    parser.add_argument("--saliency", type=Path, help="the example's program")
    options = parser.parse_args()
    minilm = fetch(options.minilm, "onnx/model.onnx")
    fetch(options.resnet, "config.json")
    exporter = runpy.run_path(str(EXPORTER))
    resnet = exporter["load"](str(fetch(options.resnet, "model.safetensors").parent))
    torch.manual_seed(0)

    with tempfile.TemporaryDirectory() as scratch:
        checker = Checker(options.program, Path(scratch))
        exported = exporter["export"](resnet, checker.scratch / "resnet18")
        if options.keep:
            options.keep.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(minilm, options.keep / "minilm.onnx")
            shutil.copyfile(exported, options.keep / "resnet18.onnx")

        print("MiniLM")
        sizes = [(1, 1), (1, 16), (3, 37), (8, 128)]
        checker.check_outputs(minilm, [sentences(*size) for size in sizes])

        print("ResNet-18")
        images = [{"image": torch.randn(n, 3, 224, 224)} for n in (1, 3, 8)]
        checker.check_outputs(exported, images)
        if options.saliency:
            checker.check_saliency(options.saliency, exported.parent)

        print("ResNet-18, with its batch normalisations")
        path = exporter["export"](resnet, checker.scratch, folds_batch_norm=False)
        relus = expose_relus(path)
        images = [
            {"image": torch.randn(1, 3, 224, 224), "cotangent": torch.randn(1, 1000)}
            for _ in range(4)
        ]
        ours = checker.check_outputs(path, images)
        checker.check_gradients(resnet, images, ours, relus)
    return int(checker.has_failed)


if __name__ == "__main__":
    sys.exit(main())

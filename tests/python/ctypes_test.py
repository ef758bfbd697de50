"""Drives the C API from Python, beside NumPy and PyTorch.

usage: ctypes_test.py PATH/TO/libtapeflow.so [UNITTEST_ARGUMENT...]
"""

import sys
import tempfile
import unittest
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from c_binding import Library, TapeflowError, Tensor
from safetensors.torch import load_file, save_file
from torch.nn import functional

tf: Library

DTYPES = ["bool", "uint8", "int32", "int64", "float32", "float64"]
DTYPES += ["complex64", "complex128", "float16"]


class DLPackTest(unittest.TestCase):
    def test_numpy_shares_memory_both_ways(self) -> None:
        for dtype in DTYPES:
            whole = (np.arange(24) % 5).astype(dtype).reshape(4, 6)
            for view in whole, whole.T, whole[1:, 1::2], whole[2, 3, ...]:
                for versioned in False, True:
                    back = np.from_dlpack(tf.from_dlpack(view, versioned))
                    np.testing.assert_array_equal(back, view, strict=True)
                    self.assertEqual(back.ctypes.data, view.ctypes.data)
                    self.assertFalse(back.flags.writeable)

    def test_pytorch_shares_memory_both_ways(self) -> None:
        for dtype in [*DTYPES, "bfloat16"]:
            whole = (torch.arange(24) % 5).to(getattr(torch, dtype)).reshape(4, 6)
            for view in whole, whole.T, whole[1:, 1::2], whole[1].expand(3, 6):
                for versioned in False, True:
                    tensor = tf.from_dlpack(view, versioned)
                    back = torch.from_dlpack(tensor.capsule(versioned))
                    torch.testing.assert_close(back, view, rtol=0, atol=0)
                    self.assertEqual(back.data_ptr(), view.data_ptr())

    def test_ops_honour_strides(self) -> None:
        x = np.arange(24.0).reshape(4, 6)[::-1, 1::2].T
        result = tf.run("Sum", tf.run("Square", tf.from_dlpack(x)), axes=[1])
        self.assertEqual(torch.from_dlpack(result).tolist(), (x * x).sum(1).tolist())

    def test_last_user_releases_the_array_once(self) -> None:
        array = np.ones(3)
        references = sys.getrefcount(array)
        tensor = tf.from_dlpack(array)
        in_pytorch = torch.from_dlpack(tensor)
        del tensor
        self.assertEqual(sys.getrefcount(array), references + 1)
        del in_pytorch
        self.assertEqual(sys.getrefcount(array), references)

    def test_refused_array_is_released(self) -> None:
        array = np.ones(3, np.uint16)
        references = sys.getrefcount(array)
        with self.assertRaisesRegex(TapeflowError, "FromDLPack"):
            tf.from_dlpack(array)
        self.assertEqual(sys.getrefcount(array), references)


class AttributesTest(unittest.TestCase):
    def setUp(self) -> None:
        torch.manual_seed(0)

    def check(self, expected: Any, name: str, *inputs: Any, **attributes: Any) -> None:
        with self.subTest(name):
            ours = tf.run(name, *map(tf.from_dlpack, inputs), **attributes)
            torch.testing.assert_close(torch.from_dlpack(ours), expected)

    def test_along_axes(self) -> None:
        x = torch.randn(3, 5, dtype=torch.float64)
        self.check(x.var(0, correction=1), "Variance", x, axes=[0], ddof=1)
        self.check(x.norm(3, 1, True), "Norm", x, axes=[1], keep_dims=True, order=3.0)
        self.check(x.argmax(0, True), "ArgMax", x, axis=0, keep_dims=True)
        self.check(x.sort(descending=True).values, "Sort", x, descending=True)
        self.check(x.softmax(-1), "Softmax", x)
        self.check(x[:, 1:4:2], "Slice", x, axis=1, start=1, stop=4, step=2)
        self.check(x.roll(2, 1), "Roll", x, shift=2, axis=1)
        self.check(functional.pad(x, (2, 3, 0, 1)), "Pad", x, widths=[0, 1, 2, 3])

    def test_windows(self) -> None:
        x, kernel = torch.randn(2, 4, 9, 8), torch.randn(6, 2, 3, 2)
        options = {"stride": [2, 1], "padding": [1], "dilation": [1, 2], "groups": 2}
        # tapeflow has channels last.
        images, filters = x.permute(0, 2, 3, 1), kernel.permute(2, 3, 1, 0)
        convolved = functional.conv2d(x, kernel, **options).permute(0, 2, 3, 1)
        self.check(convolved, "Conv2D", images, filters, **options)
        pooled = functional.max_pool2d(x, (3, 2), padding=(1, 0)).permute(0, 2, 3, 1)
        self.check(pooled, "MaxPool2D", images, window=[3, 2], padding=[1, 0])


def new_model() -> Any:
    layers = torch.nn.Linear(4, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3)
    return torch.nn.Sequential(*layers)


def predict(weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
    """What new_model computes, from the tensors of its state_dict."""

    def linear(layer: int, h: Tensor) -> Tensor:
        product = tf.run("MatMul", h, weights[f"{layer}.weight"], transpose_b=True)
        return tf.run("Add", product, weights[f"{layer}.bias"])

    return linear(2, tf.run("Tanh", linear(0, x)))


class ModelTest(unittest.TestCase):
    def setUp(self) -> None:
        torch.manual_seed(0)
        self.model = new_model()
        self.x = torch.randn(128, 4)
        self.labels = self.x[:, :3].argmax(1)
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.path = Path(directory.name, "weights.safetensors")

    def pytorch_loss(self) -> Any:
        return functional.cross_entropy(self.model(self.x), self.labels)

    def copy_of_weights(self) -> dict[str, Tensor]:
        state = self.model.state_dict()
        return {name: tf.from_dlpack(value.clone()) for name, value in state.items()}

    def gradients(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        sources = list(weights.values())
        with tf.tape(sources) as tape:
            logits = predict(weights, tf.from_dlpack(self.x))
            losses = tf.run("SoftmaxCrossEntropy", logits, tf.from_dlpack(self.labels))
            gradients = tf.gradient(tape, tf.run("Mean", losses), sources)
        return dict(zip(weights, gradients, strict=True))

    def assert_trained_and_same(self, weights: Mapping[str, Tensor]) -> None:
        self.assertLess(self.pytorch_loss().item(), 0.2)
        unseen = torch.randn(32, 4)
        ours = torch.from_dlpack(predict(weights, tf.from_dlpack(unseen)))
        torch.testing.assert_close(ours, self.model(unseen))

    def test_gradient_is_that_of_pytorch(self) -> None:
        ours = self.gradients(self.copy_of_weights())
        self.pytorch_loss().backward()
        torch.testing.assert_close(
            {name: torch.from_dlpack(gradient) for name, gradient in ours.items()},
            {name: weight.grad for name, weight in self.model.named_parameters()},
            rtol=1e-5,
            atol=1e-7,
        )

    def test_weights_trained_in_pytorch(self) -> None:
        optimizer = torch.optim.SGD(self.model.parameters(), lr=0.5)
        for _ in range(100):
            optimizer.zero_grad()
            self.pytorch_loss().backward()
            optimizer.step()
        save_file(self.model.state_dict(), self.path)
        self.assert_trained_and_same(tf.load_all(self.path))

    def test_weights_trained_in_tapeflow(self) -> None:
        weights = self.copy_of_weights()
        rate = tf.from_dlpack(torch.tensor(0.5))
        for _ in range(100):
            weights = {
                name: tf.run("Sub", weights[name], tf.run("Mul", rate, gradient))
                for name, gradient in self.gradients(weights).items()
            }
        tf.save_all(weights, self.path)
        self.model.load_state_dict(load_file(self.path))
        self.assert_trained_and_same(weights)

    def test_error_reaches_python(self) -> None:
        x = tf.from_dlpack(self.x)
        with self.assertRaisesRegex(TapeflowError, r"MatMul: .*\[128, 4\]"):
            tf.run("MatMul", x, x)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    tf = Library(Path(sys.argv.pop(1)))
    unittest.main()

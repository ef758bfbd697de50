"""The part of <tapeflow/c_api.h> that the tests use, through ctypes."""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p, py_object
from pathlib import Path
from typing import Any

_POINTER = c_void_p
# The result, then the parameters before the status.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "context_new": (_POINTER, _POINTER),
    "from_dlpack": (_POINTER, _POINTER, _POINTER),
    "from_dlpack_versioned": (_POINTER, _POINTER, _POINTER),
    "list_append": (c_int32, _POINTER, c_char_p, _POINTER),
    "list_get": (_POINTER, _POINTER, c_size_t),
    "list_name": (c_char_p, _POINTER, c_size_t),
    "list_new": (_POINTER,),
    "load_all": (_POINTER, _POINTER, c_char_p),
    "op_add_input": (c_int32, _POINTER, _POINTER),
    "op_new": (_POINTER, _POINTER, c_char_p),
    "op_run": (_POINTER, _POINTER),
    "op_set_bool": (c_int32, _POINTER, c_char_p, c_int32),
    "op_set_double": (c_int32, _POINTER, c_char_p, c_double),
    "op_set_int": (c_int32, _POINTER, c_char_p, c_int64),
    "op_set_ints": (c_int32, _POINTER, c_char_p, _POINTER, c_size_t),
    "save_all": (c_int32, _POINTER, c_char_p),
    "tape_gradient": (_POINTER, *[_POINTER] * 3, c_size_t, _POINTER, c_size_t),
    "tape_new": (_POINTER, c_int32),
    "tape_watch": (c_int32, _POINTER, _POINTER),
    "tensor_share": (_POINTER, _POINTER),
    "to_dlpack": (_POINTER, _POINTER),
    "to_dlpack_versioned": (_POINTER, _POINTER),
}


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_new_capsule = _python_function(
    "PyCapsule_New", py_object, _POINTER, c_char_p, _POINTER
)
_open_capsule = _python_function("PyCapsule_GetPointer", _POINTER, py_object, c_char_p)
_name_capsule = _python_function("PyCapsule_SetName", c_int32, py_object, c_char_p)

# A capsule keeps only a pointer to its name, so these must stay alive.
_FRESH = {False: b"dltensor", True: b"dltensor_versioned"}
_USED = {False: b"used_dltensor", True: b"used_dltensor_versioned"}
_CPU = (1, 0)


class TapeflowError(Exception):
    """A status other than TAPEFLOW_OK."""


class Tensor:
    """Owns a handle. NumPy's and PyTorch's from_dlpack accept it."""

    def __init__(self, library: "Library", handle: int) -> None:
        self._library = library
        self.handle = handle

    def __del__(self) -> None:
        self._library.delete("tensor", self.handle)

    def capsule(self, versioned: bool) -> object:
        """It has no destructor, so it must be consumed."""
        export = "to_dlpack_versioned" if versioned else "to_dlpack"
        managed = self._library.call(export, self.handle)
        return _new_capsule(managed, _FRESH[versioned], None)

    def __dlpack__(self, max_version: object = None, **_: object) -> object:
        return self.capsule(versioned=max_version is not None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU


class Library:
    """The shared library, with a status and a context."""

    def __init__(self, path: Path) -> None:
        self._c = ctypes.CDLL(str(path.resolve()))
        for name, (result, *parameters) in _SIGNATURES.items():
            function = self._c_function(name)
            function.restype = result
            function.argtypes = [*parameters, _POINTER]
        self._c.tapeflow_status_new.restype = _POINTER
        self._c.tapeflow_status_message.restype = c_char_p
        self._c.tapeflow_list_size.restype = c_size_t
        self._status = _POINTER(self._c.tapeflow_status_new())
        self._context = self.call("context_new", None)

    def _c_function(self, name: str) -> Any:
        return getattr(self._c, f"tapeflow_{name}")

    def call(self, name: str, *arguments: object) -> Any:
        result = self._c_function(name)(*arguments, self._status)
        if self._c.tapeflow_status_code(self._status) != 0:
            raise TapeflowError(self._c.tapeflow_status_message(self._status).decode())
        return result

    def delete(self, kind: str, handle: int) -> None:
        self._c_function(f"{kind}_delete")(_POINTER(handle))

    @contextmanager
    def _owning(self, kind: str, handle: int) -> Iterator[int]:
        try:
            yield handle
        finally:
            self.delete(kind, handle)

    def _take_list(self, handle: int) -> list[tuple[str, Tensor]]:
        with self._owning("list", handle):
            entries = []
            for i in range(self._c.tapeflow_list_size(_POINTER(handle))):
                shared = self.call("tensor_share", self.call("list_get", handle, i))
                name = self.call("list_name", handle, i).decode()
                entries.append((name, Tensor(self, shared)))
            return entries

    def from_dlpack(self, array: Any, versioned: bool = True) -> Tensor:
        capsule = array.__dlpack__(max_version=(1, 0) if versioned else None)
        managed = _open_capsule(capsule, _FRESH[versioned])
        _name_capsule(capsule, _USED[versioned])
        function = "from_dlpack_versioned" if versioned else "from_dlpack"
        return Tensor(self, self.call(function, self._context, managed))

    def run(
        self, name: str, *inputs: Tensor, **attributes: float | list[int]
    ) -> Tensor:
        with self._owning(
            "op", self.call("op_new", self._context, name.encode())
        ) as op:
            for tensor in inputs:
                self.call("op_add_input", op, tensor.handle)
            for key, value in attributes.items():
                if isinstance(value, bool):
                    self.call("op_set_bool", op, key.encode(), value)
                elif isinstance(value, int):
                    self.call("op_set_int", op, key.encode(), value)
                elif isinstance(value, float):
                    self.call("op_set_double", op, key.encode(), value)
                else:
                    values = (c_int64 * len(value))(*value)
                    self.call("op_set_ints", op, key.encode(), values, len(value))
            [(_, output)] = self._take_list(self.call("op_run", op))
            return output

    @contextmanager
    def tape(self, watched: Sequence[Tensor]) -> Iterator[int]:
        with self._owning("tape", self.call("tape_new", False)) as tape:
            for tensor in watched:
                self.call("tape_watch", tape, tensor.handle)
            yield tape

    def gradient(self, tape: int, y: Tensor, xs: Sequence[Tensor]) -> list[Tensor]:
        targets = (_POINTER * 1)(y.handle)
        sources = (_POINTER * len(xs))(*(x.handle for x in xs))
        result = self.call("tape_gradient", tape, targets, None, 1, sources, len(xs))
        return [tensor for _, tensor in self._take_list(result)]

    def load_all(self, path: Path) -> dict[str, Tensor]:
        return dict(self._take_list(self.call("load_all", self._context, bytes(path))))

    def save_all(self, tensors: Mapping[str, Tensor], path: Path) -> None:
        with self._owning("list", self.call("list_new")) as named:
            for name, tensor in tensors.items():
                self.call("list_append", named, name.encode(), tensor.handle)
            self.call("save_all", named, bytes(path))

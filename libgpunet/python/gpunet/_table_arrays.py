"""Turns what users index a table with into memory, and makes results of the same kind.

NumPy and PyTorch are imported only by a program that gives or asks for their arrays.
"""

import contextlib
import importlib
import sys
from typing import Any

from .buffers import Stream, stream_address

# A NumPy array or a torch.Tensor. Where it is an input, also whatever NumPy makes an array of.
Array = Any

STREAM_LEGACY = 1  # cudaStreamLegacy


def is_tensor(array: Array) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(array, torch.Tensor)


def dtype_name(dtype: object) -> str:
    if isinstance(dtype, type):
        dtype = importlib.import_module("numpy").dtype(dtype)
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def numpy_dtype(name: str) -> Any:
    if name != "bfloat16":
        return name
    try:
        return importlib.import_module("ml_dtypes").bfloat16
    except ImportError:
        raise TypeError("NumPy has no bfloat16: use tensors, or install ml_dtypes") from None


def as_array(values: Array) -> Array:
    return (
        values.detach() if is_tensor(values) else importlib.import_module("numpy").asarray(values)
    )


def converted(array: Array, dtype: str) -> Array:
    """Contiguous and of this type, and the same memory if it already is."""
    if is_tensor(array):
        return array.to(getattr(sys.modules["torch"], dtype)).contiguous()
    return sys.modules["numpy"].require(array, numpy_dtype(dtype), "CA")


def converted_rows(rows: Array, dtype: str) -> Array:
    """The same, but int8 must hold each value. Checking rows on a GPU would wait for it."""
    result = converted(rows, dtype)
    if dtype == "int8" and rows.dtype != result.dtype and not getattr(rows, "is_cuda", False):
        given = converted(rows, "float64")
        if (changed := given != result).any():
            raise ValueError(f"int8 cannot hold the value {float(given[changed][0]):g}")
    return result


def working_on(stream: Stream | None) -> contextlib.AbstractContextManager[object]:
    """Puts PyTorch's conversions and allocations on the stream whose operation will use them.

    On another, the operation could start before a conversion has ended, or write to memory that
    the allocator has taken from a tensor whose kernels are still to run.
    """
    torch = sys.modules.get("torch")
    if stream is None or not torch or not torch.cuda.is_available():
        return contextlib.nullcontext()
    address = stream_address(stream)
    if not isinstance(stream, torch.cuda.Stream):
        is_legacy = address in (0, STREAM_LEGACY)
        stream = torch.cuda.default_stream() if is_legacy else torch.cuda.ExternalStream(address)
    scope: contextlib.AbstractContextManager[object] = torch.cuda.stream(stream)
    return scope


def on_host(array: Array) -> Array:
    return array.cpu() if is_tensor(array) else array


def is_id_tensor(ids: Array) -> bool:
    """A contiguous tensor of int64, which needs no conversion."""
    if not (torch := sys.modules.get("torch")) or type(ids) is not torch.Tensor:
        return False
    return bool(ids.dtype is torch.int64 and ids.layout is torch.strided and ids.is_contiguous())


def integers(values: Array, name: str, dtype: str = "int64") -> Array:
    """Unsigned 64-bit ids keep their bits."""
    if dtype == "int64" and is_id_tensor(values):
        return values
    array = as_array(values)
    given = dtype_name(array.dtype)
    if 0 not in array.shape and not given.startswith(("int", "uint")):
        raise TypeError(f"{name} must be integers, not {given}")
    return converted(array, dtype)


def is_plain_id_list(ids: Array) -> bool:
    """One contiguous axis of int64 in host memory, which needs no conversion and no more checks."""
    if is_id_tensor(ids):
        return bool(ids.is_cpu and ids.ndim == 1 and not ids.is_neg())
    if (numpy := sys.modules.get("numpy")) and type(ids) is numpy.ndarray:
        flags = ids.flags
        return bool(ids.dtype == "int64" and ids.ndim == 1 and flags.c_contiguous and flags.aligned)
    return False


def host_address(array: Array) -> int:
    return int(array.data_ptr() if is_tensor(array) else array.__array_interface__["data"][0])


def empty_like(model: Array, shape: tuple[int, ...], dtype: str, device: object = None) -> Array:
    """A tensor if `model` is one or if there is a device, and otherwise a NumPy array."""
    if device is None and not is_tensor(model):
        return sys.modules["numpy"].empty(shape, numpy_dtype(dtype))
    torch = sys.modules.get("torch") or importlib.import_module("torch")
    place = model.device if device is None else device
    return torch.empty(shape, dtype=getattr(torch, dtype), device=place)


def broadcast(array: Array, shape: tuple[int, ...]) -> Array:
    try:
        return sys.modules["torch" if is_tensor(array) else "numpy"].broadcast_to(array, shape)
    except (ValueError, RuntimeError):
        raise ValueError(f"the rows have shape {tuple(array.shape)}, and need {shape}") from None

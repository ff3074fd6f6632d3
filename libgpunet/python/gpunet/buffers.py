"""Finds the memory of an array or tensor. Nothing is copied, so it has to be contiguous."""

import ctypes
import functools
import math
import sys
from collections.abc import Callable, Iterable
from ctypes import byref, c_int, c_ssize_t, c_void_p
from typing import Any, NamedTuple

from ._native import TYPES, library
from .errors import check

# A Memory, a torch.Tensor, or anything with the buffer protocol, __array_interface__ or
# __cuda_array_interface__.
Buffer = Any
# A CUstream as an int, or an object with `cuda_stream` (PyTorch) or `ptr` (CuPy).
Stream = Any

KIND_NAMES = {"f": "float", "i": "int", "u": "uint"}
FORMAT_KINDS = dict.fromkeys("efd", "f") | dict.fromkeys("bhilqn", "i")
FORMAT_KINDS |= dict.fromkeys("BHILQN", "u")
FOREIGN_ORDER = ">" if sys.byteorder == "little" else "<"


class Memory(NamedTuple):
    """Memory by its address. Operations keep `owner` alive, and check nothing else."""

    address: int
    nbytes: int
    dtype: str = "uint8"
    itemsize: int = 1
    on_gpu: bool = False
    owner: object = None
    synchronize: Callable[[], object] | None = None  # waits for the GPU work that uses it

    @property
    def elements(self) -> int:
        return self.nbytes // self.itemsize


class PyBuffer(ctypes.Structure):
    _fields_ = (
        ("buf", c_void_p),
        ("obj", c_void_p),
        ("len", c_ssize_t),
        ("itemsize", c_ssize_t),
        ("readonly", c_int),
        ("ndim", c_int),
        ("rest", c_void_p * 5),
    )


get_buffer = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_void_p, c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
release_buffer = ctypes.PYFUNCTYPE(None, c_void_p)(("PyBuffer_Release", ctypes.pythonapi))


def require_usable(is_contiguous: bool, is_read_only: bool, writable: bool) -> None:
    if not is_contiguous:
        raise ValueError(
            "the buffer is not contiguous in row-major order; "
            "pass numpy.ascontiguousarray(array) or tensor.contiguous()"
        )
    if writable and is_read_only:
        raise ValueError("the buffer is read-only, and the operation would write to it")


def describe_view(view: memoryview, writable: bool) -> Memory:
    """The view stops its exporter from resizing or unmapping the memory."""
    require_usable(view.c_contiguous or not view.nbytes, view.readonly, writable)
    if "O" in "".join(view.format.split(":")[::2]):
        raise TypeError("the buffer holds Python objects, which mean nothing to another process")
    kind = FORMAT_KINDS.get(view.format.lstrip("@=<>".replace(FOREIGN_ORDER, "")))
    dtype = f"{KIND_NAMES[kind]}{view.itemsize * 8}" if kind else f"'{view.format}'"
    if not view.nbytes:
        return Memory(0, 0, dtype, view.itemsize or 1)
    exported = PyBuffer()
    get_buffer(view, byref(exported), 0)
    address = exported.buf
    release_buffer(byref(exported))
    return Memory(address, view.nbytes, dtype, view.itemsize, False, view)


def synchronize_current(device: object) -> None:
    sys.modules["torch"].cuda.current_stream(device).synchronize()


def describe_tensor(tensor: Any, writable: bool) -> Memory:
    torch = sys.modules["torch"]
    on_gpu = tensor.is_cuda
    if tensor.layout != torch.strided or not (on_gpu or tensor.is_cpu):
        raise TypeError(
            f"a tensor must be dense and on the CPU or a CUDA device, "
            f"not {tensor.layout} on {tensor.device}"
        )
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError("the tensor is a lazy view; pass tensor.resolve_conj().resolve_neg()")
    require_usable(tensor.is_contiguous(), False, writable)
    return Memory(
        tensor.data_ptr(),
        tensor.nbytes,
        str(tensor.dtype).removeprefix("torch."),
        tensor.element_size(),
        on_gpu,
        tensor.untyped_storage(),
        functools.partial(synchronize_current, tensor.device) if on_gpu else None,
    )


def is_row_major(shape: tuple[int, ...], strides: tuple[int, ...] | None, itemsize: int) -> bool:
    if strides is None or 0 in shape:
        return True
    return all(
        extent == 1 or stride == itemsize * math.prod(shape[axis + 1 :])
        for axis, (extent, stride) in enumerate(zip(shape, strides, strict=True))
    )


def synchronize_stream(stream: int) -> None:
    if result := ctypes.CDLL("libcuda.so.1").cuStreamSynchronize(c_void_p(stream)):
        raise RuntimeError(f"cannot wait for the array's stream: CUDA error {result}")


def describe_interface(array: Any, fields: dict[str, Any], on_gpu: bool, writable: bool) -> Memory:
    address, is_read_only = fields["data"]
    order, kind, size = fields["typestr"][0], fields["typestr"][1], fields["typestr"][2:]
    if kind == "O" or getattr(getattr(array, "dtype", None), "hasobject", False):
        raise TypeError("the array holds Python objects, which mean nothing to another process")
    itemsize = getattr(array, "itemsize", None) or int(size)
    is_contiguous = is_row_major(fields["shape"], fields.get("strides"), itemsize)
    require_usable(is_contiguous, is_read_only, writable)
    dtype = str(getattr(array, "dtype", fields["typestr"]))
    if kind in KIND_NAMES and order != FOREIGN_ORDER:
        dtype = f"{KIND_NAMES[kind]}{itemsize * 8}"
    stream = fields.get("stream")
    synchronize = functools.partial(synchronize_stream, stream) if stream else None
    nbytes = math.prod(fields["shape"]) * itemsize
    return Memory(address or 0, nbytes, dtype, itemsize, on_gpu, array, synchronize)


def describe(buffer: Buffer, *, writable: bool = False) -> Memory:
    if isinstance(buffer, Memory):
        return buffer
    if (torch := sys.modules.get("torch")) and isinstance(buffer, torch.Tensor):
        return describe_tensor(buffer, writable)
    if fields := getattr(buffer, "__cuda_array_interface__", None):
        return describe_interface(buffer, fields, True, writable)
    try:
        view = memoryview(buffer)
    except (TypeError, ValueError):  # NumPy exports no buffer of dates or of bfloat16.
        if fields := getattr(buffer, "__array_interface__", None):
            return describe_interface(buffer, fields, False, writable)
        raise TypeError(
            f"expected an array, a tensor or a bytes-like object, not {type(buffer).__name__}"
        ) from None
    return describe_view(view, writable)


def element_type(dtype: str) -> int:
    if dtype not in TYPES:
        raise TypeError(f"cannot compute with elements of {dtype}; use one of {', '.join(TYPES)}")
    return TYPES[dtype]


def stream_address(stream: Stream) -> int:
    address = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(address, int):
        raise TypeError(f"expected a CUDA stream or its address, not {type(stream).__name__}")
    return address


def await_producers(memories: Iterable[Memory]) -> None:
    """An operation on no stream starts at once, so the work queued before it has to be over."""
    for memory in memories:
        if memory.synchronize:
            memory.synchronize()


def prepare(buffer: Buffer) -> None:
    """Sets up the path to a buffer's GPU now, which its first operation would do otherwise."""
    memory, region = describe(buffer), c_void_p()
    check(library.gpunet_region_register(memory.address, memory.nbytes, byref(region)))
    library.gpunet_region_deregister(region)

"""The C library, as ctypes declarations of its public headers.

ctypes releases the GIL for every call, and ties the package to no version of Python.
"""

import ctypes
import math
import operator
from ctypes import c_char_p, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, ClassVar

SONAME = "libgpunet.so.1"
PACKAGE = Path(__file__).resolve().parent

FOREVER = -1
GROUP_ID_MAX = 128
CONNECT_ASYNC = 1
OP_SEND = 1
OP_RECV = 2
OP_HOST = 1
OP_BUFFERED = 2
COLL_ON_STREAM = 1
COLL_HOST = 2
COLL_FORCE_CODEC = 4

INT_MAX = 2**31 - 1

TYPES = {
    "float32": 0,
    "float64": 1,
    "float16": 2,
    "bfloat16": 3,
    "int8": 4,
    "uint8": 5,
    "int32": 6,
    "int64": 7,
}
REDUCTIONS = {"sum": 0, "average": 1, "product": 2, "min": 3, "max": 4}
ALGORITHMS = {"auto": 0, "ring": 1, "recursive-doubling": 2, "two-shot": 3}


class Sized(ctypes.Structure):
    """A struct that starts with its own size."""

    _fields_: ClassVar[Any] = (("size", c_size_t),)

    def __init__(self, **fields: object) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)

    def values(self) -> dict[str, Any]:
        fields = ((name, getattr(self, name)) for name, *_ in self._fields_ if name != "reserved")
        return {
            name: value.decode(errors="replace") if isinstance(value, bytes) else value
            for name, value in fields
        }


class EndpointOptions(Sized):
    _fields_ = (
        ("backend", c_char_p),
        ("interface", c_char_p),
        ("path_policy", c_char_p),
        ("paths", c_uint32),
        ("peer_timeout_ms", c_uint32),
        ("nics", c_char_p),
        ("engines", c_uint32),
        ("reserved", c_uint32),
    )


class SocketOptions(Sized):
    _fields_ = (
        ("endpoint", c_void_p),
        ("flags", c_uint32),
        ("connect_timeout_ms", c_uint32),
        ("backlog", c_uint32),
        ("reserved", c_uint32),
    )


class SocketInfo(Sized):
    _fields_ = (
        ("backend", c_char_p),
        ("backend_reason", c_char_p),
        ("interface", c_char_p),
        ("peer", c_char_p),
        ("local_host", c_char_p),
        ("packets_sent", c_uint64),
        ("packets_retransmitted", c_uint64),
        ("packets_received", c_uint64),
        ("packets_slow_path", c_uint64),
        ("bytes_acked", c_uint64),
        ("bytes_received", c_uint64),
        ("rtt_ns", c_uint64),
        ("base_rtt_ns", c_uint64),
        ("window_bytes", c_uint64),
        ("datagram_bytes", c_uint32),
        ("paths", c_uint32),
        ("paths_retired", c_uint32),
        ("engines", c_uint32),
        ("bytes_placed_directly", c_uint64),
    )


class Op(Sized):
    _fields_ = (
        ("kind", c_uint32),
        ("flags", c_uint32),
        ("socket", c_void_p),
        ("buffer", c_void_p),
        ("length", c_size_t),
        ("cookie", c_uint64),
        ("region", c_void_p),
        ("gate", c_void_p),
        ("window", c_size_t),
    )


class Completion(ctypes.Structure):
    _fields_ = (("cookie", c_uint64), ("length", c_size_t), ("status", c_int32), ("kind", c_uint32))


class GroupOptions(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("endpoint", c_void_p),
        ("join_timeout_ms", c_uint32),
        ("reserved", c_uint32),
    )


class GroupInfo(Sized):
    _fields_ = (
        ("backend", c_char_p),
        ("algorithm", c_char_p),
        ("bytes_sent", c_uint64),
        ("scratch_bytes", c_uint64),
        ("hosts", c_uint32),
        ("reserved", c_uint32),
        ("shm_bytes_sent", c_uint64),
        ("ipc_bytes_sent", c_uint64),
        ("shm_fallback", c_char_p),
        ("ipc_fallback", c_char_p),
    )


class CollOptions(Sized):
    _fields_ = (
        ("flags", c_uint32),
        ("algorithm", c_uint32),
        ("stream", c_void_p),
        ("request", c_void_p),
        ("codec", c_char_p),
        ("feedback", c_void_p),
    )


class Transfer(ctypes.Structure):
    _fields_ = (("kind", c_uint32), ("peer", c_int32), ("buffer", c_void_p), ("length", c_size_t))


# The result, then the arguments: (p)ointer, (s)tring, (i)nt, si(z)e or (v)oid.
KINDS: dict[str, Any] = {"p": c_void_p, "s": c_char_p, "i": c_int, "z": c_size_t, "v": None}
SIGNATURES = {
    "version": "s:",
    "last_error": "s:",
    "setting_get": "i:spz",
    "endpoint_open": "i:pp",
    "endpoint_close": "v:p",
    "listen": "i:spp",
    "listener_address": "s:p",
    "accept": "i:pip",
    "listener_close": "v:p",
    "connect": "i:spp",
    "socket_wait_connected": "i:pi",
    "close": "i:p",
    "abort": "v:ps",
    "probe": "i:pip",
    "socket_error": "i:p",
    "socket_get_info": "i:pp",
    "queue_create": "i:p",
    "queue_destroy": "v:p",
    "queue_fd": "i:p",
    "queue_wait": "i:ppzi",
    "submit": "i:ppz",
    "submit_on_stream": "i:ppzp",
    "region_register": "i:pzp",
    "region_deregister": "v:p",
    "group_join": "i:pp",
    "group_id_create": "i:sp",
    "group_id_discard": "v:s",
    "group_join_id": "i:siipp",
    "group_split": "i:piip",
    "group_rank": "i:p",
    "group_size": "i:p",
    "group_get_info": "i:pp",
    "group_set_timeout": "v:pi",
    "group_error": "i:p",
    "group_abort": "v:ps",
    "group_close": "i:p",
    "request_wait": "i:pi",
    "request_free": "v:p",
    "allreduce": "i:pppziip",
    "reduce": "i:pppziiip",
    "reduce_scatter": "i:pppziip",
    "allgather": "i:pppzip",
    "broadcast": "i:ppziip",
    "alltoall": "i:pppzip",
    "alltoallv": "i:pppppppip",
    "barrier": "i:pp",
    "group_transfer": "i:ppzp",
    "codec_create": "i:sip",
    "codec_destroy": "v:p",
    "codec_name": "s:p",
    "codec_bound": "z:pz",
    "codec_encode": "i:ppzpzp",
    "codec_decode": "i:ppzpz",
    "codec_encode_on_stream": "i:ppzpzpp",
    "codec_decode_on_stream": "i:ppzpzp",
}


def declare(loaded: ctypes.CDLL, signatures: dict[str, str]) -> None:
    for name, signature in signatures.items():
        function = getattr(loaded, f"gpunet_{name}")
        function.restype = KINDS[signature[0]]
        function.argtypes = [KINDS[kind] for kind in signature[2:]]


def load() -> ctypes.CDLL:
    """Takes the wheel's own library, or else the one that the dynamic linker finds."""
    packaged = PACKAGE / "lib" / SONAME
    try:
        loaded = ctypes.CDLL(str(packaged) if packaged.exists() else SONAME)
    except OSError as error:
        remedy = (
            "install the system package that has the missing library"
            if packaged.exists()
            else "install gpunet with pip, or put the library's directory in LD_LIBRARY_PATH"
        )
        raise ImportError(f"cannot load {SONAME}: {error}; {remedy}") from None
    declare(loaded, SIGNATURES)
    return loaded


library = load()


def text(value: str | None) -> bytes | None:
    if value is None:
        return None
    if not isinstance(value, str):
        raise TypeError(f"expected a str, not {type(value).__name__}")
    if "\0" in value:
        raise ValueError(f"{value!r} contains a null character")
    return value.encode(errors="backslashreplace")


def integer(value: int, name: str, lowest: int = -INT_MAX, highest: int = INT_MAX) -> int:
    """ctypes would silently drop the high bits."""
    if not lowest <= operator.index(value) <= highest:
        raise ValueError(f"{name} must be from {lowest} to {highest}, not {value}")
    return operator.index(value)


def choice(table: dict[str, int], value: str, name: str) -> int:
    if value not in table:
        raise ValueError(f"{name} must be one of {', '.join(table)}, not {value!r}")
    return table[value]


def milliseconds(timeout_s: float | None) -> int:
    if timeout_s is None:
        return FOREVER
    if not timeout_s >= 0:
        raise ValueError(f"a timeout must be None or at least 0 seconds, not {timeout_s}")
    return math.ceil(min(timeout_s * 1000, INT_MAX))


def option_milliseconds(timeout_s: float | None) -> int:
    """In an option struct, zero means the default."""
    return 0 if timeout_s is None else max(1, milliseconds(timeout_s))

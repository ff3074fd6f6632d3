"""Reliable messages and collectives between host and GPU buffers, sprayed over every path.

Buffers are used in place, every wait releases the GIL, and timeouts are in seconds. When a call
raises, KeyboardInterrupt included, nothing touches its buffers any more. `import gpunet.torch`
adds the back end for torch.distributed.
"""

from ._native import library as _library
from .buffers import Memory, prepare
from .codec import Codec
from .errors import (
    ConnectionFailed,
    Error,
    FileNotFound,
    InvalidArgument,
    MessageSize,
    PeerClosed,
    PermissionDenied,
    Timeout,
    UnknownId,
    Unsupported,
)
from .group import Group, GroupInfo, create_id, discard_id, join, join_id
from .paths import library_directory, mpi_preload_path, nccl_plugin_path
from .request import Request
from .sockets import (
    Endpoint,
    Listener,
    Socket,
    SocketInfo,
    SocketRequest,
    connect,
    listen,
    submit,
)
from .table import Table, TableInfo, TableRequest

__version__: str = _library.gpunet_version().decode()

__all__ = [
    "Codec",
    "ConnectionFailed",
    "Endpoint",
    "Error",
    "FileNotFound",
    "Group",
    "GroupInfo",
    "InvalidArgument",
    "Listener",
    "Memory",
    "MessageSize",
    "PeerClosed",
    "PermissionDenied",
    "Request",
    "Socket",
    "SocketInfo",
    "SocketRequest",
    "Table",
    "TableInfo",
    "TableRequest",
    "Timeout",
    "UnknownId",
    "Unsupported",
    "connect",
    "create_id",
    "discard_id",
    "join",
    "join_id",
    "library_directory",
    "listen",
    "mpi_preload_path",
    "nccl_plugin_path",
    "prepare",
    "submit",
]

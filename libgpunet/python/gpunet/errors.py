"""The library's failures. Each is an OSError whose text names the peer and the cause."""

import errno
from collections.abc import Callable

from ._native import library


class Error(OSError):
    def __str__(self) -> str:
        return self.strerror or super().__str__()


class Timeout(Error, TimeoutError):
    """A deadline passed, or a peer fell silent."""


class ConnectionFailed(Error, ConnectionError):
    """A connection was refused, reset or aborted."""


class PeerClosed(ConnectionFailed, BrokenPipeError):
    """The peer closed in good order, and all its messages were read."""


class InvalidArgument(Error, ValueError):
    """The library refused an argument, or the ranks disagree on a collective."""


class MessageSize(Error):
    """A message does not fit its buffer."""


class Unsupported(Error):
    """This build, this device or the peer cannot do it."""


class UnknownId(Error, KeyError, IndexError):
    """A table or a graph has no row with the id that the text names."""


class FileNotFound(Error, FileNotFoundError):
    """A file or a directory does not exist."""


class PermissionDenied(Error, PermissionError):
    """This user may not open a file, or use a back end."""


CLASSES: dict[int, type[Error]] = {
    errno.ETIMEDOUT: Timeout,
    errno.ECONNREFUSED: ConnectionFailed,
    errno.EACCES: ConnectionFailed,
    errno.ECONNRESET: ConnectionFailed,
    errno.ECONNABORTED: ConnectionFailed,
    errno.ECANCELED: ConnectionFailed,
    errno.ENOENT: FileNotFound,
    errno.EPERM: PermissionDenied,
    errno.EPIPE: PeerClosed,
    errno.EINVAL: InvalidArgument,
    errno.EMSGSIZE: MessageSize,
    errno.ENOTSUP: Unsupported,
    errno.EPROTONOSUPPORT: Unsupported,
}


def last_error(status: int) -> Error:
    """The exception for the call that has just failed in this thread."""
    text = library.gpunet_last_error().decode(errors="replace")
    return CLASSES.get(-status, Error)(-status, text)


def access_error(status: int) -> Error:
    """The same for a call that takes ids."""
    error = last_error(status)
    return UnknownId(error.errno, error.strerror) if status == -errno.ENOENT else error


def file_error(status: int) -> Error:
    """The same for a call that opens files, where EACCES is not about a peer's key."""
    error = last_error(status)
    return PermissionDenied(error.errno, error.strerror) if status == -errno.EACCES else error


def check(status: int, explain: Callable[[int], Error] = last_error) -> int:
    if status < 0:
        raise explain(status)
    return status

"""Operations in flight.

A request holds its buffers until it has ended, and its socket or group holds the request, so
dropping either frees no memory that is in use. wait() raises only once the operation has ended.
"""

import abc
import contextlib
import copy
import errno
import warnings
from collections.abc import Callable, Sequence
from ctypes import c_void_p

from ._handle import SLICE_MS, slices
from ._native import library
from .buffers import Memory
from .errors import Error, Timeout, check, last_error


class Request(abc.ABC):
    def __init__(self, memories: Sequence[Memory], ledgers: Sequence["Ledger"]) -> None:
        self._memories = memories
        self._ledgers = ledgers
        self._has_ended = False
        self._error: Error | None = None
        self._is_reported = False

    def __del__(self) -> None:
        if self._error and not self._is_reported:
            message = f"a gpunet operation failed, and nobody waited for it: {self._error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def poll(self, timeout: float | None = 0) -> bool:
        """Whether the operation has ended within that time, well or not. It is never cancelled."""
        return self._has_ended or any(self._advance(slice_ms) for slice_ms in slices(timeout))

    def wait(self, timeout: float | None = None) -> None:
        """Waits for the end, and raises the failure. A timeout or an interrupt cancels."""
        try:
            has_ended = self.poll(timeout)
        except BaseException as interrupt:
            self.cancel(f"interrupted by {type(interrupt).__name__}")
            raise
        if not has_ended:
            reason = f"an operation did not end within {timeout:g} s"
            self.cancel(reason)
            raise Timeout(errno.ETIMEDOUT, reason)
        self._is_reported = True
        if self._error:
            raise copy.copy(self._error)

    def cancel(self, reason: str = "an operation was cancelled") -> None:
        """Ends the operation. Half a message cannot be taken back, so its socket or group fails."""
        self._is_reported = True
        while not self._has_ended:
            with contextlib.suppress(KeyboardInterrupt):
                if not self._advance(0):
                    self._abort(reason)
                    self._advance(SLICE_MS)

    def _start(self, submit: Callable[[], int], wait: bool, timeout: float | None = None) -> None:
        try:
            check(submit())
            for ledger in self._ledgers:
                ledger.add(self)
            if wait:
                self.wait(timeout)
        except BaseException as error:
            self.cancel(f"interrupted by {type(error).__name__}")
            raise

    def _advance(self, timeout_ms: int) -> bool:
        if not self._has_ended and self._reap(timeout_ms):
            self._has_ended = True
            self._memories = ()
            for ledger in self._ledgers:
                ledger.discard(self)
        return self._has_ended

    @abc.abstractmethod
    def _reap(self, timeout_ms: int) -> bool:
        """Sets `_error`, and tells whether the library is done. So it is if it never began."""

    @abc.abstractmethod
    def _abort(self, reason: str) -> None: ...


class LibraryRequest(Request):
    """One that a gpunet_request stands for."""

    def __init__(
        self,
        memories: Sequence[Memory],
        ledger: "Ledger",
        abort: Callable[[str], object],
        explain: Callable[[int], Error] = last_error,
    ) -> None:
        super().__init__(memories, [ledger])
        self._abort_owner = abort
        self._explain = explain
        self._pointer = c_void_p()  # The library fills it in, so no interrupt can lose it.

    def __del__(self) -> None:
        library.gpunet_request_free(self._pointer)
        super().__del__()

    def _reap(self, timeout_ms: int) -> bool:
        status = library.gpunet_request_wait(self._pointer, timeout_ms) if self._pointer else 0
        if status not in (0, -errno.EINPROGRESS):
            self._error = self._explain(status)
        return bool(status != -errno.EINPROGRESS)

    def _abort(self, reason: str) -> None:
        self._abort_owner(reason)


class Ledger:
    """The requests of one socket or group that have not been seen to end, oldest first."""

    SWEEP_MIN = 2

    def __init__(self) -> None:
        self._requests: dict[Request, None] = {}
        self._sweep_at = self.SWEEP_MIN

    def add(self, request: Request) -> None:
        """Sweeping when the ledger has doubled bounds both the cost and the memory held."""
        if len(self._requests) >= self._sweep_at:
            self._sweep_at = max(self.SWEEP_MIN, 2 * len(self.unfinished()))
        self._requests[request] = None

    def discard(self, request: Request) -> None:
        self._requests.pop(request, None)
        if not self._requests:
            self._sweep_at = self.SWEEP_MIN

    def unfinished(self) -> list[Request]:
        requests = list(self._requests)
        for request in requests:
            if request.poll():
                self._requests.pop(request, None)
        return [request for request in requests if request in self._requests]

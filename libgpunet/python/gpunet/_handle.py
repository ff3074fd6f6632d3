"""Ownership of the library's handles, and waits that Ctrl-C can interrupt.

Python runs a signal handler only between two calls, so a long wait is cut into slices. A call
that cannot be cut runs on a thread of its own.
"""

import ctypes
import errno
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from ._native import FOREVER, milliseconds
from .errors import Error

SLICE_MS = 50

Result = TypeVar("Result")


class Handle:
    """A pointer that is never freed while another thread passes it to the library.

    The reference count of `pointer` counts its users, which no interrupt can leave wrong. So pass
    it straight to the call: a variable would live on in a traceback, and hold up take().
    """

    def __init__(self, address: int | None, kind: str) -> None:
        self._slot = [ctypes.c_void_p(address)]
        self._kind = kind
        self._pid = os.getpid()

    @property
    def is_open(self) -> bool:
        return bool(self._slot) and self._pid == os.getpid()

    @property
    def pointer(self) -> ctypes.c_void_p:
        if self._pid != os.getpid():
            raise Error(
                errno.EBADF, f"the {self._kind} belongs to the process that forked this one"
            )
        try:
            return self._slot[0]
        except IndexError:
            raise Error(errno.EBADF, f"the {self._kind} is closed") from None

    def take(self) -> int | None:
        """Closes the handle, and gives its address to one caller once no call is using it."""
        if not self.is_open:
            return None
        try:
            pointer = self._slot.pop()
        except IndexError:
            return None
        address, users = pointer.value, weakref.ref(pointer)
        del pointer
        while users() is not None:
            time.sleep(0.001)
        return address

    def close(self, function: Callable[[int], object]) -> None:
        if address := self.take():
            function(address)


def slices(timeout_s: float | None) -> Iterator[int]:
    """Timeouts in milliseconds, at least one, that last until the deadline."""
    left_ms = milliseconds(timeout_s)
    if left_ms == FOREVER:
        while True:
            yield SLICE_MS
    deadline = time.monotonic() + (timeout_s or 0)
    yield min(left_ms, SLICE_MS)
    while (left_s := deadline - time.monotonic()) > 0:
        yield min(milliseconds(left_s), SLICE_MS)


def interruptibly(function: Callable[[], Result]) -> Result:
    """Calls a function that uses no buffer. After an interrupt it goes on in the background."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run, name="gpunet-call", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # The interpreter is exiting.
        return function()
    while thread.is_alive():
        thread.join(SLICE_MS / 1000)
    return future.result()


def uncaught_exception() -> BaseException | None:
    """What is ending the program, if anything. At a prompt, an exception ends nothing."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)

"""Groups of ranks, and their collectives.

Every rank calls the same collectives in the same order. Each call returns a Request, which has
already ended unless `wait=False` or a `stream` was given.
"""

from __future__ import annotations

import contextlib
import ctypes
import time
import weakref
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_void_p
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from . import _native
from ._handle import Handle, interruptibly, uncaught_exception
from ._native import choice, integer, library, milliseconds, option_milliseconds, text
from .buffers import (
    Buffer,
    Memory,
    Stream,
    await_producers,
    describe,
    element_type,
    stream_address,
)
from .errors import Error, check
from .request import Ledger, LibraryRequest, Request
from .sockets import Endpoint, using

if TYPE_CHECKING:
    from typing_extensions import Unpack

Reduction = Literal["sum", "average", "product", "min", "max"]

# How long a group that was never closed lets its operations run when the program ends.
EXIT_GRACE_S = 10


class Options(TypedDict, total=False):
    wait: bool  # default: unless there is a stream
    stream: Stream  # order the operation on this CUDA stream
    codec: str | None  # "int8", "zfp:8", "abs:1e-3", "lossless" and so on
    force_codec: bool  # even if the message is too small to gain
    feedback: Buffer  # for a "+ef" codec: a float32 for each element of the input, zeroed once
    algorithm: Literal["auto", "ring", "recursive-doubling", "two-shot"]


@dataclass(frozen=True)
class GroupInfo:
    backend: str
    algorithm: str  # of the latest collective that has ended
    bytes_sent: int  # by this rank's collectives, after compression
    scratch_bytes: int
    hosts: int
    shm_bytes_sent: int  # the part of bytes_sent that went through shared host memory
    ipc_bytes_sent: int  # the part that went from GPU to GPU within this host
    shm_fallback: str  # why a rank of this host is reached over the network, or ""
    ipc_fallback: str  # why its GPU data passes through host memory, or ""


def finalize_group(handle: Handle, ledger: Ledger) -> None:
    """The other ranks must hear of a crash at once, and must not wait for this one for ever."""
    if not handle.is_open:
        return
    crash = uncaught_exception()
    deadline = time.monotonic() + (0 if crash else EXIT_GRACE_S)
    if not all(r.poll(max(0, deadline - time.monotonic())) for r in ledger.unfinished()):
        reason = f"it ended with {crash!r}" if crash else "it ended with operations in flight"
        library.gpunet_group_abort(handle.pointer, text(reason))
    handle.close(library.gpunet_group_close)


def describe_pair(input: Buffer, output: Buffer | None) -> tuple[Memory, Memory]:
    source = describe(input, writable=output is None)
    target = source if output is None else describe(output, writable=True)
    if source.dtype != target.dtype:
        raise TypeError(f"the input holds {source.dtype}, and the output {target.dtype}")
    return source, target


def require_elements(memory: Memory, name: str, elements: int) -> None:
    if memory.elements != elements:
        raise ValueError(f"the {name} has {memory.elements} elements, and needs {elements}")


def movable_type(memory: Memory) -> tuple[int, int]:
    """The library's type, and how many of those make an element. Any other type moves as bytes."""
    if memory.dtype in _native.TYPES:
        return _native.TYPES[memory.dtype], 1
    return _native.TYPES["uint8"], memory.itemsize


class Group:
    """From join(), join_id() or split(). Threads that call collectives need a group each."""

    def __init__(self, address: int | None) -> None:
        self._handle = Handle(address, "group")
        self._ledger = Ledger()
        self._timeout: float | None = None
        self.rank: int = library.gpunet_group_rank(address)
        self.size: int = library.gpunet_group_size(address)
        weakref.finalize(self, finalize_group, self._handle, self._ledger)

    def __enter__(self) -> Group:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            self.close()
            return
        self.abort(f"it ended with {error!r}")
        with contextlib.suppress(Error):
            self.close()

    @property
    def timeout(self) -> float | None:
        """How long an operation waits for a rank before the group fails. None means no limit."""
        return self._timeout

    @timeout.setter
    def timeout(self, timeout: float | None) -> None:
        timeout_ms = milliseconds(timeout)
        library.gpunet_group_set_timeout(self._handle.pointer, timeout_ms)
        self._timeout = timeout

    @property
    def info(self) -> GroupInfo:
        info, pointers = _native.GroupInfo(), [self._handle.pointer]
        try:
            check(library.gpunet_group_get_info(pointers[0], byref(info)))
            return GroupInfo(**info.values())
        finally:
            pointers.clear()

    def check(self) -> None:
        """Raises the group's error, if it has one."""
        check(library.gpunet_group_error(self._handle.pointer))

    def abort(self, reason: str | None = None) -> None:
        """Fails the group on every rank, with `reason` in their errors."""
        with contextlib.suppress(Error):
            library.gpunet_group_abort(self._handle.pointer, text(reason))

    def close(self) -> None:
        """Waits for the operations that were started, and raises if the group has failed."""
        if not self._handle.is_open:
            return
        try:
            for request in self._ledger.unfinished():
                with contextlib.suppress(Error):
                    request.wait(self._timeout)
        finally:
            if self._ledger.unfinished():
                self.abort("it was closed with operations in flight")
            interruptibly(lambda: check(library.gpunet_group_close(self._handle.take())))

    def split(self, color: int | None, key: int = 0) -> Group | None:
        """A collective that groups the ranks of one `color`, ordered by `key` and then by rank."""
        number = -1 if color is None else integer(color, "color", 0)
        key = integer(key, "key")

        def run() -> Group | None:
            made = c_void_p()
            check(library.gpunet_group_split(self._handle.pointer, number, key, byref(made)))
            return Group(made.value) if made else None

        try:
            return interruptibly(run)
        except Error:
            raise
        except BaseException as interrupt:
            self.abort(f"interrupted by {type(interrupt).__name__}")
            raise

    def allreduce(
        self,
        input: Buffer,
        output: Buffer | None = None,
        *,
        op: Reduction = "sum",
        **options: Unpack[Options],
    ) -> Request:
        """Combines every rank's `input` into every rank's `output`, by default in place."""
        source, target = describe_pair(input, output)
        require_elements(target, "output", source.elements)
        return self._reduce(library.gpunet_allreduce, source, target, op, (), options)

    def reduce(
        self,
        input: Buffer,
        output: Buffer | None = None,
        *,
        root: int,
        op: Reduction = "sum",
        **options: Unpack[Options],
    ) -> Request:
        """The same, but only `root` gets the result."""
        if root == self.rank:
            source, target = describe_pair(input, output)
            require_elements(target, "output", source.elements)
        else:
            source = target = describe(input)
        tail = (integer(root, "root"),)
        return self._reduce(library.gpunet_reduce, source, target, op, tail, options)

    def reduce_scatter(
        self, input: Buffer, output: Buffer, *, op: Reduction = "sum", **options: Unpack[Options]
    ) -> Request:
        """Rank r gets the combination of block r of every rank's `input`."""
        source, target = describe_pair(input, output)
        require_elements(source, "input", target.elements * self.size)
        return self._reduce(library.gpunet_reduce_scatter, source, target, op, (), options)

    def allgather(self, input: Buffer, output: Buffer, **options: Unpack[Options]) -> Request:
        """Rank r's `input` becomes block r of every rank's `output`."""
        source, target = describe_pair(input, output)
        require_elements(target, "output", source.elements * self.size)
        kind, scale = movable_type(source)
        arguments = (source.address, target.address, source.elements * scale, kind)
        return self._start(library.gpunet_allgather, arguments, [source, target], options)

    def broadcast(self, buffer: Buffer, *, root: int, **options: Unpack[Options]) -> Request:
        """Copies the root's `buffer` to every rank's. A lossy codec changes the root's too."""
        memory = describe(buffer, writable=True)
        kind, scale = movable_type(memory)
        arguments = (memory.address, memory.elements * scale, kind, integer(root, "root"))
        return self._start(library.gpunet_broadcast, arguments, [memory], options)

    def alltoall(
        self, input: Buffer, output: Buffer | None = None, **options: Unpack[Options]
    ) -> Request:
        """Block s of rank r's `input` becomes block r of rank s's `output`."""
        source, target = describe_pair(input, output)
        require_elements(target, "output", source.elements)
        if source.elements % self.size:
            raise ValueError(f"{source.elements} elements make no {self.size} equal blocks")
        kind, scale = movable_type(source)
        arguments = (source.address, target.address, source.elements // self.size * scale, kind)
        return self._start(library.gpunet_alltoall, arguments, [source, target], options)

    def alltoallv(
        self,
        input: Buffer,
        input_counts: Sequence[int],
        output: Buffer,
        output_counts: Sequence[int],
        *,
        input_offsets: Sequence[int] | None = None,
        output_offsets: Sequence[int] | None = None,
        **options: Unpack[Options],
    ) -> Request:
        """The same with a count of elements for each rank. Blocks are adjacent by default."""
        source, target = describe_pair(input, output)
        arguments = (
            *self._blocks(source, "input", input_counts, input_offsets),
            *self._blocks(target, "output", output_counts, output_offsets),
            movable_type(source)[0],
        )
        return self._start(library.gpunet_alltoallv, arguments, [source, target], options)

    def barrier(self, *, wait: bool = True) -> Request:
        return self._start(library.gpunet_barrier, (), [], {"wait": wait})

    def send(self, buffer: Buffer, peer: int, **options: Unpack[Options]) -> Request:
        """Transfers between two ranks match in order, and are independent of collectives."""
        return self.transfer(sends=[(buffer, peer)], **options)

    def recv(self, buffer: Buffer, peer: int, **options: Unpack[Options]) -> Request:
        """The buffer must have the size of the message."""
        return self.transfer(receives=[(buffer, peer)], **options)

    def transfer(
        self,
        *,
        sends: Sequence[tuple[Buffer, int]] = (),
        receives: Sequence[tuple[Buffer, int]] = (),
        **options: Unpack[Options],
    ) -> Request:
        """Runs sends and receives, each a buffer and a peer, side by side."""
        rows = [(_native.OP_SEND, peer, describe(buffer)) for buffer, peer in sends]
        rows += [(_native.OP_RECV, peer, describe(into, writable=True)) for into, peer in receives]
        transfers = (_native.Transfer * len(rows))()
        for index, (kind, peer, memory) in enumerate(rows):
            fields = (kind, integer(peer, "peer"), memory.address, memory.nbytes)
            transfers[index] = _native.Transfer(*fields)
        memories = [memory for _, _, memory in rows]
        function = library.gpunet_group_transfer
        return self._start(function, (transfers, len(rows)), memories, options, self._timeout)

    def _blocks(
        self, memory: Memory, name: str, counts: Sequence[int], offsets: Sequence[int] | None
    ) -> tuple[object, ...]:
        if len(counts) != self.size or (offsets is not None and len(offsets) != self.size):
            raise ValueError(f"the {name} needs a count and offset for each of {self.size} ranks")
        scale = movable_type(memory)[1]
        scaled_counts, scaled_offsets = (c_size_t * self.size)(), (c_size_t * self.size)()
        end = 0
        for rank in range(self.size):
            start = end if offsets is None else offsets[rank]
            start = integer(start, f"the offset of {name} block {rank}", 0, memory.elements)
            room = memory.elements - start
            end = start + integer(counts[rank], f"the count of {name} block {rank}", 0, room)
            scaled_offsets[rank], scaled_counts[rank] = start * scale, (end - start) * scale
        return memory.address, scaled_counts, scaled_offsets

    def _reduce(
        self,
        function: Any,
        source: Memory,
        target: Memory,
        op: Reduction,
        tail: tuple[int, ...],
        options: Options,
    ) -> Request:
        kind, reduction = element_type(source.dtype), choice(_native.REDUCTIONS, op, "op")
        arguments = (source.address, target.address, target.elements, kind, reduction, *tail)
        return self._start(function, arguments, [source, target], options)

    def _start(
        self,
        function: Any,
        arguments: tuple[object, ...],
        memories: list[Memory],
        options: Options,
        timeout: float | None = None,
    ) -> Request:
        settings = translate(options, memories)
        if options.get("stream") is None:
            await_producers(memories)
        request = LibraryRequest(memories, self._ledger, self.abort)
        settings.request = ctypes.addressof(request._pointer)
        request._start(
            lambda: function(self._handle.pointer, *arguments, byref(settings)),
            options.get("wait", options.get("stream") is None),
            timeout,
        )
        return request


def translate(options: Options, memories: list[Memory]) -> _native.CollOptions:
    """Adds the feedback to `memories`, whose first is the input."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(
            f"unknown option '{min(unknown)}'; use {', '.join(Options.__annotations__)}"
        )
    settings = _native.CollOptions(
        flags=_native.COLL_FORCE_CODEC if options.get("force_codec") else 0,
        algorithm=choice(_native.ALGORITHMS, options.get("algorithm", "auto"), "algorithm"),
        codec=text(options.get("codec")),
    )
    if options.get("feedback") is not None and memories:
        feedback = describe(options["feedback"], writable=True)
        if feedback.dtype != "float32":
            raise TypeError(f"the feedback holds {feedback.dtype}, and must be float32")
        require_elements(feedback, "feedback", memories[0].elements)
        settings.feedback = feedback.address
        memories.append(feedback)
    if options.get("stream") is not None:
        settings.flags |= _native.COLL_ON_STREAM
        settings.stream = stream_address(options["stream"])
    elif not any(memory.on_gpu for memory in memories):
        settings.flags |= _native.COLL_HOST
    return settings


def join_with(
    function: Any,
    arguments: tuple[object, ...],
    name: str | None,
    endpoint: Endpoint | None,
    timeout: float | None,
) -> Group:
    options = _native.GroupOptions(name=text(name), join_timeout_ms=option_milliseconds(timeout))

    def run() -> Group:
        made = c_void_p()
        with using(endpoint) as options.endpoint:
            check(function(*arguments, byref(options), byref(made)))
        return Group(made.value)

    return interruptibly(run)


def join(
    *, name: str | None = None, endpoint: Endpoint | None = None, timeout: float | None = None
) -> Group:
    """Joins the processes that torchrun, mpirun or srun started. With none, it is a group of one.

    `name` tells apart groups that form at once. `timeout` defaults to GPUNET_JOIN_TIMEOUT."""
    return join_with(library.gpunet_group_join, (), name, endpoint, timeout)


def join_id(
    id: str,
    rank: int,
    size: int,
    *,
    name: str | None = None,
    endpoint: Endpoint | None = None,
    timeout: float | None = None,
) -> Group:
    """Joins without a launcher. `id` is from create_id(), or "HOST:PORT" of rank 0."""
    arguments = (text(id), integer(rank, "rank"), integer(size, "size"))
    return join_with(library.gpunet_group_join_id, arguments, name, endpoint, timeout)


def create_id(host: str | None = None) -> str:
    """An id for one join, made in the process of rank 0, which the others reach at `host`."""
    made = ctypes.create_string_buffer(_native.GROUP_ID_MAX)
    check(library.gpunet_group_id_create(text(host), made))
    return made.value.decode()


def discard_id(id: str) -> None:
    """Frees an id that this process made and will not join with."""
    library.gpunet_group_id_discard(text(id))

"""Tables of rows, sharded over a group's ranks.

Rows come back in the kind of array that the ids are: NumPy's, or tensors on the ids' device. A
call returns when it is done, unless `wait=False` or a `stream` was given.
"""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import math
import os
import sys
from collections.abc import Callable, Sequence
from ctypes import addressof, byref, c_void_p
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from . import _table_native as native
from ._handle import Handle, interruptibly, uncaught_exception
from ._native import choice, integer, library, option_milliseconds, text
from ._table_arrays import (
    Array,
    as_array,
    broadcast,
    converted,
    converted_rows,
    dtype_name,
    empty_like,
    host_address,
    integers,
    is_id_tensor,
    is_plain_id_list,
    is_tensor,
    on_host,
    working_on,
)
from .buffers import Buffer, Memory, Stream, await_producers, describe, stream_address
from .errors import Error, access_error, check, file_error
from .group import Group
from .request import Ledger, LibraryRequest

if TYPE_CHECKING:
    from typing_extensions import Unpack

Path = str | os.PathLike[str]
ON_HOST = byref(native.AccessOptions(flags=native.ON_HOST))


class TableOptions(TypedDict, total=False):
    partition: Literal["auto", "range", "hash", "given"]
    gpu_bytes: int  # a cache on the current CUDA device
    host_bytes: int  # for the shard and the host's cache; a larger shard goes to a file
    cache_bytes: int  # the host's cache; default: what host_bytes leaves
    directory: Path  # for that file
    codec: str  # compresses fetched rows on the wire
    pinned: bool  # let the current CUDA device read the shard; gpu_bytes implies it
    read_only: bool
    timeout: float  # an owner that is silent for this long counts as dead


@dataclasses.dataclass(frozen=True)
class TableInfo:
    """This rank's part of the table, and where its fetches have found their rows."""

    shard_rows: int
    gpu_bytes: int
    host_bytes: int
    disk_bytes: int
    index_bytes: int
    disk_reader: str
    rows_from_gpu: int
    rows_from_shard: int
    rows_from_cache: int
    rows_from_disk: int
    rows_from_remote: int
    rows_received: int
    rows_served: int
    bytes_sent: int
    bytes_received: int


def encoded(path: Path | None) -> bytes | None:
    if path is not None and "\0" in os.fsdecode(path):
        raise ValueError(f"{path!r} contains a null character")
    return None if path is None else os.fsencode(path)


def native_options(options: TableOptions) -> native.TableOptions:
    if unknown := options.keys() - TableOptions.__annotations__.keys():
        raise TypeError(f"a table has no option {min(unknown)!r}")
    flags = native.READ_ONLY if options.get("read_only") else 0
    flags |= native.PINNED if options.get("pinned") else 0
    budgets: dict[str, Any] = dict(options)
    if (options.get("pinned") or options.get("gpu_bytes")) and (torch := sys.modules.get("torch")):
        torch.cuda.synchronize()  # PyTorch makes its context only when it is first used.
    return native.TableOptions(
        flags=flags,
        partition=choice(native.PARTITIONS, options.get("partition", "auto"), "partition"),
        directory=encoded(options.get("directory")),
        codec=text(options.get("codec")),
        timeout_ms=option_milliseconds(options.get("timeout")),
        **{
            name: integer(budgets.get(name) or 0, name, 0, 2**63)
            for name in ("gpu_bytes", "host_bytes", "cache_bytes")
        },
    )


def host_list(values: Array | None, name: str, dtype: str, count: int | None = None) -> Memory:
    if values is None:
        return Memory(0, 0)
    memory = describe(on_host(integers(values, name, dtype)))
    if count not in (None, memory.elements):
        raise ValueError(f"there are {memory.elements} {name} for {count} rows")
    return memory


def row_type(dtype: object) -> int:
    return choice(native.ROW_TYPES, dtype_name(dtype), "dtype")


class TableRequest(LibraryRequest):
    """`rows` is the fetch's output, which a stream's later work may use at once."""

    def __init__(self, table: Table, memories: Sequence[Memory], rows: Array) -> None:
        super().__init__(memories, table._ledger, table.abort, access_error)
        self.rows = rows

    def result(self, timeout: float | None = None) -> Array:
        """Waits, and gives the rows. A timeout or an interrupt aborts the table."""
        self.wait(timeout)
        return self.rows


class Table:
    """From create() or load(). It answers the other ranks until it is closed, at the latest when
    the program ends. Any thread may use it."""

    def __init__(self, address: int | None, group: Group | None) -> None:
        self._handle = Handle(address, "table")
        self._group = group
        self._ledger = Ledger()
        info = self._native_info()
        self.name: str = info.name.decode(errors="replace")
        self.dtype = next(name for name, code in native.ROW_TYPES.items() if code == info.type)
        self.shape: tuple[int, int] = (info.rows, info.width)
        self.is_dense = bool(info.is_dense)  # whether the ids are 0 to len(table) - 1
        atexit.register(self._close_at_exit)

    @classmethod
    def create(
        cls,
        group: Group | None,
        name: str,
        rows: Array,
        *,
        ids: Array | None = None,
        owners: Array | None = None,
        dtype: object = None,
        **options: Unpack[TableOptions],
    ) -> Table:
        """A collective, to which each rank brings some of the rows. Without `ids`, they count up
        from 0 through the ranks in turn. Types that a table cannot hold become float32."""
        values = on_host(as_array(rows))
        if not values.shape:
            raise ValueError("the rows must be an array, not one number")
        type_name = dtype_name(values.dtype if dtype is None else dtype)
        if type_name.startswith("complex"):
            raise TypeError("a table holds real numbers, not complex ones")
        if dtype is None and type_name not in native.ROW_TYPES:
            type_name = "float32"
        memory = describe(converted_rows(values, type_name))
        count = values.shape[0]
        lists = host_list(ids, "ids", "int64", count), host_list(owners, "owners", "int32", count)
        given = native.Rows(
            type=row_type(type_name),
            width=math.prod(values.shape[1:]),
            count=count,
            data=memory.address,
            ids=lists[0].address,
            owners=lists[1].address,
        )
        return cls._make(library.gpunet_table_create, group, name, given, options, (memory, *lists))

    @classmethod
    def load(
        cls,
        group: Group | None,
        name: str,
        path: Path,
        *,
        tensor: str | None = None,
        ids_path: Path | None = None,
        ids_tensor: str | None = None,
        owners: Array | None = None,
        dtype: object = None,
        **options: Unpack[TableOptions],
    ) -> Table:
        """A collective that reads a .npy or safetensors file, or one that save() wrote."""
        ranks = host_list(owners, "owners", "int32")
        given = native.TableFile(
            path=encoded(path),
            tensor=text(tensor),
            ids_path=encoded(ids_path),
            ids_tensor=text(ids_tensor),
            owners=ranks.address,
            owner_count=ranks.elements,
            flags=0 if dtype is None else native.FILE_CONVERT,
            type=0 if dtype is None else row_type(dtype),
        )
        return cls._make(library.gpunet_table_load, group, name, given, options, (ranks,))

    @classmethod
    def _make(
        cls,
        function: Callable[..., int],
        group: Group | None,
        name: str,
        source: Any,
        options: TableOptions,
        memories: Sequence[Memory],
    ) -> Table:
        """On this thread, whose CUDA context the table takes. `memories` live until it returns."""
        made = c_void_p()
        arguments = (text(name), byref(source), byref(native_options(options)), byref(made))
        check(function(group._handle.pointer if group else None, *arguments), file_error)
        return cls(made.value, group)

    def __enter__(self) -> Table:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None:
            self.abort(f"it ended with {error!r}")
        self.close()

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        raise TypeError("a table is not iterated row by row: fetch ids, or table[:] for all")

    def __repr__(self) -> str:
        return f"<gpunet.Table {self.name!r}: {self.shape[0]} x {self.shape[1]} {self.dtype}>"

    def __getitem__(self, ids: Array) -> Array:
        return self.fetch(ids)

    def __setitem__(self, ids: Array, rows: Array) -> None:
        self.set(ids, rows)

    def fetch(self, ids: Array, *, out: Buffer | None = None, device: object = None) -> Array:
        """The rows, in the shape of `ids` with one more axis. `device` asks for a tensor there."""
        if out is not None or device is not None or not is_plain_id_list(ids):
            return self._fetch(ids, out, device, True, None)
        # The general way costs more than a round trip.
        count = ids.shape[0]
        rows = empty_like(ids, (count, self.shape[1]), self.dtype)
        arguments = (host_address(ids), count, host_address(rows), ON_HOST)
        check(library.gpunet_table_fetch(self._handle.pointer, *arguments), access_error)
        return rows

    def prefetch(
        self,
        ids: Array,
        *,
        out: Buffer | None = None,
        device: object = None,
        stream: Stream | None = None,
    ) -> TableRequest:
        """Starts a fetch, in the background or ordered on a CUDA stream. Leave `ids` unchanged."""
        # Changing PyTorch's stream costs more than the fetch, and is needed only to make tensors.
        makes_nothing = out is not None and is_id_tensor(ids)
        with working_on(None if makes_nothing else stream):
            request: TableRequest = self._fetch(ids, out, device, False, stream)
        return request

    def pool(
        self,
        ids: Array,
        offsets: Array | None = None,
        mode: Literal["sum", "mean"] = "sum",
        *,
        device: object = None,
        wait: bool = True,
        stream: Stream | None = None,
    ) -> Array:
        """A float32 row for each bag, as torch.nn.EmbeddingBag gives; a request if it is not to
        wait. Without `offsets`, each row of two-dimensional `ids` is a bag."""
        with working_on(stream):
            return self._pool(ids, offsets, mode, device, wait, stream)

    def set(
        self, ids: Array, rows: Array, *, wait: bool = True, stream: Stream | None = None
    ) -> TableRequest | None:
        """Once it has ended, every rank's fetches see the new rows."""
        with working_on(stream):
            return self._update(native.SET, ids, rows, wait, stream)

    def add(
        self, ids: Array, rows: Array, *, wait: bool = True, stream: Stream | None = None
    ) -> TableRequest | None:
        """Adds at the owners, so that no rank's addition is lost, nor that of a repeated id."""
        with working_on(stream):
            return self._update(native.ADD, ids, rows, wait, stream)

    def warm(self, scores: Array | None = None, *, ids: Array | None = None) -> None:
        """Fills this rank's caches with the rows of the highest scores, such as degrees. `ids`
        count up from 0 by default. Without `scores`, the first id is the best."""
        if scores is None and ids is None:
            raise TypeError("warm() needs scores, ids or both")
        best = None if scores is None else describe(on_host(converted(as_array(scores), "float32")))
        wanted = host_list(ids, "ids", "int64", best.elements if best else None)
        arguments = (wanted.address, best.address if best else None, (best or wanted).elements)
        check(library.gpunet_table_warm(self._handle.pointer, *arguments), access_error)

    def owners(self, ids: Array) -> Array:
        """Each id's rank, or -1 where this rank knows that there is no such id."""
        ids = on_host(self._ids(ids))
        wanted, ranks = describe(ids), empty_like(ids, tuple(ids.shape), "int32")
        arguments = (wanted.address, wanted.elements, describe(ranks).address, None)
        check(library.gpunet_table_locate(self._handle.pointer, *arguments))
        return ranks

    @property
    def info(self) -> TableInfo:
        values = self._native_info().values()
        return TableInfo(**{f.name: values[f.name] for f in dataclasses.fields(TableInfo)})

    def save(self, path: Path) -> None:
        """A collective. The file loads on any number of ranks, and a failure keeps the old one."""
        held = [self._group._handle.pointer] if self._group else []
        try:
            check(library.gpunet_table_save(self._handle.pointer, encoded(path)), file_error)
        finally:
            held.clear()

    def abort(self, reason: str | None = None) -> None:
        """Leaves at once. To the other ranks this one is a dead owner."""
        with contextlib.suppress(Error):
            library.gpunet_table_abort(self._handle.pointer, text(reason))

    def close(self) -> None:
        """Waits until every rank has closed the table, so ranks close tables in the same order."""
        atexit.unregister(self._close_at_exit)
        if self._handle.is_open:
            interruptibly(lambda: check(library.gpunet_table_close(self._handle.take())))

    def _close_at_exit(self) -> None:
        if crash := uncaught_exception():
            self.abort(f"it ended with {crash!r}")
        if self._handle.is_open:
            interruptibly(lambda: library.gpunet_table_close(self._handle.take()))

    def _native_info(self) -> native.TableInfo:
        info = native.TableInfo()
        check(library.gpunet_table_get_info(self._handle.pointer, byref(info)))
        return info

    def _ids(self, ids: Array) -> Array:
        if isinstance(ids, tuple):
            raise TypeError("a table takes one index, the ids: use table[ids][:, columns]")
        if not isinstance(ids, slice):
            return integers(ids, "ids")
        if not self.is_dense:
            raise TypeError(f"the ids of table {self.name!r} are sparse, so it cannot be sliced")
        return integers(range(*ids.indices(len(self))), "ids")

    def _fetch(
        self, ids: Array, out: Buffer | None, device: object, wait: bool, stream: Stream | None
    ) -> Any:
        ids = self._ids(ids)
        if out is None:
            out = empty_like(ids, (*ids.shape, self.shape[1]), self.dtype, device)
        wanted, target = describe(ids), describe(out, writable=True)
        if (target.dtype, target.elements) != (self.dtype, wanted.elements * self.shape[1]):
            raise ValueError(
                f"`out` has {target.elements} elements of {target.dtype}, "
                f"and needs {wanted.elements * self.shape[1]} of {self.dtype}"
            )
        call = (library.gpunet_table_fetch, wanted.address, wanted.elements, target.address)
        return self._run(call, (wanted, target), out, wait, stream)

    def _pool(
        self,
        ids: Array,
        offsets: Array | None,
        mode: str,
        device: object,
        wait: bool,
        stream: Stream | None,
    ) -> Any:
        ids, pooling = self._ids(ids), choice(native.POOLINGS, mode, "mode")
        if offsets is None and len(ids.shape) != 2:
            raise ValueError("ids that are not two-dimensional need offsets")
        if offsets is None:
            offsets = [bag * ids.shape[1] for bag in range(ids.shape[0])]
        wanted, starts = describe(ids), describe(integers(offsets, "offsets"))
        out = empty_like(ids, (starts.elements, self.shape[1]), "float32", device)
        target = describe(out)
        arguments = (wanted.address, wanted.elements, starts.address, starts.elements, pooling)
        call = (library.gpunet_table_fetch_pooled, *arguments, target.address)
        return self._run(call, (wanted, starts, target), out, wait, stream)

    def _update(
        self, update: int, ids: Array, rows: Array, wait: bool, stream: Stream | None
    ) -> TableRequest | None:
        ids = self._ids(ids)
        wanted = describe(ids)
        rows = broadcast(as_array(rows), (*ids.shape, self.shape[1]))
        if self.dtype == "bfloat16" and not is_tensor(rows) and (torch := sys.modules.get("torch")):
            rows = torch.tensor(converted(rows, "float32"))
        source = describe(converted_rows(rows, self.dtype))
        call = (
            library.gpunet_table_update,
            wanted.address,
            wanted.elements,
            source.address,
            update,
        )
        request: TableRequest | None = self._run(call, (wanted, source), None, wait, stream)
        return request

    def _run(
        self,
        call: Sequence[Any],
        memories: Sequence[Memory],
        out: Array,
        wait: bool,
        stream: Stream | None,
    ) -> Any:
        """Gives `out` if it waits, and otherwise the request."""
        function, *arguments = call
        on_gpu = any(memory.on_gpu for memory in memories)
        if wait and stream is None and not on_gpu:
            check(function(self._handle.pointer, *arguments, ON_HOST), access_error)
            return out
        request = TableRequest(self, memories, out)
        options = native.AccessOptions(request=addressof(request._pointer))
        if stream is None:
            await_producers(memories)
            options.flags = 0 if on_gpu else native.ON_HOST
        else:
            options.flags, options.stream = native.ON_STREAM, stream_address(stream)
        waits = wait and stream is None
        request._start(lambda: function(self._handle.pointer, *arguments, byref(options)), waits)
        return out if waits else request

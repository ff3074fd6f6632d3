"""GNN serving: a model on a group's ranks, and clients of its server. It needs NumPy.

A batch is the new nodes' features `x`, their `ids`, and an `edge_index` of shape (2, E) as in PyG,
whose entries are those ids or the ids of stored nodes. Logits come back in the kind of array that
`x` is.
"""

from __future__ import annotations

import ctypes
import dataclasses
import sys
import weakref
from collections.abc import Callable, Sequence
from ctypes import addressof, byref, c_void_p
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

from . import _gnn_native as native
from ._handle import Handle, interruptibly
from ._native import (
    SocketOptions,
    choice,
    integer,
    library,
    milliseconds,
    option_milliseconds,
    text,
)
from ._table_arrays import Array, as_array, converted, host_address, is_tensor, on_host
from .errors import access_error, check, file_error
from .group import Group
from .sockets import Endpoint, Listener, using
from .table import Path, encoded

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = ["Client", "Info", "Model", "Report"]


class Method(TypedDict, total=False):
    budget: float | Literal["exact"]  # the percentage of the stored neighbours to recompute
    fanout: Sequence[int]  # sample neighbours instead; the last is for the batch's own
    seed: int
    strategy: Literal["auto", "pull", "partials"]


@dataclasses.dataclass(frozen=True)
class Info:
    nodes: int
    width: int
    classes: int
    layers: int
    ranks: int
    is_undirected: bool
    model: str
    arithmetic: str
    embeddings: str


@dataclasses.dataclass(frozen=True)
class Report:
    mode: str
    strategy: str
    candidates: int
    recomputed: int
    edges: int
    bytes_moved: int
    queued_ns: int
    compute_ns: int


def native_method(method: Method) -> native.Method:
    if unknown := method.keys() - Method.__annotations__.keys():
        raise TypeError(f"there is no option {min(unknown)!r}")
    made = native.Method(
        strategy=choice(native.STRATEGIES, method.get("strategy", "auto"), "strategy"),
        seed=integer(method.get("seed", 0), "seed", 0, 2**64 - 1),
    )
    budget, fanout = method.get("budget"), method.get("fanout")
    if budget is not None and fanout is not None:
        raise ValueError("budget and fanout exclude each other")
    if fanout is not None:
        made.kept = (ctypes.c_uint32 * len(fanout))(*(integer(n, "fanout", 1) for n in fanout))
        made.mode, made.fanouts = native.MODES["sample"], addressof(made.kept)
        made.fanout_count = len(fanout)
    elif budget == "exact":
        made.mode = native.MODES["exact"]
    elif budget is not None:
        made.mode, made.budget_percent = native.MODES["budget"], float(budget)
    return made


def id_array(values: Array, name: str) -> Array:
    array = np.asarray(on_host(as_array(values)))
    if array.dtype.kind in "OSUT":
        return np.array(array.tolist()).astype(str).reshape(array.shape)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers or strings, not {array.dtype}")
    return array.astype(np.int64, copy=False)


def find_rows(ids: Array, ends: Array) -> Array:
    """The row of each end among the new nodes, or -1."""
    if len(ids) == 0:
        return np.full(ends.shape, -1)
    order = np.argsort(ids)
    rising = ids[order]
    if (repeated := rising[1:][rising[1:] == rising[:-1]]).size:
        raise ValueError(f"two new nodes have the id {repeated[0]}")
    places = np.minimum(np.searchsorted(rising, ends), len(ids) - 1)
    return np.where(rising[places] == ends, order[places], -1)


def make_edges(edge_index: Array, ids: Array, count: int) -> tuple[Array, list[bytes | None]]:
    """The edges and, if the ids are strings, the names that they refer to."""
    ends = id_array([] if edge_index is None else edge_index, "edge_index")
    if ends.size == 0:
        return np.empty(0, native.EDGE), []
    if ends.ndim != 2 or len(ends) != 2:
        raise ValueError(f"edge_index has shape {ends.shape}, and needs (2, E)")
    if ids is None or (ids := id_array(ids, "ids")).shape != (count,):
        raise ValueError(f"edges need `ids`, with one for each of the {count} rows of x")
    if ends.dtype.kind != ids.dtype.kind:
        ends, ids = ends.astype(str), ids.astype(str)
    sources, targets = find_rows(ids, ends)
    if (strays := np.flatnonzero((sources < 0) & (targets < 0))).size:
        raise ValueError("neither {} nor {} is one of the new nodes".format(*ends[:, strays[0]]))
    is_outgoing, is_new = targets < 0, (sources >= 0) & (targets >= 0)
    others, names = np.where(is_outgoing, ends[1], ends[0]), []
    if others.dtype.kind == "U":
        distinct, others = np.unique(others, return_inverse=True)
        names = [text(name) for name in distinct.tolist()]
    edges = np.empty(len(others), native.EDGE)
    edges["node"] = np.where(is_outgoing, sources, targets)
    edges["kind"] = is_outgoing * native.TO_STORED + is_new * native.FROM_NEW
    edges["other"] = np.where(is_new, sources, others)
    return edges, names


class _Answerer:
    """`report` describes the latest answer."""

    report: Report | None = None

    def __init__(self, address: int | None, kind: str, get_info: Callable[..., int]) -> None:
        self._handle = Handle(address, kind)
        info = native.Info()
        check(get_info(address, byref(info)))
        self.info = dataclasses.replace(Info(**info.values()), is_undirected=info.is_undirected > 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        raise NotImplementedError

    def _answer(
        self, call: Callable[..., int], x: Array, edge_index: Array, ids: Array, method: Method
    ) -> Array:
        """`call` takes the batch, the method, the logits and the report."""
        features = converted(on_host(as_array(x)), "float32")
        if features.ndim != 2:
            raise ValueError(f"x has shape {tuple(features.shape)}, and needs a row for each node")
        edges, names = make_edges(edge_index, ids, len(features))
        pointers = (ctypes.c_char_p * len(names))(*names)
        batch = native.Batch(
            count=len(features),
            width=features.shape[1],
            features=host_address(features),
            edge_count=len(edges),
            edges=host_address(edges),
            name_count=len(names),
            names=addressof(pointers),
        )
        logits, report = np.empty((len(features), self.info.classes), np.float32), native.Report()
        how = byref(native_method(method))
        check(call(byref(batch), how, host_address(logits), byref(report)), access_error)
        words: dict[str, Any] = {
            "mode": list(native.MODES)[report.mode],
            "strategy": list(native.STRATEGIES)[report.strategy],
        }
        self.report = Report(**report.values() | words)
        return sys.modules["torch"].from_numpy(logits).to(x.device) if is_tensor(x) else logits


class Model(_Answerer):
    """A collective of the group, or with None of this process alone. The method is the default."""

    def __init__(
        self,
        group: Group | None,
        store: Path,
        weights: Path,
        *,
        aggr: Literal["mean", "sum", "max"] = "mean",
        activation: Literal["relu", "elu"] = "relu",
        device: Literal["cpu", "cuda"] = "cpu",
        **method: Unpack[Method],
    ) -> None:
        if device == "cuda" and (torch := sys.modules.get("torch")):
            torch.cuda.synchronize()  # PyTorch makes its context only when it is first used.
        made, default = c_void_p(), native_method(method)
        options = native.Options(
            flags=choice(native.DEVICES, device, "device"),
            aggregation=text(aggr),
            activation=text(activation),
            method=addressof(default),
        )
        arguments = (encoded(store), encoded(weights), byref(options), byref(made))
        check(
            library.gpunet_gnn_open(group._handle.pointer if group else None, *arguments),
            file_error,
        )
        super().__init__(made.value, "model", library.gpunet_gnn_get_info)
        self._group = group
        if group is None:
            weakref.finalize(self, self._handle.close, library.gpunet_gnn_close).atexit = False

    def infer(
        self, x: Array, edge_index: Array = None, ids: Array = None, **method: Unpack[Method]
    ) -> Array:
        """On rank 0, while the others follow()."""

        def call(*arguments: object) -> int:
            return int(library.gpunet_gnn_infer(self._handle.pointer, *arguments))

        return self._answer(call, x, edge_index, ids, method)

    def follow(self) -> None:
        """On the other ranks: does their part of each batch until rank 0 closes."""
        try:
            interruptibly(lambda: check(library.gpunet_gnn_follow(self._handle.pointer)))
        except KeyboardInterrupt:
            if self._group:
                self._group.abort("it was interrupted")
            raise

    def serve(self, listener: Listener) -> None:
        """On rank 0: answers clients until stop() or an interrupt."""
        serve = library.gpunet_gnn_serve
        try:
            interruptibly(lambda: check(serve(self._handle.pointer, listener._handle.pointer)))
        except KeyboardInterrupt:
            self.stop()
            raise

    def stop(self) -> None:
        library.gpunet_gnn_stop(self._handle.pointer)

    def close(self) -> None:
        """Stops serving. Another rank than 0 follows until that has closed."""
        if self._handle.is_open:
            self.stop()
            interruptibly(lambda: check(library.gpunet_gnn_close(self._handle.take())))


class Client(_Answerer):
    """A connection to a server. `timeout` is for connecting."""

    def __init__(
        self, address: str, *, endpoint: Endpoint | None = None, timeout: float | None = None
    ) -> None:
        def connect() -> int | None:
            made = c_void_p()
            options = SocketOptions(connect_timeout_ms=option_milliseconds(timeout))
            with using(endpoint) as options.endpoint:
                check(library.gpunet_gnn_client_connect(text(address), byref(options), byref(made)))
            return made.value

        super().__init__(interruptibly(connect), "client", library.gpunet_gnn_client_get_info)
        self._close = weakref.finalize(self, self._handle.close, library.gpunet_gnn_client_close)
        self._close.atexit = False

    def query(
        self,
        x: Array,
        edge_index: Array = None,
        ids: Array = None,
        *,
        timeout: float | None = None,
        **method: Unpack[Method],
    ) -> Array:
        """A refusal leaves the client usable, and a timeout does not."""
        timeout_ms = milliseconds(timeout)

        def call(batch: object, how: object, *results: object) -> int:
            query = library.gpunet_gnn_client_query
            return int(query(self._handle.pointer, batch, how, timeout_ms, *results))

        return interruptibly(lambda: self._answer(call, x, edge_index, ids, method))

    def close(self) -> None:
        interruptibly(self._close)

"""A feature store for PyTorch Geometric, whose features are sharded tables.

Import it before torch_geometric, which up to 2.8 cannot be imported alone beside PyTorch 2.16.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ._pyg_import import BaseStore, TensorAttr
from ._table_arrays import Array, dtype_name, integers
from ._table_native import ROW_TYPES
from .group import Group
from .table import Table, TableOptions, TableRequest

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["FeatureStore"]

UNSET = TensorAttr().index


class Attribute(TensorAttr):  # type: ignore[misc]
    def is_set(self, key: str) -> bool:
        """By identity, since comparing a NumPy index gives an array."""
        return getattr(self, key) is not UNSET


@dataclasses.dataclass(frozen=True)
class Feature:
    """A type that no table holds, such as a label's int64, is kept as its bytes."""

    table: Table
    dtype: torch.dtype
    shape: tuple[int, ...]  # of one node's value
    is_owned: bool

    def ids(self, index: Any) -> Tensor:
        if index is None or isinstance(index, slice):
            index = self.table._ids(index or slice(None))
        elif not isinstance(index, int) and dtype_name(getattr(index, "dtype", "")) == "bool":
            index = torch.as_tensor(index).nonzero().flatten()
        return torch.as_tensor(integers(index, "the index"))

    def restore(self, rows: Tensor) -> Tensor:
        return rows.flatten().view(self.dtype).reshape((*rows.shape[:-1], *self.shape))


def as_rows(values: Tensor, count: int, width: int) -> Tensor:
    rows = values.detach().contiguous().flatten()
    if dtype_name(rows.dtype) in ROW_TYPES:
        return rows.reshape(count, width)
    return rows.view(torch.int8).reshape(count, width * values.element_size())


class FeatureStore(BaseStore):  # type: ignore[misc]
    """Fetches each node's features from the rank that owns them, or from a cache.

    The first put_tensor() of an attribute is a collective, to which each rank brings only its own
    rows: `index` gives their ids, and with None they count up through the ranks in turn. Later
    ones are one-sided updates. A loader with workers needs `filter_per_worker=False`.
    """

    def __init__(
        self, group: Group | None = None, device: object = None, **options: Unpack[TableOptions]
    ) -> None:
        """Features arrive on `device`. `options` are for each table that put_tensor() makes."""
        super().__init__(tensor_attr_cls=Attribute)
        self._group = group
        self._device = device
        self._options = options
        self._features: dict[tuple[Any, str], Feature] = {}

    def add_table(self, table: Table, attr_name: str = "x", group_name: Any = None) -> None:
        """Serves a table that stays the caller's to close."""
        if (group_name, attr_name) in self._features:
            raise ValueError(f"the store already has {attr_name!r} for {group_name!r}")
        dtype = getattr(torch, table.dtype)
        self._features[group_name, attr_name] = Feature(table, dtype, table.shape[1:], False)

    def table(self, attr_name: str = "x", group_name: Any = None) -> Table:
        return self._features[group_name, attr_name].table

    def close(self) -> None:
        """Closes the tables that put_tensor() made, which waits for the other ranks."""
        for attr in self.get_all_tensor_attrs():
            self._remove_tensor(attr)

    def get_all_tensor_attrs(self) -> list[TensorAttr]:
        return [Attribute(group_name, attr_name) for group_name, attr_name in self._features]

    def update_tensor(self, tensor: Array, *args: Any, **kwargs: Any) -> bool:
        return bool(self.put_tensor(tensor, *args, **kwargs))

    def _put_tensor(self, tensor: Array, attr: TensorAttr) -> bool:
        values = torch.as_tensor(tensor)
        if feature := self._features.get((attr.group_name, attr.attr_name)):
            ids = feature.ids(attr.index).flatten()
            width = torch.Size(feature.shape).numel()
            feature.table[ids] = as_rows(values.to(feature.dtype), len(ids), width)
            return True
        rows = as_rows(values, len(values), values.shape[1:].numel())
        name = attr.attr_name if attr.group_name is None else f"{attr.group_name}.{attr.attr_name}"
        options = self._options.copy()
        if rows.dtype == torch.int8:
            options.pop("codec", None)
        short_name = name.encode()[-63:].decode(errors="ignore")
        table = Table.create(self._group, short_name, rows, ids=attr.index, **options)
        feature = Feature(table, values.dtype, tuple(values.shape[1:]), True)
        self._features[attr.group_name, attr.attr_name] = feature
        return True

    def _feature(self, attr: TensorAttr) -> Feature:
        try:
            return self._features[attr.group_name, attr.attr_name]
        except KeyError:
            raise KeyError(f"the store has no {attr.attr_name!r} for {attr.group_name!r}") from None

    def _get_tensor(self, attr: TensorAttr) -> Tensor:
        feature = self._feature(attr)
        return feature.restore(feature.table.fetch(feature.ids(attr.index), device=self._device))

    def _multi_get_tensor(self, attrs: list[TensorAttr]) -> list[Tensor]:
        """All are under way at once."""
        started: list[tuple[Feature, TableRequest]] = []
        for attr in attrs[1:]:
            feature = self._feature(attr)
            ids = feature.ids(attr.index)
            started.append((feature, feature.table.prefetch(ids, device=self._device)))
        first = [self._get_tensor(attr) for attr in attrs[:1]]
        return first + [feature.restore(request.result()) for feature, request in started]

    def _remove_tensor(self, attr: TensorAttr) -> bool:
        feature = self._features.pop((attr.group_name, attr.attr_name), None)
        if feature and feature.is_owned:
            feature.table.close()
        return feature is not None

    def _get_tensor_size(self, attr: TensorAttr) -> tuple[int, ...] | None:
        if not (feature := self._features.get((attr.group_name, attr.attr_name))):
            return None
        leading = (len(feature.table),) if attr.index is None else feature.ids(attr.index).shape
        return (*leading, *feature.shape)

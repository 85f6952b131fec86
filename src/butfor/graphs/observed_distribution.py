"""The observed distribution behind a formula: a model's, or the frequencies in a frame."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from butfor.utils.errors import ButforError, listing, suggest
from butfor.utils.name_matching import respelled

MOST_CELLS = 10_000_000  # 80 MB for one table
MOST_LABELS = 1000  # a column with more is most likely continuous, and would leave its strata nearly empty


class ObservedDistribution(Protocol):
    def labels(self, name: str) -> tuple[Any, ...]: ...

    def joint(self, names: Sequence[str]) -> np.ndarray:
        """Probabilities, with one axis for each name."""
        ...

    def notes(self) -> list[str]: ...


def observed_distribution(
    source: Any, names: list[str], weights: str | None, others: Collection[str]
) -> ObservedDistribution:
    """The distribution of the named variables. Columns named after the graph's `others` are left to those."""
    if not callable(getattr(source, "table", None)):
        return _Frequencies(source, names, weights, others)
    if weights is not None:
        raise ButforError("A model has no rows to weight.", "Leave out weights=, or pass a frame.")
    return _Tables(source)


def require_room(distribution: ObservedDistribution, names: Sequence[str]) -> tuple[int, ...]:
    """The shape of a table over these variables, if it is small enough to build."""
    shape = tuple(len(distribution.labels(name)) for name in names)
    if math.prod(shape) > MOST_CELLS or len(shape) > 60:  # NumPy allows 64 axes
        raise ButforError(
            f"The formula needs a table of {math.prod(shape):,} cells over {listing(names)}, which is too large.",
            "Merge some of their values, or fit a model and ask it the question.",
        )
    return shape


class _Tables:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._tables: dict[tuple[str, ...], Any] = {}

    def _table(self, *names: str) -> Any:
        if names not in self._tables:
            table = self._tables[names] = self._model.table(*names)
            if not getattr(table, "exact", True):  # ratios of separately sampled tables have no honest error
                raise ButforError(
                    f"The model's table of {listing(names)} is sampled, and a formula needs exact ones.",
                    "Ask the model itself with do(), or evaluate the formula on a frame of its draws.",
                )
        return self._tables[names]

    def labels(self, name: str) -> tuple[Any, ...]:
        return tuple(self._table(name).labels[0])

    def joint(self, names: Sequence[str]) -> np.ndarray:
        joint, table = np.zeros(require_room(self, names)), self._table(*names)
        places = [list(map(self.labels(name).index, own)) for name, own in zip(names, table.labels, strict=True)]
        joint[np.ix_(*places)] = table.values
        return joint

    def notes(self) -> list[str]:
        return []


class _Frequencies:
    def __init__(self, source: Any, names: list[str], weights: str | None, others: Collection[str]) -> None:
        import narwhals as nw

        try:
            is_mapping = isinstance(source, Mapping)
            frame = nw.from_dict(source, backend="pandas") if is_mapping else nw.from_native(source, eager_only=True)
        except nw.exceptions.DuplicateError:
            raise ButforError("The frame has two columns of the same name.", "Drop or rename one.") from None
        except (TypeError, ValueError):
            raise ButforError(
                f"A formula cannot be evaluated on this {type(source).__name__}.",
                "Pass a model, or a frame or mapping of finite columns of one length. Collect a lazy frame first.",
            ) from None
        if not len(frame):
            raise ButforError("The frame has no rows.", "Pass at least one.")
        titles = [title for title in frame.columns if isinstance(title, str)]
        spelt = respelled(titles, names if weights is None else [*names, weights], others)
        frame = frame.rename(dict(zip(titles, spelt, strict=True)))
        self._rows = len(frame)
        self._weights = np.ones(self._rows) if weights is None else _weights(_column(frame, weights))
        self._labels: dict[str, tuple[Any, ...]] = {}
        self._codes: dict[str, np.ndarray] = {}
        for name in names:
            self._labels[name], self._codes[name] = _coded(_column(frame, name))

    def labels(self, name: str) -> tuple[Any, ...]:
        return self._labels[name]

    def joint(self, names: Sequence[str]) -> np.ndarray:
        shape = require_room(self, names)
        cells = np.ravel_multi_index([self._codes[name] for name in names], shape)
        return np.bincount(cells, self._weights, math.prod(shape)).reshape(shape) / self._weights.sum()

    def notes(self) -> list[str]:
        return [f"From the frequencies in {self._rows:,} rows. Their sampling error is not included."]


def _column(frame: Any, name: str) -> Any:
    if name not in frame.columns:
        raise ButforError(f"The frame has no column {name!r}.", suggest(name, frame.columns, "columns"))
    column = frame.get_column(name)
    empty = column.is_null().to_numpy()
    if column.dtype.is_float():
        empty = empty | np.isnan(column.to_numpy())
    if empty.any():
        raise ButforError(
            f"Column {name!r} is empty in rows {listing(np.flatnonzero(empty).tolist(), 5)} (counting from 0).",
            "Drop or fill those rows first: which is right depends on why they are empty.",
        )
    return column


def _weights(column: Any) -> np.ndarray:
    weights = column.to_numpy().astype(float) if column.dtype.is_numeric() else np.zeros(1)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ButforError(f"Column {column.name!r} does not hold weights.", "Use numbers of 0 or more, not all 0.")
    return weights


def _coded(column: Any) -> tuple[tuple[Any, ...], np.ndarray]:
    """The sorted values that occur in a column, and each row's place among them."""
    values = column.to_list()
    try:
        labels = tuple(sorted(set(values)))
    except TypeError:
        raise ButforError(f"Column {column.name!r} mixes kinds of value.", "Use numbers or text throughout.") from None
    if len(labels) > MOST_LABELS:
        raise ButforError(
            f"Column {column.name!r} has {len(labels):,} distinct values, and a formula takes at most {MOST_LABELS:,}.",
            "Group them into bins, or fit a model and ask it the question.",
        )
    places = {label: place for place, label in enumerate(labels)}
    return labels, np.fromiter(map(places.__getitem__, values), dtype=np.intp, count=len(values))

"""Data as the library holds it: for each variable, an array of numbers with one row for each unit."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from butfor.core.terms.input_leaves import Cell
from butfor.core.terms.term import Term
from butfor.utils.errors import ButforError

_MOST_NAMED = 5  # rows: enough to find the fault in the frame
MOST_REGRESSED = 20_000  # rows, which are enough to check a regression or to choose its terms


@dataclass(frozen=True, eq=False)
class Column:
    """Values of shape (rows, *shape) in the variable's own type, with labels as their positions.

    `empty` has the same shape and is None if no cell is empty. An empty cell's value is that of some full one, or 0.
    """

    values: np.ndarray
    empty: np.ndarray | None = None

    @cached_property
    def seen(self) -> np.ndarray:
        return np.broadcast_to(True, self.values.shape) if self.empty is None else ~self.empty

    @property
    def is_ragged(self) -> bool:
        """Whether the rows differ in which of their elements are empty."""
        return self.empty is not None and bool((self.empty != self.empty[0]).any())

    def take(self, positions: np.ndarray | slice) -> Column:
        empty = None if self.empty is None else self.empty[positions]
        return Column(self.values[positions], empty if empty is not None and empty.any() else None)


@dataclass(frozen=True, eq=False)
class Pattern:
    """Rows with the same missing values. `seen` holds, for each column that they have, which elements are full."""

    positions: np.ndarray | slice
    seen: Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Rows:
    """A frame, bound to a model's variables. `index` is the caller's, if the frame had one."""

    columns: Mapping[str, Column]  # in causal order
    count: int
    index: Any = None
    unbound: tuple[str, ...] = ()  # the frame's columns that are no variable's
    notes: tuple[str, ...] = ()
    origin: int = 0  # sets the noise of these rows apart from that of a frame's other partitions

    def take(self, positions: np.ndarray | slice) -> Rows:
        """Some of the rows, which keep their names."""
        index = (np.arange(self.count) if self.index is None else self.index)[positions]
        columns = {name: column.take(positions) for name, column in self.columns.items()}
        return replace(self, columns=columns, count=len(index), index=index)

    @property
    def observed(self) -> list[str]:
        """The columns that have a full cell."""
        return [name for name, column in self.columns.items() if column.empty is None or not column.empty.all()]

    def held(self, leaf: Term) -> np.ndarray:
        """What a `Cell` is in each row."""
        assert isinstance(leaf.op, Cell)
        column = self.columns[leaf.op.name]
        return column.seen if leaf.op.is_mask else column.values

    def named(self, positions: np.ndarray) -> str:
        return name_rows(self.index, positions)

    def blamed(self, error: ButforError, positions: np.ndarray) -> ButforError:
        """The error, saying which rows meet it."""
        problem = f"{error.problem} This is so in {self.named(positions)}."
        return ButforError(problem, error.remedy, error.place).of_values(error.is_of_values)

    def patterns(self, ignored: Collection[str] = ()) -> Iterator[Pattern]:
        """The rows, grouped by which of their cells are empty in the columns that are not `ignored`."""
        judged = (column for name, column in self.columns.items() if name not in ignored)
        masks = [column.empty.reshape(self.count, -1) for column in judged if column.empty is not None]
        if not masks:
            yield self._pattern(slice(None), 0)
            return
        packed = np.packbits(np.concatenate(masks, axis=1), axis=1)
        order = np.lexsort(packed.T)
        changes = (packed[order[1:]] != packed[order[:-1]]).any(axis=1)
        for positions in np.split(order, np.flatnonzero(changes) + 1):
            yield self._pattern(positions, int(positions[0]))

    def _pattern(self, positions: np.ndarray | slice, example: int) -> Pattern:
        seen = {
            name: np.ones(column.values.shape[1:], bool) if column.empty is None else np.asarray(~column.empty[example])
            for name, column in self.columns.items()
        }
        return Pattern(positions, {name: full for name, full in seen.items() if full.any()})


def name_rows(index: Any, positions: np.ndarray) -> str:
    """Such as "row 3" or "rows 'a', 'b' and 7 more", by the caller's index or else by position."""
    first = np.asarray(positions)[:_MOST_NAMED]
    labels = (first if index is None else index[first]).tolist()
    shown = ", ".join(repr(label) if isinstance(label, str) else str(label) for label in labels)
    more = f" and {len(positions) - _MOST_NAMED:,} more" if len(positions) > _MOST_NAMED else ""
    return f"row{'s' * (len(positions) > 1)} {shown}{more}"


def kinds_of_row(count: int, arrays: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """One row of each kind, by its cells in these arrays, and the kind of every row."""
    table = np.column_stack([np.zeros(count), *(array.reshape(count, -1) for array in arrays)])
    _, firsts, kinds = np.unique(table, axis=0, return_index=True, return_inverse=True)
    return firsts, kinds.ravel()


def subsample(mask: np.ndarray, most: int = MOST_REGRESSED) -> np.ndarray:
    """The positions where the mask holds, or a random choice of them that is the same every time."""
    positions = np.flatnonzero(mask)
    if len(positions) <= most:
        return positions
    return np.sort(np.random.default_rng(0).choice(positions, most, replace=False))

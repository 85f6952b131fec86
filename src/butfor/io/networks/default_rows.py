"""Checks one conditional probability table, fills in its default rows, and lays it out as an array."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from butfor.io.networks.draft import DraftTable, Row
from butfor.utils.errors import ButforError, Place, listing, suggest

_DEFAULT_POSITION = -1
_ROUNDING_PER_STATE = 0.005  # What rounding to two decimals can lose.
_MOST_ROUNDING = 0.05  # or a row of many states could lack a large probability and pass for rounded
_FLOAT_ERROR = 1e-14  # Rows this close to 1 are left alone, so that saving and loading changes no bit.


class ParentAxis(NamedTuple):
    """A parent, and the position of each of its states."""

    name: str
    positions: dict[Hashable, int]


def filled_table(table: DraftTable, parents: list[ParentAxis], width: int) -> NDArray[np.float64]:
    """The array of shape (*parent state counts, width), with rows that sum to 1."""
    if not table.whole and not table.rows:
        raise ButforError(f"The table of {table.child!r} has no probabilities.", "Fill it in.", table.place)
    if table.whole and len(table.whole) + len(table.rows) > 1:
        remedy = "Give either one whole table or labelled rows."
        raise ButforError(f"The probabilities of {table.child!r} are given twice.", remedy, table.whole[-1].place())
    shape = [len(parent.positions) for parent in parents]
    fill = _from_whole if table.whole else _from_rows
    return fill(table, parents, math.prod(shape), width).reshape(*shape, width)


def _from_whole(table: DraftTable, parents: list[ParentAxis], height: int, width: int) -> NDArray[np.float64]:
    [numbers] = table.whole
    if len(numbers.values) != height * width:
        raise ButforError(
            f"The table of {table.child!r} needs {height * width} numbers, but has {len(numbers.values)}.",
            f"Give one for each of its {width} states"
            + (f", for each of the {height} combinations of its parents' states." if parents else "."),
            numbers.place(),
        )

    def locate(row: int, column: int) -> tuple[str, Place | None]:
        labels = next(itertools.islice(_all_labels(parents), row, None))
        index = column * height + row if table.child_slowest else row * width + column
        return _row_name(table, labels), numbers.place(index)

    values = numbers.values.reshape(width, height).T if table.child_slowest else numbers.values.reshape(height, width)
    return _normalised(np.ascontiguousarray(values), table.holds_weights, locate)


def _from_rows(table: DraftTable, parents: list[ParentAxis], height: int, width: int) -> NDArray[np.float64]:
    listed_at: dict[int, int] = {}  # From a position in the array to one in table.rows.
    for count, row in enumerate(table.rows):
        position = _position(row, table, parents)
        if position in listed_at:
            problem = f"{_row_name(table, row.labels)} is given twice."
            raise ButforError(problem, "Remove one, or correct its labels.", row.numbers.place())
        if len(row.numbers.values) != width:
            problem = f"{_row_name(table, row.labels)} needs {width} numbers, but has {len(row.numbers.values)}."
            raise ButforError(problem, "Give one for each state, with a decimal point.", row.numbers.place())
        listed_at[position] = count
    default = listed_at.pop(_DEFAULT_POSITION, None)
    if default is None and len(listed_at) < height:
        labels = next(labels for position, labels in enumerate(_all_labels(parents)) if position not in listed_at)
        remedy = f"Give a row for each combination of the parents' states: there are {len(listed_at)} of {height}."
        raise ButforError(f"{_row_name(table, labels)} is missing.", remedy, table.place)

    def locate(row: int, column: int) -> tuple[str, Place | None]:
        return _row_name(table, table.rows[row].labels), table.rows[row].numbers.place(column)

    listed = _normalised(np.array([row.numbers.values for row in table.rows]), table.holds_weights, locate)
    values = np.empty((height, width))
    if default is not None:
        values[:] = listed[default]
    values[list(listed_at)] = listed[list(listed_at.values())]
    return values


def _position(row: Row, table: DraftTable, parents: list[ParentAxis]) -> int:
    if row.labels is None:
        return _DEFAULT_POSITION
    if len(row.labels) != len(parents):
        raise ButforError(
            f"A row of {table.child!r} is labelled ({listing(row.labels)}), but its parents are "
            f"({listing(table.parents)}).",
            "Label each row with one state of each parent, in that order.",
            row.numbers.place(),
        )
    position = 0
    for label, (name, positions) in zip(row.labels, parents, strict=True):
        if label not in positions:
            problem = f"A row of {table.child!r} is labelled {label!r}, which is not a state of {name!r}."
            raise ButforError(problem, suggest(label, positions, "states"), row.numbers.place())
        position = position * len(positions) + positions[label]
    return position


def _normalised(
    values: NDArray[np.float64], holds_weights: bool, locate: Callable[[int, int], tuple[str, Place | None]]
) -> NDArray[np.float64]:
    """The rows divided by their sums. `locate` gives a cell's row in words, and its place."""
    valid = np.isfinite(values) & (values >= 0)
    if not valid.all():
        row, column = divmod(int(valid.argmin()), values.shape[1])
        name, place = locate(row, column)
        raise ButforError(f"{name} holds {values[row, column]}.", "Use finite numbers that are not negative.", place)
    with np.errstate(over="ignore"):
        sums = values.sum(axis=1)
    gaps = np.abs(sums - 1)
    if holds_weights:
        valid, remedy = np.isfinite(sums) & (sums > 0), "Give it weights with a positive, finite sum."
    else:
        rounding = min(_ROUNDING_PER_STATE * values.shape[1], _MOST_ROUNDING)
        valid, remedy = gaps <= rounding + _FLOAT_ERROR, f"Make it sum to 1; up to {rounding:g} counts as rounding."
    if not valid.all():
        row = int(valid.argmin())
        name, place = locate(row, 0)
        raise ButforError(f"{name} sums to {sums[row]:.6g}.", remedy, place)
    return values / np.where(gaps <= _FLOAT_ERROR, 1.0, sums)[:, None]


def _all_labels(parents: list[ParentAxis]) -> Iterable[tuple[Hashable, ...]]:
    return itertools.product(*(parent.positions for parent in parents))


def _row_name(table: DraftTable, labels: tuple[Hashable, ...] | None) -> str:
    if labels is None:
        return f"The default row of {table.child!r}"
    condition = ", ".join(f"{parent}={label!r}" for parent, label in zip(table.parents, labels, strict=True))
    return f"The row of {table.child!r} for {condition}" if labels else f"The table of {table.child!r}"

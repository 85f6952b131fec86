"""Evidence that a continuous covariate has one value. Few training rows have it, so those near it stand in for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from butfor.core.data.columns import Column, Rows
from butfor.core.scm import SCM
from butfor.core.terms import ops
from butfor.core.terms.arrays import Lookup
from butfor.core.terms.input_leaves import Cell
from butfor.core.terms.layout import Movement, positions
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import FLOAT, ROW, Term, leaves, walk
from butfor.inference.posing import empirical_covariates
from butfor.inference.posing.bandwidth import Window, window_around
from butfor.inference.posing.jumps import plainest_jump
from butfor.inference.posing.row_groups import cells_of
from butfor.inference.problem import Problem
from butfor.utils.errors import ButforError, listing

_FEW_VALUES = 10  # a column with no more is a set of levels, which rows can match exactly
_FEWEST_COPIES, _COPIES_PER_ROW = 256, 4  # of the near rows, by which their weights are told
_LOST_WORTH = 3  # rows: a spread that few rows give is too small, and has the tails of Student's distribution


@dataclass(frozen=True, eq=False)
class Nearby:
    """Near rows with the given values written in, each repeated by its weight. They say as much as `worth` rows."""

    rows: Rows
    worth: float
    notes: tuple[str, ...] = ()


class _Pin(NamedTuple):
    """One element of a covariate, as the rows have it and as the evidence does."""

    name: str
    element: int
    column: np.ndarray
    value: float

    @property
    def matches(self) -> np.ndarray:
        return np.isclose(self.column, self.value, rtol=ops.RELATIVE_ROUNDING, atol=0)


def is_continuous(column: np.ndarray) -> bool:
    """Whether numbers are too varied to be a few groups."""
    return len(np.unique(column)) > min(_FEW_VALUES, max(len(column) // 2, 2))


def nearby(problem: Problem, rows: Rows, structure: SCM) -> Nearby | None:
    """None if the rows that agree exactly will do."""
    conditions = empirical_covariates.on_covariates(problem)
    _refuse_derived(conditions, rows)
    codes = _used_as_codes(problem)
    pins = [pin for term in conditions for pin in _pins(term, rows) if pin.name not in codes]
    pins = [pin for pin in pins if not structure[pin.name].domain.states and is_continuous(pin.column)]
    if not pins:
        return None
    written = _written_in(rows, pins)
    eligible, loose = empirical_covariates.agreeing(conditions, written), []
    for pin in sorted(pins, key=lambda pin: -pin.matches.sum()):  # a heap, as at zero, is a group of its own
        if (eligible & pin.matches).sum() >= empirical_covariates.FEW_ROWS:
            eligible = eligible & pin.matches
        else:
            loose.append(pin)
    if not loose:
        return None
    if not eligible.any():
        exact = {_name(cell) for cell in leaves(conditions, Cell)} - {pin.name for pin in loose}
        raise empirical_covariates.NoSuchRowError(sorted(exact) or [loose[0].name])
    written = written.take(np.flatnonzero(eligible))
    offsets = np.column_stack([(pin.column[eligible] - pin.value) / pin.column.std() for pin in loose])
    others, owners = _features(written, [_name(cell) for cell in leaves(problem.terms, Cell)], structure)
    names = list(dict.fromkeys(pin.name for pin in loose))
    if not others.size:
        return Nearby(written, written.count)
    inside = _short_of_jumps(offsets, others, [pin.name for pin in loose], owners)
    written, offsets, others = written.take(inside), offsets[inside], others[inside]
    if (window := window_around(offsets, others)) is None:
        raise _too_far(names)
    note = (
        f"The other covariates come from the training rows nearest in {listing(names)}, which are worth about "
        f"{window.worth:,.0f} rows. Intervals allow for that."
    )
    return Nearby(written.take(_repeated(window)), max(window.worth - _LOST_WORTH, 1), (note,))


def _short_of_jumps(offsets: np.ndarray, others: np.ndarray, names: list[str], owners: list[str]) -> np.ndarray:
    """The rows that no jump in another covariate parts from the evidence."""
    inside = np.arange(len(offsets))
    for name, own in zip(names, offsets.T, strict=True):
        while jump := plainest_jump(own[inside], others[inside]):
            if jump.low < 0 < jump.high:
                other = owners[jump.column]
                raise ButforError(
                    f"In the training rows {other!r} jumps so near this value of {name!r} that they cannot tell on "
                    "which side of the jump it lies.",
                    f"Give {other!r} too, or observe an interval.",
                )
            inside = inside[own[inside] <= jump.low if jump.low >= 0 else own[inside] >= jump.high]
    return inside


def _name(cell: Term) -> str:
    return cast(Cell, cell.op).name


def _sides(condition: Term) -> tuple[Term, Term] | None:
    """Those of an equality with a constant, which comes second."""
    if condition.op in (ops.eq, ops.close):
        for term, value in (condition.args, condition.args[::-1]):
            if value.value is not None:
                return term.args[0] if term.op is ops.to_float else term, value
    return None


def _pins(condition: Term, rows: Rows) -> Iterator[_Pin]:
    if not (sides := _sides(condition)):
        return
    term, value = sides
    cell = term.args[0] if isinstance(term.op, Movement) else term
    if isinstance(cell.op, Cell):
        elements = term.op.sources(cell.shape) if isinstance(term.op, Movement) else positions(cell.shape)
        columns = rows.columns[cell.op.name].values.reshape(rows.count, -1)
        for element, number in np.broadcast(elements, value.fixed):
            yield _Pin(cell.op.name, element, columns[:, element], number)


def _refuse_derived(conditions: Sequence[Term], rows: Rows) -> None:
    """A value of something that is computed from covariates cannot be written into the rows."""
    for condition in conditions:
        if (sides := _sides(condition)) and sides[0].dtype == FLOAT and not any(_pins(condition, rows)):
            cells = cells_of([condition], rows, slice(None))
            is_rare = empirical_covariates.agreeing([condition], rows).sum() < empirical_covariates.FEW_ROWS
            if is_rare and is_continuous(evaluate([sides[0]], cells)[0].ravel()):
                raise ButforError(
                    f"The evidence gives one value to a continuous function of {listing(list(map(_name, cells)))}, "
                    "and too few training rows have it for the other covariates to be drawn.",
                    "Give the covariate's own value, or observe an interval.",
                )


def _used_as_codes(problem: Problem) -> set[str]:
    """The covariates that pick from an array, as a site's number does. Their neighbours are nothing like them."""
    codes = set()
    for term in walk(problem.terms):
        for index in term.args[1:] if isinstance(term.op, Lookup) else ():
            if index.varies == ROW:
                casts = [part.args[0] for part in walk([index]) if part.op is ops.to_int]
                codes |= {_name(cell) for cell in casts if isinstance(cell.op, Cell)}
    return codes


def _written_in(rows: Rows, pins: Sequence[_Pin]) -> Rows:
    arrays = {name: rows.columns[name].values.copy() for name in {pin.name for pin in pins}}
    for pin in pins:
        arrays[pin.name].reshape(rows.count, -1)[:, pin.element] = pin.value
    return replace(rows, columns={**rows.columns, **{name: Column(values) for name, values in arrays.items()}})


def _features(rows: Rows, names: Sequence[str], structure: SCM) -> tuple[np.ndarray, list[str]]:
    """The columns that vary, standardised, with one for each label; and whose they are."""
    parts = [np.zeros((rows.count, 0))]
    for name in names:
        values, labels = rows.columns[name].values, structure[name].domain.labels
        if labels and structure[name].domain.labelled:
            values = values[..., None] == np.argsort(-np.bincount(values.ravel()))[:_FEW_VALUES]
        parts.append(values.reshape(rows.count, -1))
    table, owners = np.hstack(parts), np.repeat(names, [part.shape[1] for part in parts[1:]])
    table = table[:, varies := np.ptp(table, axis=0) > 0]
    return (table - table.mean(axis=0)) / table.std(axis=0), owners[varies].tolist()


def _repeated(window: Window) -> np.ndarray:
    """Each row as often as its weight says. Rounding moves a mean by about a tenth of its standard error."""
    count = max(round(_COPIES_PER_ROW * window.worth), _FEWEST_COPIES)
    order = np.argsort(window.rows)
    return window.rows[order][np.searchsorted(np.cumsum(window.weights[order]), (np.arange(count) + 0.5) / count)]


def _too_far(names: list[str]) -> ButforError:
    return ButforError(
        f"Too few training rows lie around the evidence on {listing(names)} to tell what the other covariates are "
        "like there.",
        f"Give them too, observe an interval, or set it for everyone with do({names[0]}=...).",
    )

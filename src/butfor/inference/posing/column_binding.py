"""Binding a frame's columns to a model's variables, by name."""

from __future__ import annotations

import datetime
import decimal
import difflib
import enum
import math
import os
from typing import Any

import numpy as np

from butfor.core.data.columns import Column, Rows, name_rows
from butfor.core.scm import SCM, Labels, Variable, find_state, is_number, suggest_state
from butfor.core.terms.overflow import LARGEST_COUNT
from butfor.core.terms.term import BOOL, FLOAT, INT
from butfor.core.time_axes import FILL, LONGER, entries_read, times_of
from butfor.inference.posing.story import Done, Story
from butfor.io.tables import sentinels
from butfor.io.tables.frames import Cells, Coded, Frame, WrongShape, cells, element_cells, open_frame
from butfor.modeling.worlds.expressions import Literal
from butfor.modeling.worlds.targets import targets
from butfor.results.labels import element_name, spell
from butfor.utils.backend import are_finite
from butfor.utils.errors import ButforError, listing
from butfor.utils.name_matching import tidy

_LOST_TO_PANDAS = ("None", "NA", "N/A", "n/a", "null", "NULL", "nan", "NaN")  # `read_csv` takes these for empty cells
_TRUTHS = {"true": True, "false": False}
_ANSWERS = {"yes": True, "no": False}


def bind(structure: SCM, data: Any, story: Story = (), may_be_bare: bool = False) -> Rows:
    """The data as numbers. An array variable takes a column of arrays, or columns such as `x[0]` and `x[1]`.

    The rows were seen at the end of the story, whose interventions may have moved numbers out of their states.
    If they `may_be_bare`, no column need name a variable.
    """
    made = [one for part in story if isinstance(part, Done) for one in part.step if not isinstance(one.value, Literal)]
    moved = {variable.name for intervention in made for variable in targets(structure, intervention)}
    is_file = isinstance(data, str | os.PathLike)
    observable = {name: one for name, one in structure.variables.items() if one.role != "parameter"}
    given = open_frame(data, {name: one.domain.labels or () for name, one in observable.items()} if is_file else None)
    frame = given.spelt_as(observable, structure.variables)
    if not frame.count:
        raise ButforError("The data have no rows.", "Give at least one; check any filter that made the frame.")
    places = {name: place for place, name in enumerate(frame.names)}
    wanted = {name.partition("[")[0] for name in places} | set(places)
    columns: dict[str, Column] = {}
    used: set[str] = set()
    for name in sorted(wanted & structure.variables.keys(), key=structure.ranks.__getitem__):
        variable = structure[name]
        parts = [name] if name in places else [element_name(name, at) for at in np.ndindex(variable.domain.shape)]
        if found := [part for part in parts if part in places]:
            _refuse_unfit(variable, found, frame)
            columns[name] = _Reader(structure, variable, frame, name in moved).column(parts, places)
            used.update(found)
            if is_file and not variable.domain.states:
                _refuse_sentinels(name, columns[name])
    if not columns and not may_be_bare:
        raise ButforError(
            f"None of the columns {listing(frame.names)} is a variable of the model {structure.name!r}.",
            f"Columns bind by name. The variables are {listing(structure.variables)}.",
        )
    _require_covariates(structure, columns, frame)
    unbound = tuple(title for title, name in zip(given.names, frame.names, strict=True) if name not in used)
    notes = (*_misspellings(structure, columns, unbound), *_lost_states(structure, columns))
    return Rows(columns, frame.count, None if frame.index is None else frame.index.copy(deep=True), unbound, notes)


def _refuse_unfit(variable: Variable, names: list[str], frame: Frame) -> None:
    if variable.role == "parameter":
        raise ButforError(
            f"The column {names[0]!r} names a parameter, which all units share and no row can observe.",
            "Drop or rename the column. Fix a parameter with `do`, or declare it with bf.sample or bf.covariate.",
            variable.place,
        )
    if repeated := [name for name in names if frame.names.count(name) > 1]:
        raise ButforError(f"There are several columns called {repeated[0]!r}.", "Keep one of them.")


def _require_covariates(structure: SCM, columns: dict[str, Column], frame: Frame) -> None:
    """A covariate over time may stop early, where all that rests on it has stopped."""
    for name, column in columns.items():
        if column.empty is None or structure[name].role != "covariate":
            continue
        gaps = np.asarray(column.empty.reshape(*column.empty.shape[:2], -1).any(axis=2))
        known = np.where(gaps.any(axis=1), gaps.argmax(axis=1), gaps.shape[1])  # entries before the first gap
        for other, read in entries_read(structure, name).items():
            if other != name and other in columns:
                needed = np.where(columns[other].seen, read, -1).reshape(frame.count, -1).max(axis=1)
                if (lacks := needed >= known).any():
                    rows = name_rows(frame.index, np.flatnonzero(lacks))
                    problem = f"The column {name!r} is empty in {rows}, at a time that the column {other!r} rests on."
                    raise ButforError(problem, FILL, structure[name].place)


def _refuse_sentinels(name: str, column: Column) -> None:
    """A file's rows reach the model unseen by the user, and any number is a value of this variable."""
    values = column.values if column.empty is None else column.values[~column.empty]
    if doubt := sentinels.doubt_among(name, values):
        raise ButforError(doubt.problem, f"{doubt.remedy} If it is meant, give the frame: bf.read_table(path).")


def _misspellings(structure: SCM, columns: dict[str, Column], unbound: tuple[str, ...]) -> list[str]:
    if not unbound:
        return []
    free = {n.casefold(): n for n, v in structure.variables.items() if n not in columns and v.role != "parameter"}
    near = {name: difflib.get_close_matches(name.strip().casefold(), free, 1, 0.8) for name in unbound[:200]}
    return [
        f"The column {name!r} was not used, and the variable {free[found[0]]!r} has no column."
        for name, found in near.items()
        if found
    ]


def _lost_states(structure: SCM, columns: dict[str, Column]) -> list[str]:
    return [
        f"The column {name!r} has empty cells and never the state {label!r}, which pandas reads as empty unless it "
        "is given keep_default_na=False."
        for name, column in columns.items()
        if column.empty is not None
        for position, label in enumerate(structure[name].domain.labels or ())
        if label in _LOST_TO_PANDAS and not (column.values == position).any()
    ]


class _Reader:
    """Reads one variable's cells, and names the rows of those that it cannot."""

    def __init__(self, structure: SCM, variable: Variable, frame: Frame, is_moved: bool) -> None:
        self.variable, self.domain, self.frame = variable, variable.domain, frame
        self.is_over_time = lambda: times_of(structure, variable.name) is not None
        self.is_open = is_moved or variable.role == "define"  # to numbers that are not among its states
        self.name = variable.name  # of the column being read

    def column(self, parts: list[str], places: dict[str, int]) -> Column:
        count, shape = self.frame.count, self.domain.shape
        if parts == [self.name]:
            values, empty = self._converted(self._cells(places[self.name], shape))
        else:
            found = [self._element(part, places.get(part)) for part in parts]
            values, empty = (np.stack(arrays, axis=1) for arrays in zip(*found, strict=True))
            self.name = self.variable.name
        if not empty.any():
            return Column(values.reshape(count, *shape))
        values, empty = values.reshape(count, *shape), empty.reshape(count, *shape)
        if self.variable.role == "covariate" and not self.is_over_time():
            remedy = "A covariate cannot be imputed: fill or drop those rows, or declare it with bf.sample."
            raise self._error("is empty", empty, remedy)
        filler = values.flat[empty.argmin()] if not empty.all() else values.dtype.type(0)
        return Column(np.where(empty, filler, values), empty)

    def _element(self, name: str, place: int | None) -> tuple[np.ndarray, np.ndarray]:
        self.name = name
        if place is None:
            return np.zeros(self.frame.count, self.domain.dtype), np.ones(self.frame.count, bool)
        return self._converted(self._cells(place, ()))

    def _cells(self, place: int, shape: tuple[int, ...]) -> Cells:
        series = self.frame.series(place)
        try:
            found = element_cells(series, shape, self.is_over_time) if shape else cells(series)
        except TypeError:  # lists cannot be hashed
            found = WrongShape(0)
        if isinstance(found, np.ndarray) and found.ndim > 1:
            found = WrongShape(0)
        if not isinstance(found, WrongShape):
            return found
        problem, given = "has the wrong shape", found.shape
        remedy = f"Give each row an array of shape {shape}." if shape else "Give each row a single value."
        if given is not None and self.is_over_time():
            if not given:
                remedy += f" A row is a whole series, so one series is written {{{self.name!r}: [series]}}."
            elif given[1:] == shape[1:]:
                problem, remedy = f"has {given[0]:,} values, for a variable that has only {shape[0]:,},", LONGER
        raise self._error(problem, np.arange(self.frame.count) == found.row, remedy)

    def _converted(self, found: Cells) -> tuple[np.ndarray, np.ndarray]:
        own = self.variable.own_domain.labels  # an empty cell of a path with missing values is not seen either
        states = own or self.domain.states or ((False, True) if self.domain.dtype == BOOL else None)
        if states and (self.domain.labelled or self.domain.dtype == BOOL or not self.is_open):
            return self._states(found if isinstance(found, Coded) else _coded(found), states)
        return self._numbers(self._parsed(found) if isinstance(found, Coded) else found)

    def _states(self, coded: Coded, states: Labels) -> tuple[np.ndarray, np.ndarray]:
        blank = states.index(None) if None in states else -1
        known = {state: at for at, state in enumerate(states)}  # there may be thousands
        places = [known[item] if item in known else _state_of(item, states) for item in coded.items]
        positions = np.array([*[-2 if place is None else place for place in places], blank]).take(coded.codes)
        if None in places and (wrong := positions == -2).any():
            item = coded.items[coded.codes[wrong.argmax()]]
            remedy = suggest_state(item, states)
            raise self._error(f"has {item!r}, which is not one of its states,", wrong, remedy)
        values = positions if self.domain.labelled else np.array(states, self.domain.dtype).take(positions, mode="wrap")
        return values, positions < 0

    def _parsed(self, coded: Coded) -> np.ndarray:
        numbers = [number_of(item) for item in coded.items]
        wrong = np.array([*[number is None for number in numbers], False]).take(coded.codes)
        if wrong.any():
            item = coded.items[coded.codes[wrong.argmax()]]
            remedy = "Give numbers, with None or NaN in empty cells."
            if coded.has_times:
                remedy = "Turn dates and durations into numbers, in the unit that the model uses, such as days."
            elif self.variable.role == "covariate":
                remedy = f"Give numbers, or list its labels: bf.covariate({self.variable.name!r}, states=[...])."
            raise self._error(f"has {item!r}, which is not a number,", wrong, remedy)
        return np.array([*numbers, np.nan], float).take(coded.codes)

    def _numbers(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        empty = np.zeros(numbers.shape, bool)
        if numbers.dtype.kind == "f" and not are_finite(numbers):
            if (infinite := np.isinf(numbers)).any():
                remedy = "Give finite numbers: a very large one for no limit, and NaN in empty cells."
                raise self._error("is infinite", infinite, remedy)
            empty = np.isnan(numbers)
            numbers = np.where(empty, 0, numbers)
        if self.domain.dtype == INT and numbers.dtype.kind == "f":
            if (wrong := (numbers != np.rint(numbers)) | (np.abs(numbers) >= 2**63)).any():
                problem = f"has {float(numbers[wrong.argmax()])!r}, which is not a whole number,"
                raise self._error(problem, wrong, "Round the column, or give the variable a continuous distribution.")
        if self.domain.dtype == INT and (wrong := np.abs(numbers) > LARGEST_COUNT).any():
            raise self._error("has a count beyond 2**53", wrong, "Give the variable a continuous distribution.")
        # Always a copy: a model never changes, and any frame may share its memory with an array that does.
        return np.array(numbers, INT if self.domain.dtype == INT else FLOAT), empty

    def _error(self, problem: str, cells: np.ndarray, remedy: str) -> ButforError:
        rows = name_rows(self.frame.index, np.flatnonzero(cells.reshape(self.frame.count, -1).any(axis=1)))
        return ButforError(f"The column {self.name!r} {problem} in {rows}.", remedy, self.variable.place)


def _coded(numbers: np.ndarray) -> Coded:
    """Numbers by their distinct values. Small whole ones need no sorting."""
    if numbers.dtype.kind == "b":
        return Coded(numbers.view(np.uint8), [False, True])
    if numbers.dtype.kind in "iu" and (low := int(numbers.min())) + 64 > (high := int(numbers.max())):
        return Coded(numbers.astype(INT) - low, list(range(low, high + 1)))
    items = np.unique(numbers)
    items = items[~np.isnan(items)]
    codes = np.searchsorted(items, numbers)
    return Coded(np.where(codes < len(items), codes, -1), items.tolist())


def number_of(item: Any) -> float | None:
    """A cell's number, with NaN for a blank one. A file's reader leaves a whole column as text if one cell is."""
    if is_number(item) or isinstance(item, decimal.Decimal):
        return float(item)
    if not isinstance(item, str):
        return None
    try:
        return float(_TRUTHS.get(item.strip().casefold(), item.strip() or math.nan))
    except ValueError:
        return None


def _state_of(item: Any, states: Labels) -> int | None:
    """A cell's position among the states, or -1 if it is blank. Files lose types, so "1" and 1 stand for each other."""
    if (position := find_state(states, item)) is not None:
        return position
    if isinstance(item, str) and not item.strip():
        return -1
    number = number_of(item)
    if isinstance(item, str) and states == (0, 1):
        number = _ANSWERS.get(item.strip().casefold(), number)
    if number is not None and (position := find_state(states, number)) is not None:
        return position
    matches = [position for position, state in enumerate(states) if _spells(item, number, state)]
    return matches[0] if len(matches) == 1 else None


def _spells(item: Any, number: float | None, state: Any) -> bool:
    if isinstance(state, enum.Enum):
        return item in (state.name, state.value, str(state))
    if isinstance(item, enum.Enum | datetime.date):  # a stored fit has them as text
        return spell(item) == state
    if isinstance(item, str) and isinstance(state, str) and tidy(item) == tidy(state):
        return True
    return number is not None and isinstance(state, str) and number_of(state) == number

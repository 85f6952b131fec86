"""Observational and experimental data: rows, with the interventions under which they were gathered."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from butfor.core.data.columns import Rows
from butfor.core.data.posterior import Posterior
from butfor.core.scm import SCM, Covariate
from butfor.core.terms.layout import broadcast
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.pretty_printer import number_text
from butfor.core.terms.term import BOOL, Term, constant
from butfor.inference.posing.gaps import masked_columns
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Given, Scene, Units
from butfor.io.tables.frames import cells, open_frame
from butfor.learning.likelihood.density_leaves import Datum, by_row
from butfor.modeling.worlds.expressions import Expr
from butfor.utils.errors import ButforError, listing, suggest
from butfor.utils.name_matching import respelled

FEW_STATES = 8  # up to this many combinations of empty cells are summed one variable at a time
_FLAGS = {True: True, False: False}  # 1 and 0 are found too


@dataclass(frozen=True, eq=False)
class Study:
    """`assigned` holds, for some columns, the rows in which their value was set from outside."""

    rows: Rows
    scene: Scene
    assigned: Mapping[str, np.ndarray] = field(default_factory=dict)
    title: str = ""  # how messages tell it from the main frame
    selection: tuple[Expr, ...] = ()  # the events without which a unit would not be among the rows
    fineness: int = 0  # each step doubles the terms of the sums that stand for endless ones, and for integrals

    def cells(self, name: str) -> Term:
        values = self.rows.columns[name].values
        return Datum(name, values.shape[1:], values.dtype)()

    @cached_property
    def data(self) -> dict[Term, np.ndarray]:
        found = {self.cells(name): column.values for name, column in self.rows.columns.items()}
        for name, column in self.rows.columns.items():
            if column.empty is not None:
                full = ~column.empty
                is_whole = (by_row(full) != by_row(column.empty)).all()
                found[Datum(name, () if is_whole else full.shape[1:], BOOL, "seen")()] = (
                    by_row(full) if is_whole else full
                )
        return found | {Datum(name, (), BOOL, "scored")(): ~rows for name, rows in self.assigned.items()}

    def cohorts(self) -> Iterator[Cohort]:
        """The complete rows, which need no masks, and then the rest by how many ways there are to fill them."""
        has_missing = np.zeros(self.rows.count, bool)
        log_fillings = np.zeros(self.rows.count)
        structure = self.scene.structure
        causes = {name for variable in structure.variables.values() for name in variable.parents}
        for name, column in self.rows.columns.items():
            if column.empty is not None and not column.empty.all():
                has_missing |= by_row(column.empty)
                if name in causes and column.empty.ndim == 1:
                    log_fillings += column.empty * math.log(len(structure[name].domain.states or [0]), FEW_STATES)
        levels = has_missing * np.maximum(np.ceil(log_fillings - 1e-9), 1).astype(int)
        masked = masked_columns(structure, self.scene.story, self.rows)
        for name, column in self.rows.columns.items():
            if self.draws_each_step(name):  # its loop is built for one pattern of missing values, unless they are data
                gaps = None if name in masked else column.empty
                marks = [levels, *([] if gaps is None else gaps.reshape(self.rows.count, -1).T)]
                marks.append(self.assigned.get(name, levels))
                levels = np.unique(marks, axis=1, return_inverse=True)[1].ravel()
        for level in np.flatnonzero(np.bincount(levels)):
            yield Cohort(self, np.flatnonzero(levels == level))

    def draws_each_step(self, name: str) -> bool:
        variable = self.scene.structure[name]
        return bool(variable.process and noises([variable.mechanism]))

    def as_units(self, structure: SCM, posterior: Posterior, positions: np.ndarray, start: int = 0) -> Query:
        """Rows in which the same columns were set from outside. Those say nothing of their causes, as covariates."""
        if assigned := [name for name, flags in self.assigned.items() if flags[positions[0]]]:
            variables = dict(structure.variables)
            for name in assigned:
                domain = variables[name].domain
                leaf = Covariate(name, domain.shape, domain.dtype)()
                variables[name] = replace(variables[name], role="covariate", mechanism=leaf, checks=(), clauses=())
            structure = SCM(structure.name, variables.values())
        rows = replace(self.rows.take(positions), origin=start + int(positions[0]))
        return Query(structure, (*self.scene.story, Given(self.selection), Units(rows)), posterior)

    def shown(self, name: str, row: int) -> str:
        value, labels = self.rows.columns[name].values[row], self.scene.structure[name].domain.labels
        return repr(labels[int(value)]) if labels and not value.shape else number_text(np.asarray(value))

    def named(self, positions: np.ndarray) -> str:
        return self.rows.named(positions) + self.title


@dataclass(frozen=True, eq=False)
class Cohort:
    """Rows that are scored by the same terms."""

    study: Study
    positions: np.ndarray
    at_limits: list[tuple[Term, Term, np.ndarray]] = field(default_factory=list)  # cells, value and rows, once scored

    def pattern(self, name: str) -> Term:
        """Which elements of a column are full: a constant if all these rows have the same gaps."""
        column = self.study.rows.columns[name].take(self.positions)
        return (
            broadcast(self.mask(name, "seen"), column.seen.shape[1:]) if column.is_ragged else constant(column.seen[0])
        )

    def mask(self, name: str, kind: str) -> Term:
        """Which of a column's cells are "seen", or which rows are "scored": a constant if all these rows agree."""
        for leaf, found in self.study.data.items():
            if isinstance(leaf.op, Datum) and (leaf.op.name, leaf.op.kind) == (name, kind):
                own = found[self.positions]
                return constant(own.flat[0]) if own.all() or not own.any() else leaf
        return constant(name in self.study.rows.columns)


def read_assigned(structure: SCM, rows: Rows, data: Any, intervened: Any) -> dict[str, np.ndarray]:
    """For each variable in `intervened`, the rows in which it was set."""
    if isinstance(intervened, str) or not isinstance(intervened, Mapping):
        names = intervened if isinstance(intervened, list | tuple | set) else [intervened]
        intervened = dict.fromkeys(names, True)
    found = {}
    spelt = respelled([str(name) for name in intervened], rows.columns, structure.variables, "names in `intervened`")
    for variable, where in zip(spelt, intervened.values(), strict=True):
        name = structure[variable].name
        if name not in rows.columns:
            raise ButforError(
                f"`intervened` names {name!r}, but no column says what it was set to.",
                f"Add the column, or fit the model under the intervention: model.do({name}=...).fit(...).",
            )
        found[name] = _flags(name, where, data, rows)
        empty = rows.columns[name].empty
        if empty is not None and (unknown := by_row(empty) & found[name]).any():
            raise ButforError(
                f"The column {name!r} is empty in {rows.named(np.flatnonzero(unknown))}, where it was set.",
                "Fill in the value that it was set to.",
            )
    return found


def _flags(name: str, where: Any, data: Any, rows: Rows) -> np.ndarray:
    count = rows.count
    if isinstance(where, str):
        frame = open_frame(data, {where: ()}).spelt_as([where], rows.columns)
        if where not in frame.names:
            raise ButforError(f"`intervened` reads the column {where!r}.", suggest(where, frame.names, "columns"))
        found = cells(frame.series(frame.names.index(where)))
        where = found if isinstance(found, np.ndarray) else np.array([*found.items, None], object)[found.codes]
    flags = np.asarray(where)
    are_flags = flags.dtype.kind not in "mM" and all(flag in _FLAGS for flag in set(flags.ravel().tolist()))
    if flags.shape not in ((), (count,)) or not are_flags:
        raise ButforError(
            f"`intervened` gives {name!r} the values {listing(flags.ravel().tolist(), 3)}, which do not mark rows.",
            f"Give True, a column's name, or {count:,} values that are each true or false.",
        )
    return np.broadcast_to(flags.astype(bool), (count,))

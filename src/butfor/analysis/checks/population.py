"""The rows that a question is about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from butfor.analysis.checks.arms import Treatment
from butfor.analysis.checks.training_data import Data, complete
from butfor.core.data.columns import Column, Rows
from butfor.core.scm import referenced
from butfor.core.terms import ops
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import Leaf, Term, leaves
from butfor.inference.abduction.conditioning import conjuncts
from butfor.inference.posing.story import Given, Story, Trimmed, Units
from butfor.modeling.worlds import values
from butfor.modeling.worlds.expressions import Actual, Do, Expr, parts
from butfor.modeling.worlds.world import World, Worlds

LEAST_MATCHING = 30  # rows at one value of a continuous column, for them to be a subgroup


def term_of(data: Data, expr: Expr, is_event: bool = False) -> Term | None:
    """An expression as a term of the columns, if they settle its value."""
    if any(isinstance(part, Do | Actual) for part in parts([expr])):
        return None
    worlds, world = Worlds(data.structure), World()
    world.values = worlds.references()
    value = worlds.evaluate(expr, world, world)
    term = values.event(value, expr) if is_event else value.term
    names = referenced([term])
    return term if set(names) <= set(data.observed) and len(leaves([term], Leaf)) == len(names) else None


def read(term: Term, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """A term's value in each row, and whether the row has all the values that it reads."""
    cells = {
        leaf: rows.columns[name].values for leaf, name in zip(leaves([term], Leaf), referenced([term]), strict=True)
    }
    (found,) = evaluate([term], cells)
    return np.broadcast_to(found, (rows.count, *term.shape)), complete(rows, referenced([term]))


@dataclass(frozen=True, eq=False)
class Population:
    """The units that a question is about, and the training rows that represent them.

    `eligible` rows meet the evidence on what comes before the treatment, and `treated` ones that on the treatment
    itself. `units` are given in place of training rows: a frame, or the rows with a continuous cause pinned to a value.
    """

    text: str
    eligible: np.ndarray
    treated: np.ndarray
    units: Rows | None = None
    is_faithful: bool = True  # whether the rows meet all the evidence, in the world that is asked about
    is_narrow: bool = False  # whether it is a few units, or a point of a continuous column


def population(treatment: Treatment, story: Story) -> Population:
    data = treatment.data
    rows, after = data.rows, data.drawn.descendants(treatment.name)
    eligible, treated = np.ones(rows.count, bool), np.ones(rows.count, bool)
    events = [event for part in story if isinstance(part, Given) for event in part.events]
    pinned: dict[str, Column] = {}
    terms, is_faithful = conditions(data, events)
    is_faithful &= data.first_unmet(story) is None
    for term in terms:
        names = referenced([term])
        holds, seen = read(term, rows)
        holds = holds.reshape(rows.count, -1).all(axis=1) & seen
        if not after.isdisjoint(names):
            is_faithful = False  # to pick rows by what the treatment did would bias any comparison of its arms
            continue
        value = _pinned(data, term)
        if treatment.name in names:
            treated &= holds if value is None else treatment.arm(value)
        elif value is not None and holds.sum() < LEAST_MATCHING:
            pinned[names[0]] = Column(np.full(rows.count, value))
        else:
            eligible &= holds
    if trimmed := next((part for part in story if isinstance(part, Trimmed)), None):
        text = " and ".join(["the rows with overlap", *map(str, events)])
        return Population(text, eligible & trimmed.kept, treated, None, is_faithful and not pinned)
    if given := next((part.rows for part in story if isinstance(part, Units)), None):
        return Population("these units", eligible, treated, given, is_faithful, given.count < LEAST_MATCHING)
    units = (
        replace(rows, columns={**rows.columns, **pinned}).take(np.flatnonzero(eligible & treated)) if pinned else None
    )
    text = f"the rows with {' and '.join(map(str, events))}" if events else "all rows"
    return Population(text, eligible, treated, units, is_faithful and not pinned, bool(pinned))


def conditions(data: Data, events: Sequence[Expr]) -> tuple[list[Term], bool]:
    """Those that the columns settle, and whether they are all."""
    terms = [term_of(data, event, is_event=True) for event in events]
    return [part for term in terms if term is not None for part in conjuncts(term)], None not in terms


def _pinned(data: Data, term: Term) -> float | None:
    """The number that a condition gives to one continuous column."""
    if term.op in (ops.eq, ops.close) and isinstance(term.args[0].op, Leaf) and not term.shape:
        if term.args[1].value is not None and not Treatment(data, term.args[0].op.name).has_levels:
            return float(term.args[1].value)
    return None

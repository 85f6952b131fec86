"""The making of one structural equation: its noise, its value, and the checks on its distribution's arguments."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from butfor.core.families.family import Family
from butfor.core.scm import Check, Clause, Domain, find_state, state_position
from butfor.core.terms import noise_terms, ops
from butfor.core.terms.arrays import Contract, lookup, reduce_all
from butfor.core.terms.layout import positions, take
from butfor.core.terms.term import FLOAT, Shape, Term, constant, walk
from butfor.utils.errors import Place

MIXING = -8  # the part of a variable's noise that picks a part of its mixture


@dataclass(frozen=True)
class Site:
    """The variable that a distribution is drawn for."""

    name: str
    rank: int
    domain: Domain
    place: Place | None = None
    part: tuple[int, ...] = ()  # sets a fresh draw apart from the variable's own noise


class Equation:
    value: Term
    clause: Clause

    def __init__(self, site: Site) -> None:
        self.site = site
        self.shape = site.domain.shape
        self.checks: list[Check] = []
        self._mixtures = 0

    def noise(self, shape: Shape | None = None) -> Term:
        return noise_terms.noise(
            self.site.name, self.shape if shape is None else shape, self.site.rank, *self.site.part
        )

    def draw(self, family: Family, *arguments: Any, total_at: int | None = None) -> Term:
        return noise_terms.Draw(family, total_at)(self.noise(), *arguments)

    def part(self, chances: Term, shape: Shape) -> Term:
        """Which part of a mixture is drawn. That has noise of its own, and the parts share the variable's."""
        site, self._mixtures = self.site, self._mixtures + 1
        own = (*site.part, MIXING, self._mixtures)
        return noise_terms.pick(site.name, shape, site.rank, self.if_valid(chances), True, own)

    def require(self, valid: Term, argument: str, value: Term, requirement: str) -> None:
        failed = reduce_all("any", ops.not_(valid))
        if not failed.always(False):
            problem = f"The distribution of {self.site.name!r} ({self.clause.distribution}) gets {argument} = {{}}."
            remedy = f"It must be {requirement}. Change how it is computed, or exclude such cases with `given`."
            self.checks.append(Check(failed, problem, remedy, self.site.place, value))

    def if_valid(self, value: Term) -> Term:
        """The value, or NaN where a check has failed: evidence on the variable must not rule those units out."""
        return ops.where(ops.any_of(check.failed for check in self.checks), np.nan, value)

    def real(self, argument: str, value: Term) -> Term:
        if may_be_nan(value):
            self.require(ops.is_finite(value), argument, value, "a finite number")
        return value

    def positive(self, argument: str, value: Term) -> Term:
        self.require(ops.lt(0, value), argument, value, "positive")
        return self.real(argument, value)

    def probability(self, argument: str, value: Term) -> Term:
        """The value, which may exceed its range by rounding alone, as in 0.1 + 0.2 + 0.7."""
        slack = ops.RELATIVE_ROUNDING
        self.require(ops.and_(ops.le(-slack, value), ops.le(value, 1 + slack)), argument, value, "between 0 and 1")
        return self.if_valid(ops.minimum(ops.maximum(value, 0.0), 1.0))

    def count(self, argument: str, value: Term) -> Term:
        whole = ops.eq(ops.floor(ops.to_float(value)), ops.to_float(value))
        self.require(ops.and_(ops.le(0, value), whole), argument, value, "a whole number, 0 or more")
        return value

    def couples_over_all_states(self, states: Sequence[Hashable]) -> bool:
        """Whether the distribution is drawn over the variable's states, so that each state meets its own noise."""
        domain = self.site.domain
        if domain.labelled or domain.ordered or domain.states is None:
            return domain.labelled
        return all(find_state(domain.states, state) is not None for state in states)

    def finite(self, states: Sequence[Hashable], chances: Term) -> Term:
        """A draw among states, whose probabilities lie along the last axis."""
        site, domain = self.site, self.site.domain
        over_all = self.couples_over_all_states(states)
        own = tuple(domain.states or ()) if over_all else tuple(sorted(set(states)))  # type: ignore[type-var]
        index = {state: position for position, state in enumerate(own)}
        targets = [index[s] if s in index else state_position(repr(site.name), own, s, site.place) for s in states]
        if sorted(targets) == list(range(len(own))):
            chances = take(chances, positions(chances.shape)[..., np.argsort(targets)])
        else:
            batch = "abcdefgh"[: len(chances.shape) - 1]
            chances = Contract(batch + "y", "yz", batch + "z")(chances, np.eye(len(own))[targets])
        ordered = domain.ordered or not over_all
        drawn = noise_terms.pick(site.name, self.shape, site.rank, self.if_valid(chances), ordered, site.part)
        numbers = None if domain.labelled else constant(own)
        return drawn if numbers is None or numbers is constant(np.arange(len(own))) else lookup(numbers, drawn)


def branch(test: Term, first: Term, second: Term) -> Term:
    """`first if test else second`, as one draw where both draw from one family on the same noise."""
    if isinstance(first.op, noise_terms.Chance) and first.op == second.op and first.args[0] is second.args[0]:
        if all(a.shape == b.shape for a, b in zip(first.args, second.args, strict=True)):
            return first.op(*[ops.where(test, a, b) for a, b in zip(first.args, second.args, strict=True)])
    return ops.where(test, first, second)


def may_be_nan(value: Term) -> bool:
    """Whether a term can be NaN or infinite while the variables that it reads, which are checked, are not."""
    return value.dtype == FLOAT and any(
        term.op.may_be_nan or (term.value is not None and not np.isfinite(term.value).all()) for term in walk([value])
    )

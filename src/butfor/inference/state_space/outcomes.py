"""The finite draws of one step, each as a placeholder for its outcome, and the chance of all those outcomes together.

Copies of a draw in several worlds share their noise, of which evidence may have left only a part.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup, reduce_all
from butfor.core.terms.input_leaves import Known
from butfor.core.terms.layout import broadcast, positions, reshape
from butfor.core.terms.noise_terms import (
    Chance,
    LogDensity,
    Noise,
    Pick,
    RaceWonBy,
    is_finite,
    log_normal_mass,
    noises,
    observation,
    owner,
    race,
    truncated_normal,
    without_race,
)
from butfor.core.terms.term import INT, Term, constant, rebuild, substitute, walk
from butfor.core.terms.vectorization import vectorized
from butfor.inference.abduction.truncation import as_coin, cuts
from butfor.inference.abduction.weights import NEVER, ZERO
from butfor.inference.exact.coupling import GumbelPair
from butfor.inference.exact.network import NotFiniteError


class Copy(NamedTuple):
    """A draw in one world. Its arguments are over the outcomes of earlier draws."""

    chance: Chance
    args: tuple[Term, ...]
    outcome: Term

    def over(self, values: dict[Term, Term]) -> Copy:
        return self._replace(args=tuple(substitute(self.args, values)))


class Outcomes:
    """Of the finite draws on the step's `own` noise that some terms read."""

    def __init__(self, roots: Sequence[Term], own: Collection[Term]) -> None:
        self._own, self._done = set(own), dict[Term, Term]()
        self.draws: dict[Term, Term] = {}  # for each placeholder
        self.copies: dict[Term, list[Copy]] = {}  # for each noise
        for term in walk(roots):
            self._done[term] = self._restated(term.with_args(tuple(self._done[arg] for arg in term.args)), term)
        self.logs = [reduce_all("sum", self._log_chance(group)) for group in self.copies.values()]
        if left := self._noises([*self.restated(roots), *self.logs]):
            raise NotFiniteError(f"{owner(left[0]).name!r} has infinitely many values")

    def restated(self, terms: Sequence[Term]) -> list[Term]:
        return rebuild(terms, dict(self._done))

    def _restated(self, term: Term, written: Term) -> Term:
        """Of a term whose arguments have been."""
        if seen := observation(term):
            return ops.eq(self._restated(seen[0](*seen[1]), seen[0](*observation(written)[1])), seen[2])  # type: ignore[index]
        if term.op in (ops.lt, ops.le) and (sources := self._noises([term])) and (coin := as_coin(term, sources[-1])):
            return ops.eq(self._restated(coin.args[0], coin.args[0]), coin.args[1])
        if not is_finite(term) or not (sources := self._noises(term.args[:1])):
            return term
        group = self.copies.setdefault(sources[-1], [])
        if (same := next((one for one in group if (one.chance, one.args) == (term.op, term.args)), None)) is None:
            group.append(same := Copy(term.op, term.args, Known(f"outcome {len(self.draws)}", term.shape, INT)()))  # type: ignore[arg-type]
            self.draws[same.outcome] = written
        return same.outcome

    def _noises(self, terms: Sequence[Term]) -> list[Term]:
        return [source for source in noises(terms) if source in self._own]

    def _log_chance(self, group: list[Copy]) -> Term:
        """For each element. Where evidence has replaced the noise, nothing reads a draw on what it was before."""
        by_source: dict[Term, list[Copy]] = {}
        for copy in group:
            if (source := copy.args[0]).op is ops.where and (copy.chance.ordered or not source.args[0].shape):
                sides = [{source.args[0]: constant(np.full(source.args[0].shape, holds))} for holds in (True, False)]
                return ops.where(source.args[0], *[self._log_chance([c.over(side) for c in group]) for side in sides])
            by_source.setdefault(source, []).append(copy)
        return ops.fold(ops.add_logs, [self._on_one_source(*pair) for pair in by_source.items()], ZERO)

    def _on_one_source(self, source: Term, group: list[Copy]) -> Term:
        if not self._noises([source]):
            return ops.where(ops.all_of(ops.eq(one.chance(*one.args), one.outcome) for one in group), ZERO, NEVER)
        is_confined = source.op == truncated_normal or isinstance(source.op, RaceWonBy)
        noise, *given = source.args if is_confined else [source]
        if type(without_race(noise).op) is Noise:
            if len(group) == 1 and not given:
                return _log_mass(group[0].chance, group[0].outcome, group[0].args[1:])
            if noise.op != race:
                low, high = stretch(group, given)
                log = ops.where(ops.le(high, low), NEVER, log_normal_mass(low, high))
                return _given(log, log_normal_mass(*given)) if given else log
            runs = [*([given] if given else []), *([one.outcome, one.args[1]] for one in group)]
            if len(runs) == 2:
                log = ops.log(_both_win(*runs[0], *runs[1]))
                return _given(log, _log_mass(Pick(ordered=False), given[0], given[1:])) if given else log
        raise NotFiniteError(f"{owner(source).name!r} has {len(group)} copies, with no closed form")


def stretch(group: Sequence[Copy], within: Sequence[Term] = ()) -> tuple[Term, Term]:
    """The ends of the noise that gives ordered draws their outcomes."""
    lows, highs = zip(
        *[cuts(one.chance, one.outcome, one.args) for one in group], *[within] * bool(within), strict=True
    )
    return ops.fold(ops.maximum, lows, ZERO), ops.fold(ops.minimum, highs, ZERO)


def _log_mass(chance: Chance, value: Term, arguments: Sequence[Term]) -> Term:
    if isinstance(chance, Pick) and not value.shape:  # with no sum over the states, for each pair of them
        return ops.log(lookup(arguments[0], value))
    return LogDensity(chance)(value, *arguments)


def _given(joint: Term, evidence: Term) -> Term:
    """Evidence that is impossible has ruled the state out already."""
    return ops.where(ops.eq(evidence, NEVER), NEVER, ops.sub(joint, evidence))


def _both_win(first: Term, chances: Term, second: Term, others: Term) -> Term:
    if not first.shape:
        return lookup(GumbelPair()(chances, others), first, second)
    rows = [
        reshape(broadcast(own, (*first.shape, own.shape[-1])), (first.size, own.shape[-1])) for own in (chances, others)
    ]
    pair = [Known(f"chances {at}", row.shape[1:], row.dtype)() for at, row in enumerate(rows)]
    (joint,) = vectorized([GumbelPair()(*pair)], dict(zip(pair, rows, strict=True)), first.size)
    return lookup(joint, positions(first.shape), first, second)

"""A hidden path with finitely many states, as a table of log weights by step, state and outcome of the step's draws."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Reduce, lookup, normalise, reduce_all, reduce_last
from butfor.core.terms.input_leaves import varying
from butfor.core.terms.layout import Concatenate, broadcast, fits, positions, reshape, take
from butfor.core.terms.loop_invariants import moving
from butfor.core.terms.noise_terms import (
    Chance,
    RaceWonBy,
    is_finite,
    noise_of,
    noises,
    race,
    state_count,
    truncated_normal,
    without_race,
)
from butfor.core.terms.program import evaluate
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.tabulation import TooLargeError
from butfor.core.terms.term import (
    BOOL,
    DRAW,
    INT,
    Leaf,
    Op,
    Shape,
    Term,
    constant,
    leaves,
    resting_on,
    substitute,
    walk,
)
from butfor.core.terms.vectorization import over_time, vectorized
from butfor.inference.abduction.equalities import Solver
from butfor.inference.abduction.guided_steps import GuidedScan
from butfor.inference.abduction.weights import NEVER, ZERO, Likelihood
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.problem import Problem, Weight
from butfor.inference.state_space.forward_backward import Messages, Walk, as_log, from_state
from butfor.inference.state_space.hidden_path import HiddenPath, hidden_paths, known_paths
from butfor.inference.state_space.long_arrays import Times
from butfor.inference.state_space.outcomes import Outcomes, stretch
from butfor.inference.state_space.path_readers import START, NotByStepError, addends, latest_steps
from butfor.inference.state_space.reachable_states import MOST_CELLS, StateSearch
from butfor.modeling.dynamics.step import Step
from butfor.utils.backend import Array, Backend

DECLINED = NotFiniteError, TooLargeError, NotByStepError
_MOST_WORK, _MOST_HELD = 1 << 35, 1 << 28  # cells in all the steps: a few minutes; and in one array: 2 GB
_FEW_ROWS = 64  # which are compared with, and not searched
_CHOICES = -9  # the part of a path's noise that picks among the outcomes


def paths_of(problem: Problem, asked: Sequence[Term] = (), in_part: bool = False) -> Iterator[HiddenPath]:
    """Those that the weights or the `asked` terms read, and no condition does. `in_part` is as for `hidden_paths`."""
    logs, conditioned = [weight.log for weight in problem.weights], set(noises(problem.conditions))
    finite = noises(term.args[0] for term in walk([*logs, *asked]) if is_finite(term))
    for path in hidden_paths(logs, in_part, asked, apart=set(noises([*logs, *asked])).difference(finite)):
        if conditioned.isdisjoint(noises(path.noise)):
            yield path


def path_of(problem: Problem, term: Term) -> HiddenPath:
    """The path that a term reads, with all the evidence on it."""
    for path in paths_of(problem, [term]):
        if term in path.fusion.reading:
            return path
    raise NotByStepError


class Trellis:
    """It raises `NotFiniteError` or `TooLargeError` if the path has no such table.

    `order` is that of the step's likelihood, and `asked` are other terms of the step that will be tabulated.
    """

    def __init__(self, path: HiddenPath, order: Term = ZERO, asked: Sequence[Term] = ()) -> None:
        step = path.step.with_values(dict(zip(path.step.inputs, path.inputs, strict=True)))
        self.path, self.time, self.length = path, step.time, path.length
        own = list(map(without_race, step.sources))
        needed = step.needed([step.records[0], order, *asked])
        step, lags = _until_the_last_reading(step, needed, self.length)
        moved = step.reached(own)
        self.latent = [one for one in needed if one in moved]
        following = [step.following[step.carried.index(one)] for one in self.latent]
        if asked and not set(lags).isdisjoint(step.needed([*asked, *following])):
            raise NotFiniteError("a continuous state is not seen at every step")
        self._known = known_paths(replace(path, step=step), [one for one in needed if one not in self.latent], {})
        log, order, *following = substitute([step.records[0], order, *following, *asked], self._known)
        self.outcomes = Outcomes([log, order, *following], own)
        self._list_states(own)
        self._list_outcomes()
        cells = self.count * self.width
        if self.length * cells > _MOST_WORK or cells > _most_cells(path):
            raise TooLargeError(self.length * cells)
        self.first = self._index([path.start[step.carried.index(one)] for one in self.latent])
        index = self._index(self.outcomes.restated(following[: len(self.latent)]))
        self._log = log
        logs = [*_addends(log), *self.outcomes.logs, ops.where(ops.lt(index, 0), NEVER, ZERO)]
        self.following, self.factors = self.table(ops.maximum(index, 0)), _merged(map(self.table, logs))
        self.is_direct = self.width == self.count and self.following is constant(positions((1, 1, self.count)))
        self._order = self._with_lowest_order(order)

    @staticmethod
    def of(path: HiddenPath, problem: Problem, asked: Sequence[Term] = ()) -> Trellis:
        return Trellis(path, _orders(path, problem)[0], asked)

    def without_evidence(self, problem: Problem) -> Problem:
        """The problem with the marginal likelihood in place of the weights that read the path."""
        log, order = self.likelihood()[:2]
        order = ops.add(order, _orders(self.path, problem)[1])
        weights = Weight(log, order), *(Weight(reduce_all("sum", rest), ZERO) for rest in self.path.rest)
        return replace(problem, weights=weights)

    def _list_states(self, own: Sequence[Term]) -> None:
        following = substitute([self.path.fusion.plain[one] for one in self.latent], self._known)
        changing = [self.time, *self.latent, *own, *set(noises(following)).difference(noises(self.path.inputs))]
        self._search = StateSearch(moving([*following, *self.outcomes.draws.values()], changing))
        start = [self.path.start[self.path.step.carried.index(one)] for one in self.latent]
        self._rows = self._search.states(self.latent, start, following, self.length)
        self.count, self._table = len(self._rows), self._search.as_term(self._rows)
        self._states = _columns(self.latent, self._table)

    def _list_outcomes(self) -> None:
        counts = []
        for draw in self.outcomes.draws.values():
            if not (count := state_count(draw)):
                totals = self._search.values([draw.args[1 + draw.op.total_at]], self.latent, self._rows)  # type: ignore[attr-defined]
                count = int(min(max(totals.max(), 0), MOST_CELLS)) + 1
            counts += [count] * min(draw.size, MOST_CELLS.bit_length())
        self.width = math.prod(counts)
        if self.count * self.width > MOST_CELLS:
            raise TooLargeError(self.count * self.width)
        rows = np.indices(counts).reshape(len(counts), self.width).T
        self._choices = _columns(list(self.outcomes.draws), constant(rows))

    def _index(self, values: Sequence[Term]) -> Term:
        """The number of a state, or -1."""
        if not values:
            return constant(0)
        row = ops.to_float(Concatenate()(*values))
        if self._table.value is not None:
            return _StateNumber(self._table)(row)
        matches = reduce_last("all", ops.close(self._table, row))
        return ops.where(reduce_all("any", matches), Reduce("argmax", (0,))(matches), -1)

    def _with_lowest_order(self, order: Term) -> Term:
        """Paths that give the readings the fewest densities are the only ones that count. Returns that number."""
        if (orders := self.table(order)).shape[1:] == (1, 1):
            return reduce_all("sum", broadcast(orders, (self.length, 1, 1)))
        costs = ops.where(ops.eq(ops.fold(ops.add_logs, self.factors, ZERO), NEVER), NEVER, ops.neg(orders))
        best = Messages(self.length, self.count, is_max=True)(self.following, costs)
        times = reshape(Times(self.length)(), (self.length, 1, 1))
        ahead = ops.add(costs, lookup(best, ops.add(times, 1), self.following))
        self.factors = [
            *self.factors,
            ops.where(ops.lt(ahead, lookup(best, times, positions((self.count, 1)))), NEVER, ZERO),
        ]
        return ops.where(ops.eq(least := from_state(best, self.first), NEVER), ZERO, ops.neg(least))

    def table(self, term: Term) -> Term:
        """A term of the step, with three more axes in front, which have one entry where it does not vary."""
        (term,) = self.outcomes.restated(substitute([term], self._known))
        times = {self.time: Times(self.length)()}
        for tables, count in ((self._choices, self.width), (self._states, self.count), (times, self.length)):
            (found,) = vectorized([term], tables, count)
            term = reshape(term, (1, *term.shape)) if found is term else found
        if (largest := max(one.size for one in walk([term]))) > _MOST_HELD:
            raise TooLargeError(largest)
        return term

    def at(self, terms: Sequence[Term], time: Term, state: Term, outcome: Term) -> list[Term]:
        """Terms of the step, in one cell, or along a first axis in several."""
        values = {one: lookup(table, state) for one, table in self._states.items()} | {self.time: time}
        values |= {one: lookup(table, outcome) for one, table in self._choices.items()}
        terms = self.outcomes.restated(substitute(terms, self._known))
        if not time.shape:
            return substitute(terms, values)
        found = vectorized(terms, values, time.size)
        return [broadcast(one, (time.size, *term.shape)) for one, term in zip(found, terms, strict=True)]

    @functools.cached_property
    def posterior(self) -> tuple[Term, ...]:
        """The last arguments of the operations that run forwards."""
        return (
            Messages(self.length, self.count, self.is_direct)(self.following, *self.factors),
            self.following,
            *self.factors,
        )

    def likelihood(self) -> Likelihood:
        if not self.outcomes.draws and not self.latent:
            logs = over_time(self._log, self.time, self.length)
            return Likelihood(reduce_all("sum", broadcast(logs, (self.length,))), self._order)
        return Likelihood(from_state(self.posterior[0], self.first), self._order)

    def chances(self, time: int, state: Term) -> Term:
        """Of each outcome at one step, in the posterior."""
        ahead, *logs = (lookup(one, time, state) for one in self.posterior[1:])
        later = as_log(lookup(self.posterior[0], time + 1, ahead))
        cells = broadcast(ops.fold(ops.add_logs, [*logs, later], ZERO), (self.width,))
        top = reduce_all("max", cells)
        return normalise(ops.where(ops.is_finite(top), ops.exp(ops.sub(cells, top)), 1.0))

    def noise(self) -> dict[Term, Term]:
        """For each array of noise that the finite draws read, a draw from its posterior."""
        arrays = dict(zip(map(without_race, self.path.step.sources), self.path.noise, strict=True))
        found, first = {}, noise_of(noises(self.path.noise)[0])
        levels = replace(first, shape=(self.length,), part=(*first.part, _CHOICES))()
        drawn = Walk(self.length, self.count)(self.first, levels, *self.posterior)
        cells = Times(self.length)(), lookup(drawn, 0), lookup(drawn, 1)
        for source, group in self.outcomes.copies.items():
            array, is_race = arrays[source], not group[0].chance.ordered
            own = noise_of(noises([array])[0])
            if any(without_race(one.args[0]) is not source for one in group) or (is_race and group[1:]):
                raise NotFiniteError(f"{own.name!r} has {len(group)} copies, with no closed form")
            fresh = replace(own, shape=array.shape, generation=own.generation + 1)()
            if is_race:
                given = self.at([group[0].outcome, broadcast(group[0].args[1], source.shape)], *cells)
                found[array if array.args else race(array)] = RaceWonBy()(race(fresh), *given)
            else:
                ends = [broadcast(end, source.shape) for end in stretch(group)]
                found[array] = truncated_normal(fresh, *self.at(ends, *cells))
        return found


def _most_cells(path: HiddenPath) -> int:
    """Of one step. With more, sampling the path is quicker than a pass for each sample, draw or pair of states."""
    if not all(is_finite(draw) or draw.op == race for draw in leaves(path.inputs, Chance)):
        return 1 << 14
    return 1 << 17 if path.loops[1:] or varying(path.inputs) & DRAW else MOST_CELLS


def _orders(path: HiddenPath, problem: Problem) -> tuple[Term, Term]:
    """How many densities the weights have: those that a step decides, and the rest."""
    fusion, own, rest = path.fusion, list[Term](), list[Term]()
    totals = {
        one.op.evidence(one)[1]: fusion.totals[one][-1][1] for one in path.loops if isinstance(one.op, GuidedScan)
    }
    firsts = {one: START if now.before is not None else 0 for one, now in fusion.each.paths.items()}
    for weight in problem.weights:
        fusion.reading |= resting_on([weight.order], fusion.reading.__contains__)
        for part in addends(weight.order, fusion.reading):
            if part in totals or part not in fusion.reading:
                (own if part in totals else rest).append(totals.get(part, part))
            else:
                (steps,) = latest_steps([part], firsts, fusion.reading)
                own.append(fusion.each.total(part, steps))
                rest.append(fusion.first.total(part, steps))
    return ops.fold(ops.add, own, ZERO), ops.fold(ops.add, [reduce_all("sum", part) for part in rest], ZERO)


def _until_the_last_reading(step: Step, needed: list[Term], length: int) -> tuple[Step, list[Term]]:
    """The step, as if the continuous states that it returns went on being seen once all evidence has ended.

    A lagged reading is then known, though a forecast follows. What stands in for it there has no bearing on any weight.
    """
    is_continuous, time = Solver(Rewriter()).is_continuous, step.time
    lags = [one for one in needed if is_continuous(step.following[step.carried.index(one)])]
    tests = [one for one in walk(step.records[:1] if lags else ()) if one.dtype == BOOL and not one.shape]
    tests = [one for one in tests if leaves([one], Leaf) == [time]]
    holds = dict(zip(tests, evaluate(tests, {time: np.arange(length)}), strict=True))
    if (
        not tests
        or substitute(step.records[:1], {test: constant(own[-1]) for test, own in holds.items()})[0] is not ZERO
    ):
        return step, []
    end = np.flatnonzero(np.any([own != own[-1] for own in holds.values()], axis=0)).max(initial=0) + 1
    steady = {test: constant(own[0]) for test, own in holds.items() if (own[:end] == own[0]).all()}
    pairs = zip(step.carried, step.following, substitute(step.following, steady), strict=True)
    return replace(step, following=tuple(new if one in lags else old for one, old, new in pairs)), lags


def _columns(terms: Sequence[Term], rows: Term) -> dict[Term, Term]:
    """For each term, its own columns of a table."""
    places = np.split(positions(rows.shape), np.cumsum([term.size for term in terms]), axis=1)
    return {
        t: ops.cast(take(rows, own.reshape(len(own), *t.shape)), t.dtype) for t, own in zip(terms, places, strict=False)
    }


def _addends(log: Term) -> list[Term]:
    return [part for arg in log.args for part in _addends(arg)] if log.op in (ops.add, ops.add_logs) else [log]


def _merged(factors: Iterable[Term]) -> list[Term]:
    """Few factors with the same sum. What varies by step stays apart from what varies by both state and outcome."""
    groups: dict[Shape, list[Term]] = {}
    for factor in sorted(factors, key=lambda factor: -factor.size):
        if not factor.always(0):
            shape = next((shape for shape in groups if fits(factor.shape, shape)), factor.shape)
            groups.setdefault(shape, []).append(factor)
    return [ops.fold(ops.add_logs, group, ZERO) for group in groups.values()] or [constant(np.zeros((1, 1, 1)))]


@dataclass(frozen=True)
class _StateNumber(Op):
    """Which row of a table a vector is, or -1. The rows are searched in the order of a random projection."""

    table: Term

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (), INT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        xp, rows = backend.xp, self.table.fixed
        direction = np.random.default_rng(0).uniform(1, 2, rows.shape[1])
        order = np.argsort(keys := rows @ direction)
        edges, key = (keys[order[1:]] + keys[order[:-1]]) / 2, (arrays[0] * direction).sum(axis=1)
        place = xp.searchsorted(edges, key) if len(rows) > _FEW_ROWS else (edges < key[:, None]).sum(axis=1)
        number = xp.asarray(order)[place]
        return xp.where(ops.close.evaluate(backend, xp.asarray(rows)[number], arrays[0]).all(axis=1), number, -1)

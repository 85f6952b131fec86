"""Abduction inside a loop. It is done on the loop's step, once for each pattern of observed values.

The guided step draws only the noise that the evidence leaves free, records the noise that the plain step would have
needed, for other worlds to keep, and adds up the likelihood.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from butfor.core.scm import Present
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup, reduce_all
from butfor.core.terms.bundles import MOST_UNROLLED
from butfor.core.terms.layout import broadcast, positions, take
from butfor.core.terms.loop_invariants import moving
from butfor.core.terms.noise_terms import Noise, noise_of, noises, without_race
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import BOOL, FALSE, FLOAT, ROW, TRUE, Leaf, Term, leaves, substitute, walk
from butfor.core.terms.vectorization import over_time
from butfor.inference.abduction.sightings import SeenByStep, Sighting
from butfor.inference.abduction.truncation import narrow
from butfor.inference.abduction.weights import NEVER, ZERO, Likelihood, product
from butfor.inference.problem import Abduct, ImpossibleEvidenceError, UndecidedError, Weight
from butfor.modeling.dynamics.scan import Scan
from butfor.modeling.dynamics.step import Step, as_source
from butfor.utils.errors import ButforError

_MOST_NUMBERS = 1 << 24  # of patterns that could occur, which are counted in an array
_MOST_PATTERNS = 64  # of what is seen at a step; the step is solved once for each
_MOST_FACTS = 6  # of a step's readings, each of which can double how often it is solved


@dataclass(frozen=True)
class Guided:
    """A loop that meets evidence at each step, in place of one that does not."""

    replacements: dict[Term, Term]
    weight: Weight
    conditions: list[Term]  # what is left to hold


@dataclass(frozen=True, kw_only=True)
class GuidedScan(Scan):
    """Its step also records each plain source, and has two more totals: the log likelihood and its order."""

    plain: Step  # over the same inputs
    conditions: tuple[Term, ...]  # on the plain step, which hold at every time

    def evidence(self, loop: Term) -> tuple[Term, Term]:
        totals = self.totals(len(self.step.totals) - 2, 2, loop)
        return take(totals, 0), take(totals, 1)


def guided_loop(loop: Term, sightings: Sequence[Sighting], parts: Sequence[Term], abduct: Abduct) -> Guided | None:
    """None if the evidence cannot, or had better not, be met within single steps."""
    plain = loop.op
    assert isinstance(plain, Scan)
    start, inputs, noise = plain.step.arguments(loop.args)
    if list(noise) != [plain.step.noise_along(source, plain.length) for source in plain.step.sources]:
        return None  # evidence in another world has taken it
    values = dict(zip(plain.step.inputs, inputs, strict=True))
    step = plain.step.with_values({name: term for name, term in values.items() if term.value is not None})
    seen = [SeenByStep(sighting, step, plain.length, number) for number, sighting in enumerate(sightings)]
    pattern, numbers = _patterns(seen)
    if not numbers:
        return None
    solved, data = [], {name: term for one in seen for name, term in one.data.items()}
    for number in numbers:
        cases = np.unravel_index(number, [one.count for one in seen])
        found = solve_step(step, tuple(one.condition(int(case)) for one, case in zip(seen, cases, strict=True)), abduct)
        if found is None:
            return None
        solved.append(_without_idle_cases(found, data, step.time, plain.length))
    is_summed = plain.length <= MOST_UNROLLED and step.has_finite_states  # which would else be unrolled
    if not is_summed and (free := solve_step(step, (), abduct)) and all(found[:-2] == free[:-2] for found in solved):
        return None  # no noise is bound, and outside the loop a condition can say how near it is to holding

    results, which = solved[0], lookup(pattern, step.time)
    for number, others in zip(numbers[1:], solved[1:], strict=True):
        results = [ops.where(ops.eq(which, number), *pair) for pair in zip(others, results, strict=True)]
    uses = dict(zip(numbers, map(noises, solved), strict=True))
    sources = tuple(dict.fromkeys(as_source(leaf) for used in uses.values() for leaf in used))
    op, shared = _loop(step, plain.length, results, sources, seen, values | data)
    guided = op(*start, ZERO, ZERO, *shared, *[_drawn(op, source, pattern, uses) for source in sources])
    replacements = {part: part.op(guided) for part in parts}
    replacements |= {own: op.path(record, guided) for record, own in enumerate(noise, len(step.records))}
    log, order = op.evidence(guided)
    weight = Weight(log, _order(pattern, dict(zip(numbers, solved, strict=True)), seen, data, step.time) or order)
    return Guided(replacements, weight, [condition for one in seen for condition in one.at_start(start)])


def _patterns(seen: Sequence[SeenByStep]) -> tuple[Term, list[int]]:
    """The number of each step's pattern, and the numbers that can occur. There are none if they are too many."""
    if (count := math.prod(one.count for one in seen)) > _MOST_NUMBERS:
        return ZERO, []
    pattern = functools.reduce(
        lambda so_far, one: ops.add(ops.mul(so_far, one.count), one.case), seen[1:], seen[0].case
    )
    numbers = np.arange(count) if pattern.value is None else np.flatnonzero(np.bincount(pattern.value))
    return pattern, numbers.tolist() if len(numbers) <= _MOST_PATTERNS else []


def _without_idle_cases(solved: list[Term], data: dict[Term, Term], time: Term, length: int) -> list[Term]:
    """Without the ways to a likelihood that no step's readings take."""
    tests = [term.args[0] for term in walk(solved[-1:]) if term.op is ops.where and term.args[0].varies == ROW]
    idle = [test for test in tests if over_time(substitute([test], data)[0], time, length).always(False)]
    return substitute(solved, {test: broadcast(FALSE, test.shape) for test in idle})


def _loop(
    step: Step,
    length: int,
    results: Sequence[Term],
    sources: tuple[Term, ...],
    seen: Sequence[SeenByStep],
    values: dict[Term, Term],
) -> tuple[GuidedScan, list[Term]]:
    """The loop of a solved step, and what all its steps share."""
    *outputs, log, order = substitute(results, values)
    plain = substitute([*step.following, *step.records, *(one.whole_condition() for one in seen)], values)
    totals, count = [Present(f"{name} of the evidence", (), FLOAT)() for name in ("log", "order")], len(step.carried)
    both, shared = replace(
        step,
        carried=(*step.carried, *totals),
        following=(*outputs[:count], ops.add_logs(totals[0], log), ops.add(totals[1], order)),
        records=(*outputs[count:], *plain),
        starts=step.starts + (None,) * len(step.sources),
        totals=(*step.totals, count, count + 1),
        sources=(*sources, *step.sources),
    ).closed()
    records, plain = both.records[: -len(plain)], list(both.records[-len(plain) :])
    step = replace(step, following=tuple(plain[:count]), records=tuple(plain[count : -len(seen)]), inputs=both.inputs)
    guided = replace(both, records=records, sources=sources)
    return GuidedScan(guided, length, plain=step, conditions=tuple(plain[-len(seen) :])), shared


def _drawn(op: Scan, source: Term, pattern: Term, uses: dict[int, list[Term]]) -> Term:
    """A source at every step. Only the steps that use it get noise of their own, where those are known."""
    users = [number for number, used in uses.items() if without_race(source) in used]
    if pattern.value is None or len(users) == len(uses):
        return op.step.noise_along(source, op.length)
    is_used = np.isin(pattern.value, users)
    array = op.step.noise_along(source, int(is_used.sum()))
    return take(array, positions(array.shape)[np.maximum(np.cumsum(is_used) - 1, 0)])


def _order(
    pattern: Term, solved: dict[int, list[Term]], seen: Sequence[SeenByStep], data: dict[Term, Term], time: Term
) -> Term | None:
    """How many densities the likelihood is made of, if no noise bears on that."""
    whole = {one.mask_now: broadcast(TRUE, one.mask_now.shape) for one in seen}
    orders = substitute([found[-1] for found in solved.values()], whole)
    if any(leaf not in data for leaf in leaves(orders, Leaf)):
        return None
    each = broadcast(ZERO, pattern.shape)
    for number, order in zip(solved, substitute(orders, data), strict=True):
        each = ops.where(ops.eq(pattern, number), over_time(order, time, pattern.size), each)
    return ops.fold(ops.sub, [reduce_all("sum", each), *(one.left_out() for one in seen)], ZERO)


@functools.lru_cache(maxsize=2 * _MOST_PATTERNS)  # equal terms are one object, so it is never stale
def solve_step(step: Step, conditions: tuple[Term, ...], abduct: Abduct) -> list[Term] | None:
    """The step's results and noise given the conditions, then their log likelihood and its order."""
    return _by_cases(step, conditions, abduct, {}) or _solved(step, conditions, abduct, None)


def _by_cases(step: Step, conditions: tuple[Term, ...], abduct: Abduct, facts: dict[Term, Term]) -> list[Term] | None:
    """Steps are solved apart where a reading decides how: one at a detection limit only bounds its noise."""
    try:
        return _solved(step, conditions, abduct, facts)
    except UndecidedError as undecided:
        test = undecided.term
    if test.dtype != BOOL or len(facts) == _MOST_FACTS:
        return None
    sides = []
    for value in (TRUE, FALSE):
        try:
            sides.append(_by_cases(step, conditions, abduct, facts | {test: value}))
        except ImpossibleEvidenceError:
            sides.append((free := _solved(step, (), abduct, None)) and [*free[:-2], NEVER, ZERO])
    test = ops.all_of([test, *(fact if holds is TRUE else ops.not_(fact) for fact, holds in facts.items())])
    return sides[0] and sides[1] and [ops.where(test, *pair) for pair in zip(sides[0], sides[1], strict=True)]


def _solved(
    step: Step, conditions: tuple[Term, ...], abduct: Abduct, facts: dict[Term, Term] | None
) -> list[Term] | None:
    outputs, rewriter = [*step.following, *step.records, *step.sources], Rewriter()
    try:
        problem = abduct(outputs, [condition for condition in conditions if condition is not TRUE], facts)
    except ImpossibleEvidenceError:
        raise
    except ButforError:
        return None
    factors = [Likelihood(weight.log, weight.order) for weight in (*problem.weights, *problem.constants)]
    for condition in sorted(problem.conditions, key=rewriter.lateness):
        if condition.op is ops.close and condition in moving([condition], [*step.carried, *step.inputs]):
            return None  # its cause may lie in an earlier step
        factors.append(narrow(rewriter.resolve(condition), rewriter))
    total = product(factors)
    results = [rewriter.resolve(term) for term in (*problem.outputs, total.log, total.order)]
    # Abduction has left one generation of each noise. The patterns can share it, as no step has two patterns.
    return substitute(results, {leaf: replace(noise_of(leaf), generation=1)() for leaf in leaves(results, Noise)})

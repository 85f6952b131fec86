"""Abduction inside a loop. It is done on the loop's step, once for each pattern of observed values.

The guided step draws only the noise that the evidence leaves free, records the noise that the plain step would have
needed, for other worlds to keep, and adds up the likelihood.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from butfor.core.scm import Present
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup
from butfor.core.terms.bundles import MOST_UNROLLED, BundleSlice
from butfor.core.terms.input_leaves import Known
from butfor.core.terms.layout import broadcast, positions, take
from butfor.core.terms.loop_invariants import moving
from butfor.core.terms.noise_terms import Chance, Noise, noise_of, noises, race, state_count
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import BOOL, FLOAT, Term, constant, leaves, substitute
from butfor.inference.abduction.truncation import narrow
from butfor.inference.abduction.weights import Likelihood, product
from butfor.inference.problem import ImpossibleEvidenceError, Problem, Weight
from butfor.modeling.dynamics.step import Step, as_source
from butfor.utils.errors import ButforError

_MOST_PATTERNS = 64  # of what is seen at a step; the step is solved once for each


Abduct = Callable[[list[Term], list[Term]], Problem]  # from outputs and conditions


@dataclass(frozen=True)
class Sighting:
    """A condition on elements of an array, each judged by itself."""

    condition: Term
    seen: Term  # those elements
    whole: Term
    index: np.ndarray  # their flat positions in the whole
    others: tuple[Term, ...]  # the arrays that they are compared with

    def restated(self, seen: Term, pick: Callable[[Term], Term]) -> Term:
        """The condition on other elements. `pick` takes their counterparts from each of the other arrays."""
        picked = {other: pick(broadcast(other, self.condition.shape)) for other in self.others}
        return substitute([self.condition], picked | {self.seen: seen})[0]

    def on(self, chosen: np.ndarray, piece: Term, start: int) -> Term:
        """The condition on some of the elements, which lie in a piece that begins at a flat position."""
        chosen = chosen[np.argsort(self.index[chosen])]
        chosen = chosen.reshape(piece.shape) if chosen.size == piece.size else chosen
        return self.restated(take(piece, self.index[chosen] - start), lambda other: take(other, chosen))


@dataclass(frozen=True)
class Guided:
    """A loop that meets evidence at each step, in place of one that does not."""

    replacements: dict[Term, Term]
    weight: Weight
    conditions: list[Term]  # what is left to hold


@dataclass(frozen=True)
class Guidance:
    step: Step  # it also records each source, and has two more totals: the log likelihood and its order
    arguments: list[Term]
    conditions: list[Term]  # on the start of the paths
    order: Term | None  # if it is the same for all units

    def weight(self, log: Term, order: Term) -> Weight:
        return Weight(log, self.order or order)


class _Seen:
    """A sighting, laid out by step."""

    def __init__(self, sighting: Sighting, step: Step, length: int, number: int) -> None:
        part = sighting.whole.op
        assert isinstance(part, BundleSlice) and part.path is not None
        self.sighting, self.record, self.start = sighting, step.records[part.path], step.starts[part.path]
        back = np.full(sighting.whole.size, -1)
        back[sighting.index] = np.arange(len(sighting.index))
        self.back = back.reshape(sighting.whole.shape)[-length:]
        self.mask = (self.back >= 0).reshape(length, -1)
        self.data: dict[Term, Term] = {}  # placeholders, and what they are at each step
        self._time, self._number = step.time, number
        # What a Boolean says of its noise depends on its value, so each value makes a pattern.
        self._is_inlined = self.record.dtype == BOOL and all(other.value is not None for other in sighting.others)
        inlined = [broadcast(other, sighting.condition.shape) for other in sighting.others if self._is_inlined]
        values = [other.fixed.ravel()[self.back].reshape(length, -1) * self.mask for other in inlined]
        self.pattern = np.concatenate([self.mask, *values], axis=1)

    def condition(self, time: int) -> Term:
        """The condition at any step that sees the same elements as this one does."""
        mask = self.mask[time]
        kept = positions(self.record.shape) if mask.all() else np.flatnonzero(mask)

        def pick(other: Term) -> Term:
            if self._is_inlined:
                return take(other, self.back[time].ravel()[kept])
            now = lookup(take(other, np.maximum(self.back, 0)), self._time)
            placeholder = Known(f"datum {self._number} {len(self.data)}", kept.shape, now.dtype)()
            self.data[placeholder] = take(now, kept)
            return placeholder

        return self.sighting.restated(take(self.record, kept), pick)

    def at_start(self, start: Sequence[Term]) -> list[Term]:
        (chosen,) = np.nonzero(self.sighting.index < self.record.size)
        return [self.sighting.on(chosen, start[self.start], 0)] if self.start is not None and chosen.size else []


def guided_loop(loop: Term, sightings: Sequence[Sighting], parts: Sequence[Term], abduct: Abduct) -> Guided | None:
    """None if the evidence cannot, or had better not, be met within single steps."""
    from butfor.modeling.dynamics.scan import Scan

    plain = loop.op
    assert isinstance(plain, Scan)
    found = _guide(plain.step, plain.length, loop.args, sightings, abduct)
    if found is None:
        return None
    op = Scan(found.step, plain.length)
    guided = op(*found.arguments)
    replacements = {part: part.op(guided) for part in parts}
    for record, noise in enumerate(plain.step.arguments(loop.args)[2], len(plain.step.records)):
        replacements[noise] = op.path(record, guided)
    totals = op.totals(len(plain.step.totals), 2, guided)
    return Guided(replacements, found.weight(take(totals, 0), take(totals, 1)), found.conditions)


def _guide(
    step: Step, length: int, args: Sequence[Term], sightings: Sequence[Sighting], abduct: Abduct
) -> Guidance | None:
    start, inputs, noise = step.arguments(args)
    if list(noise) != [step.noise_along(source, length) for source in step.sources]:
        return None  # evidence in another world has taken it
    values = dict(zip(step.inputs, inputs, strict=True))
    step = step.with_values({name: term for name, term in values.items() if term.value is not None})
    seen = [_Seen(sighting, step, length, number) for number, sighting in enumerate(sightings)]
    masks = np.concatenate([one.pattern for one in seen], axis=1)
    _, examples, pattern = np.unique(masks, axis=0, return_index=True, return_inverse=True)
    if len(examples) > _MOST_PATTERNS or (length <= MOST_UNROLLED and _is_latent_and_finite(step, seen)):
        return None
    solved = []
    for time in examples:
        found = _solve(step, [one.condition(time) for one in seen if one.mask[time].any()], abduct)
        if found is None:
            return None
        solved.append(found)

    if (plain := _solve(step, [], abduct)) and all(found[:-2] == plain[:-2] for found in solved):
        return None  # no noise is bound, and outside the loop a condition can say how near it is to holding
    results, which = solved[0], lookup(pattern, step.time)
    for number, others in enumerate(solved[1:], 1):
        results = [ops.where(ops.eq(which, number), *pair) for pair in zip(others, results, strict=True)]
    *outputs, log, order = substitute(results, values | {name: term for one in seen for name, term in one.data.items()})
    totals = [Present(f"{name} of the evidence", (), FLOAT)() for name in ("log", "order")]
    count, uses = len(step.carried), [noises(found) for found in solved]
    free = list(dict.fromkeys(leaf for used in uses for leaf in used))
    guided, shared = replace(
        step,
        carried=(*step.carried, *totals),
        following=(*outputs[:count], ops.add_logs(totals[0], log), ops.add(totals[1], order)),
        records=tuple(outputs[count:]),
        starts=step.starts + (None,) * len(step.sources),
        totals=(*step.totals, count, count + 1),
        sources=tuple(map(as_source, free)),
    ).closed()
    drawn = []
    for leaf in free:  # only the steps that use a noise get one
        is_used = np.array([leaf in used for used in uses])[pattern]
        array = guided.noise_along(as_source(leaf), int(is_used.sum()))
        drawn.append(take(array, positions(array.shape)[np.maximum(np.cumsum(is_used) - 1, 0)]))
    orders = [found[-1].value for found in solved]
    return Guidance(
        guided,
        [*start, constant(0.0), constant(0.0), *shared, *drawn],
        [condition for one in seen for condition in one.at_start(start)],
        None if any(order is None for order in orders) else constant(np.array(orders, float)[pattern].sum()),
    )


def _is_latent_and_finite(step: Step, seen: list[_Seen]) -> bool:
    """Whether the states rest on finite draws and are not seen throughout. Unrolled, those can be summed out."""
    states = [step.following[start] for start in step.starts if start is not None]
    draws = [term for term in leaves(states, Chance) if term.op != race]
    is_finite = all(map(state_count, draws))
    known = leaves([one.record for one in seen if one.start is not None and one.mask.all()], Chance)
    return is_finite and not set(draws) <= set(known)


def _solve(step: Step, conditions: list[Term], abduct: Abduct) -> list[Term] | None:
    """The step's results and noise given the conditions, then their log likelihood and its order."""
    outputs, rewriter = [*step.following, *step.records, *step.sources], Rewriter()
    try:
        problem = abduct(outputs, conditions)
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

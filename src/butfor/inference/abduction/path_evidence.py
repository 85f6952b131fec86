"""Evidence on a discrete-time process, which is taken one step at a time, inside the loop or unrolled."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.bundles import ALONG, MOST_UNROLLED, BundleSlice, Loop, unrolled
from butfor.core.terms.layout import Concatenate
from butfor.core.terms.noise_terms import Draw, Noise, is_finite, noise_of, noises
from butfor.core.terms.term import BOOL, FLOAT, Term, leaves, rebuild, walk
from butfor.inference.abduction.sightings import Sighting, solvable
from butfor.inference.problem import Abduct, Problem

_MANY_STEPS = 24
Splitter = Callable[[Term], Iterable[Term]]


def forms(prior: Problem, conjuncts: Splitter, abduct: Abduct) -> Iterator[Problem]:
    """Forms of a problem to try abduction on, best first. Each has one condition for each of the prior's."""
    terms = walk(prior.conditions)
    loops = [term for term in terms if isinstance(term.op, Loop)]
    if not loops:
        yield _by_step(prior, conjuncts) if _has_steps(terms) else prior
        return
    is_short = all(loop.op.length <= MOST_UNROLLED for loop in leaves(prior.terms, Loop))  # type: ignore[attr-defined]
    guided = guided_form(prior, loops, conjuncts, abduct)
    if guided or not is_short or _bounds_many_steps(prior, conjuncts):
        yield _by_step(guided or prior, conjuncts)
    if is_short:
        yield _by_step(prior.transformed(unrolled), conjuncts)


def _bounds_many_steps(prior: Problem, conjuncts: Splitter) -> bool:
    """Whether the evidence only bounds a path, at so many steps that a particle filter is the way to meet it."""
    conditions = [term for event in prior.conditions for term in conjuncts(event)]
    has_equality = any(term.op in (ops.eq, ops.close) for term in walk(conditions, lambda term: term.dtype != BOOL))
    return not has_equality and any(term.size > _MANY_STEPS and leaves([term], Loop) for term in conditions)


def has_finite_steps(roots: Sequence[Term]) -> bool:
    """Whether some loop makes finite draws, or labels or whole numbers out of others."""
    body = [term for loop in leaves(roots, Loop) for term in loop.op.body]  # type: ignore[attr-defined]
    return any(map(is_finite, walk(body))) or bool(noises(term for term in body if term.dtype != FLOAT))


def _has_steps(terms: Iterable[Term]) -> bool:
    return any(type(term.op) is Noise and noise_of(term).part[:1] == (ALONG,) for term in terms)


def _by_step(problem: Problem, conjuncts: Splitter) -> Problem:
    """The problem with each condition on an unrolled path as one condition for each step."""

    def pieces(condition: Term) -> Iterator[Term]:
        sighting = Sighting.of(condition, lambda term: isinstance(term.op, Concatenate))
        if not sighting or not _has_steps(walk([sighting.whole])):
            yield condition
            return
        start = 0
        for piece in sighting.whole.args:
            (chosen,) = np.nonzero((start <= sighting.index) & (sighting.index < start + piece.size))
            if chosen.size:
                yield solvable(sighting.on(chosen, piece, start))
            start += piece.size

    events = [[piece for term in conjuncts(event) for piece in pieces(term)] for event in problem.conditions]
    return replace(problem, conditions=tuple(map(_jointly, events)))


def _jointly(conditions: Iterable[Term]) -> Term:
    return ops.all_of(reduce_all("all", condition) for condition in conditions)


def guided_form(problem: Problem, loops: list[Term], conjuncts: Splitter, abduct: Abduct) -> Problem | None:
    from butfor.inference.abduction.guided_steps import guided_loop  # which imports JAX

    for position in range(len(loops)):
        loop = loops[position]
        parts = [term for term in leaves(problem.terms, BundleSlice) if term.args[0] is loop]
        events = [list(conjuncts(event)) for event in problem.conditions]
        sightings = {}
        for condition in (term for event in events for term in event):
            sighting = Sighting.of(condition, parts.__contains__)
            if sighting and not _shares_steps(loop, sighting.others) and not _has_errors(sighting):
                sightings[condition] = sighting
        if not sightings:
            continue
        guided = guided_loop(loop, list(sightings.values()), parts, abduct)
        if guided is None:
            return None
        left = [[term for term in event if term not in sightings] for event in events]
        left[next(at for at, event in enumerate(events) if sightings.keys() & event)] += guided.conditions
        problem = replace(problem, conditions=tuple(map(_jointly, left)))
        done = dict(guided.replacements)
        problem = problem.transformed(lambda terms: rebuild(terms, done))  # noqa: B023
        problem = replace(problem, weights=(*problem.weights, guided.weight))
        loops = rebuild(loops, done)
    return problem


def _shares_steps(loop: Term, others: Sequence[Term]) -> bool:
    return _has_steps(set(leaves([loop], Noise)).intersection(leaves(others, Noise)))


def _has_errors(sighting: Sighting) -> bool:
    """Whether each element has a continuous error of its own, for which it is better solved than for the steps'."""
    draws = [draw for draw in leaves(sighting.others, Draw) if draw.dtype == FLOAT and type(draw.args[0].op) is Noise]
    own = set(draws).difference(walk([sighting.whole]))
    return any(draw.shape == sighting.condition.shape and not _has_steps(draw.args[:1]) for draw in own)

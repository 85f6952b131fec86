"""A short loop that meets evidence on finite draws, written out step by step for variable elimination."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from butfor.core.terms.bundles import MOST_UNROLLED, BundleSlice, Loop, unrolled
from butfor.core.terms.layout import Concatenate, reshape, take
from butfor.core.terms.noise_terms import Chance, is_finite, race
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import Term, leaves, rebuild, walk
from butfor.inference.abduction.conditioning import Event, abduct
from butfor.inference.abduction.equalities import Solver
from butfor.inference.abduction.sightings import solvable
from butfor.inference.abduction.weights import ZERO
from butfor.inference.problem import Problem, Weight

if TYPE_CHECKING:
    from butfor.modeling.dynamics.scan import Scan


def can_unroll(problem: Problem) -> bool:
    """Whether it has such loops, and nothing continuous is left around them or asked of them."""
    loops = cast("dict[Term, Scan]", {loop: loop.op for loop in leaves(problem.terms, Loop)})
    steps = [loops[loop].step for loop in leaves(problem.evidence, Loop)] if loops else []
    if not any(step.has_finite_states for step in steps) or any(op.length > MOST_UNROLLED for op in loops.values()):
        return False
    around = [term for loop, op in loops.items() for part in op.step.arguments(loop.args)[:2] for term in part]
    terms = walk([*problem.outputs, *problem.evidence, *around], lambda term: isinstance(term.op, Loop))
    read = [
        term
        for term in walk(problem.outputs, lambda term: isinstance(term.op, Loop))
        if isinstance(term.op, BundleSlice)
    ]
    is_continuous = Solver(Rewriter()).is_continuous
    return not any(map(is_continuous, read)) and all(
        is_finite(term) or term.op == race for term in terms if isinstance(term.op, Chance)
    )


def with_loops_unrolled(problem: Problem) -> Problem:
    """The problem as abduction would have posed it with no loops, if it can be."""
    from butfor.inference.abduction.guided_steps import GuidedScan  # which imports JAX

    done, conditions, terms = dict[Term, Term](), list[Term](), walk(problem.terms)
    for loop in terms:
        if not isinstance(op := loop.op, GuidedScan):
            continue
        start, inputs, _ = op.step.arguments(rebuild(loop.args, done))
        if op.evidence(loop)[0] not in set(walk(problem.evidence)):
            return problem  # a pass has taken its evidence
        plain, start = op.plain, start[:-2]
        moments = list(plain.moments(start, inputs, op.length))
        conditions += [solvable(term) for moment in moments for term in rebuild(op.conditions, moment)]
        ending = Concatenate()(*rebuild([plain.following[total] for total in plain.totals], moments[-1]), ZERO, ZERO)
        for part in [term for term in terms if term.args[:1] == (loop,)]:
            assert isinstance(part.op, BundleSlice)
            if (at := part.op.path) is None:
                done[part] = take(ending, part.op.start - op.length - 1 + np.arange(part.size))
            elif at < len(plain.records):
                done[part] = plain.path(at, start, moments)
            else:
                source = plain.sources[at - len(plain.records)]
                done[part] = reshape(Concatenate()(*[moment[source] for moment in moments]), part.shape)
    if not done:
        return problem
    # A constant order is that of the steps' readings, which abduction is about to count again.
    kept = [replace(weight, order=ZERO) if weight.order.value is not None else weight for weight in problem.weights]
    prior = replace(problem, conditions=(*problem.conditions, *conditions), weights=tuple(kept))
    prior = prior.transformed(lambda terms: unrolled(rebuild(terms, done), keeps_noise=True))
    # The weights go through abduction as outputs, as they may read the noise that it solves for.
    pairs = [term for weight in prior.weights for term in (weight.log, weight.order)]
    found = abduct([*prior.outputs, *pairs], [Event(term, "") for term in prior.conditions], prior.checks).problem
    count = len(prior.outputs)
    weights = map(Weight, found.outputs[count::2], found.outputs[count + 1 :: 2])
    # Those that are constant stay weights, as the caller has the problem's own constants and no others.
    return Problem(found.outputs[:count], found.conditions, (*found.weights, *weights, *found.constants), found.checks)

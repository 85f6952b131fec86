"""Exact inference for a hidden path with finitely many states, given all the rest, in time linear in its length.

The evidence on the path becomes its marginal likelihood. A mean that adds up what single steps decide becomes a
formula. Whatever else reads the path gets a short chain of draws, if it reads few steps, or else a draw of all the
steps' noise from its posterior.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

from butfor.core.terms.bundles import Loop
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.term import substitute
from butfor.inference.abduction.conditioning import settled
from butfor.inference.abduction.path_evidence import has_finite_steps
from butfor.inference.passes.path_means import with_exact_means
from butfor.inference.problem import Problem
from butfor.inference.state_space.few_steps import at_few_steps
from butfor.inference.state_space.long_arrays import folded
from butfor.inference.state_space.path_weights import as_weights
from butfor.inference.state_space.trellis import DECLINED, Trellis, paths_of


def summed_out(problem: Problem, for_means: bool = False, may_draw: bool = True) -> Problem:
    """A problem with the same answer, or `for_means` the same means. It is the very same one if it has no such path."""
    weighed = found = with_finite_weights(problem)
    found = with_exact_means(found, for_means)
    while simpler := _without_a_path(found, may_draw):
        found = simpler
    return problem if found == weighed else settled(found.transformed(folded))


def _without_a_path(problem: Problem, may_draw: bool) -> Problem | None:
    asked = replace(problem, conditions=(), weights=()).terms
    with contextlib.suppress(*DECLINED):
        if found := at_few_steps(problem, asked):
            return found
    for path in paths_of(problem):
        with contextlib.suppress(*DECLINED):
            if not has_finite_steps(path.loops):
                continue
            trellis = Trellis.of(path, problem)
            simpler, own = trellis.without_evidence(problem), set(noises(path.noise))
            if own.isdisjoint(noises(asked)):
                return simpler
            if may_draw and trellis.outcomes.draws:
                drawn = trellis.noise()
                return simpler.transformed(lambda terms: substitute(terms, drawn))  # noqa: B023
    return None


def with_finite_weights(problem: Problem) -> Problem:
    return as_weights(problem, lambda term: isinstance(term.op, Loop) and has_finite_steps([term]))

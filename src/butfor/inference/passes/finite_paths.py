"""Exact inference for a hidden path with finitely many states, given all the rest, in time linear in its length.

The evidence on the path becomes its marginal likelihood. A mean that adds up what single steps decide becomes a formula.
Whatever else reads the path gets a short chain of draws, if it reads few steps, or else a draw of all the steps' noise
from its posterior.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.bundles import Loop
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import broadcast
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import FALSE, Term, resting_on, substitute
from butfor.inference.abduction.conditioning import settled
from butfor.inference.abduction.equalities import widened
from butfor.inference.abduction.masks import masked_draw
from butfor.inference.abduction.path_evidence import has_finite_steps
from butfor.inference.abduction.truncation import narrow
from butfor.inference.abduction.weights import NEVER, ZERO, Likelihood
from butfor.inference.passes.path_means import with_exact_means
from butfor.inference.problem import Problem, Weight
from butfor.inference.state_space.few_steps import at_few_steps
from butfor.inference.state_space.trellis import DECLINED, Trellis, folded, paths_of


def summed_out(problem: Problem, for_means: bool = False, may_draw: bool = True) -> Problem:
    """A problem with the same answer, or `for_means` the same means. It is the very same one if it has no such path."""
    weighed = found = as_weights(problem)
    found = with_exact_means(found, for_means)
    while simpler := _without_a_path(found, may_draw):
        found = simpler
    return problem if found == weighed else settled(found.transformed(folded))


def _without_a_path(problem: Problem, may_draw: bool) -> Problem | None:
    asked = [term for term in problem.terms if term not in problem.evidence]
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


def as_weights(problem: Problem) -> Problem:
    """The problem with each condition on a loop as a weight, whose parts can move into the steps that they read."""
    reading = resting_on(problem.conditions, lambda term: isinstance(term.op, Loop) and has_finite_steps([term]))
    if not reading:
        return problem
    rewriter, logs = Rewriter(), list[Term]()
    for condition in sorted(reading.intersection(problem.conditions), key=rewriter.lateness):
        condition = rewriter.resolve(condition)
        if weight := masked_draw(*_of_the_whole(condition), rewriter):
            logs.append(weight.log)
            continue
        log = narrow(condition, rewriter).log
        is_left = log is Likelihood.of_condition(condition).log
        logs.append(reduce_all("sum", ops.where(condition, ZERO, NEVER)) if is_left else log)
    conditions = tuple(condition for condition in problem.conditions if condition not in reading)
    problem = replace(problem, conditions=conditions, weights=(*problem.weights, *(Weight(log, ZERO) for log in logs)))
    return problem.transformed(lambda terms: list(map(rewriter.resolve, terms)))


def _of_the_whole(condition: Term) -> tuple[Term, Term]:
    """`array[index] == known` as a mask of the elements that it leaves out, and a test of them all."""
    if condition.op not in (ops.eq, ops.close) or not is_known(condition.args[1]):
        return FALSE, condition
    whole, cells, mask = widened(broadcast(condition.args[0], condition.shape), condition.args[1])
    return ops.not_(mask), condition.op(whole, ops.cast(cells, condition.args[1].dtype))

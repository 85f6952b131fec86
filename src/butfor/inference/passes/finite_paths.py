"""Exact inference for a hidden path with finitely many states, given all the rest, in time linear in its length.

The evidence on the path becomes its marginal likelihood. A mean that adds up what single steps decide becomes a
formula. Whatever else reads the path gets a short chain of draws, if it reads few steps, or else a draw of all the
steps' noise from its posterior.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Reduce, reduce_all
from butfor.core.terms.bundles import Loop
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import broadcast, reshape
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import FALSE, Shape, Term, resting_on, substitute, walk
from butfor.inference.abduction.conditioning import settled
from butfor.inference.abduction.equalities import widened
from butfor.inference.abduction.masks import masked_draw
from butfor.inference.abduction.path_evidence import has_finite_steps
from butfor.inference.abduction.truncation import narrow
from butfor.inference.abduction.weights import NEVER, ZERO, Likelihood
from butfor.inference.passes.path_means import with_exact_means
from butfor.inference.problem import Problem, Weight
from butfor.inference.state_space.few_steps import at_few_steps
from butfor.inference.state_space.long_arrays import folded
from butfor.inference.state_space.trellis import DECLINED, Trellis, paths_of


def summed_out(problem: Problem, for_means: bool = False, may_draw: bool = True) -> Problem:
    """A problem with the same answer, or `for_means` the same means. It is the very same one if it has no such path."""
    weighed = found = as_weights(problem)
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


def as_weights(problem: Problem) -> Problem:
    """The problem with each condition on a loop as a weight, whose parts can move into the steps that they read."""
    problem = problem.transformed(_with_own_guards)
    reading = resting_on(problem.conditions, _is_finite_loop)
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


def _is_finite_loop(term: Term) -> bool:
    return isinstance(term.op, Loop) and has_finite_steps([term])


def _with_own_guards(roots: list[Term]) -> list[Term]:
    """An array is made NaN as a whole if any element fails a check. Element by element, it reads one step at a time."""
    reading, done = resting_on(roots, _is_finite_loop), dict[Term, Term]()

    def own(failed: Term, shape: Shape) -> Term:
        if failed.op is ops.or_:
            return ops.or_(*[own(side, shape) for side in failed.args])
        is_any = isinstance(failed.op, Reduce) and failed.op.name == "any" and not failed.shape
        if not is_any or (each := failed.args[0]).shape != shape[: each.ndim]:
            return failed
        return reshape(each, each.shape + (1,) * (len(shape) - each.ndim))

    for term in walk(roots, lambda term: term not in reading):
        args = [done.get(arg, arg) for arg in term.args]
        if term.op is ops.where and args[1].value is not None and np.isnan(args[1].value).all():
            args[0] = own(args[0], term.shape) if term.args[0] in reading else args[0]
        done[term] = term.with_args(tuple(args))
    return [done.get(root, root) for root in roots]


def _of_the_whole(condition: Term) -> tuple[Term, Term]:
    """`array[index] == known` as a mask of the elements that it leaves out, and a test of them all."""
    if condition.op not in (ops.eq, ops.close) or not is_known(condition.args[1]):
        return FALSE, condition
    whole, cells, mask = widened(broadcast(condition.args[0], condition.shape), condition.args[1])
    return ops.not_(mask), condition.op(whole, ops.cast(cells, condition.args[1].dtype))

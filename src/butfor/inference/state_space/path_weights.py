"""Conditions on a path as log weights, each element of which reads no more of the path than it must."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Reduce, reduce_all
from butfor.core.terms.bundles import Loop
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import broadcast, reshape
from butfor.core.terms.noise_terms import chance_of, is_pointwise
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import FALSE, Shape, Term, resting_on, walk
from butfor.inference.abduction.equalities import widened
from butfor.inference.abduction.masks import masked_draw
from butfor.inference.abduction.truncation import narrow
from butfor.inference.abduction.weights import NEVER, ZERO, Likelihood
from butfor.inference.problem import Problem, Weight


def as_weights(problem: Problem, is_chosen: Callable[[Term], bool]) -> Problem:
    """The problem with each condition on a chosen term as a weight, whose parts can move into the steps."""
    problem = problem.transformed(with_own_guards)
    reading = resting_on(problem.conditions, is_chosen)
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


def with_own_guards(roots: list[Term]) -> list[Term]:
    """An array is made NaN as a whole if any element fails a check. Element by element, it reads one step at a time."""
    reading, done = resting_on(roots, lambda term: isinstance(term.op, Loop)), dict[Term, Term]()

    def own(failed: Term, shape: Shape) -> Term:
        if failed.op is ops.or_:
            return ops.or_(*[own(side, shape) for side in failed.args])
        is_any = isinstance(failed.op, Reduce) and failed.op.name == "any" and not failed.shape
        if not is_any or (each := failed.args[0]).shape != shape[: each.ndim]:
            return failed
        return reshape(each, each.shape + (1,) * (len(shape) - each.ndim))

    def guarded(term: Term, shape: Shape) -> Term:
        new = done.get(term, term)
        if term.op is not ops.where or new.op is not ops.where or term.args[0] not in reading:
            return new
        failed, nan, value = new.args
        return ops.where(own(failed, shape), nan, value) if nan.value is not None and np.isnan(nan.value).all() else new

    for term in walk(roots, lambda term: term not in reading):
        # One number, such as a binomial's chance, can stand guard for all the elements that it is spread over.
        is_spread = is_pointwise(chance_of(term) or term.op)
        shape = np.broadcast_shapes(*(arg.shape for arg in term.args)) if is_spread else None
        args = [done.get(arg, arg) if shape is None else guarded(arg, shape) for arg in term.args]
        done[term] = term.with_args(tuple(args))
        done[term] = guarded(term, term.shape)
    return [done.get(root, root) for root in roots]


def _of_the_whole(condition: Term) -> tuple[Term, Term]:
    """`array[index] == known` as a mask of the elements that it leaves out, and a test of them all."""
    if condition.op not in (ops.eq, ops.close) or not is_known(condition.args[1]):
        return FALSE, condition
    whole, cells, mask = widened(broadcast(condition.args[0], condition.shape), condition.args[1])
    return ops.not_(mask), condition.op(whole, ops.cast(cells, condition.args[1].dtype))

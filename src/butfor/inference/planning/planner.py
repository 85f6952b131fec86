"""The plan for the means of a batch: a formula if there is one, else an exact engine, else the sampler."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from butfor.core.terms.input_leaves import is_known, varying
from butfor.core.terms.term import BOOL, DRAW, Term, leaves
from butfor.inference.batch import Batch
from butfor.inference.options import Options
from butfor.inference.parts import Effort, Part, events_among
from butfor.inference.passes.conditional_means import conditional_means
from butfor.inference.passes.count_counterfactuals import MeanOverCounts, TooManyCountsError
from butfor.inference.passes.gaussian_conditioning import conditioned, with_checks_of
from butfor.inference.planning import closed_forms, fitted_paths, one_by_one, particles, single
from butfor.inference.planning.engines import ENGINES, not_exact
from butfor.inference.planning.feasibility import possible_rows
from butfor.inference.problem import Problem
from butfor.inference.sampling import importance_sampling

_MOST_KINDS = 2000  # of row, beyond which sampling them together is quicker than an exact answer for each


def means(problem: Problem, batch: Batch, effort: Effort, counts: bool = True) -> Iterator[Part]:
    """Rows that no part has are impossible. `counts` lets a formula sum over the values of a count."""
    if batch.is_single(problem):
        yield single.means(problem, effort)
        return
    options = effort.options
    simpler = problem if options.method == "sample" else conditioned(problem, for_means=True)
    outputs = simplest(simpler, options, counts)
    is_formula = options.method != "sample" and all(map(is_known, outputs))
    has_parameters = bool(varying(outputs if is_formula else simpler.terms) & DRAW) and batch.depth > 1
    if has_parameters and options.method == "exact":
        raise not_exact()
    if not is_formula and not has_parameters and suits_an_engine(simpler, batch, options):
        yield one_by_one.fixed_means(problem, batch, effort)
        return
    fitted = {} if is_formula else fitted_paths.means(simpler, problem.outputs, batch, effort, means)
    yield from fitted.values()
    if not (batch := particles.left(batch, fitted)).count:
        return
    batch = batch.where(possible_rows(with_checks_of(simpler, problem), batch, options))
    if batch.count and is_formula:
        try:
            part = closed_forms.means(problem, outputs, batch, effort)
        except TooManyCountsError:
            yield from means(problem, batch, effort, counts=False)
            return
        # Where a probability is the share of the draws in which an event holds, there is room for two more.
        counts_hits = part.samples and any(term.dtype == BOOL and term.varies & DRAW for term in outputs)
        yield replace(part, least_error=2 * events_among(problem.outputs) / part.samples) if counts_hits else part
    elif batch.count:
        outputs = simplest(simpler, options) if leaves(outputs, MeanOverCounts) else outputs
        simpler = replace(simpler, outputs=tuple(outputs))
        judge = functools.partial(one_by_one.excuse, simpler, options=options)
        relevant, asked = simpler.parted()[0], problem.outputs
        smoothed = particles.by_row(relevant, batch, options.precision.seed, lambda own: own.means(asked, effort))
        yield from smoothed.values()
        batch = particles.left(batch, smoothed)
        for found in importance_sampling.means(relevant, asked, batch, effort, judge) if batch.count else ():
            yield found if isinstance(found, Part) else one_by_one.sampled_means(problem, found, effort)


def simplest(problem: Problem, options: Options, counts: bool = False) -> Sequence[Term]:
    """Terms with the same means as the outputs, and as little noise as closed forms leave."""
    return problem.outputs if options.method == "sample" else conditional_means(problem, counts)


def suits_an_engine(problem: Problem, batch: Batch, options: Options) -> bool:
    if options.method != "auto":
        return options.method == "exact"
    relevant = problem.parted()[0] if problem.outputs else problem
    return any(e.may_take(relevant) for e in ENGINES) and len(batch.distinct(problem.terms)[0]) <= _MOST_KINDS

"""Choosing an engine for each group of rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.scm import Check
from butfor.core.terms.input_leaves import CHANCE, DRAW, ROW, Cell, Dependencies
from butfor.core.terms.term import BOOL, Term, leaves
from butfor.inference.batch import Batch
from butfor.inference.execution.grid import Grid
from butfor.inference.options import Options
from butfor.inference.parts import MOST_NUMBERS, Effort, Part
from butfor.inference.passes.analytic_moments import Expectations
from butfor.inference.passes.conditional_means import conditional_means, log_likelihood
from butfor.inference.passes.count_counterfactuals import MeanOverCounts, TooManyCountsError
from butfor.inference.planning import closed_forms, exact_rows, importance_sampling
from butfor.inference.planning.feasibility import possible_rows
from butfor.inference.planning.solution import Average, Solution, Solved, no_average
from butfor.inference.posing import empirical_covariates
from butfor.inference.posing.pose import coupling_notes
from butfor.inference.posing.query import Posed, Query
from butfor.inference.posing.row_groups import Outputs
from butfor.inference.posing.story import Scene
from butfor.inference.problem import ImpossibleEvidenceError, Problem, not_a_number
from butfor.inference.queries import batched_elimination, bayesian_bootstrap, partition_average
from butfor.inference.sampling.stopping import out_of_reach
from butfor.utils.errors import ButforError

_MOST_FOR_ATOL = 1 << 33  # samples, in all rows together
_GROUPS_WITH_NOTES = 16
_ROWS_FOR_SPREAD, _SAMPLES_FOR_SPREAD = 1024, 64


def solve(
    query: Query,
    asking: Outputs,
    options: Options,
    allow_impossible: bool = False,
    reduced: Callable[[Average], Average] | None = None,
) -> Solved:
    """The posterior averages of the outputs' means given the evidence, with all their elements side by side.

    With `reduced`, the answer is what that makes of their average over the rows.
    """
    atol, errors = options.precision.atol, [np.inf]
    while True:
        solved = _solve(query, asking, options, allow_impossible)
        solved = replace(solved, means=reduced(solved.averaged())) if reduced else solved
        errors.append(float(np.nanmax(solved.means.stderr, initial=0.0)) if atol else 0.0)
        if not atol or errors[-1] <= atol:
            return solved
        samples = int(solved.samples * min(max(1.3 * (errors[-1] / atol) ** 2, 4), 64))
        if errors[-1] > 0.9 * errors[-2] or samples * solved.rows > _MOST_FOR_ATOL:
            raise out_of_reach(atol, bool(query.posterior), errors[-1])
        options = replace(options, precision=replace(options.precision, samples=samples))


def _solve(query: Query, asking: Outputs, options: Options, allow_impossible: bool) -> Solved:
    if query.is_partitioned:
        each = functools.partial(_solve, asking=asking, options=options, allow_impossible=allow_impossible)
        return partition_average.averaged(query, each, ImpossibleEvidenceError() if allow_impossible else no_average())
    batched = batched_elimination.all_rows(query, asking, options)
    outputs, problems = (batched.outputs, ()) if batched else query.posed(functools.partial(_for_means, asking))
    events = np.concatenate([np.full(term.size, term.dtype == BOOL) for term in outputs])
    effort = Effort(options, query.batch.count, query.batch.depth)
    if effort.rows * len(events) > MOST_NUMBERS:
        raise ButforError(
            f"This answer would have {len(events):,} numbers for each of {effort.rows:,} rows, which is too large.",
            "Ask about fewer rows, or for fewer numbers, at once.",
        )
    parts = [batched.part] if batched else []
    notes = dict.fromkeys([*query.batch.frame.notes, *(batched.notes if batched else ())])
    for number, posed in enumerate(problems):
        for output in posed.problem.outputs[:4] if number < _GROUPS_WITH_NOTES else ():
            notes.update(dict.fromkeys(coupling_notes(posed.scene, replace(posed.problem, outputs=(output,)), True)))
        if posed.pooled:
            solved = _pooled(posed, effort, events, bool(query.posterior and query.posterior.of_population))
            return replace(solved, notes=(*notes, *solved.notes), shape=outputs[0].shape, rows=effort.rows)
        parts += _parts(posed.problem, posed.batch, effort)
    solution = Solution(parts, len(events), effort, events)
    if not allow_impossible or not query.units:
        notes.update(dict.fromkeys(query.require_possible(solution.answered, options)))
    means = solution if query.units else solution.average()
    return Solved(
        means, solution.method, solution.samples, (*notes, *_shortfall(solution)), outputs[0].shape, effort.rows
    )


def _for_means(asking: Outputs, scene: Scene) -> tuple[Sequence[Term], Sequence[Check]]:
    scene.is_averaged = True
    return asking(scene)


def _parts(problem: Problem, batch: Batch, effort: Effort, counts: bool = True) -> Iterator[Part]:
    """A formula if there is one, else an exact engine, else the sampler. Rows that no part has are impossible."""
    dependencies, options = Dependencies(), effort.options
    outputs = _simplest(problem, options, counts)
    is_formula = options.method != "sample" and all(map(dependencies.is_known, outputs))
    has_parameters = bool(dependencies.of(outputs if is_formula else problem.terms) & DRAW) and batch.depth > 1
    if has_parameters and options.method == "exact":
        raise not_exact()
    if not is_formula and not has_parameters and options.method != "sample":
        if part := exact_rows.exact_means(problem, batch, effort):
            yield part
            return
    batch = batch.where(possible_rows(problem, batch, options))
    if batch.count and is_formula:
        counts_hits = any(term.dtype == BOOL and dependencies[term] & DRAW for term in outputs)
        try:
            yield replace(closed_forms.means(problem, outputs, batch, effort), counts_hits=counts_hits)
        except TooManyCountsError:
            yield from _parts(problem, batch, effort, counts=False)
    elif batch.count:
        outputs = _simplest(problem, options) if leaves(outputs, MeanOverCounts) else outputs
        yield from importance_sampling.means(problem, outputs, batch, effort)


def _simplest(problem: Problem, options: Options, counts: bool = False) -> Sequence[Term]:
    return problem.outputs if options.method == "sample" else conditional_means(problem, counts)


def not_exact() -> ButforError:
    return ButforError(
        "There is no exact answer: it rests on draws from the posterior.",
        'Use method="auto", or fix the parameters with `do` on the unfitted model.',
    )


def _pooled(posed: Posed, effort: Effort, events: np.ndarray, of_population: bool) -> Solved:
    """A sum over the training rows where each has a formula. Otherwise the row is sampled like any other noise."""
    problem, batch, notes = posed.matching()
    dependencies, options = Dependencies(), effort.options
    relevant = problem.parted(CHANCE | ROW, leaves(problem.terms, Cell))[0]
    outputs = list(_simplest(problem, options))
    is_formula = options.method != "sample" and all(map(dependencies.is_known, outputs))
    log = log_likelihood(relevant, Expectations()) if is_formula else None

    def finished(solved: Solved, row_means: Callable[[], bayesian_bootstrap.RowMeans]) -> Solved:
        worth = posed.near.worth if posed.near else batch.count
        average = bayesian_bootstrap.with_resampling(solved.averaged(), row_means, worth, batch.depth)
        if posed.near:  # a sum over near rows is an estimate, even with no parameter in it
            return replace(solved, means=average, method=max(solved.method, "posterior"))
        return replace(solved, means=average) if of_population else solved

    def row_means() -> bayesian_bootstrap.RowMeans:
        if log is not None:
            return bayesian_bootstrap.of_solution(solution)
        # Evidence takes many more samples of each row.
        some = bayesian_bootstrap.some_rows(batch, _ROWS_FOR_SPREAD // (8 if relevant.evidence else 1)).thinned(2)
        rough = replace(options, precision=replace(options.precision, samples=_SAMPLES_FOR_SPREAD, atol=None))
        own = Effort(rough, batch.frame.count, some.depth)
        return bayesian_bootstrap.of_solution(Solution(list(_parts(problem, some, own)), len(events), own, events))

    if log is None:
        solution = Solution(
            list(_parts(*empirical_covariates.as_one_unit(problem, batch), effort)), len(events), effort, events
        )
    else:
        effort = replace(effort, rows=batch.frame.count)
        if problem.evidence and not possible_rows(*empirical_covariates.as_one_unit(problem, batch), options).all():
            raise ImpossibleEvidenceError
        if dependencies[log] & ROW:
            of_rows = functools.partial(bayesian_bootstrap.of_formulas, log, outputs, batch)
            return finished(_weighted(log, outputs, batch, effort, notes), of_rows)
        checks = tuple(check for check in problem.checks if not problem.evidence or dependencies.is_known(check.failed))
        solution = Solution(
            list(_parts(Problem(tuple(outputs), checks=checks), batch, effort)), len(events), effort, events
        )
    if not solution.parts:
        raise ImpossibleEvidenceError
    notes = (*notes, *_shortfall(solution))
    return finished(Solved(solution.average(), solution.method, solution.samples, notes), row_means)


def _weighted(log: Term, outputs: list[Term], batch: Batch, effort: Effort, notes: tuple[str, ...]) -> Solved:
    has_parameters = bool(Dependencies().of([log, *outputs]) & DRAW) and batch.depth > 1
    if has_parameters and effort.options.method == "exact":
        raise not_exact()
    grid = Grid([log, *outputs])
    depth = closed_forms.affordable_depth(effort, grid.cost) if has_parameters else 1
    by_draw = empirical_covariates.weighted_means(grid, batch.thinned(depth))
    if not np.isfinite(by_draw).all():
        raise not_a_number("The answer")
    method, samples = ("posterior", len(by_draw)) if has_parameters else ("exact", 0)
    return Solved(Average.of_draws(by_draw, effort.groups), method, samples, notes)


def _shortfall(solution: Solution) -> tuple[str, ...]:
    if not (short := [part.samples for part in solution.parts if part.is_short]):
        return ()
    return (f"With so many rows, some got only {min(short):,} samples; `samples=` asks for more.",)

"""The plan for the evidence's own probability or density: an exact engine, a formula, or else the sampler.

A problem with no outputs asks about all its evidence, so no pass leaves any out. Everything here is in logs.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.input_leaves import varying
from butfor.core.terms.tabulation import TooLargeError
from butfor.core.terms.term import DRAW, TRUE, Term
from butfor.inference.batch import SINGLE, Batch
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.execution.grid import Grid
from butfor.inference.options import Options
from butfor.inference.parts import Effort, Part, batch_means, standard_error
from butfor.inference.passes.analytic_moments import Expectations
from butfor.inference.passes.conditional_means import log_likelihood
from butfor.inference.passes.gaussian_conditioning import conditioned, with_checks_of
from butfor.inference.planning import closed_forms, one_by_one, particles, planner, single
from butfor.inference.planning.engines import BUDGETS, no_exact_answer, not_exact
from butfor.inference.planning.feasibility import possible_rows
from butfor.inference.problem import InfiniteDensityError, Problem
from butfor.inference.proposals.sampler import Sampler
from butfor.inference.sampling import marginal_likelihood
from butfor.utils.errors import ButforError

_FEWEST_DRAWS = 10  # effective ones: the spread of fewer says too little of their mean's error


def log_evidence(problem: Problem, batch: Batch, effort: Effort, log_unit: float | None = None) -> Iterator[Part]:
    """For each row, the log of its evidence's mean likelihood over the draws. Rows that no part has are impossible.

    `atol` is for that log, unless there is a `log_unit`: then it is for the likelihood times the unit.
    """
    if batch.is_single(problem):
        yield _of_one(problem, effort, log_unit)
        return
    options = effort.options
    simpler = problem if options.method == "sample" else conditioned(problem)
    has_parameters = bool(varying(simpler.evidence) & DRAW) and batch.depth > 1
    if has_parameters and options.method == "exact":
        raise not_exact()
    formula = None if options.method == "sample" else log_likelihood(simpler, Expectations())
    left = [batch]
    if formula is None and (has_parameters or not planner.suits_an_engine(simpler, batch, options)):
        filtered = _by_particles(simpler, batch, options, log_unit)
        yield from filtered.values()
        if not (batch := particles.left(batch, filtered)).count:
            return
        sampler, judge = _sampler(simpler), functools.partial(one_by_one.excuse, simpler, options=options)
        formula, left = None if sampler.is_weighted else sampler.plain.weight.log, []
        unit = None if log_unit is None else log_unit + _constant(simpler)
        for found in marginal_likelihood.of_rows(sampler, batch, effort, judge, unit) if formula is None else ():
            if isinstance(found, Batch):
                one_by_one.require_few(problem, found, found.count * (effort.groups if has_parameters else 1))
                left.append(found)
            else:
                yield replace(found, value=found.value + _constant(simpler))
    if formula is None:
        for rows in left:
            yield _singly(problem, rows.thinned(effort.groups if has_parameters else 1), effort, log_unit)
        return
    if simpler.checks:
        possible_rows(with_checks_of(simpler, problem), batch, options)  # for the checks that it raises
    used = batch.thinned(closed_forms.affordable_depth(effort) if has_parameters else 1)
    yield from _by_formula(ops.add_logs(formula, _constant(simpler)), used, effort)


def _constant(problem: Problem) -> float:
    return sum((float(weight.log.fixed) for weight in problem.constants), 0.0)


def _sampler(problem: Problem) -> Sampler:
    return Sampler.of(replace(problem, outputs=(TRUE,)), boost=False)


def _of_one(problem: Problem, effort: Effort, log_unit: float | None) -> Part:
    options, log = effort.options, None
    if options.method != "sample":
        with contextlib.suppress(NotFiniteError, TooLargeError):
            return Part(SINGLE, np.array([[_by_engine(problem, options) + _constant(problem)]]))
        problem = conditioned(problem)
        log = _without_samples(replace(problem, checks=()), options)
    constant = _constant(problem)
    if log is None and (filtered := _by_particles(problem, SINGLE, options, log_unit)):
        return filtered[0]
    if log is None and (sampler := _sampler(problem)).is_weighted:
        found = marginal_likelihood.of_one(sampler, effort, None if log_unit is None else log_unit + constant)
        return replace(found, value=found.value + constant)
    if problem.checks:
        single.verify(problem, options)
    return Part(SINGLE, np.array([[(sampler.plain.weight.log.fixed if log is None else log) + constant]]))


def _by_particles(problem: Problem, batch: Batch, options: Options, log_unit: float | None) -> dict[int, Part]:
    precision, constant = options.precision, _constant(problem)
    unit = None if log_unit is None else log_unit + constant
    found = particles.by_row(problem, batch, precision.seed, lambda own: own.log_evidence(precision, unit))
    return {row: replace(part, value=part.value + constant) for row, part in found.items()}


def _by_engine(problem: Problem, options: Options) -> float:
    return single.by_any_engine(lambda engine, *task: engine.log_evidence(*task), problem, BUDGETS[options.method])


def _without_samples(problem: Problem, options: Options) -> float | None:
    try:
        return _by_engine(problem, options)
    except (NotFiniteError, TooLargeError) as error:
        obstacle = error
    holds = ops.all_of(reduce_all("all", condition) for condition in problem.conditions)
    auto = Effort(replace(options, method="auto"))
    if not problem.weights and (chance := single.closed_form(Problem((holds,)), auto)):
        return math.log(chance)
    if options.method == "exact":
        raise no_exact_answer(obstacle)
    return None


def _by_formula(formula: Term, batch: Batch, effort: Effort) -> Iterator[Part]:
    grid = Grid([formula])

    def by_draw(batch: Batch, summed: bool = False) -> Iterator[tuple[slice, np.ndarray]]:
        return ((rows, logs) for rows, (logs,) in grid.sweep(batch, lambda results, tile: results))

    for rows, logs in by_draw(batch):
        own = batch.of_rows(np.arange(batch.count)[rows])
        if (wrong := ~(logs < np.inf)).any():
            raise own.blamed(InfiniteDensityError(), np.flatnonzero(wrong.any(axis=0)))
        part = _over_draws(own, logs, effort)
        yield replace(part, by_draw=by_draw, depth=batch.depth) if batch.depth > 1 else part


def _singly(problem: Problem, batch: Batch, effort: Effort, log_unit: float | None) -> Part:
    """Each kind of row under each draw, as a single problem."""
    firsts, kinds = batch.distinct(problem.terms)
    logs, errors = np.full((batch.depth, len(firsts), 1), -np.inf), np.zeros((len(firsts), 1))
    method, samples = "exact", 0
    for number, (draw, kind) in enumerate(np.ndindex(logs.shape[:2]), batch.frame.origin):
        own = Effort(one_by_one.reseeded(effort.options, number))
        ask = functools.partial(_of_one, effort=own, log_unit=log_unit)
        if found := one_by_one.ask(problem, batch, firsts[kind], draw, ask):
            logs[draw, kind], errors[kind] = found.value, found.stderr
            method, samples = max(method, found.method), max(samples, found.samples)
    if batch.depth == 1:
        return Part(batch, logs[0, kinds], errors[kinds], method=method, samples=samples)
    return _over_draws(batch, logs[:, kinds], effort)


def _over_draws(batch: Batch, logs: np.ndarray, effort: Effort) -> Part:
    """The log of the mean likelihood, from its log by draw and row."""
    if len(logs) == 1:
        return Part(batch, logs[0])
    top = logs.max(axis=0)
    with np.errstate(all="ignore"):
        shares = np.where(top > -np.inf, np.exp(logs - top), 1.0)
    mean = shares.mean(axis=0)
    effective = len(logs) * mean**2 / (shares**2).mean(axis=0)
    if (is_thin := effective < min(_FEWEST_DRAWS, len(logs) / 2)).any():
        error = ButforError(
            "The evidence is so much likelier under a few draws of the parameters that their mean is unreliable.",
            "Fit with more draws, or ask about less evidence at once.",
        )
        raise batch.blamed(error, np.flatnonzero(is_thin))
    stderr = standard_error(batch_means(shares, effort.groups) / mean - 1)
    # The draws may have missed two as heavy as the heaviest.
    stderr = np.hypot(stderr, 2 * (1 / mean - 1) / len(logs))
    return Part(batch, top + np.log(mean), stderr, method="posterior", samples=len(logs))

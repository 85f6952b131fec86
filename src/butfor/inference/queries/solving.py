"""The means of any outputs, for any query: each group of rows is posed and planned, and the parts are put together."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.scm import Check
from butfor.core.terms.term import Term
from butfor.inference.options import Options, Precision
from butfor.inference.parts import MOST_NUMBERS, Effort, batch_means, events_among
from butfor.inference.planning import planner
from butfor.inference.planning.solution import Average, Solution, Solved, no_average
from butfor.inference.posing.pose import coupling_notes, has_several_worlds
from butfor.inference.posing.query import Posed, Query
from butfor.inference.posing.row_groups import Outputs
from butfor.inference.posing.story import Scene, Trimmed
from butfor.inference.problem import ImpossibleEvidenceError
from butfor.inference.queries import batched_elimination, bayesian_bootstrap, partition_average
from butfor.inference.queries.step_control import beside, converged
from butfor.inference.queries.training_average import pooled
from butfor.inference.sampling.runs import MOST_SMC_SAMPLES
from butfor.inference.sampling.stopping import MOST_FOR_ATOL, Limits, shortfalls, until_precise
from butfor.utils.errors import ButforError

_GROUPS_WITH_NOTES, _OUTPUTS_WITH_NOTES = 16, 4  # further ones would repeat the same
_RUNS, _MOST_F = 8, 16.0  # of each chain, and the F statistic that four chains which agree pass once in 300,000
Reduction = Callable[[Average], Average]


def solve(
    query: Query,
    asking: Outputs,
    options: Options,
    allow_impossible: bool = False,
    reduced: Reduction | None = None,
    name: str = "The answer",
    key: Hashable = None,
) -> Solved:
    """The posterior averages of the outputs' means given the evidence, with all their elements side by side.

    With `reduced`, the answer is what that makes of their average over the rows. `key` is as for `Query.posed`.
    """

    def at_one_step(
        query: Query, options: Options, asking: Outputs = asking, reduced: Reduction | None = reduced
    ) -> Solved:
        attempt = functools.partial(_solve, query, asking, name=name, key=key, allow_impossible=allow_impossible)
        return _to_precision(query, attempt, options, reduced)

    def paired(fine: Query, doubled: Query, options: Options) -> tuple[Solved, np.ndarray]:
        rough: list[Average] = []

        def finer_half(average: Average) -> Average:
            fine, rough[:] = average.half(0), [average.half(1)]
            return reduced(fine) if reduced else fine

        solved = at_one_step(fine, options, beside(doubled, asking), reduced and finer_half)
        solved = solved if reduced else replace(solved, means=finer_half(solved.averaged()))
        return solved, (reduced(rough[0]) if reduced else rough[0]).value

    solved, bias = converged(
        query, asking, options, at_one_step, lambda own: own.numbers, None if query.units else paired
    )
    return solved if bias is None else solved.with_bias(bias)


def solve_posed(query: Query, posed: Posed, options: Options, reduced: Reduction) -> Solved:
    """The same for one unit, where the caller poses the problem and writes the notes on its couplings.

    Its outputs are parts of one answer.
    """
    return _to_precision(
        query,
        lambda own: _of_one_unit(query, posed, Effort(own, 1, query.batch.depth, is_one_answer=True)),
        options,
        reduced,
    )


def _to_precision(
    query: Query, attempt: Callable[[Options], Solved], options: Options, reduced: Reduction | None
) -> Solved:
    """The sampler meets `atol` row by row. An answer that is made of several rows or outputs is asked again."""
    precision = options.precision

    def ask(own: Precision) -> Solved:
        solved = attempt(replace(options, precision=own))
        solved = replace(solved, notes=(*query.notes, *solved.notes))
        solved = replace(solved, means=reduced(solved.averaged())) if reduced else solved
        if query.posterior and query.posterior.is_split:
            _require_agreement(solved.averaged().by_draw(), query.posterior.chains)
        return solved

    if not precision.atol:
        return ask(precision)
    latest = ask(Precision(precision.seed) if reduced or query.is_partitioned else precision)
    done = max(latest.samples, 1)

    def again(_: np.ndarray, more: int) -> tuple[int, float]:
        nonlocal latest, done
        if more:
            latest = ask(Precision(precision.seed, samples=done + more))
            done = max(latest.samples, done + more)
        return done, np.nanmax(shortfalls(latest.means.stderr, None, precision.atol), initial=0.0)

    most = MOST_SMC_SAMPLES if latest.method == "smc" else MOST_FOR_ATOL
    limits = Limits(first=0, most=most // latest.rows, plateau=0 if query.posterior else math.inf)
    until_precise(again, 1, limits, precision, is_fitted=bool(query.posterior))
    return latest


def _require_agreement(by_draw: np.ndarray, chains: int) -> None:
    """Chains in different modes do not weigh those, so an answer stands only if it is the same in each."""
    if chains > 1 and len(by_draw) >= chains * _RUNS:
        runs = batch_means(by_draw - by_draw[0], chains * _RUNS).reshape(chains, _RUNS, -1)
        between, within = runs.mean(axis=1).var(axis=0, ddof=1), runs.var(axis=1, ddof=1).mean(axis=0) / _RUNS
        if (between > _MOST_F * within + 1e-20 * by_draw[0].ravel() ** 2).any():
            raise ButforError(
                "The chains of this fit disagree on the answer, as they keep to modes whose labels or signs differ.",
                "Ask what does not depend on the labels, such as np.max of the means. Or fit again with one "
                "labelling, by ordered=True or a positive prior.",
            )


def _solve(query: Query, asking: Outputs, options: Options, name: str, key: Hashable, allow_impossible: bool) -> Solved:
    if query.is_partitioned:
        each = functools.partial(
            _solve, asking=asking, options=options, name=name, key=key, allow_impossible=allow_impossible
        )
        return partition_average.averaged(query, each, ImpossibleEvidenceError() if allow_impossible else no_average())
    effort, for_means = (
        Effort(options, query.batch.count, query.batch.depth, name),
        functools.partial(_for_means, asking),
    )
    if not query.units:
        posed = query.for_one_unit(for_means)
        notes, solved = _coupling_notes(posed), _of_one_unit(query, posed, effort)
        return replace(solved, notes=(*notes, *solved.notes))
    if batched := batched_elimination.all_rows(query, asking, options):
        outputs, events, parts, notes = batched.outputs, _events(batched.outputs, effort), [batched.part], batched.notes
    else:
        asked, problems = query.posed(for_means, key)
        outputs, events, parts, notes = asked.outputs, _events(asked.outputs, effort), [], ()
        for number, posed in enumerate(problems):
            notes += _coupling_notes(posed) if number < _GROUPS_WITH_NOTES else ()
            parts += planner.means(posed.problem, posed.batch, effort)
    solution = Solution(parts, effort, events)
    notes += () if allow_impossible else query.require_possible(solution.answered, options)
    notes = tuple(dict.fromkeys([*query.batch.frame.notes, *notes, *solution.notes]))
    found: Solution | Average = solution
    if isinstance(query.units, Trimmed):
        of_rows = functools.partial(bayesian_bootstrap.of_solution, solution)
        found = bayesian_bootstrap.with_resampling(solution.average(), of_rows, solution.answered.sum(), effort.depth)
    return Solved(found, solution.method, solution.samples, notes, outputs[0].shape, effort.rows)


def _for_means(asking: Outputs, scene: Scene) -> tuple[Sequence[Term], Sequence[Check]]:
    scene.is_averaged = True
    return asking(scene)


def _of_one_unit(query: Query, posed: Posed, effort: Effort) -> Solved:
    outputs = posed.problem.outputs
    events, effort = _events(outputs, effort), replace(effort, in_parts=has_several_worlds(posed.scene))
    if posed.pooled:
        return replace(pooled(posed, effort, events), shape=outputs[0].shape)
    solution = Solution(planner.means(posed.problem, posed.batch, effort), effort, events)
    if not solution.parts:
        raise ImpossibleEvidenceError
    return Solved(solution.average(), solution.method, solution.samples, solution.notes, outputs[0].shape)


def _events(outputs: Sequence[Term], effort: Effort) -> np.ndarray:
    if effort.rows * (size := sum(term.size for term in outputs)) > MOST_NUMBERS:
        raise ButforError(
            f"This answer would have {size:,} numbers for each of {effort.rows:,} rows, which is too large.",
            "Ask about fewer rows, or for fewer numbers, at once.",
        )
    return events_among(outputs)


def _coupling_notes(posed: Posed) -> tuple[str, ...]:
    each = (replace(posed.problem, outputs=(output,)) for output in posed.problem.outputs[:_OUTPUTS_WITH_NOTES])
    return tuple(dict.fromkeys(note for problem in each for note in coupling_notes(posed.scene, problem, is_mean=True)))

"""The means of any outputs, for any query: each group of rows is posed and planned, and the parts are put together."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.scm import Check
from butfor.core.terms.term import Term
from butfor.inference.options import Options, Precision
from butfor.inference.parts import MOST_NUMBERS, Effort, Part, events_among
from butfor.inference.planning import planner
from butfor.inference.planning.solution import Average, Solution, Solved, no_average
from butfor.inference.posing.pose import coupling_notes, has_several_worlds
from butfor.inference.posing.query import Posed, Query
from butfor.inference.posing.row_groups import Outputs
from butfor.inference.posing.story import Scene
from butfor.inference.problem import ImpossibleEvidenceError
from butfor.inference.queries import batched_elimination, partition_average
from butfor.inference.queries.training_average import pooled
from butfor.inference.sampling.stopping import MOST_FOR_ATOL, Limits, shortfalls, until_precise
from butfor.utils.errors import ButforError

_GROUPS_WITH_NOTES, _OUTPUTS_WITH_NOTES = 16, 4  # further ones would repeat the same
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
    attempt = functools.partial(_solve, query, asking, name=name, key=key, allow_impossible=allow_impossible)
    return _to_precision(query, attempt, options, reduced)


def solve_posed(query: Query, posed: Posed, options: Options, reduced: Reduction) -> Solved:
    """The same for one unit, where the caller poses the problem and writes the notes on its couplings."""

    def attempt(options: Options) -> Solved:
        effort = Effort(options, depth=query.batch.depth)
        return _planned(query, posed.problem.outputs, [posed], effort, [], {})

    return _to_precision(query, attempt, options, reduced)


def _to_precision(
    query: Query, attempt: Callable[[Options], Solved], options: Options, reduced: Reduction | None
) -> Solved:
    """The sampler meets `atol` row by row. An answer that is made of several rows or outputs is asked again."""
    precision = options.precision

    def ask(own: Precision) -> Solved:
        solved = attempt(replace(options, precision=own))
        return replace(solved, means=reduced(solved.averaged())) if reduced else solved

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

    limits = Limits(first=0, most=MOST_FOR_ATOL // latest.rows, plateau=0 if query.posterior else math.inf)
    until_precise(again, 1, limits, precision, is_fitted=bool(query.posterior))
    return latest


def _solve(query: Query, asking: Outputs, options: Options, name: str, key: Hashable, allow_impossible: bool) -> Solved:
    if query.is_partitioned:
        each = functools.partial(
            _solve, asking=asking, options=options, name=name, key=key, allow_impossible=allow_impossible
        )
        return partition_average.averaged(query, each, ImpossibleEvidenceError() if allow_impossible else no_average())
    notes = dict.fromkeys(query.batch.frame.notes)

    def noted(problems: Iterable[Posed]) -> Iterator[Posed]:
        for number, posed in enumerate(problems):
            for output in posed.problem.outputs[:_OUTPUTS_WITH_NOTES] if number < _GROUPS_WITH_NOTES else ():
                notes.update(
                    dict.fromkeys(coupling_notes(posed.scene, replace(posed.problem, outputs=(output,)), True))
                )
            yield posed

    effort = Effort(options, query.batch.count, query.batch.depth, name)
    if batched := batched_elimination.all_rows(query, asking, options):
        notes.update(dict.fromkeys(batched.notes))
        return _planned(query, batched.outputs, (), effort, [batched.part], notes, allow_impossible)
    asked, problems = query.posed(functools.partial(_for_means, asking), key)
    return _planned(query, asked.outputs, noted(problems), effort, [], notes, allow_impossible)


def _for_means(asking: Outputs, scene: Scene) -> tuple[Sequence[Term], Sequence[Check]]:
    scene.is_averaged = True
    return asking(scene)


def _planned(
    query: Query,
    outputs: Sequence[Term],
    problems: Iterable[Posed],
    effort: Effort,
    parts: list[Part],
    notes: dict[str, None],
    allow_impossible: bool = False,
) -> Solved:
    """Plan the problems, and join their parts to those that are already found."""
    events = events_among(outputs)
    if effort.rows * len(events) > MOST_NUMBERS:
        raise ButforError(
            f"This answer would have {len(events):,} numbers for each of {effort.rows:,} rows, which is too large.",
            "Ask about fewer rows, or for fewer numbers, at once.",
        )
    for posed in problems:
        if posed.pooled:
            solved = pooled(posed, effort, events, bool(query.posterior and query.posterior.of_population))
            return replace(solved, notes=(*notes, *solved.notes), shape=outputs[0].shape)
        parts += planner.means(posed.problem, posed.batch, replace(effort, in_parts=has_several_worlds(posed.scene)))
    solution = Solution(parts, effort, events)
    if not allow_impossible or not query.units:
        notes.update(dict.fromkeys(query.require_possible(solution.answered, effort.options)))
    means = solution if query.units else solution.average()
    return Solved(means, solution.method, solution.samples, (*notes, *solution.notes), outputs[0].shape, effort.rows)

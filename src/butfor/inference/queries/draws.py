"""Equally weighted draws."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from butfor.core.scm import Check
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.noise_terms import noises, owner
from butfor.core.terms.term import FALSE, FLOAT, TRUE, Term
from butfor.inference.exact.elimination import Budget
from butfor.inference.options import Options, Precision
from butfor.inference.parts import size_text
from butfor.inference.planning.engines import Engine
from butfor.inference.planning.single import answer
from butfor.inference.posing.pose import coupling_notes, pose
from butfor.inference.posing.story import Scene
from butfor.inference.problem import Problem
from butfor.inference.sampling import monte_carlo as sampling
from butfor.inference.sampling.accumulators import DrawTally
from butfor.modeling.worlds.expressions import Expr, Symbol, named
from butfor.modeling.worlds.values import Value
from butfor.results import Draws
from butfor.results.draws import Timeline
from butfor.utils.errors import ButforError

MOST_NUMBERS = 1_000_000_000


def draw(scene: Scene, count: int, columns: Mapping[str, Expr], options: Options) -> Draws:
    found = {name: scene.value(expr) for name, expr in columns.items()}
    require_room(count * sum(value.term.size for value in found.values()))
    novel = unaligned(scene, [value.term for value in found.values()])
    outputs = [term for value in found.values() for term in (value.term, value.exists)]
    problem = pose(scene, [*outputs, *novel.values()], [_nan_check(name, value) for name, value in found.items()])
    results, method, notes = solve(problem, count, options)
    return Draws(
        {name: column(value, *results[2 * at : 2 * at + 2]) for at, (name, value) in enumerate(found.items())},
        method=method,
        unaligned=tuple(name for name, flags in zip(novel, results[len(outputs) :], strict=True) if flags.any()),
        notes=coupling_notes(scene, problem) + notes,
        labels={name: value.labels for name, value in found.items() if value.labels},
        timelines=timelines(scene, columns, found),
    )


def timelines(scene: Scene, columns: Mapping[str, Expr], found: Mapping[str, Value]) -> dict[str, Timeline]:
    """The columns of numbers that run along the times of a path which they are computed from."""
    result = {}
    for name, value in found.items():
        for variable in (scene.structure[other] for other in named([columns[name]])):
            if variable.process and not value.labels and value.term.shape[:1] == variable.domain.shape[:1]:
                is_whole = value.variable is variable and value.term.shape == variable.domain.shape
                times = variable.process.times[: value.term.shape[0]]
                result[name] = Timeline(variable.name if is_whole else name, times)
    return result


def require_room(numbers: int) -> None:
    if numbers > MOST_NUMBERS:
        raise ButforError(
            f"These draws would fill {size_text(numbers)}.", "Draw fewer, or ask for a `mean` or `table`."
        )


def solve(problem: Problem, count: int, options: Options) -> tuple[list[np.ndarray], str, tuple[str, ...]]:
    """Draws of the outputs, the method that gave them, and its notes."""
    seed = options.precision.seed

    def exactly(engine: Engine, problem: Problem, budget: Budget) -> tuple[list[np.ndarray], str, tuple[str, ...]]:
        return engine.draws(problem, budget, count, seed), "exact", ()

    def by_sampling(problem: Problem) -> tuple[list[np.ndarray], str, tuple[str, ...]]:
        least = max(count, options.precision.samples or 0)
        sampled = sampling.sample(problem, lambda: DrawTally(count, seed), Precision(seed), least)
        return sampled.tally.result(), sampled.method, sampled.notes

    return answer(problem, options, exactly, by_sampling)


def unaligned(scene: Scene, outputs: list[Term]) -> dict[str, Term]:
    """For each variable that the outputs rest on, whether a unit reaches it only in a world other than the actual."""
    if not scene.events:
        return {}
    used = {owner(source).name for source in noises(outputs)}
    flags: dict[str, Term] = {}
    for world, variable in list(scene.worlds.visited):
        if world is not scene.actual and variable.reached is not TRUE and variable.name in used:
            before = scene.worlds.evaluate(Symbol(variable.name).exists, scene.actual, scene.actual).term
            novel = ops.and_(world.values[variable.name].exists, ops.not_(before))
            flags[variable.name] = ops.or_(flags.get(variable.name, FALSE), novel)
    return flags


def _nan_check(name: str, value: Value) -> Check:
    if value.variable and value.variable.has_missing:
        return is_nan(name, FALSE)
    failed = ops.and_(value.exists, reduce_all("any", ops.is_nan(value.term))) if value.term.dtype == FLOAT else FALSE
    return is_nan(name, failed)


def is_nan(name: str, failed: Term = TRUE) -> Check:
    return Check(failed, f"{name!r} is NaN for some units.", "Exclude them with `given`, or guard the computation.")


def column(value: Value, numbers: np.ndarray, exists: np.ndarray) -> np.ndarray:
    if value.labels:
        result = np.fromiter(value.labels, object).take(numbers, mode="clip")
    else:
        result = numbers if numbers.flags.owndata else np.array(numbers)
    if not exists.all():
        result = result if value.labels else result.astype(float)
        result[~exists] = np.nan
    return result

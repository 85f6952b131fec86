"""Means and probabilities."""

from __future__ import annotations

from typing import Any

import numpy as np

from butfor.core.scm import Check
from butfor.core.terms import ops
from butfor.core.terms.term import BOOL, Term
from butfor.inference.exact.elimination import Budget
from butfor.inference.passes.rare_events import reaching_tails
from butfor.inference.problem import Problem
from butfor.inference.queries.engines import Engine
from butfor.inference.queries.planner import Options, answer
from butfor.inference.queries.pose import coupling_notes, has_several_worlds, pose
from butfor.inference.queries.story import Scene
from butfor.inference.sampling import monte_carlo as sampling
from butfor.inference.sampling.accumulators import MeanTally
from butfor.modeling.worlds import values
from butfor.modeling.worlds.expressions import Expr
from butfor.modeling.worlds.values import Value
from butfor.results import Estimate
from butfor.utils.errors import ButforError


def mean(scene: Scene, expr: Expr, options: Options) -> Estimate:
    return _estimate(scene, *quantity(scene, expr), f"mean({expr})", options)


def prob(scene: Scene, expr: Expr, options: Options) -> Estimate:
    return _estimate(scene, *event(scene, expr), f"prob({expr})", options)


def quantity(scene: Scene, expr: Expr) -> tuple[Term, Check]:
    value = scene.value(expr)
    term = value.term if value.term.dtype == BOOL else values.number(value, f"mean({expr})")
    term = ops.truth(term) if values.is_indicator(term) else term  # so that it has a probability's least error
    return term, presence(value, expr)


def event(scene: Scene, expr: Expr) -> tuple[Term, Check]:
    value = scene.value(expr)
    return values.event(value, expr), presence(value, expr)


def presence(value: Value, expr: Expr) -> Check:
    return Check(
        ops.not_(value.exists),
        f"`{expr}` has no value for some units: it uses a variable whose branch they do not reach.",
        "Keep to the units that have it with given(x.exists), or give the rest one: bf.where(x.exists, x, 0).",
    )


def _estimate(scene: Scene, term: Term, present: Check, name: str, options: Options) -> Estimate:
    scene.is_averaged = True
    problem = pose(scene, [term], [present])
    return solve(problem, name, options, coupling_notes(scene, problem, is_mean=True), has_several_worlds(scene))


def solve(
    problem: Problem, name: str, options: Options, notes: tuple[str, ...] = (), in_parts: bool = True
) -> Estimate:
    is_event = problem.outputs[0].dtype == BOOL

    def exactly(engine: Engine, problem: Problem, budget: Budget) -> Estimate:
        value = engine.mean(problem, budget, in_parts)
        return Estimate(
            _finite(value, name), _finite(np.zeros(value.shape), name), method="exact", name=name, notes=notes
        )

    def by_sampling(problem: Problem) -> Estimate:
        reaching = reaching_tails(problem, () if is_event else problem.outputs, f"`{name}`", {})
        found = sampling.sample(reaching, lambda: MeanTally(is_event), options.precision)
        value, error = (_finite(array, name) for array in found.tally.result())
        return Estimate(
            value, error, method=found.method, name=name, samples=found.tally.count, notes=notes + found.notes
        )

    return answer(problem, options, exactly, by_sampling, for_means=True)


def not_a_number(name: str) -> ButforError:
    return ButforError(
        f"{name} is not a number: the quantity is NaN or infinite for some units.",
        "Look at them with `draw`, and exclude them with `given` or guard the computation with `if`.",
    )


def _finite(array: np.ndarray, name: str) -> Any:
    if not np.isfinite(array).all():
        raise not_a_number(f"`{name}`")
    return np.array(array, float) if np.ndim(array) else float(array)

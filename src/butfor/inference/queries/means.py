"""Means and probabilities."""

from __future__ import annotations

from butfor.core.scm import Check
from butfor.core.terms.term import Term
from butfor.inference.options import Options
from butfor.inference.planning.single import solve
from butfor.inference.posing.pose import coupling_notes, has_several_worlds, pose
from butfor.inference.posing.quantities import event, quantity
from butfor.inference.posing.story import Scene
from butfor.modeling.worlds.expressions import Expr
from butfor.results import Estimate


def mean(scene: Scene, expr: Expr, options: Options) -> Estimate:
    return _estimate(scene, *quantity(scene, expr), f"mean({expr})", options)


def prob(scene: Scene, expr: Expr, options: Options) -> Estimate:
    return _estimate(scene, *event(scene, expr), f"prob({expr})", options)


def _estimate(scene: Scene, term: Term, present: Check, name: str, options: Options) -> Estimate:
    scene.is_averaged = True
    problem = pose(scene, [term], [present])
    return solve(problem, name, options, coupling_notes(scene, problem, is_mean=True), has_several_worlds(scene))

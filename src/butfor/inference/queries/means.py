"""Means and probabilities."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from butfor.core.scm import Check
from butfor.core.terms.term import Shape, Term
from butfor.inference.options import Options
from butfor.inference.planning.solution import Average, Solution, Solved
from butfor.inference.posing.quantities import event, quantity
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Scene
from butfor.inference.queries.solving import solve
from butfor.modeling.worlds.expressions import Do, Expr, Symbol
from butfor.results import Estimate
from butfor.results.indexed import Dimension, Indexed
from butfor.results.spread import of_draws


def mean(query: Query, expr: Expr, options: Options) -> Estimate:
    return _estimate(query, expr, quantity, "mean", options)


def prob(query: Query, expr: Expr, options: Options) -> Estimate:
    return _estimate(query, expr, event, "prob", options)


def _estimate(
    query: Query, expr: Expr, read: Callable[[Scene, Expr], tuple[Term, Check]], kind: str, options: Options
) -> Estimate:
    def asking(scene: Scene) -> tuple[list[Term], list[Check]]:
        term, present = read(scene, expr)
        return [term], [present]

    name = f"{kind}({expr})"
    solved = solve(query, asking, options, name=f"`{name}`", key=query.key(kind, expr))
    if query.is_plain:
        found = solved.averaged()
        return Estimate(found.value.reshape(solved.shape), found.stderr.reshape(solved.shape), name=name, **solved.how)
    match expr:
        case Symbol(variable) | Do(inner=Symbol(variable)) if isinstance(solved.means, Solution):
            actual = None if query.prior[variable].domain.labelled else query.column(variable)
        case _:
            actual = None
    return wrapped(query, solved, name, solved.shape, actual=actual)


def wrapped(
    query: Query,
    solved: Solved,
    name: str,
    shape: Shape,
    axes: Sequence[Dimension] = (),
    actual: np.ndarray | None = None,
) -> Indexed:
    """The numbers of each row in the given shape, whose first axes are `axes`."""

    def averaged(average: Average, name: str) -> Indexed:
        value, stderr = (array.reshape(shape) for array in (average.value, average.stderr))

        def draws() -> np.ndarray:
            found = average.draws()  # one, if the parameters play no part
            return found if len(found) > 1 else np.broadcast_to(found, (query.batch.depth, *found.shape[1:]))

        return Indexed(
            value, stderr, axes, spread=of_draws(draws) if query.posterior else None, name=name, **solved.how
        )

    found = solved.means
    if not isinstance(found, Solution):
        return averaged(found, name)
    return Indexed(
        found.value.reshape(-1, *shape),
        found.stderr.reshape(-1, *shape),
        [query.row_axis, *axes],
        spread=found.spread if query.posterior else None,
        average=lambda: averaged(found.average(), f"average of {name}"),
        actual=actual,
        name=name,
        **solved.how,
    )

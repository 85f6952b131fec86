"""Means and probabilities for many rows, or under a posterior."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from butfor.answers.indexed import Axis, Indexed
from butfor.questions import means
from butfor.questions.choosing import Options
from butfor.questions.story import Scene
from butfor.rows.solution import Average, Solution, Solved
from butfor.rows.solving import solve
from butfor.rows.subject import Subject
from butfor.structure import Check
from butfor.terms.term import Shape, Term
from butfor.worlds.expressions import Do, Expr, Symbol


def mean(subject: Subject, expr: Expr, options: Options) -> Indexed:
    return _estimate(subject, expr, means.quantity, "mean", options)


def prob(subject: Subject, expr: Expr, options: Options) -> Indexed:
    return _estimate(subject, expr, means.event, "prob", options)


def _estimate(
    subject: Subject, expr: Expr, read: Callable[[Scene, Expr], tuple[Term, Check]], kind: str, options: Options
) -> Indexed:
    def asking(scene: Scene) -> tuple[list[Term], list[Check]]:
        term, present = read(scene, expr)
        return [term], [present]

    solved = solve(subject, asking, options)
    match expr:
        case Symbol(name) | Do(inner=Symbol(name)) if isinstance(solved.means, Solution):
            actual = subject.column(name)
        case _:
            actual = None
    return wrapped(subject, solved, f"{kind}({expr})", solved.shape, actual=actual)


def wrapped(
    subject: Subject,
    solved: Solved,
    name: str,
    shape: Shape,
    axes: Sequence[Axis] = (),
    actual: np.ndarray | None = None,
) -> Indexed:
    """The numbers of each row in the given shape, whose first axes are `axes`."""
    how: dict[str, Any] = {"method": solved.method, "samples": solved.samples, "notes": solved.notes}

    def averaged(average: Average, name: str) -> Indexed:
        value, stderr = (array.reshape(shape) for array in (average.value, average.stderr))
        quantiles = average.quantiles if subject.posterior else None
        return Indexed(value, stderr, axes, quantiles=quantiles, name=name, **how)

    found = solved.means
    if not isinstance(found, Solution):
        return averaged(found, name)
    return Indexed(
        found.value.reshape(-1, *shape),
        found.stderr.reshape(-1, *shape),
        [subject.row_axis, *axes],
        quantiles=found.quantiles if subject.posterior else None,
        average=lambda: averaged(found.average(), f"average of {name}"),
        actual=actual,
        name=name,
        **how,
    )

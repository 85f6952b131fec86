"""An expression as the output of a problem, with the check that every unit has it."""

from __future__ import annotations

from butfor.core.scm import Check
from butfor.core.terms import ops
from butfor.core.terms.term import BOOL, Term
from butfor.inference.posing.story import Scene
from butfor.modeling.worlds import values
from butfor.modeling.worlds.expressions import Expr
from butfor.modeling.worlds.values import Value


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

"""Likelihood, or virtual, evidence (Pearl, 1988): how likely each state makes something seen outside the model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypeGuard

import numpy as np

from butfor.core.scm import SCM, Check, Labels, is_number, state_position
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup
from butfor.core.terms.noise_terms import pick
from butfor.core.terms.term import BOOL
from butfor.modeling.worlds.expression_text import ATOM, shortened
from butfor.modeling.worlds.expressions import Actual, Do, Expr, LikelihoodEvidence, Operation, as_quantity
from butfor.modeling.worlds.values import Value
from butfor.utils.errors import ButforError, listing

_EXAMPLE = 'Write bf.likelihood("xray", {"yes": 0.8, "no": 0.1}).'


def likelihood(quantity: str | Expr, weights: Mapping[Any, float]) -> Expr:
    """Virtual evidence, which multiplies the probability of each state by a weight.

    Parameters
    ----------
    quantity : str or Expr
        A finite variable, or an event, whose states are True and False.
    weights : mapping
        For every state, the likelihood of what was seen. Only their ratios matter to a posterior.

    Returns
    -------
    Expr
        For `given`.

    Examples
    --------
    >>> weather = bf.from_tables({"rain": {"yes": 0.2, "no": 0.8}})
    >>> round(weather.given(bf.likelihood("rain", {"yes": 0.8, "no": 0.1})).table("rain")["yes"], 3)
    0.667
    """
    inner = as_quantity(quantity)
    if not isinstance(weights, Mapping):
        raise ButforError(f"The likelihood of `{inner}` is not a mapping from states to weights.", _EXAMPLE)
    for state, weight in weights.items():
        if not is_number(weight) or not 0 <= weight < math.inf:
            problem = f"The likelihood of `{inner}` gives {state!r} the weight {weight!r}."
            raise ButforError(problem, "Give finite numbers that are not negative.")
    own = {state: float(weight) for state, weight in weights.items()}
    return LikelihoodEvidence(
        shortened(f"likelihood({inner}, {own})"), "likelihood", (inner,), ATOM, tuple(own.items())
    )


def weights_of(event: LikelihoodEvidence, states: Labels) -> np.ndarray:
    name = f"`{event.operands[0]}`"
    found = {state_position(name, states, state): weight for state, weight in event.weights}
    if missing := [state for position, state in enumerate(states) if position not in found]:
        problem = f"The likelihood of {name} has no weight for {listing(missing)}."
        raise ButforError(problem, "List every state, with 0 for any that is ruled out.")
    return np.array([found[position] for position in range(len(states))])


def divisor(event: LikelihoodEvidence) -> float:
    """What makes the weights into chances."""
    return max([1.0, *[weight for _, weight in event.weights]])


def require_chances(*exprs: Expr) -> None:
    """Weights above 1 are divided down, which only evidence that is given as it stands does not notice."""
    waiting = list(exprs)
    while waiting:
        expr = waiting.pop()
        if isinstance(expr, LikelihoodEvidence) and divisor(expr) > 1:
            raise ButforError(
                f"`{expr}` has a weight above 1, so it can be given but is not an event with a probability.",
                "Pass it to `given` as it is, or make each weight the chance of the report in that state.",
            )
        if isinstance(expr, Do | Actual):
            waiting.append(expr.inner)
        elif is_conjunction(expr):
            waiting += expr.operands


def is_conjunction(expr: Expr) -> TypeGuard[Operation]:
    return isinstance(expr, Operation) and expr.name in ("and", "all")


def sighting(event: LikelihoodEvidence, inner: Value, structure: SCM, serial: int, checks: list[Check]) -> Value:
    """A new draw, which is true with a chance in proportion to the weight of the state."""
    states = (False, True) if inner.term.dtype == BOOL else inner.variable and structure.states(inner.variable.name)
    states = inner.labels or states
    if not states or inner.term.shape:
        raise ButforError(
            f"`{event.operands[0]}` is not one finite variable or event, so it has no likelihood.", _EXAMPLE
        )
    position = inner.term
    if not inner.labels:
        position, is_stray = ops.position_among(inner.term, states)
        problem = f"The likelihood of `{event.operands[0]}` has no weight for {{}}."
        checks.append(Check(is_stray, problem, "Keep it within its states.", shown=inner.term))
    chances = weights_of(event, states) / divisor(event)
    probabilities = lookup(np.stack([1 - chances, chances], axis=1), position)
    return Value(ops.eq(pick("bf.likelihood", (), -1, probabilities, True, (serial,)), 1), inner.exists)

"""What is known of a traced number: the values that it can take, and whether its type varies."""

from __future__ import annotations

from typing import Any

import numpy as np

from butfor.core.terms.term import BOOL
from butfor.modeling.capture.trace import Tracer, active

MOST_POSSIBLE = 1000  # values of a traced integer that are followed


def possible(value: Any) -> frozenset[Any] | None:
    """A set that holds every value of a whole number or a Boolean, if a small one is known."""
    if isinstance(value, Tracer):
        known = active().possible.get(id(value))
        return frozenset((False, True)) if known is None and value.dtype == BOOL and not value.shape else known
    return frozenset((value,)) if isinstance(value, int | np.integer | np.bool_) else None


def with_possible(value: Any, values: frozenset[Any] | None) -> Any:
    if isinstance(value, Tracer) and values and len(values) <= MOST_POSSIBLE:
        trace = active()
        trace.possible[id(value)] = values
        trace.alive.append(value)
    return value


def is_mixed(value: Any) -> bool:
    """Whether a traced number has one Python type for some units and another for the rest."""
    return isinstance(value, Tracer) and id(value) in active().mixed


def as_mixed(value: Any, mixed: bool = True) -> Any:
    if mixed and isinstance(value, Tracer):
        active().mixed[id(value)] = value
    return value

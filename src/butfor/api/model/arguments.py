"""The forms in which users name events and quantities."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from butfor.inference.posing.story import read_evidence
from butfor.modeling.worlds.expressions import Expr, as_quantity, throughout
from butfor.utils.errors import ButforError

Method = Literal["auto", "exact", "sample"]


def as_event(event: Any, question: str) -> Expr:
    events = read_evidence((event,), {}).events
    if not events:
        raise ButforError(f"`{question}` is given no event.", 'Give one, such as x > 0 or {"x": 1}.')
    if isinstance(event, Mapping):  # as in `given`, it speaks of whole arrays
        events = tuple(map(throughout, events))
    return functools.reduce(operator.and_, events)


def as_quantities(items: Iterable[Any]) -> list[Expr]:
    return [as_quantity(one) for item in items for one in (item if isinstance(item, (list, tuple)) else [item])]

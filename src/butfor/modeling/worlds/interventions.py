"""Interventions as they are written down. `targets` finds what they act on, and `world` gives them their meaning."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from butfor.core import distributions
from butfor.utils.snapshots import copied_data


@dataclass(frozen=True, eq=False)
class Selection:
    """Variables chosen by name and by distribution."""

    pattern: str
    distribution: Any

    def __repr__(self) -> str:
        family = f", law={getattr(self.distribution, '__name__', self.distribution)}" if self.distribution else ""
        return f"select({self.pattern!r}{family})"


@dataclass(frozen=True, eq=False)
class Timed:
    """An event in time, as the user wrote it."""

    kind: Literal["at", "between", "when"]
    moments: tuple[Any, ...]
    values: tuple[tuple[Any, Any], ...]
    direction: int | None = None
    repeat: float = 1


@dataclass(frozen=True, eq=False)
class Intervention:
    target: str | Selection
    keys: tuple[Any, ...]  # the indexing that leads to a part of an array
    value: Any  # an expression or a distribution
    text: str
    timing: Timed | None = None  # the event that it is part of

    @property
    def reads(self) -> list[Any]:
        return [self.value, *(self.timing.moments if self.timing else ())]

    def __repr__(self) -> str:
        return self.text


Step = tuple[Intervention, ...]  # interventions that are made together


def detached(value: Any) -> Any:
    """The value, with a copy of each list and array in it, so that the caller may go on changing their own."""
    if type(value) in (list, tuple):
        return type(value)(map(detached, value))
    if distributions.is_distribution(value):
        return distributions.map_arguments(detached, value)
    return copied_data(value)


def unpacked(items: Iterable[Any]) -> Iterator[Any]:
    """The arguments of `given` or `do`, with lists opened and a data frame's row as a mapping."""
    for item in items:
        if isinstance(item, list):
            yield from unpacked(item)
        else:
            yield dict(item.items()) if hasattr(type(item), "iloc") and item.ndim == 1 else item

"""A story: evidence and interventions in the order in which they were told."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from butfor.errors import ButforError
from butfor.evidence.abduction import Event
from butfor.structure import Structure
from butfor.terms import ops
from butfor.terms.arrays import reduce_all
from butfor.worlds import values
from butfor.worlds.expressions import Expr, Step, as_quantity, variable
from butfor.worlds.values import Value
from butfor.worlds.world import World, Worlds


@dataclass(frozen=True, eq=False)
class Given:
    events: tuple[Expr, ...]

    def __str__(self) -> str:
        return f"given({', '.join(map(str, self.events))})"


@dataclass(frozen=True, eq=False)
class Done:
    step: Step

    def __str__(self) -> str:
        return f"do({', '.join(map(str, self.step))})"


Story = tuple[Given | Done, ...]


def read_evidence(events: tuple[Any, ...], observed: Mapping[str, Any]) -> Given:
    found: list[Expr] = []
    for item in (*events, observed):
        if isinstance(item, Mapping):
            found += [(name if isinstance(name, Expr) else variable(name)) == value for name, value in item.items()]
        elif isinstance(item, Expr | str):
            found.append(as_quantity(item))
        else:
            raise ButforError(
                f"{item!r} is not evidence.",
                'Write given(x=1), given({"x": 1}), or given(x > 0) with x = bf.variable("x").',
            )
    return Given(tuple(found))


class Scene:
    """Where a story has got to: its current world, the world of its latest evidence, and all that evidence."""

    def __init__(self, structure: Structure, story: Story) -> None:
        self.structure = structure
        self.worlds = Worlds(structure)
        self.current: World = self.worlds.base
        self.actual: World = self.worlds.base
        self.events: list[Event] = []
        for part in story:
            if isinstance(part, Done):
                self.current = self.worlds.after(self.current, part.step, self.actual)
            elif part.events:
                self.events += [self._event(expr) for expr in part.events]
                self.actual = self.current

    def value(self, expr: Expr) -> Value:
        return self.worlds.evaluate(expr, self.current, self.actual)

    def _event(self, expr: Expr) -> Event:
        value = self.value(expr)
        return Event(ops.and_(value.exists, reduce_all("all", values.event(value, expr))), str(expr))

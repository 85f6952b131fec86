"""What a question reads, and under which interventions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from butfor.core.scm import SCM
from butfor.inference.posing.story import Deferred, Done, Given, Story, Units
from butfor.modeling.worlds import targets as targeting
from butfor.modeling.worlds.expressions import Actual, Do, Exists, Expr, Index, ReplacementMechanism, Symbol, parts
from butfor.modeling.worlds.interventions import Step

Targets: TypeAlias = frozenset[str]  # a world, by the variables that are set in it
ACTUAL: Targets = frozenset()


class Reading(NamedTuple):
    """A variable's own mechanism is run in a world."""

    name: str
    world: Targets
    role: str  # "asked", "seen", or "carried": from one world into an intervention that makes another


class Needs:
    def __init__(self, structure: SCM, story: Story, asked: Iterable[Expr]) -> None:
        self.structure = structure
        self.readings: dict[Reading, None] = {}
        self.known: set[str] = set()  # what every unit is seen to have, with no intervention
        self.rewired: set[str] = set()  # given a new mechanism on their old noise
        self._visited: set[tuple[Expr, Targets, Targets, str]] = set()
        world = self._actual = ACTUAL
        for part in story:
            if isinstance(part, Done):
                world = self._after(world, part.step)
            elif isinstance(part, Given | Units):
                self._see(part, world)
                self._actual = world
        for expr in asked:
            self._visit(expr, world, world, "asked")

    def names(self, *roles: str) -> set[str]:
        return {reading.name for reading in self.readings if not roles or reading.role in roles}

    @property
    def worlds(self) -> list[Targets]:
        return list(dict.fromkeys(reading.world for reading in self.readings))

    def forget(self, names: Iterable[str]) -> None:
        """Leave out evidence that has no bearing on the answer."""
        gone = {Reading(name, ACTUAL, "seen") for name in names}
        self.readings = {reading: None for reading in self.readings if reading not in gone}

    def _see(self, part: Given | Units, world: Targets) -> None:
        if isinstance(part, Units):
            example = getattr(part, "example", None)  # of a Dask frame, any of whose cells may be empty
            columns = (example or part.rows).columns
            seen = [Symbol(name) for name in columns]
            full = [name for name, column in columns.items() if column.empty is None and not example]
        else:
            seen, full = list(part.events), list(part.observed)  # type: ignore[arg-type]
        for expr in seen:
            self._visit(expr, world, world, "seen")
        self.known.update(() if world else full)

    def _after(self, start: Targets, step: Step) -> Targets:
        set_by = {one: [variable.name for variable in targeting.targets(self.structure, one)] for one in step}
        world = start.union(*set_by.values())
        for intervention, names in set_by.items():
            if any(isinstance(part, ReplacementMechanism) for part in parts([intervention.value])):
                self.rewired.update(names)
            for name in names if isinstance(intervention.value, Expr) else ():
                self._visit(intervention.value, world, start, f"value of {name}")
        return world

    def _visit(self, root: Expr, world: Targets, start: Targets, role: str) -> None:
        """In an intervention's value, the target's own name is its old mechanism, and `do` begins again at `start`."""
        waiting = [root]
        while waiting:
            expr = waiting.pop()
            if (expr, world, self._actual, role) in self._visited:
                continue
            self._visited.add((expr, world, self._actual, role))
            is_value = role.startswith("value of ")
            match expr:
                case Symbol(name) if name not in world or role == f"value of {name}":
                    self.readings[Reading(name, world, "asked" if is_value else role)] = None
                case Actual():
                    self._visit(expr.inner, self._actual, self._actual, "carried" if is_value else role)
                case Do():
                    inner = start
                    for step in expr.steps:
                        inner = self._after(inner, step)
                    self._visit(expr.inner, inner, inner, "carried" if is_value else role)
                case Index() | Exists():
                    waiting.append(expr.inner)
                case Deferred():
                    waiting += expr.like
                case _:
                    waiting += getattr(expr, "operands", ())

"""Reads and checks the arguments of `explain`: the outcome, the suspects and the witnesses."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from butfor.core.scm import SCM, referenced
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Scene
from butfor.modeling.worlds.expressions import Expr, Index, Symbol, named
from butfor.modeling.worlds.interventions import Intervention, Selection
from butfor.modeling.worlds.targets import elements, targets
from butfor.results.labels import element_name, read_element
from butfor.utils.errors import ButforError, suggest


@dataclass(frozen=True, eq=False)
class Inquiry:
    """Suspects and witnesses are variables or parts of arrays, under their names."""

    query: Query
    outcome: Expr
    suspects: dict[str, Expr]
    witnesses: dict[str, Expr]
    proposed: dict[str, Any]
    alternatives: dict[str, Any]
    include: float
    hold: float

    @staticmethod
    def read(
        query: Query, outcome: Expr, suspects: Any, witnesses: Any, alternatives: Any, include: Any, hold: Any
    ) -> Inquiry:
        structure = query.structure
        if isinstance(witnesses, Mapping):
            raise ButforError("`witnesses` is a mapping.", "List their names: a witness is held at its actual value.")
        if alternatives is not None and not isinstance(alternatives, Mapping):
            raise ButforError("`alternatives` is not a mapping.", 'Map suspects to values or distributions: {"x": 0}.')
        found = read_targets(structure, suspects)
        if not found:
            raise ButforError("`explain` is given no suspects.", 'Name some variables: suspects=["x", "z"].')
        others = _by_target(structure, alternatives or {})
        require_among(others, found, "suspect", "suspects")
        for name in named([outcome]):
            structure[name]
        if witnesses is None:
            witnesses = between(query.sketch(), named(found.values()), named([outcome]))
        if _chance("include", include) == 0:
            raise ButforError("include=0 leaves every cause empty.", "Give a probability above 0.")
        return Inquiry(
            query,
            outcome,
            found,
            read_targets(structure, witnesses),
            _by_target(structure, suspects) if isinstance(suspects, Mapping) else {},
            others,
            float(include),
            _chance("hold", hold),
        )

    def supposed(self, quantity: Expr) -> tuple[Expr, ...]:
        """Expressions that read what the explanation of a quantity reads, in worlds with the same variables set."""
        suspects, witnesses = (list(named(group.values())) for group in (self.suspects, self.witnesses))
        values = [value for value in (*self.proposed.values(), *self.alternatives.values()) if isinstance(value, Expr)]
        worlds = [*([name] for name in suspects), suspects, suspects + witnesses]
        return quantity, *values, *(quantity.do({name: Symbol(name) for name in names}) for names in worlds)


def read_targets(structure: SCM, items: Any) -> dict[str, Expr]:
    """Names, symbols, parts of arrays and selectors, or just one of them."""
    if isinstance(items, set | frozenset):
        items = sorted(items, key=str)  # an order that does not change from run to run
    is_one = isinstance(items, str | Expr) or not isinstance(items, Iterable)
    return {str(target): target for item in ([items] if is_one else items) for target in _targets(structure, item)}


def _targets(structure: SCM, item: Any) -> list[Expr]:
    if isinstance(item, Selection):
        return [Symbol(variable.name) for variable in targets(structure, Intervention(item, (), None, str(item)))]
    if isinstance(item, str):
        element = None if item in structure.variables else read_element(item)
        item = Index(element_name(*element), Symbol(element[0]), element[1]) if element else Symbol(item)
    whole = item
    while isinstance(whole, Index):
        whole = whole.inner
    if not isinstance(whole, Symbol):
        raise ButforError(
            f"`{item}` cannot be a suspect or a witness: it is not a variable.",
            'Give a name. To propose a value, write suspects={"x": 1}; to name a quantity, use bf.define.',
        )
    elements(structure[whole.text], Intervention(whole.text, item.to(item).keys, None, str(item)))  # checks the index
    return [item]


def _by_target(structure: SCM, given: Mapping[Any, Any]) -> dict[str, Any]:
    return {name: value for key, value in given.items() for name in read_targets(structure, key)}


def require_among(names: Iterable[str], known: Mapping[str, Any], kind: str, plural: str) -> None:
    for name in names:
        if name not in known:
            raise ButforError(f"{name!r} is not a {kind} of this explanation.", suggest(name, known, plural))


def _chance(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ButforError(f"{name}={value!r} is not a probability.", "Give a number from 0 to 1.")
    return float(value)


def is_path(structure: SCM, target: Expr) -> bool:
    """Whether it is a path of bf.ode or bf.steps, or part of one."""
    return structure[next(named([target]))].process is not None


def between(scene: Scene, causes: Iterable[str], effects: Iterable[str]) -> list[str]:
    """The variables inside a directed path from a cause to an effect in the current world, other than effects."""
    variables, causes, effects = scene.structure.variables, set(causes), set(effects)
    children: dict[str, list[str]] = {}

    def parents(name: str) -> Iterable[str]:
        world, process = scene.current, variables[name].process
        is_changed = name in world.overrides or process in world.timelines
        found = referenced(scene.worlds.equation(world, name)) if is_changed else variables[name].parents
        # The paths of a process may drive one another. Holding one that does not changes no score.
        found += tuple(other for other in process.variables if other != name) if process else ()
        for parent in found:
            children.setdefault(parent, []).append(name)
        return found

    _beyond(effects, parents)
    inside = _beyond(causes, lambda name: children.get(name, ())) - effects
    if sketch := scene.structure.sketch:  # a regression may read more than its variable's causes
        inside &= sketch.descendants([name for name in (*causes, *scene.current.overrides) if name in sketch.nodes])
        inside &= sketch.ancestors([name for name in (*effects, *scene.current.overrides) if name in sketch.nodes])
    return [name for name in variables if name in inside]


def _beyond(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """What is one step or more from the starts."""
    found: set[str] = set()
    waiting = list(starts)
    while waiting:
        new = set(neighbours(waiting.pop())) - found
        found |= new
        waiting += new
    return found

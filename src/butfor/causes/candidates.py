"""The variables that a search may change or hold, and the values that it may give them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from butfor.answers.labels import element_name
from butfor.errors import ButforError, listing
from butfor.laws import is_law
from butfor.questions.story import Scene
from butfor.structure import Variable, referenced
from butfor.terms.tabulation import merge_close
from butfor.terms.term import BOOL, FLOAT, Shape
from butfor.worlds.expressions import Do, Expr, Literal, Symbol, named, parts, read_intervention
from butfor.worlds.targets import fitted, targets
from butfor.worlds.values import literal


@dataclass(frozen=True, eq=False)
class Candidate:
    """A variable upstream of the outcome. Each element of `shape` is changed or held by itself."""

    variable: Variable
    is_finite: bool
    parents: tuple[str, ...]
    options: np.ndarray | None  # the values that a suspect may take, as its terms hold them
    is_witness: bool

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def shape(self) -> Shape:
        return self.variable.domain.shape if self.is_finite or self.options is not None else ()

    @property
    def is_switched(self) -> bool:
        return self.is_witness or self.options is not None

    @property
    def element_names(self) -> list[str]:
        return [element_name(self.name, index) for index in np.ndindex(self.shape)]


@dataclass(frozen=True)
class Lineup:
    candidates: list[Candidate]  # causes first
    named: frozenset[str]  # what the outcome reads
    cleared: list[str]  # suspects with no path to the outcome


def line_up(scene: Scene, outcome: Expr, suspects: Any, witnesses: Any, alternatives: Any) -> Lineup:
    structure = scene.structure
    if any(isinstance(part, Do) for part in parts([outcome])):
        raise ButforError(
            f"The outcome `{outcome}` is about another world than the current one.",
            "Intervene first, as in model.do(x=1).actual_causes(y == 1).",
        )
    read = sorted(set(named([outcome])), key=lambda name: structure.ranks[structure[name].name])
    parents = _ancestry(scene, read)
    eligible = [name for name, one in structure.variables.items() if one.role != "parameter" and not one.process]
    everyone = [name for name in eligible if name not in read]
    if not isinstance(alternatives, Mapping | None):
        raise ButforError("`alternatives` is not a mapping.", 'Give values by variable: {"dose": [0, 5]}.')
    listed = dict(zip(_names(scene, "alternatives", alternatives or ()), (alternatives or {}).values(), strict=True))
    suspected = (
        _names(scene, "suspects", suspects) if suspects is not None else list(dict.fromkeys([*everyone, *listed]))
    )
    held = _names(scene, "witnesses", witnesses) if witnesses is not None else everyone
    if circular := [name for name in (*suspected, *held) if name in read]:
        raise ButforError(
            f"The outcome `{outcome}` reads {circular[0]!r}, which is therefore neither a suspect nor a witness.",
            "Leave it out, or give the outcome a variable of its own with bf.define.",
        )
    if paths := [name for name in (*suspected, *held) if structure[name].process]:
        raise ButforError(
            f"{paths[0]!r} is a path through time, which can be neither a suspect nor a witness.",
            "Name what drives it, or a summary of it made with bf.define.",
        )
    if idle := [name for name in listed if name not in suspected]:
        raise ButforError(f"{listing(idle)} has alternatives but is not a suspect.", "Add it to `suspects`.")
    options = {name: _read_options(scene, structure[name], values) for name, values in listed.items()}
    options |= {name: _states(scene, name) for name in suspected if name in parents and name not in options}
    if endless := [name for name, values in options.items() if not len(values)]:
        raise ButforError(
            f"There is no finite list of values to try for {listing(endless)}.",
            f"Give some, as in alternatives={{{endless[0]!r}: [0, 1]}}, or name the `suspects` and leave it out.",
        )
    candidates, may_hold = [], set(held)
    after_suspect: set[str] = set()
    for name, own in parents.items():
        variable = structure[name]
        can_move = not after_suspect.isdisjoint(own)
        if can_move or name in options:
            after_suspect.add(name)
            is_finite = variable.domain.dtype != FLOAT or bool(structure.states(name))
            candidates.append(Candidate(variable, is_finite, own, options.get(name), can_move and name in may_hold))
    cleared = [element for name in suspected if name not in parents for element in _elements(structure[name])]
    return Lineup(candidates, frozenset(read), cleared)


def _elements(variable: Variable) -> Iterator[str]:
    return (element_name(variable.name, index) for index in np.ndindex(variable.domain.shape))


def _names(scene: Scene, argument: str, given: Any) -> list[str]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str | Expr) else [given]
    if isinstance(given, Mapping) and argument != "alternatives":
        raise ButforError(f"`{argument}` is a mapping.", "List names: values come from `given` and `alternatives`.")
    for item in items:
        if not isinstance(item, str | Symbol):
            raise ButforError(f"`{item}` in `{argument}` is not a variable.", "Give the names of whole variables.")
    return list(dict.fromkeys(scene.structure[str(item)].name for item in items))


def _ancestry(scene: Scene, roots: list[str]) -> dict[str, tuple[str, ...]]:
    """The parents of the roots and of all their ancestors in the current world, where a policy can reorder them."""
    found: dict[str, tuple[str, ...]] = {}
    ordered: dict[str, tuple[str, ...]] = {}
    waiting = [(name, False) for name in reversed(roots)]
    while waiting:
        name, is_expanded = waiting.pop()
        if is_expanded:
            ordered[name] = found[name]
        elif name not in found:
            found[name] = _parents(scene, name)
            by_rank = sorted(found[name], key=scene.structure.ranks.__getitem__, reverse=True)
            waiting += [(name, True), *((parent, False) for parent in by_rank)]
    return ordered


def _parents(scene: Scene, name: str) -> tuple[str, ...]:
    if name in scene.current.overrides or (scene.structure[name].process and scene.current.overrides):
        return referenced(scene.worlds.equation(scene.current, name))
    return scene.structure[name].parents


def _states(scene: Scene, name: str) -> np.ndarray:
    domain, states = scene.structure[name].domain, scene.structure.states(name) or ()
    if domain.dtype == BOOL:
        return np.array([False, True])
    return np.arange(len(states)) if domain.labelled else np.array(states)


def _read_options(scene: Scene, variable: Variable, values: Any) -> np.ndarray:
    is_list = isinstance(values, list | tuple | range) or (not isinstance(values, Expr) and np.ndim(values) > 0)
    is_list = is_list and not (isinstance(values, tuple) and values in (variable.domain.labels or ()))
    found = []
    for value in values if is_list else [values]:
        intervention = read_intervention(variable.name, value)
        if is_law(value) or not isinstance(intervention.value, Literal):
            raise ButforError(f"The alternative `{intervention}` is not a value.", "List constants: [0, 2.5].")
        targets(scene.structure, intervention)
        found.append(fitted(literal(intervention.value.value), variable, (), intervention, []).fixed)
    return merge_close(np.array(found))[0]

"""The variables that a search may change or hold, and the values that it may give them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from butfor.core.distributions import is_distribution
from butfor.core.scm import SCM, Variable, referenced
from butfor.core.terms.tabulation import merge_close
from butfor.core.terms.term import BOOL, FLOAT, Shape
from butfor.inference.posing.story import Scene
from butfor.modeling.worlds.expressions import Do, Expr, Index, Literal, Symbol, named, parts, read_intervention
from butfor.modeling.worlds.targets import elements, fitted, targets
from butfor.modeling.worlds.values import literal
from butfor.results.labels import element_name
from butfor.utils.errors import ButforError, listing

Masks = dict[str, np.ndarray]  # for each variable, which of its elements are meant


@dataclass(frozen=True, eq=False)
class Candidate:
    """A variable between a suspect and the outcome. Each element of `shape` is changed or held by itself."""

    variable: Variable
    is_finite: bool
    parents: tuple[str, ...]
    options: np.ndarray | None  # the values that a suspect may take, as its terms hold them
    suspected: np.ndarray  # by element
    witnessed: np.ndarray

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def is_witness(self) -> bool:
        return bool(self.witnessed.any())

    @property
    def is_switched(self) -> bool:
        return self.is_witness or self.options is not None

    @cached_property
    def shape(self) -> Shape:
        is_held_whole = not self.is_finite and self.options is None and self.witnessed.all()
        return () if is_held_whole and not self.variable.process else self.variable.domain.shape

    @property
    def moments(self) -> list[int]:
        """The step at which each element is made."""
        return [index[0] if self.variable.process else 0 for index in np.ndindex(self.shape)]

    @cached_property
    def element_names(self) -> list[str]:
        return [element_name(self.name, index) for index in np.ndindex(self.shape)]


@dataclass(frozen=True)
class Lineup:
    candidates: list[Candidate]  # causes first
    named: frozenset[str]  # what the outcome reads
    cleared: list[str]  # suspects with no path to the outcome


def line_up(scene: Scene, outcome: Expr, suspects: Any, witnesses: Any, alternatives: Any) -> Lineup:
    structure = scene.structure
    read = sorted(set(named([outcome])), key=structure.ranks.__getitem__)
    eligible = [name for name, one in structure.variables.items() if one.role != "parameter" and not one.process]
    everyone = [name for name in eligible if name not in read]
    options = _listed_options(scene, alternatives)
    suspected = _masks(structure, "suspects", [*everyone, *options] if suspects is None else suspects)
    held = _masks(structure, "witnesses", everyone if witnesses is None else witnesses)
    _require_meaning(structure, outcome, read, [*suspected, *held])
    if idle := [name for name in options if name not in suspected]:
        raise ButforError(f"{listing(idle)} has alternatives but is not a suspect.", "Add it to `suspects`.")
    parents = _ancestry(scene, read, {*suspected, *held})
    options |= {name: _states(scene, name) for name in suspected if name in parents and name not in options}
    if endless := [name for name, values in options.items() if not len(values)]:
        raise ButforError(
            f"There is no finite list of values to try for {listing(endless)}.",
            f"Give some, as in alternatives={{{endless[0]!r}: [0, 1]}}, or name the `suspects` and leave it out.",
        )
    candidates: dict[str, Candidate] = {}
    for name, own in parents.items():
        variable, can_move = structure[name], any(parent in candidates or parent in options for parent in own)
        can_move |= bool(variable.process) and name in options
        if can_move or name in options:
            is_finite = variable.domain.dtype != FLOAT or bool(structure.states(name))
            nothing = np.zeros(variable.domain.shape, bool)
            masks = suspected.get(name, nothing), held.get(name, nothing) & can_move
            candidates[name] = Candidate(variable, is_finite, own, options.get(name), *masks)
    unrelated = {name: mask for name, mask in suspected.items() if name not in parents}
    cleared = [element_name(name, index) for name, mask in unrelated.items() for index in np.argwhere(mask).tolist()]
    return Lineup(list(candidates.values()), frozenset(read), cleared)


def _require_meaning(structure: SCM, outcome: Expr, read: list[str], names: list[str]) -> None:
    if any(isinstance(part, Do) for part in parts([outcome])):
        raise ButforError(
            f"The outcome `{outcome}` is about another world than the current one.",
            "Intervene first, as in model.do(x=1).actual_causes(y == 1).",
        )
    for name in names:
        if name in read:
            raise ButforError(
                f"The outcome `{outcome}` reads {name!r}, which is therefore neither a suspect nor a witness.",
                "Leave it out, or give the outcome a variable of its own with bf.define.",
            )
        if (process := structure[name].process) and not process.is_stepped:
            raise ButforError(
                f"{name!r} is a path in continuous time, so it has no steps to be suspects or witnesses.",
                "Name what drives it, or a summary of it made with bf.define.",
            )


def _masks(structure: SCM, argument: str, given: Any) -> Masks:
    if isinstance(given, Mapping):
        raise ButforError(f"`{argument}` is a mapping.", "List names: values come from `given` and `alternatives`.")
    masks: Masks = {}
    for item in given if isinstance(given, Iterable) and not isinstance(given, str | Expr) else [given]:
        part = read_intervention(item, 0) if isinstance(item, Index) else None
        name = part.target if part else item
        if not isinstance(name, str | Symbol):
            raise ButforError(f"`{item}` in `{argument}` is not a variable.", "Give names, or elements such as x[2].")
        variable = structure[str(name)]
        mask = masks.setdefault(variable.name, np.zeros(variable.domain.shape, bool))
        mask.flat[elements(variable, part).ravel() if part else slice(None)] = True
    return masks


def _listed_options(scene: Scene, alternatives: Any) -> dict[str, np.ndarray]:
    if not isinstance(alternatives, Mapping | None) or not all(
        isinstance(key, str | Symbol) for key in alternatives or ()
    ):
        raise ButforError("`alternatives` must map whole variables to values.", 'Write {"dose": [0, 5]}.')
    items = (alternatives or {}).items()
    return {str(name): _read_options(scene, scene.structure[str(name)], values) for name, values in items}


def _ancestry(scene: Scene, roots: list[str], listed: set[str]) -> dict[str, tuple[str, ...]]:
    """The parents of the roots and of all their ancestors in the current world, where a policy can reorder them."""
    found: dict[str, tuple[str, ...]] = {}
    ordered: dict[str, tuple[str, ...]] = {}
    waiting = [(name, False) for name in reversed(roots)]
    while waiting:
        name, is_expanded = waiting.pop()
        if is_expanded:
            ordered[name] = found[name]
        elif name not in found:
            together = _together(scene.structure[name], listed)
            outer = dict.fromkeys(parent for one in together for parent in _parents(scene, one))
            found |= dict.fromkeys(together, (*outer, *(together if len(together) > 1 else ())))
            by_rank = sorted(outer, key=scene.structure.ranks.__getitem__, reverse=True)
            waiting += [*((one, True) for one in reversed(together)), *((parent, False) for parent in by_rank)]
    return ordered


def _together(variable: Variable, listed: set[str]) -> list[str]:
    """Where a process has a suspect or a witness, its paths count as parents of each other and of themselves."""
    process = variable.process
    return list(process.variables) if process and listed.intersection(process.variables) else [variable.name]


def _parents(scene: Scene, name: str) -> tuple[str, ...]:
    if name in scene.current.overrides or (scene.structure[name].process and scene.current.overrides):
        return referenced(scene.worlds.equation(scene.current, name))
    return scene.structure[name].parents


def _states(scene: Scene, name: str) -> np.ndarray:
    domain, states = scene.structure[name].domain, scene.structure.states(name) or ()
    if domain.dtype == BOOL:
        return np.array([False, True])
    return domain.held(states)


def _read_options(scene: Scene, variable: Variable, values: Any) -> np.ndarray:
    is_list = isinstance(values, list | tuple | range) or (not isinstance(values, Expr) and np.ndim(values) > 0)
    is_list = is_list and not (isinstance(values, tuple) and values in (variable.domain.labels or ()))
    found = []
    for value in values if is_list else [values]:
        intervention = read_intervention(variable.name, value)
        if is_distribution(value) or not isinstance(intervention.value, Literal):
            raise ButforError(f"The alternative `{intervention}` is not a value.", "List constants: [0, 2.5].")
        targets(scene.structure, intervention)
        found.append(fitted(literal(intervention.value.value), variable, (), intervention, []).fixed)
    return merge_close(np.array(found))[0]

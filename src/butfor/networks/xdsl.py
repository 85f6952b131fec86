"""Reads GeNIe's XDSL. Variables and states go by their ids, not by their display names."""

from __future__ import annotations

import numpy as np

from butfor.errors import ButforError, suggest
from butfor.networks import limits
from butfor.networks.draft import Draft, Numbers, Table, Variable, too_large, unsupported
from butfor.networks.elements import Element

_NOISY_KINDS = ("noisymax", "noisyadder")


def read_xdsl(root: Element) -> Draft:
    if dynamics := root.all("dynamic"):
        raise unsupported("This is a dynamic network", dynamics[0].place, "Unroll it in GeNIe, and save the result.")
    draft = Draft(place=root.place)
    room = limits.MAX_PROBABILITIES
    for element in root.one("nodes").children:
        variable = _variable(element)
        if element.tag == "cpt":
            numbers = element.one("probabilities").numbers()
        else:
            numbers = _certainties(element.one("resultingstates"), variable, room)
        room -= len(numbers.values)
        parents = tuple(name for listed in element.all("parents") for name in listed.text().split())
        draft.variables.append(variable)
        draft.tables.append(Table(variable.name, parents, element.place, whole=[numbers]))
    return draft


def _variable(element: Element) -> Variable:
    name = element.attributes.get("id", "")
    if element.tag not in ("cpt", "deterministic"):
        remedy = "Change its type to Chance - General in GeNIe." if element.tag in _NOISY_KINDS else ""
        raise unsupported(f"{name!r} is a node of the kind <{element.tag}>", element.place, remedy)
    element.allow_only({"state", "parents", "property", "probabilities" if element.tag == "cpt" else "resultingstates"})
    return Variable(name, tuple(state.attributes.get("id", "") for state in element.all("state")), element.place)


def _certainties(element: Element, variable: Variable, room: int) -> Numbers:
    """The table of a deterministic node, which lists one state for each row."""
    results = element.text().split()
    positions = {state: position for position, state in enumerate(variable.states)}
    for result in results:
        if result not in positions:
            problem = f"{result!r} is not a state of {variable.name!r}."
            raise ButforError(problem, suggest(result, positions, "states"), element.place)
    if len(results) * len(variable.states) > room:
        raise too_large(variable.name, len(results) * len(variable.states), element.place)
    values = np.zeros((len(results), len(variable.states)))
    values[range(len(results)), [positions[result] for result in results]] = 1
    return Numbers(values.ravel(), element.source, element.line)

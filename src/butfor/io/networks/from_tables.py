"""Builds a network from labelled tables written in Python."""

from __future__ import annotations

import contextlib
import enum
import reprlib
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from butfor.io.networks.draft import Draft, DraftTable, DraftVariable, Numbers, Row
from butfor.io.networks.node import NetworkNode
from butfor.io.networks.validation import checked_nodes
from butfor.utils.dates import dated
from butfor.utils.errors import ButforError, listing, suggest

_ROOT_EXAMPLE = '{"yes": 0.2, "no": 0.8}'
_CHILD_EXAMPLE = '(["rain"], {"yes": {"wet": 0.9, "dry": 0.1}, "no": {"wet": 0.2, "dry": 0.8}})'
_FORMS = f"Write {_ROOT_EXAMPLE} or, with parents, {_CHILD_EXAMPLE}; several parents take tuples as keys."


def nodes_from_tables(tables: Mapping[str, Any]) -> tuple[NetworkNode, ...]:
    """The nodes of `{name: {state: probability}}` and `{name: (parents, {parents' states: {state: probability}})}`.

    A variable's states are the keys of its first row, in that order.

    >>> rain, wet = nodes_from_tables({
    ...     "rain": {"yes": 0.2, "no": 0.8},
    ...     "wet": (["rain"], {"yes": {"yes": 0.9, "no": 0.1}, "no": {"yes": 0.25, "no": 0.75}})})
    >>> wet.table.tolist()
    [[0.9, 0.1], [0.25, 0.75]]
    """
    if not isinstance(tables, Mapping):
        problem = f"The tables must be a mapping from names to tables, not {reprlib.repr(tables)}."
        raise ButforError(problem, f'Write {{"rain": {_ROOT_EXAMPLE}, ...}}.')
    draft = Draft()
    for name, entry in tables.items():
        if not isinstance(name, str):
            raise ButforError(f"A variable's name must be a string, not {name!r}.", "Put it in quotes.")
        parents, distributions = _parents_and_rows(name, entry)
        states = tuple(_state(name, state) for state in next(iter(distributions.values())))
        rows = [
            Row(key if isinstance(key, tuple) else (key,), _probabilities(name, key, distribution, states))
            for key, distribution in distributions.items()
        ]
        draft.variables.append(DraftVariable(name, states, None))
        draft.tables.append(DraftTable(name, parents, None, rows))
    return checked_nodes(draft)


def _parents_and_rows(name: str, entry: object) -> tuple[tuple[str, ...], Mapping[Any, Mapping[Any, Any]]]:
    match entry:
        case Mapping():
            return (), {(): entry}
        case (str() | [*_] as listed, Mapping() as distributions) if distributions:
            parents = (listed,) if isinstance(listed, str) else tuple(listed)
            are_names = all(isinstance(each, str) for each in parents)
            if are_names and all(isinstance(each, Mapping) for each in distributions.values()):
                return tuple(map(str, parents)), distributions
    raise ButforError(f"The table of {name!r} has the wrong form: {reprlib.repr(entry)}.", _FORMS)


def _state(name: str, label: object) -> Hashable:
    label = dated(np.asarray(label)).item() if isinstance(label, np.generic) else label
    if not isinstance(label, str | int | float | enum.Enum) or label != label:
        remedy = f"States are strings, numbers, Booleans or enum members. {_FORMS}"
        raise ButforError(f"{label!r} cannot be a state of {name!r}.", remedy)
    return label


def _probabilities(name: str, key: object, distribution: Mapping[Any, Any], states: tuple[Hashable, ...]) -> Numbers:
    row = f"The table of {name!r}" if isinstance(key, tuple) and not key else f"The row of {name!r} for {key!r}"
    known = set(states)
    if unknown := [state for state in distribution if state not in known]:
        problem = f"{row} has the state {unknown[0]!r}, which the first row lacks."
        raise ButforError(problem, f"{suggest(unknown[0], states, 'states')} Every row lists the same states.")
    if missing := [state for state in states if state not in distribution]:
        raise ButforError(f"{row} lacks {listing(missing)}.", "List every state, with 0 if it is impossible.")
    return Numbers(np.array([_number(row, state, distribution[state]) for state in states], dtype=np.float64))


def _number(row: str, state: Hashable, value: Any) -> float:
    if not isinstance(value, str | bytes):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return float(value)
    raise ButforError(f"{row} gives {state!r} the value {reprlib.repr(value)}, which is not a probability.", _FORMS)

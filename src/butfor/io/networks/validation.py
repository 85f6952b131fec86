"""Checks a draft's names, states and graph, and turns it into nodes. Every reader ends here."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable

from butfor.io.networks import network_limits
from butfor.io.networks.default_rows import ParentAxis, filled_table
from butfor.io.networks.draft import Draft, DraftTable, DraftVariable, too_large
from butfor.io.networks.node import NetworkNode
from butfor.utils.errors import ButforError, suggest

_SHOWN_OF_CYCLE = 20  # names; a cycle can run through the whole network


def checked_nodes(draft: Draft) -> tuple[NetworkNode, ...]:
    """The nodes in the order of declaration, except that parents move ahead of their children."""
    if not draft.variables:
        raise ButforError("The network has no variables.", "Declare at least one, with its table.", draft.place)
    variables = _variables_by_name(draft.variables)
    tables = _tables_by_child(draft.tables, variables)
    order = _parents_first(variables, tables)
    _check_size(tables.values(), variables)
    axes = {name: ParentAxis(name, {state: i for i, state in enumerate(v.states)}) for name, v in variables.items()}
    nodes = []
    for name in order:
        table, variable = tables[name], variables[name]
        values = filled_table(table, [axes[parent] for parent in table.parents], len(variable.states))
        values.flags.writeable = False
        nodes.append(NetworkNode(name, variable.states, table.parents, values, variable.place))
    return tuple(nodes)


def _variables_by_name(declared: list[DraftVariable]) -> dict[str, DraftVariable]:
    variables: dict[str, DraftVariable] = {}
    for variable in declared:
        name, states, place = variable
        if not name:
            raise ButforError("A variable has an empty name.", "Give it a name.", place)
        if name in variables:
            raise ButforError(f"The variable {name!r} is declared twice.", "Rename or remove one of them.", place)
        if not states:
            raise ButforError(f"{name!r} has no states.", "List at least one state.", place)
        if "" in states:
            raise ButforError(f"A state of {name!r} has an empty name.", "Give every state a name.", place)
        if repeats := _repeats(states):
            raise ButforError(f"{name!r} has the state {repeats[0]!r} twice.", "Give each state its own name.", place)
        variables[name] = variable
    return variables


def _tables_by_child(listed: list[DraftTable], variables: dict[str, DraftVariable]) -> dict[str, DraftTable]:
    tables: dict[str, DraftTable] = {}
    for table in listed:
        child, place = table.child, table.place
        if child not in variables:
            raise ButforError(
                f"There is a table for {child!r}, which is not declared.", suggest(child, variables), place
            )
        if child in tables:
            raise ButforError(f"{child!r} has two tables.", "Remove one of them.", place)
        for parent in table.parents:
            if parent not in variables:
                raise ButforError(f"{child!r} has the unknown parent {parent!r}.", suggest(parent, variables), place)
        if repeats := _repeats(table.parents):
            raise ButforError(f"{child!r} has the parent {repeats[0]!r} twice.", "List each parent once.", place)
        tables[child] = table
    for name, _, place in variables.values():
        if name not in tables:
            raise ButforError(f"{name!r} has no table.", "Add one, or check whether the file was cut short.", place)
    return tables


def _repeats(items: Iterable[Hashable]) -> list[Hashable]:
    return [item for item, count in Counter(items).items() if count > 1]


def _parents_first(names: Iterable[str], tables: dict[str, DraftTable]) -> list[str]:
    """A depth-first order, found without recursion so that a long chain is no problem."""
    done: dict[str, None] = {}
    for start in names:
        path = [start]
        unvisited = {start: iter(tables[start].parents)}
        while path:
            parent = next(unvisited[path[-1]], None)
            if parent is None:
                done[path.pop()] = None
            elif parent in done:
                continue
            elif parent in unvisited:
                raise _cycle([parent, *reversed(path[path.index(parent) :])], tables[parent])
            else:
                path.append(parent)
                unvisited[parent] = iter(tables[parent].parents)
    return list(done)


def _cycle(path: list[str], table: DraftTable) -> ButforError:
    if len(path) > _SHOWN_OF_CYCLE:
        path = [*path[: _SHOWN_OF_CYCLE - 2], "...", *path[-2:]]
    remedy = "Remove one of these arrows: no variable can be its own ancestor."
    return ButforError(f"The network has a cycle: {' -> '.join(path)}.", remedy, table.place)


def _check_size(tables: Iterable[DraftTable], variables: dict[str, DraftVariable]) -> None:
    """Runs before any table is allocated, since one default row can stand for any number of rows."""
    total = 0
    for table in tables:
        if len(table.parents) > network_limits.MAX_PARENTS:
            problem = (
                f"{table.child!r} has {len(table.parents)} parents, above the limit of {network_limits.MAX_PARENTS}."
            )
            raise ButforError(problem, "Combine some of them in intermediate variables.", table.place)
        size = math.prod(len(variables[name].states) for name in (table.child, *table.parents))
        total += size
        if total > network_limits.MAX_PROBABILITIES:
            raise too_large(table.child, size, table.place)

"""Sets that keep their order, so that nothing printed or searched depends on the hash seed."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from butfor.utils.errors import ButforError

Item = TypeVar("Item")
Edge = tuple[str, str]
Names = str | Iterable[str]


class OrderedSet(frozenset[Item]):
    """Equal to any set of the same items, and listed in the order in which they were given."""

    _order: tuple[Item, ...]

    def __new__(cls, items: Iterable[Item] = ()) -> OrderedSet[Item]:
        order = tuple(dict.fromkeys(items))
        self = super().__new__(cls, order)
        self._order = order
        return self

    def __iter__(self) -> Iterator[Item]:
        return iter(self._order)

    def __repr__(self) -> str:
        return "{" + ", ".join(map(repr, self)) + "}" if self else "set()"


def _in_order(items: Iterable[Item]) -> list[Item]:
    return sorted(items, key=str) if type(items) in (set, frozenset) else list(items)


def _as_text(item: Any) -> Any:
    """A symbol's name. There can be no symbols unless their module has been imported."""
    expressions = sys.modules.get("butfor.modeling.worlds.expressions")
    if expressions is None or not isinstance(item, expressions.Expr):
        return item
    if not isinstance(item, expressions.Symbol):
        raise ButforError(f"`{item}` is not a variable.", "A graph takes whole variables, or their names.")
    return str(item)


def name_list(names: Names) -> list[str]:
    """One name or several, as a list without repeats."""
    names = _as_text(names)
    found = [names] if isinstance(names, str) or not isinstance(names, Iterable) else _in_order(names)
    found = [name if type(name) is str else _as_text(name) for name in found]
    for name in found:
        if not isinstance(name, str) or not name:
            raise ButforError(f"{name!r} is not the name of a variable.", "A name is a string that is not empty.")
    return list(dict.fromkeys(found))


def edge_list(pairs: Iterable[Iterable[str]]) -> list[Edge]:
    edges = []
    for pair in _in_order(pairs) if isinstance(pairs, Iterable) and not isinstance(pairs, str) else [pairs]:
        ends = _in_order(pair) if isinstance(pair, Iterable) and not isinstance(pair, str) else []
        if len(ends) != 2 or not all(isinstance(end, str) and end for end in ends):
            raise ButforError(f"{pair!r} is not an edge.", "Give edges as a list of pairs of names: [('x', 'y')].")
        edges.append((ends[0], ends[1]))
    return edges


def unordered(first: str, second: str) -> Edge:
    """The one spelling of an edge that has no direction."""
    return (first, second) if first <= second else (second, first)

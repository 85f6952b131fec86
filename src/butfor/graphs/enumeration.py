"""Lazy lists, for results that can be exponentially long."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")

_MOST_SHOWN = 8  # each that is shown must first be searched for


class Enumeration(Generic[Item]):
    """Reads like a list. Looping, `if`, slices and printing do only the work that they need; `len` does all of it."""

    def __init__(self, search: Callable[[], Iterable[Item]]) -> None:
        self._search = search
        self._found: list[Item] = []
        self._rest: Iterator[Item] | None = None

    def _holds(self, length: int) -> bool:
        if len(self._found) < length:
            # An interrupted generator looks finished, so it is put back only once it has yielded.
            rest, self._rest = self._rest or islice(self._search(), len(self._found), None), None
            self._found.extend(islice(rest, length - len(self._found)))
            self._rest = rest
        return len(self._found) >= length

    def __iter__(self) -> Iterator[Item]:
        for index in count():
            if not self._holds(index + 1):
                return
            yield self._found[index]

    def __bool__(self) -> bool:
        return self._holds(1)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, index: int | slice) -> Any:
        start, stop = (index.start or 0, index.stop) if isinstance(index, slice) else (index, index + 1)
        self._holds(len(self) if stop is None or min(start, stop) < 0 else max(start + 1, stop))
        return self._found[index]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | tuple | Enumeration):
            return NotImplemented
        return self[: len(other) + 1] == list(other)

    def __repr__(self) -> str:
        return "[" + ", ".join([*map(repr, self[:_MOST_SHOWN]), *["..."] * self._holds(_MOST_SHOWN + 1)]) + "]"


def depth_first(roots: Iterable[Item], branches: Callable[[Item], Iterable[Item]]) -> Iterator[Item]:
    """Every node of a search tree, each before its branches are worked out, at any depth."""
    stack = [iter(roots)]
    while stack:
        for node in stack[-1]:
            yield node
            stack.append(iter(branches(node)))
            break
        else:
            stack.pop()

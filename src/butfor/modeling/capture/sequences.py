"""Sequences whose items only some units have: filtered comprehensions and ranges of random length."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from butfor.modeling.capture import side_effects
from butfor.modeling.capture.function_source import rewritten_method
from butfor.modeling.capture.random_values import SKIPPED, OneOf, choose, distribute, index_of, options_of
from butfor.modeling.capture.trace import refusal


@dataclass(frozen=True, eq=False)
class Item:
    value: Any
    present: Any = True


class Ragged:
    """Items of which a random subset is present. Loops and the reducing built-ins read them through `items`."""

    def __init__(self, entries: Iterable[Item]) -> None:
        self.entries = entries

    def has_items(self) -> Any:
        flags = [entry.present for entry in self.entries if entry.present is not False]
        if not flags or any(flag is True for flag in flags):
            return bool(flags)
        return functools.reduce(operator.or_, flags)

    def _refuse(self, *ignored: object) -> NoReturn:
        raise refusal(
            "A sequence of random length is used where its length must be fixed.",
            "Loop over it with `for`, or give it to sum, len, min, max, any or all.",
        )

    __iter__ = __len__ = __getitem__ = __add__ = __radd__ = __eq__ = __ne__ = _refuse
    __hash__ = None  # type: ignore[assignment]


class Lazy(Ragged):
    """The value of a generator expression, which is an ordinary iterator for as long as no item is in doubt."""

    entries: Iterator[Item]

    def has_items(self) -> bool:
        return True

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self

    def __len__(self) -> NoReturn:  # type: ignore[override]
        raise TypeError("a generator has no len()")

    def __next__(self) -> Any:
        entry = next(entry for entry in self.entries if entry.present is not False)
        return entry.value if entry.present is True else self._refuse()

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__  # type: ignore[assignment]


def items(iterable: Any) -> Iterator[Item]:
    """What a loop meets, each with the condition under which it is there."""
    if isinstance(iterable, Iterator) and side_effects.is_shared(iterable):
        side_effects.refuse_change("An iterator is advanced")
    if isinstance(iterable, Ragged):
        return (entry for entry in iterable.entries if entry.present is not False)
    if isinstance(iterable, OneOf) and not index_of(iterable).shape:
        return _items_of_any(distribute(lambda option: list(items(option)), iterable))
    method = rewritten_method(iterable, "__iter__")
    return map(Item, method() if method else iterable)


def _items_of_any(lists: OneOf | list[Item]) -> Iterator[Item]:
    """The items of one of several lists, which may differ in length."""
    if not isinstance(lists, OneOf):
        yield from lists
        return
    index, options = index_of(lists), options_of(lists)
    for position in range(max(map(len, options))):
        entries = [option[position] if position < len(option) else Item(SKIPPED, False) for option in options]
        value = choose(index, [entry.value for entry in entries])
        yield Item(value, choose(index, [entry.present for entry in entries]))

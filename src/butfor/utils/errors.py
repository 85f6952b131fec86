"""The one error type, and the pieces that its messages are made of."""

from __future__ import annotations

import difflib
import linecache
from collections.abc import Iterable
from typing import Any, NamedTuple

_LONGEST_MESSAGE = 2000  # characters: about one screen of a terminal
_MOST_COMPARED, _LONGEST_COMPARED = 20_000, 100  # names, and characters of each


class Place(NamedTuple):
    """A position in a user's file. `text` is the line, where it cannot be looked up as Python source."""

    file: str
    line: int
    column: int | None = None
    text: str | None = None

    def __str__(self) -> str:
        position = f"{self.file}, line {self.line}" + (f", column {self.column}" if self.column else "")
        text = linecache.getline(self.file, self.line) if self.text is None else self.text
        return f"{position}: {text.strip()[:160]}" if text.strip() else position


class ButforError(Exception):
    """A refusal: what is wrong, where, and what to do about it."""

    is_of_values = False  # whether some units' values are at fault, as they may be for a step in time that is too long

    def __init__(self, problem: str, remedy: str = "", place: Place | None = None) -> None:
        problem, remedy = _abridged(problem), _abridged(remedy)
        super().__init__(problem, remedy, place)
        self.problem = problem
        self.remedy = remedy
        self.place = place

    def of_values(self, is_so: bool = True) -> ButforError:
        self.is_of_values = is_so
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Without calling the constructor, whose arguments differ among subclasses."""
        return ButforError.__new__, (type(self), *self.args), vars(self)

    def __str__(self) -> str:
        lines = [self.problem]
        if self.place:
            lines.append(f"  at {self.place}")
        if self.remedy:
            lines.append(f"  {self.remedy}")
        return "\n".join(lines)


def _abridged(text: str) -> str:
    """A message quotes the input, which can be of any length."""
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[: _LONGEST_MESSAGE - 400]} ... {text[-300:]}"


def listing(items: Iterable[object], most: int = 12) -> str:
    """The items, quoted and separated by commas, cut short after `most`."""
    items = list(items)
    shown = ", ".join(map(repr, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def suggest(unknown: object, known: Iterable[object], plural: str = "variables") -> str:
    """A remedy for an unknown name or label: the nearest known ones, or else the first few."""
    known = list(known)
    by_spelling = {str(item)[:_LONGEST_COMPARED].casefold(): item for item in known[:_MOST_COMPARED]}
    spelling = str(unknown)[:_LONGEST_COMPARED].casefold()
    nearest = difflib.get_close_matches(spelling, by_spelling, n=3) if isinstance(unknown, str) else []
    if nearest:
        return f"Did you mean {' or '.join(repr(by_spelling[spelling]) for spelling in nearest)}?"
    return f"The {plural} are {listing(known)}." if known else f"There are no {plural}."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"

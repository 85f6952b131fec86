"""Placeholders for a row's cells and a draw's parameters, so that one problem serves every row and every draw."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from butfor.core.terms.term import Leaf, Term, walk

ROW, DRAW, CHANCE = 1, 2, 4  # what a term can vary with


@dataclass(frozen=True)
class Known(Leaf):
    """A value that abduction treats as it does a constant. `name` is its variable's."""


@dataclass(frozen=True)
class Cell(Known):
    """What a row holds in a column."""


@dataclass(frozen=True)
class Parameter(Known):
    """A parameter's value in one draw."""

    positive: bool = False
    never_zero: bool = False


class Dependencies(dict[Term, int]):
    """What each term varies with, as a sum of `ROW`, `DRAW` and `CHANCE`. A constant's is 0."""

    def __missing__(self, root: Term) -> int:
        for term in walk([root], self.__contains__):
            op = term.op
            found = ROW if type(op) is Cell else DRAW if type(op) is Parameter else CHANCE * isinstance(op, Leaf)
            for arg in term.args:
                found |= self[arg]
            self[term] = found
        return self[root]

    def of(self, terms: Iterable[Term]) -> int:
        found = 0
        for term in terms:
            found |= self[term]
        return found

    def is_known(self, term: Term) -> bool:
        return term.value is not None or not self[term] & CHANCE


def is_known(term: Term) -> bool:
    """Whether a term rests on nothing but constants, cells and parameters."""
    return term.value is not None or Dependencies().is_known(term)

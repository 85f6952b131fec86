"""Placeholders for a row's cells and a draw's parameters, so that one problem serves every row and every draw."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from butfor.core.terms.term import CHANCE, DRAW, ROW, Leaf, Term, walk


@dataclass(frozen=True)
class Known(Leaf):
    """A value that abduction treats as it does a constant. `name` is its variable's."""


@dataclass(frozen=True)
class Cell(Known):
    """What a row holds in a column, or else which of those elements are full."""

    is_mask: bool = False
    varies = ROW


@dataclass(frozen=True)
class Parameter(Known):
    """A parameter's value in one draw."""

    positive: bool = False
    never_zero: bool = False
    varies = DRAW


def varying(terms: Iterable[Term]) -> int:
    """What any of the terms varies with."""
    found = 0
    for term in terms:
        found |= term.varies
    return found


def is_known(term: Term) -> bool:
    """Whether a term rests on nothing but constants, cells and parameters."""
    return not term.varies & CHANCE


def reads_masks(terms: Iterable[Term]) -> bool:
    """Whether the terms rest on a row's gaps. Rows are never posed apart by those, as each may have its own."""
    return any(isinstance(term.op, Cell) and term.op.is_mask for term in walk(terms))


def is_shared(term: Term) -> bool:
    """Whether a term is the same for all rows and all noise."""
    return not term.varies & ~DRAW

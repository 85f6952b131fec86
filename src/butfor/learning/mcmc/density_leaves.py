"""The leaves of a fit's log density (data and coordinates), and which of them each term depends on."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from butfor.core.terms.noise_terms import Noise
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import Leaf, Term, leaves, walk

Aspect = Literal["position", "precision", "shift"]
ASPECTS: tuple[Aspect, ...] = ("position", "precision", "shift")


@dataclass(frozen=True)
class Datum(Leaf):
    """Something known of each row: a column, or which of its cells count."""

    kind: str = "cells"


@dataclass(frozen=True)
class Coordinate(Leaf):
    """Unconstrained numbers that the sampler moves, or the settings that say what they stand for."""

    number: int
    per_row: bool
    aspect: Aspect = "position"


class Rests(enum.IntFlag):
    NOTHING = 0
    DATA = 1
    SHARED = 2  # the parameters
    LATENT = 4  # what differs by row and is not known


_KINDS: dict[type, Rests] = {Datum: Rests.DATA, Noise: Rests.LATENT}


class DependencyAnalysis:
    def __init__(self) -> None:
        self._known: dict[Term, int] = {}

    def __call__(self, root: Term) -> int:
        known = self._known
        if root not in known:
            for term in walk([root], known.__contains__):
                if isinstance(term.op, Coordinate):
                    found = int(Rests.LATENT if term.op.per_row else Rests.SHARED)
                else:
                    found = int(_KINDS.get(type(term.op), 0))
                for arg in term.args:
                    found |= known[arg]
                known[term] = found
        return known[root]

    def is_known(self, term: Term) -> bool:
        """Whether the data alone decide the term."""
        return self(term) <= Rests.DATA

    def is_shared(self, term: Term) -> bool:
        """Whether the term is the same in all rows."""
        return self(term) in (Rests.NOTHING, Rests.SHARED)


def on_rows(
    terms: Sequence[Term],
    data: Mapping[Term, np.ndarray],
    positions: np.ndarray,
    others: Mapping[Term, np.ndarray] | None = None,
) -> list[np.ndarray]:
    """The terms' values in some rows, which are listed in order."""
    inputs = {leaf: cut(data[leaf], positions) for leaf in leaves(terms, Datum)} | dict(others or {})
    return [np.broadcast_to(found, (len(positions), *found.shape[1:])) for found in evaluate(terms, inputs)]


def cut(column: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return column if len(positions) == len(column) else column[positions]


def by_row(cells: np.ndarray) -> np.ndarray:
    """Whether any cell of each row is true."""
    return np.asarray(cells.reshape(len(cells), -1).any(axis=1))


def linked(together: Iterable[Sequence[Term]], terms: Sequence[Term]) -> list[list[Term]]:
    """The terms in order, grouped so that those which are listed together share a group."""
    leader = {term: term for term in terms}

    def find(term: Term) -> Term:
        while leader[term] is not term:
            leader[term] = leader[leader[term]]
            term = leader[term]
        return term

    for members in together:
        for member in members[1:]:
            leader[find(member)] = find(members[0])
    groups: dict[Term, list[Term]] = {}
    for term in terms:
        groups.setdefault(find(term), []).append(term)
    return list(groups.values())

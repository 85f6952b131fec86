"""Factors that depend on a question's continuous arguments, held as programs over grids of finite draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.noise_terms import Chance, Pick, chance_of, copies, owner
from butfor.core.terms.program import Program, evaluate, lay_out
from butfor.core.terms.tabulation import Scope, TooLargeError
from butfor.core.terms.term import Leaf, Shape, Term, constant, resting_on, substitute, walk
from butfor.inference.exact.network import NotFiniteError
from butfor.utils.backend import Array, Backend

_MOST_STORED = 1 << 20  # cells of a term that is computed once


@dataclass(frozen=True)
class ContinuousInput(Leaf):
    """An argument that is not an axis of the table."""


@dataclass(frozen=True)
class Piece:
    """One factor. Its axes are the draws that it reads, then the variable that runs along its term, if any."""

    scope: Scope
    shape: Shape
    role: Literal["chances", "logs", "quantity", "failed"]


@dataclass(frozen=True, eq=False)
class FactorGroup:
    """The pieces that read the same draws, and so share their work."""

    pieces: list[Piece]
    program: Program
    constants: list[np.ndarray]
    stored: list[np.ndarray]  # what the draws alone decide, in each cell of their grid
    cells: int

    def tables(self, backend: Backend, inputs: Sequence[Array]) -> list[tuple[Piece, Array]]:
        xp, found = backend.xp, []
        stored, constants = ([xp.asarray(array) for array in arrays] for arrays in (self.stored, self.constants))
        for piece, result in zip(self.pieces, self.program.run(backend, [*inputs, *stored], constants), strict=True):
            if result.shape[0] != self.cells:
                result = xp.broadcast_to(result, (self.cells, *result.shape[1:]))
            found.append((piece, result.reshape(piece.shape)))
        return found


class FactorLayout:
    """Numbers the draws of a problem, and lays terms out over them."""

    def __init__(self, roots: list[Term], most_cells: int) -> None:
        self.most_cells = most_cells
        self.sizes: list[int] = []
        self.variables: dict[Term, int] = {}
        self._pieces: dict[tuple[Term, ...], list[tuple[Piece, Term]]] = {}
        terms = walk(roots)
        races = {term.args[0] for term in terms if chance_of(term) == Pick(ordered=False)}
        for source, (draw, *others) in copies(terms).items():
            name = owner(source).name
            if others:
                raise NotFiniteError(f"it has continuous arguments, and {name!r} differs between its worlds")
            if isinstance(draw.op, Chance) and draw not in races:
                count = draw.op.state_count(*draw.args[1:])
                if count is None or draw.shape:
                    raise NotFiniteError(f"{name!r} is not finite")
                self.variables[draw] = self.new(count)
        # What reads no draw is computed outside, so that the levels of a recursion form a chain and not a nest.
        random = resting_on(roots, lambda term: isinstance(term.op, Leaf) and not isinstance(term.op, ContinuousInput))
        edge = [arg for term in terms if term in random for arg in term.args] + roots
        self.inputs = {term: None for term in edge if term not in random and term.value is None}

    def new(self, size: int) -> int:
        if size > self.most_cells:
            raise TooLargeError(size)
        self.sizes.append(size)
        return len(self.sizes) - 1

    def add(self, role: Literal["chances", "logs", "quantity", "failed"], root: Term, own: int | None = None) -> None:
        """`own` is the variable that runs along the root, if it is a vector."""
        terms = walk([root], self._is_edge)
        for term in terms:  # simplifying can look through an input, to what it is made of
            if isinstance(term.op, ContinuousInput):
                self.inputs[term] = None
            elif isinstance(term.op, Leaf):
                raise NotFiniteError(f"{owner(term).name!r} is continuous")
        read = {root, *(arg for term in terms for arg in term.args)}
        draws = tuple(sorted(read & self.variables.keys(), key=self.variables.__getitem__))
        scope = (*[self.variables[draw] for draw in draws], *([] if own is None else [own]))
        shape = tuple(self.sizes[variable] for variable in scope)
        if (cells := math.prod(shape)) > self.most_cells:
            raise TooLargeError(cells)
        pieces, piece = self._pieces.setdefault(draws, []), Piece(scope, shape, role)
        # Logs over the same draws are added while they are logs, where they cannot underflow.
        if role == "logs" and pieces and pieces[-1][0] == piece:
            root = ops.add(pieces.pop()[1], root)
        pieces.append((piece, root))

    def sheets(self) -> list[FactorGroup]:
        return [self._sheet(draws, pieces) for draws, pieces in self._pieces.items()]

    def _is_edge(self, term: Term) -> bool:
        return term in self.variables or term in self.inputs

    def _sheet(self, draws: tuple[Term, ...], pieces: list[tuple[Piece, Term]]) -> FactorGroup:
        lengths = [self.sizes[self.variables[draw]] for draw in draws]
        cells, roots = math.prod(lengths), [root for _, root in pieces]
        grid = dict(zip(draws, np.indices(lengths).reshape(len(lengths), cells), strict=True))
        waiting: dict[Term, None] = {}
        for term in walk(roots, self._is_edge):
            is_bulky = term.value is None and term.size * cells > _MOST_STORED
            if is_bulky or any(arg in waiting or arg in self.inputs for arg in term.args):
                waiting[term] = None
        read = dict.fromkeys([*roots, *(arg for term in waiting for arg in term.args)])
        early = [term for term in read if term.value is None and term not in waiting and term not in self.inputs]
        stored = dict(zip(early, evaluate(early, grid), strict=True))
        # Most checks hold in every cell, and so drop out.
        same = {t: constant(array[0].astype(t.dtype)) for t, array in stored.items() if (array == array[0]).all()}
        stored = {term: array for term, array in stored.items() if term not in same}
        roots = substitute(roots, {term: term for term in (*self.inputs, *stored)} | same)
        program, constants = lay_out(roots, [*self.inputs, *stored])
        return FactorGroup([piece for piece, _ in pieces], program, constants, list(stored.values()), cells)

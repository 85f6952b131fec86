"""Replicates of a column from the posterior predictive distribution, given each training row's causes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from butfor.analysis.checks.training_data import Data
from butfor.core.data.columns import Rows
from butfor.core.scm import Covariate, Reference
from butfor.core.terms.input_leaves import Cell, Parameter
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.program import evaluate, lay_out
from butfor.core.terms.term import ROW, Term, leaf_names, leaves, substitute, walk
from butfor.inference.posing.parameters import learned
from butfor.inference.posing.row_groups import cells_of
from butfor.utils.backend import NUMPY


@dataclass(frozen=True, eq=False)
class Replicator:
    """A variable as a term of a row's cells, the parameters and noise."""

    term: Term
    draws: dict[Term, np.ndarray]

    @classmethod
    def of(cls, data: Data, name: str) -> Replicator | None:
        """None if it reads a latent variable that other columns are evidence on, or a covariate with no column."""
        known, scene = learned(data.structure, data.posterior.draws).leaves, data.scene
        term = scene.worlds.equation(scene.current, name)[0]
        if data.structure.sketch:  # it may read another column's natural value, which in the rows is the cell
            others = [data.structure[other] for other in data.observed if other != name]
            (term,) = substitute([term], {one.mechanism: one.reference for one in others})
        while references := leaves([term], Reference):
            placed: dict[Term, Term] = {}
            for reference in references:
                other = reference.op.name  # type: ignore[attr-defined]
                if other in known and other not in scene.current.overrides:
                    placed[reference] = known[other]
                elif other in data.observed:
                    placed[reference] = Cell(other, reference.shape, reference.dtype)()
                else:
                    placed[reference] = scene.worlds.equation(scene.current, other)[0]
                    if noises([placed[reference]]) and data.drawn.links.confounded[name]:
                        return None
            (term,) = substitute([term], placed)
        if leaves([term], Covariate):
            return None
        flat = data.posterior.flat
        return cls(term, {leaf: np.asarray(flat[leaf.op.name], leaf.dtype) for leaf in leaves([term], Parameter)})  # type: ignore[attr-defined]

    @property
    def inputs(self) -> list[str]:
        return leaf_names([self.term], Cell)

    def under_one_draw(self) -> Replicator:
        return Replicator(self.term, {leaf: array[-1:] for leaf, array in self.draws.items()})

    def replicates(self, rows: Rows, positions: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
        """Values of shape (count, rows), each line under a draw of the parameters of its own."""
        sources = noises([self.term])
        varying = walk([self.term], lambda term: term.varies == ROW)
        fixed = list(dict.fromkeys(arg for term in varying for arg in term.args if arg.varies == ROW))
        fixed = fixed if varying else [self.term]
        by_row = evaluate(fixed, cells_of(fixed, rows, positions))
        program, constants = lay_out([self.term], [*fixed, *self.draws, *sources])
        found = np.empty((count, len(positions)))
        for line in range(count):
            draws = [array[line * len(array) // count][None] for array in self.draws.values()]
            noise = [random.standard_normal((len(positions), *source.shape)) for source in sources]
            (found[line],) = program.run(NUMPY, [*by_row, *draws, *noise], constants)
        return found

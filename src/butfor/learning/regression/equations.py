"""One variable's structural equation as a fit leaves it, and its density and draws over columns."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from butfor.core.data.columns import Column, Rows
from butfor.core.distributions import Equation, Site
from butfor.core.scm import Domain
from butfor.core.terms.arrays import Contract, Expansion
from butfor.core.terms.input_leaves import Cell, Parameter
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import FLOAT, Term, constant, leaves
from butfor.inference.batch import Batch
from butfor.inference.execution.grid import Grid
from butfor.learning.regression.conditionals import Conditional, EquationTerms, Parameters
from butfor.learning.regression.features import Basis
from butfor.learning.regression.label_effects import LabelEffect, with_label_effects

_BLOCK = 1 << 23  # features evaluated at a time, which is at most 64 MB

Columns = Mapping[str, np.ndarray]
Values = dict[str, np.ndarray]  # of a mechanism's parameters


def in_sequence(parts: Sequence[Values]) -> Values:
    """Draws of the same chains, one part after another."""
    if len(parts) == 1:
        return parts[0]
    return {key: np.concatenate([part[key] for part in parts], axis=1) for key in parts[0]}


@dataclass(frozen=True, eq=False)
class FittedEquation:
    name: str
    domain: Domain
    inputs: tuple[str, ...]
    basis: Basis
    conditional: Conditional
    description: str
    label_effects: tuple[LabelEffect, ...] = ()

    def terms(self, rank: int, inputs: Sequence[Term], parameters: Parameters, value: Term) -> EquationTerms:
        equation = Equation(Site(self.name, rank, self.domain))
        named, apart = dict(zip(self.inputs, inputs, strict=True)), {e.by for e in self.label_effects if e.is_alone}
        read = [term for name, term in named.items() if name not in apart]
        features = self.basis(*read) if read else constant([1.0])
        found = self.conditional.terms(equation, features, parameters, value)
        return with_label_effects(found, self.label_effects, features, parameters, named)

    def effects_by_key(self, keys: Collection[str]) -> dict[str, LabelEffect]:
        """Those among its parameters that hold an effect for each label."""
        return {own: effect for key in keys for effect in self.label_effects if (own := effect.key(key)) in keys}

    def log_density(self, columns: Columns, values: Values, count: int) -> np.ndarray:
        """Of its own column under one draw, of shape (count, rows). So is any column that has several candidates."""
        return self._evaluated("log_density", columns, values, count, None)

    def log_densities(self, columns: Columns, draws: Values) -> Iterator[tuple[slice, np.ndarray]]:
        """The same under every draw, as blocks of shape (chains, draws, rows)."""
        terms, cells, parameters = self._on_leaves(columns, {key: array[0, 0] for key, array in draws.items()})
        rows = Rows({name: Column(columns[name]) for name in cells}, len(columns[self.name]))
        chains, length = next(iter(draws.values())).shape[:2]
        flat = {leaf: draws[key].reshape(chains * length, *leaf.shape) for key, leaf in parameters.items()}
        inputs = Batch(rows, slice(None), flat, chains * length)
        for block, (logs,) in Grid([terms.log_density]).sweep(inputs, lambda results, tile: results):
            yield block, logs.reshape(chains, length, -1)

    def simulated(self, columns: Columns, values: Values, count: int, random: np.random.Generator) -> np.ndarray:
        """So many new values for each row, under one draw of the parameters."""
        return self._evaluated("value", columns, values, count, random)

    def _on_leaves(self, columns: Columns, values: Values) -> tuple[EquationTerms, dict[str, Term], dict[str, Term]]:
        """The equation's terms, with the leaves that stand for its cells and for its parameters."""
        cells = {name: Cell(name, (), columns[name].dtype)() for name in (*self.inputs, self.name)}
        parameters = {key: Parameter(key, value.shape, FLOAT)() for key, value in values.items()}
        return self.terms(0, [cells[name] for name in self.inputs], parameters, cells[self.name]), cells, parameters

    def _evaluated(
        self, part: str, columns: Columns, values: Values, count: int, random: np.random.Generator | None
    ) -> np.ndarray:
        terms, cells, parameters = self._on_leaves(columns, values)
        term, fixed = getattr(terms, part), {leaf: np.asarray(values[key])[None] for key, leaf in parameters.items()}
        predictors = [one for one in leaves([term], Contract) if isinstance(one.args[0].op, Expansion)]
        total, step, found = columns[self.name].shape[-1], max(_BLOCK // (count * len(self.basis.features)), 2), []
        for start in range(0, total, step):
            block = {leaf: np.atleast_2d(columns[name])[:, start : start + step] for name, leaf in cells.items()}
            for predictor in predictors:  # what the candidates share is worked out once
                features, coefficients = predictor.args
                inputs = [block[leaf][..., None] for leaf in features.args]
                weights = evaluate([coefficients], fixed)[0].repeat(max(map(len, inputs)), axis=0)
                block[predictor] = cast(Expansion, features.op).dot(weights, inputs)[..., 0]
            shape = count, min(step, total - start)
            known = {leaf: np.broadcast_to(array, shape).ravel() for leaf, array in block.items()}
            if random:
                known |= {source: random.normal(size=(count * shape[1], *source.shape)) for source in noises([term])}
            found.append(evaluate([term], known | fixed)[0].reshape(shape))
        return np.hstack(found)

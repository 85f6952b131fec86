"""What a fit keeps beside its draws: the sampler's statistics, the data, and each row's likelihood."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from butfor.core.data.columns import Column, Rows
from butfor.core.scm import SCM
from butfor.core.terms import ops
from butfor.core.terms.program import lay_out
from butfor.core.terms.term import Term, constant, leaves
from butfor.learning.mcmc.density_leaves import Coordinate, Datum, cut
from butfor.utils.backend import NUMPY

if TYPE_CHECKING:
    from butfor.learning.mcmc.chains import ChainDraws
    from butfor.learning.mcmc.joint_density import Joint
    from butfor.learning.mcmc.studies import Study
    from butfor.learning.mcmc.target import Target

# How the statistics of blocks that were sampled apart combine into those of one chain.
_COMBINED: dict[str, tuple[Callable[..., np.ndarray], type]] = {
    "lp": (np.sum, float),
    "energy": (np.sum, float),
    "acceptance_rate": (np.min, float),
    "diverging": (np.max, bool),
    "n_steps": (np.sum, int),
    "tree_depth": (np.max, int),
    "step_size": (np.min, float),
}


@dataclass(frozen=True, eq=False)
class FitRecord:
    statistics: Mapping[str, np.ndarray] = field(default_factory=dict)  # each of shape (chains, draws)
    studies: tuple[Rows, ...] = ()
    log_likelihood: Callable[[], np.ndarray] | None = None  # of shape (chains, draws, rows)
    problems: tuple[str, ...] = ()
    method: str = "NUTS"
    gathered: Study | None = None  # the main frame, with its world and what was set in it


def merged_statistics(samples: Sequence[ChainDraws]) -> dict[str, np.ndarray]:
    return {
        name: combine([sample.statistic(name) for sample in samples], axis=0).astype(kind)
        for name, (combine, kind) in _COMBINED.items()
    }


def training_rows(studies: Sequence[Study], structure: SCM) -> Rows:
    """The rows of all studies as one frame. Of the covariates it has those that every study has."""
    if len(studies) == 1:
        return studies[0].rows
    frames, columns = [study.rows for study in studies], {}
    for name, variable in structure.variables.items():
        has = [name in rows.columns for rows in frames]
        if all(has) if variable.role == "covariate" else any(has):
            example = frames[has.index(True)].columns[name].values[0]
            values, empty = [], []
            for rows in frames:
                shape = (rows.count, *example.shape)
                column = rows.columns.get(name) or Column(np.broadcast_to(example, shape), np.ones(shape, bool))
                values.append(column.values)
                empty.append(np.zeros(shape, bool) if column.empty is None else column.empty)
            columns[name] = Column(np.concatenate(values), np.concatenate(empty)).take(slice(None))
    return Rows(columns, sum(rows.count for rows in frames))


def pointwise_likelihood(joint: Joint, samples: Mapping[Target, ChainDraws]) -> Callable[[], np.ndarray] | None:
    """A function that scores every row under every draw, unless the latent variables' draws were too many to keep."""
    if any(sample.positions.shape[2] < target.size for target, sample in samples.items()):
        return None
    return _Likelihood(joint, samples)


@dataclass(frozen=True, eq=False)
class _Likelihood:
    joint: Joint
    samples: Mapping[Target, ChainDraws]

    def __call__(self) -> np.ndarray:
        chains, draws, _ = next(iter(self.samples.values())).positions.shape
        studies = dict.fromkeys(scored.cohort.study for scored in self.joint.scored)
        found = {study: np.zeros((chains, draws, study.rows.count)) for study in studies}
        for scored in self.joint.scored:
            study, rows = scored.cohort.study, scored.cohort.positions
            known = list(self._coordinates((0, 0), rows))
            # Latent variables that bear on no parameter were not sampled, and add the same to every model of the rest.
            terms = [term for term in scored.likelihood if set(leaves([term], Coordinate)) <= set(known)]
            columns = leaves(terms, Datum)
            program, constants = lay_out([ops.fold(ops.add, terms, constant(0.0))], [*known, *columns])
            cells = [cut(study.data[column], rows) for column in columns]
            for at in np.ndindex(chains, draws):
                (found[study][*at, rows],) = program.run(
                    NUMPY, [*self._coordinates(at, rows).values(), *cells], constants
                )
        return np.concatenate(list(found.values()), axis=2)

    def _coordinates(self, at: tuple[int, ...], rows: np.ndarray) -> dict[Term, np.ndarray]:
        found: dict[Term, np.ndarray] = {}
        for target, sample in self.samples.items():
            found |= target.coordinates(sample.positions[at][None], rows)
        return found

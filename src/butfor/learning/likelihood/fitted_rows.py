"""A cohort's likelihood as terms over the parameters' values, and terms evaluated for draws by rows."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from butfor.core.data.columns import Column, Rows
from butfor.core.data.posterior import Posterior
from butfor.core.scm import SCM
from butfor.core.terms import ops
from butfor.core.terms.input_leaves import Cell
from butfor.core.terms.noise_terms import noise_of, noises
from butfor.core.terms.program import lay_out
from butfor.core.terms.term import FLOAT, Leaf, Term, leaves, substitute, walk
from butfor.inference.posing.parameters import learned
from butfor.learning.likelihood.density_leaves import Datum, on_rows
from butfor.learning.likelihood.joint_density import RowLikelihood, Scored
from butfor.learning.likelihood.state_sums import TooManyStatesError
from butfor.learning.likelihood.studies import Cohort, Study
from butfor.modeling.worlds.expressions import Symbol
from butfor.utils.backend import NUMPY
from butfor.utils.errors import ButforError

_MOST_NUMBERS = 1 << 16  # in one array of a tile, which then stays in the cache


@dataclass(frozen=True, eq=False)
class FittedRows:
    """`draws` have one leading axis. `main` is the study in whose world the parameters were drawn."""

    structure: SCM
    draws: Mapping[str, np.ndarray]
    main: Study

    @property
    def count(self) -> int:
        return len(next(iter(self.draws.values())))

    @cached_property
    def values(self) -> dict[Term, np.ndarray]:
        known = learned(self.structure, self.draws).leaves
        return {known[name]: np.asarray(array, known[name].dtype) for name, array in self.draws.items()}

    def scored(self, cohort: Cohort) -> Scored:
        return self.likelihood(cohort.study).scored(cohort)

    def if_summed(self, cohort: Cohort) -> Scored | None:
        """None if its latent draws are too many to sum over, and so need a particle filter."""
        try:
            return self.scored(cohort)
        except TooManyStatesError:
            return None

    def likelihood(self, study: Study) -> RowLikelihood:
        known = learned(self.structure, self.draws)

        def shared(name: str, mechanism: Term) -> Term:
            if name in known.leaves and name not in study.scene.current.overrides:
                return known.leaves[name]
            # An intervention may read the value that the parameter would have had.
            natural = {self.main.scene.value(Symbol(one)).term: leaf for one, leaf in known.leaves.items()}
            natural |= {known.priors[one]: leaf for one, leaf in known.leaves.items()}
            (term,) = substitute([mechanism], {term: leaf for term, leaf in natural.items() if noises([term])})
            if any(noise_of(source).name in known.leaves for source in noises([term])):
                raise ButforError(
                    f"The draws do not say what the parameter {name!r} is{study.title}, where it is changed.",
                    "Intervene on the variables that read it.",
                )
            return term

        return RowLikelihood(study.scene.structure, shared)

    def on_grid(self, study: Study, rows: np.ndarray, terms: Sequence[Term], draws: np.ndarray) -> list[np.ndarray]:
        return on_grid(self.values, study.data, rows, terms, draws)


def at_exact_limits(posterior: Posterior, rows: Rows) -> Rows:
    """The rows as a fit reads them, with the limit itself in each cell that records one to a few digits."""
    if not (main := posterior.record and posterior.record.gathered):
        return rows
    study, columns, structure = Study(rows, main.scene), dict(rows.columns), main.scene.structure
    names = {study.cells(name): name for name in columns if structure[name].role == "define"}
    for cohort in study.cohorts() if any(cells.dtype == FLOAT for cells in names) else ():
        with contextlib.suppress(ButforError):  # a question may be answered where there is no likelihood
            FittedRows(structure, posterior.flat, main).scored(cohort)
        for cells, limit, positions in cohort.at_limits:
            if name := names.get(cells):
                values = columns[name].values.copy()
                (values[positions],) = on_rows([limit], study.data, positions)
                columns[name] = Column(values, columns[name].empty)
    return replace(rows, columns=columns)


def with_row_weight(posterior: Posterior) -> Posterior:
    """A truncated sample's covariates stand for the population's if each row counts inversely to its chance."""
    main = posterior.record.gathered
    if not main or not main.selection or not posterior.rows:
        return posterior
    study = replace(main, rows=posterior.rows, assigned={})
    likelihood = FittedRows(main.scene.structure, posterior.flat, main).likelihood(study)
    log = likelihood.log_selected(Cohort(study, np.arange(study.rows.count)))[0]
    cells = {leaf: Cell(leaf.op.name, leaf.shape, leaf.dtype)() for leaf in leaves([log], Datum)}  # type: ignore[attr-defined]
    return replace(posterior, log_row_weight=ops.neg(substitute([log], cells)[0])) if cells else posterior


def on_grid(
    values: Mapping[Term, np.ndarray],
    cells: Mapping[Term, np.ndarray],
    rows: np.ndarray,
    terms: Sequence[Term],
    draws: np.ndarray,
) -> list[np.ndarray]:
    """The terms for each of the rows under each draw in turn. One that is the same throughout has one value."""
    down = draws.repeat(len(rows)) if len(draws) > 1 else draws
    across = np.tile(rows, len(draws)) if len(rows) > 1 else rows
    inputs = {leaf: values[leaf][down] if leaf in values else cells[leaf][across] for leaf in leaves(terms, Leaf)}
    program, constants = lay_out(terms, list(inputs))
    return program.run(NUMPY, list(inputs.values()), constants)


def tiles(terms: Sequence[Term], count: int, copies: int) -> list[np.ndarray]:
    """Runs of the draws that are short enough to hold the terms so many times under each."""
    widest = max((term.size for term in walk(terms) if term.value is None), default=1)
    length = max(_MOST_NUMBERS // (copies * widest), 1)
    return np.split(np.arange(count), range(length, count, length))

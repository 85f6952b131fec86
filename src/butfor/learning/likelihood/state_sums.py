"""Sums a row's likelihood over a table of states: of missing finite values, of hidden counts, or of quadrature nodes.

Summing one variable at a time would write each state's terms out, and make every row pay for every column's states.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.noise_terms import Chance, Draw, LogDensity, Noise, copies, owner, state_count
from butfor.core.terms.opaque import floor_divide
from butfor.core.terms.term import FLOAT, INT, TRUE, Shape, Term, constant, leaves, substitute, walk
from butfor.core.terms.vectorization import vectorized
from butfor.inference.abduction.discrete import MOST_STATES
from butfor.inference.abduction.weights import NEVER, ZERO, Likelihood
from butfor.learning.likelihood.density_leaves import Datum, is_of_data, linked, on_rows
from butfor.learning.likelihood.log_densities import Summation, streamlined
from butfor.learning.likelihood.studies import FEW_STATES, Cohort, Study
from butfor.utils.backend import Array, Backend
from butfor.utils.errors import ButforError, listing

_MOST_CELLS = 20_000_000  # rows times states, each of which is scored at every gradient
_FEWEST_COUNTS = 32  # of a hidden count that has no largest value, at the coarsest


class TooManyStatesError(ButforError):
    pass


def require_few_cells(cells: float, problem: str, remedy: str) -> None:
    if cells > _MOST_CELLS:
        raise TooManyStatesError(problem, remedy)


@dataclass(frozen=True)
class _LogSumExp(Summation):
    may_be_nan = True

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (), FLOAT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return backend.special.logsumexp(arrays[0], axis=1)


def summed_over(log: Term, tables: Mapping[Term, Term], log_weights: Term) -> Term:
    """The log of a weighted sum of likelihoods. Each table lists the values of a leaf, along its first axis.

    It is made of ordinary terms, so that what the data or the parameters alone decide is worked out once.
    """
    return _LogSumExp()(ops.add_logs(tabulated(log, tables, log_weights.shape[0]), log_weights))


def tabulated(log: Term, tables: Mapping[Term, Term], count: int) -> Term:
    """A log likelihood at each of the `count` entries of the tables, along a new first axis if it reads any."""
    return vectorized(streamlined([log]), tables, count)[0]


class Fillings:
    """Takes draws out of the factors, and sums over them once the rest are gone.

    They are those with many states, and those that only some rows need. A count with no largest value is cut off, at
    a limit that each step of the study's `fineness` doubles.
    """

    def __init__(self, factors: list[Likelihood], needed: Mapping[Term, Term], cohort: Cohort) -> None:
        self.cohort, self.is_cut_off = cohort, False
        # A draw that decides between a point mass and a density is left to the sum that can tell them apart.
        deciding = set(walk(factor.order for factor in factors))
        single = [found[0] for found in copies(walk(factor.log for factor in factors)).values() if len(found) == 1]
        single = [d for d in single if isinstance(d.op, Chance) and d.op.discrete and not d.shape and d not in deciding]
        large = [d for d in single if not 0 < state_count(d) <= MOST_STATES and _is_count(d)]
        draws = [
            draw for draw in single if draw not in large and state_count(draw) and needed.get(draw, TRUE) is not TRUE
        ]
        groups = linked([[term for term in walk([factor.log]) if term in set(draws)] for factor in factors], draws)
        chosen = large + [draw for group in groups if math.prod(map(state_count, group)) > FEW_STATES for draw in group]
        self.draws = {Datum(owner(draw).name, (), INT, f"state {at}")(): draw for at, draw in enumerate(chosen)}
        self.needed = {state: needed.get(draw, TRUE) for state, draw in self.draws.items()}

    def opened(self, factors: list[Likelihood]) -> list[Likelihood]:
        """The factors over a placeholder for each state, with the probabilities of those states."""
        logs = [factor.log for factor in factors]
        for state, draw in self.draws.items():
            logs.append(ops.where(self.needed[state], LogDensity(draw.op)(state, *draw.args[1:]), ZERO))  # type: ignore[arg-type]
        logs = substitute(logs, {draw: state for state, draw in self.draws.items()})
        orders = [factor.order for factor in factors] + [ZERO] * len(self.draws)
        return list(map(Likelihood, logs, orders))

    def closed(self, logs: list[Term]) -> list[Term]:
        reads = [[leaf for leaf in leaves([log], Datum) if leaf in self.draws] for log in logs]
        found = [log for log, states in zip(logs, reads, strict=True) if not states]
        for group in linked(reads, list(self.draws)):
            own = [log for log, states in zip(logs, reads, strict=True) if states and states[0] in group]
            log = ops.fold(ops.add_logs, own, ZERO)
            log_weights, *tables = self._tables(group, log)
            found.append(summed_over(log, dict(zip(group, tables, strict=True)), log_weights))
        return found

    def _tables(self, states: list[Term], log: Term) -> list[Term]:
        """Columns that count through each row's fillings. Rows that have fewer are padded with weightless ones."""
        study, rows = self.cohort.study, self.cohort.positions
        terms = [ops.where(self.needed[state], self._count(self.draws[state], log), 1) for state in states]
        counts = np.array(on_rows(terms, study.data, rows), int)
        with np.errstate(over="ignore"):
            totals = counts.prod(axis=0, dtype=float)
        require_few_cells(
            totals.max() * len(rows),
            f"The unobserved {listing(dict.fromkeys(state.op.name for state in states))} of "  # type: ignore[attr-defined]
            f"{study.named(rows[totals == totals.max()])} can be filled in {totals.max():.3g} ways or more, which "
            "is too many to sum over.",
            "Fill some of those cells, or drop the emptiest rows. Give a large count a continuous distribution.",
        )
        if (counts == counts[:, :1]).all():
            terms = [constant(count) for count in counts[:, 0]]
        rest, tables = constant(np.arange(int(totals.max()))), []
        for count in terms:
            higher = floor_divide(rest, count)
            tables.append(ops.sub(rest, ops.mul(higher, count)))
            rest = higher
        return [ops.where(ops.eq(rest, 0), ZERO, NEVER), *tables]

    def _count(self, draw: Term, log: Term) -> Term:
        """How many states of a draw are summed over, in each row."""
        if count := state_count(draw):
            return constant(count)
        if (at := getattr(draw.op, "total_at", None)) is not None and is_of_data(total := draw.args[1 + at]):
            return ops.add(ops.to_int(total), 1)
        self.is_cut_off = True
        study = self.cohort.study
        # The counts that were seen of it are a first guess at its size.
        seen = set(leaves([log], Datum)) & {study.cells(name) for name in study.rows.columns if _is_drawn(study, name)}
        largest = max((study.data[leaf].max() for leaf in seen if leaf.dtype == INT), default=0)
        return constant(cut_off(largest, study.fineness))


def cut_off(largest: float, fineness: int) -> int:
    """How many values to sum over, of a count that has no limit and may be as large as this."""
    return max(_FEWEST_COUNTS, 1 << int(2 * largest).bit_length()) << fineness


def _is_drawn(study: Study, name: str) -> bool:
    return study.scene.structure[name].role != "covariate"


def _is_count(draw: Term) -> bool:
    """Whether its values are whole numbers from 0 on, and its noise is its own."""
    return type(draw.args[0].op) is Noise and isinstance(draw.op, Draw) if not state_count(draw) else True

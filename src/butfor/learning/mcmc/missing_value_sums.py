"""Marginalises missing finite values, by listing each row's ways to fill them, when many columns have some.

Summing one variable at a time would make every row pay for the states of every such column.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.noise_terms import LogDensity, copies, owner, state_count
from butfor.core.terms.program import Program, lay_out
from butfor.core.terms.term import FLOAT, INT, TRUE, Shape, Term, constant, leaves, substitute, walk
from butfor.inference.abduction.weights import ZERO, Likelihood
from butfor.learning.mcmc.density_leaves import Coordinate, Datum, linked, on_rows
from butfor.learning.mcmc.log_densities import Summation, streamlined, with_safe_gradients
from butfor.learning.mcmc.studies import FEW_STATES, Cohort
from butfor.utils.backend import Array, Backend
from butfor.utils.errors import ButforError

_MOST_CELLS = 20_000_000  # rows times fillings, each of which is scored at every gradient


@dataclass(frozen=True)
class OverFillings(Summation):
    """`(log weights, *states, *inputs, *constants)`. The weights and states have an axis of fillings."""

    program: Program
    states: int
    inputs: int

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (), FLOAT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        weights, *rest = arrays
        states, inputs = rest[: self.states], rest[self.states : self.states + self.inputs]
        spread = [array if len(array) == 1 else backend.xp.repeat(array, weights.shape[1], axis=0) for array in inputs]
        constants = [array[0] for array in rest[self.states + self.inputs :]]
        (logs,) = self.program.run(backend, [*(state.reshape(-1) for state in states), *spread], constants)
        return backend.special.logsumexp(logs.reshape(weights.shape) + weights, axis=1)


class Fillings:
    """Takes the draws that only some rows need out of the factors, and sums over them once the rest are gone."""

    def __init__(self, factors: list[Likelihood], needed: Mapping[Term, Term], cohort: Cohort) -> None:
        self.cohort = cohort
        # A draw that decides between a point mass and a density is left to the sum that can tell them apart.
        deciding = set(walk(factor.order for factor in factors))
        single = [found[0] for found in copies(walk(factor.log for factor in factors)).values() if len(found) == 1]
        draws = [
            draw for draw in single if _count(draw) and needed.get(draw, TRUE) is not TRUE and draw not in deciding
        ]
        groups = linked([[term for term in walk([factor.log]) if term in set(draws)] for factor in factors], draws)
        chosen = [draw for group in groups if math.prod(map(_count, group)) > FEW_STATES for draw in group]
        self.draws = {Datum(owner(draw).name, (), INT, f"state {at}")(): draw for at, draw in enumerate(chosen)}
        self.needed = {state: needed[draw] for state, draw in self.draws.items()}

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
            found.append(self._sum(ops.fold(ops.add_logs, own, ZERO), group))
        return found

    def _sum(self, log: Term, states: list[Term]) -> Term:
        (log,), inside = streamlined([log]), set(states)
        inputs: dict[Term, Term] = {}
        for term in walk([log]):
            if not inside.isdisjoint(term.args):
                inside.add(term)
                for arg in term.args:
                    if arg not in inside and arg.value is None and arg not in inputs:
                        inputs[arg] = Coordinate("", arg.shape, arg.dtype, len(inputs), True)()
        body = with_safe_gradients(substitute([log], inputs), inputs.values())
        program, constants = lay_out(body, [*states, *inputs.values()])
        return OverFillings(program, len(states), len(inputs))(
            *self._tables(states), *inputs, *map(constant, constants)
        )

    def _tables(self, states: list[Term]) -> list[Term]:
        """Columns that count through each row's fillings. Rows that have fewer are padded with weightless ones."""
        study, rows = self.cohort.study, self.cohort.positions
        needed = on_rows([self.needed[state] for state in states], study.data, rows)
        counts = np.array([np.where(own, _count(self.draws[s]), 1) for s, own in zip(states, needed, strict=True)])
        totals = counts.prod(axis=0, dtype=float)
        if totals.max() * len(rows) > _MOST_CELLS:
            raise ButforError(
                f"The empty cells of {study.named(rows[totals == totals.max()])} can be filled in {totals.max():.3g} "
                "ways, which is too many to sum over.",
                "Fill some of them, or drop the emptiest rows.",
            )
        filling, strides = np.arange(int(totals.max())), np.cumprod(counts, axis=0) // counts
        tables = [
            np.where(filling < totals[:, None], 0.0, -np.inf),
            *(filling // strides[..., None] % counts[..., None]),
        ]
        found = []
        for table in tables:
            found.append(Datum("", filling.shape, table.dtype, f"fillings {len(study.data)}")())
            study.data[found[-1]] = np.zeros((study.rows.count, len(filling)), table.dtype)
            study.data[found[-1]][rows] = table
        return found


def _count(draw: Term) -> int:
    """The number of states of a finite scalar draw, and otherwise 0."""
    return 0 if draw.shape else state_count(draw)

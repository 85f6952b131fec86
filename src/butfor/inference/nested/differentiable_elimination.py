"""Variable elimination as a differentiable function of a question's continuous arguments.

Its tables are not numbers yet, so they cannot be pruned or compressed as the exact engine's are. They are computed
whole at each asking, and then go through that engine's elimination.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from butfor.core.families import BERNOULLI
from butfor.core.terms import elements, ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.layout import Concatenate, stack
from butfor.core.terms.noise_terms import Chance, Draw, LogDensity, Observed, Pick
from butfor.core.terms.opaque import JaxOp
from butfor.core.terms.pickling import once
from butfor.core.terms.tabulation import Scope, TooLargeError
from butfor.core.terms.term import FALSE, FLOAT, Shape, Term, constant
from butfor.inference.abduction.conditioning import conjuncts
from butfor.inference.exact import factors
from butfor.inference.exact.elimination import in_order
from butfor.inference.exact.elimination_order import plan
from butfor.inference.exact.factors import Factor
from butfor.inference.exact.matrix_products import sum_product
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.nested.symbolic_factors import FactorGroup, FactorLayout, Piece
from butfor.inference.posing.axes import Axis
from butfor.inference.problem import Problem
from butfor.utils.backend import NUMPY, Array, Backend
from butfor.utils.backend.jit import JAX

IMPOSSIBLE, FAILS = 1.0, 2.0
_FEW_UNITS = 16  # that are computed one by one, sparing a compilation
_CELLS_PER_BATCH = 1 << 23  # 64 MB for the tables of the units that are computed together


@dataclass(frozen=True, eq=False)
class Summed(JaxOp):
    """Its arguments are the parts of the question that depend on its inputs and on none of its draws."""

    sheets: list[FactorGroup]
    sizes: list[int]
    order: list[int]
    conditions: Scope
    outcomes: Scope
    shape: Shape
    cells: int
    name = "answer"

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (*self.shape, 2), FLOAT

    def __reduce__(self) -> tuple[Any, ...]:
        return once(self, Summed, *(getattr(self, field.name) for field in fields(self)))

    def for_one_unit(self, *values: Array) -> Array:
        return self._answer(JAX, [value[None] for value in values])

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        count = max(array.shape[0] for array in arrays)
        if backend.compiled:
            return super().evaluate(backend, *arrays)
        if count == 1:
            return self._answer(NUMPY, arrays)[None]
        step = 1 if count <= _FEW_UNITS or self.cells * 256 > _CELLS_PER_BATCH else _CELLS_PER_BATCH // self.cells
        parts = [[a if len(a) == 1 else a[start : start + step] for a in arrays] for start in range(0, count, step)]
        if step == 1:
            return np.stack([self._answer(NUMPY, part) for part in parts])
        return np.concatenate([JaxOp.evaluate(self, backend, *part) for part in parts])

    def _answer(self, backend: Backend, inputs: Sequence[Array]) -> Array:
        xp, kept = backend.xp, (*self.conditions, *self.outcomes)
        weights, extra = [], {}
        for sheet in self.sheets:
            for piece, table in sheet.tables(backend, inputs):
                if piece.role in ("chances", "logs"):
                    weights.append(_factor(backend, piece, table))
                elif piece.role == "quantity" or backend.compiled or table.any():
                    extra[piece.role] = _factor(backend, piece, table)
        if quantity := extra.get("quantity"):
            joint = self._joint(backend, [*weights, quantity], (*kept, quantity.scope[-1]))
            total, (above, below) = joint[..., :1], xp.split(joint[..., 1:], 2, axis=-1)
            joint = above - below
        else:
            joint = self._joint(backend, weights, kept)
            total = joint.sum(axis=tuple(range(len(self.conditions), len(kept))), keepdims=True)
        status = xp.where(total > 0, 0.0, xp.where(total == 0, IMPOSSIBLE, FAILS))
        if failed := extra.get("failed"):
            mass = self._joint(backend, [*weights, failed], self.conditions)
            status = xp.where(mass.reshape(total.shape) > 0, FAILS, status)
        answer = joint / xp.where(total > 0, total, 1.0)
        return xp.stack([answer, xp.broadcast_to(status, answer.shape)], axis=-1).reshape(*self.shape, 2)

    def _joint(self, backend: Backend, tables: list[Factor], kept: Scope) -> Array:
        """The product summed down to the kept variables, up to a factor for each state of the conditions."""
        combine, scope = _traced if backend.compiled else factors.summed, tuple(sorted(kept))
        rest = in_order(tables, {}, self.sizes, self.order, combine=combine) if self.order else tables
        result = combine(rest, scope)
        values = result.values.transpose([*map(scope.index, kept)])
        if not result.is_log:
            return values
        top = values.max(axis=tuple(range(len(self.conditions), len(kept))), keepdims=True)
        return np.exp(values - np.maximum(top, np.finfo(float).min))


def _factor(backend: Backend, piece: Piece, table: Array) -> Factor:
    xp, scope = backend.xp, tuple(sorted(piece.scope))
    table = table.transpose([*map(piece.scope.index, scope)])
    # Where a distribution is invalid a check fails, and those units must keep some weight for it to be seen.
    if piece.role != "logs" and (backend.compiled or not table.min() >= 0):
        table = xp.where(table >= 0, table, 1.0)
    if backend.compiled:
        if piece.role == "logs":
            table = xp.exp(table - xp.maximum(xp.max(table), np.finfo(float).min))
        return Factor(scope, table, 0.0)
    if piece.role == "logs":
        return factors.from_logs(scope, table)[0]
    return factors.from_values(scope, table)[0] if piece.role == "quantity" else factors.unscaled(scope, table)


def _traced(tables: Sequence[Factor], kept: Scope) -> Factor:
    """`factors.summed` for numbers that cannot be looked at, and so are rescaled after every product."""
    xp = JAX.xp
    product: tuple[Scope, Array] = (), xp.ones(())
    for position, table in enumerate(sorted(tables, key=lambda table: table.values.size), 1):
        scope = kept if position == len(tables) else tuple(sorted({*product[0], *table.scope}))
        values = sum_product([product, (table.scope, table.values)], scope, JAX)
        top = xp.max(values)
        product = scope, values / xp.where(top > 0, top, 1.0)
    return Factor(*product, 0.0)


def summed(problem: Problem, axes: Sequence[Axis], count: int, failed: Term, most_cells: int) -> Term:
    """The table as a term over the inputs. The first outputs are the axes, and `count` of those are conditions."""
    problem = Problem((*problem.outputs, failed), problem.conditions, problem.weights)
    if elements.can_split(problem.terms):
        problem = problem.transformed(elements.split)
    *outputs, failed = problem.outputs
    layout = FactorLayout(problem.terms, most_cells)
    failed = ops.or_(failed, _weigh(layout, problem))
    kept: list[int] = []
    for axis, term in zip(axes, outputs, strict=False):
        variable = layout.variables.get(term)
        if variable is None or variable in kept or not np.array_equal(axis.numbers, np.arange(layout.sizes[variable])):
            if not len(axis.numbers):
                raise NotFiniteError(f"the values of `{axis.name}` are not known")
            matches = ops.equal(term, ops.cast(constant(axis.numbers), np.result_type(axis.numbers, term.dtype)))
            failed = ops.or_(failed, ops.not_(reduce_all("any", matches)))
            layout.add("chances", ops.to_float(matches), own=(variable := layout.new(len(axis.numbers))))
        kept.append(variable)
    shape, last = tuple(len(axis.numbers) for axis in axes), tuple(kept)
    if len(outputs) > len(axes):
        value = outputs[-1]
        failed = ops.or_(failed, ops.not_(reduce_all("all", ops.is_finite(value))))
        value = ops.where(ops.is_finite(value), value, 0.0)
        shape, last = shape + value.shape, (*kept, layout.new(1 + 2 * value.size))
        layout.add(
            "quantity", Concatenate()(1.0, ops.maximum(value, 0.0), ops.maximum(ops.neg(value), 0.0)), own=last[-1]
        )
    if failed is not FALSE:
        layout.add("failed", ops.to_float(failed))
    sheets = layout.sheets()
    chosen = plan([*(piece.scope for sheet in sheets for piece in sheet.pieces), last], layout.sizes, last, {})
    if chosen.largest > most_cells:
        raise TooLargeError(chosen.largest)
    op = Summed(sheets, layout.sizes, chosen.order, tuple(kept[:count]), tuple(kept[count:]), shape, chosen.largest)
    return op(*layout.inputs)


def _weigh(layout: FactorLayout, problem: Problem) -> Term:
    """Add each draw's distribution and the evidence. Returns the units for which a density is infinite."""
    for draw, variable in list(layout.variables.items()):
        layout.add("chances", _probabilities(draw, layout.sizes[variable]), own=variable)
    logs = [weight.log for weight in problem.weights]
    infinite = ops.any_of(ops.eq(log, np.inf) for log in logs)
    for condition in (term for whole in problem.conditions for term in conjuncts(whole)):
        if isinstance(op := condition.op, Observed):
            logs.append(reduce_all("sum", LogDensity(op.chance)(op.value, *condition.args[1:])))
        else:
            layout.add("chances", ops.to_float(reduce_all("all", condition)))
    for log in logs:
        layout.add("logs", ops.where(ops.lt(log, np.inf), log, 0.0))
    return infinite


def _probabilities(draw: Term, count: int) -> Term:
    assert isinstance(draw.op, Chance)
    if isinstance(draw.op, Pick):
        return draw.args[1]
    if draw.op == Draw(BERNOULLI):  # whose chances need no log, nor its gradient
        return stack(draw.args[1:])
    return ops.exp(LogDensity(draw.op)(np.arange(count), *draw.args[1:]))

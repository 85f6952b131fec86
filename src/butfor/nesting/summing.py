"""A nested question as a differentiable function of its continuous arguments.

Its tables are not numbers yet, so they cannot be pruned or compressed as the exact engine's are. Each is laid out as a
program over the grid of the draws that it reads, and they are contracted in the exact engine's order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from butfor.backend import NUMPY, Array, Backend
from butfor.compiling import JAX
from butfor.evidence.abduction import conjuncts
from butfor.evidence.problem import Problem
from butfor.exact.network import NotFiniteError
from butfor.exact.ordering import plan
from butfor.structure import Labels
from butfor.terms import elements, ops
from butfor.terms.arrays import reduce_all
from butfor.terms.chance import Chance, LogDensity, Observed, Pick, chance_of, copies, owner
from butfor.terms.layout import Join, stack
from butfor.terms.opaque import JaxOp
from butfor.terms.pickling import once
from butfor.terms.program import Program, lay_out
from butfor.terms.tabulation import Scope, TooLargeError
from butfor.terms.term import FALSE, FLOAT, Leaf, Shape, Term, constant, walk

IMPOSSIBLE, FAILS = 1.0, 2.0
_MOST_CELLS = 20_000_000
_FEW_UNITS = 16  # that are computed one by one, sparing a compilation
_CELLS_PER_BATCH = 1 << 23
Table = tuple[Scope, Array]


@dataclass(frozen=True)
class Input(Leaf):
    """A random argument that is not an axis of the table."""


@dataclass(frozen=True, eq=False)
class Axis:
    name: str
    term: Term
    numbers: np.ndarray
    labels: Labels | None


@dataclass(frozen=True, eq=False)
class Piece:
    """One factor: a program of the question's inputs and of a grid of draws."""

    scope: Scope
    shape: Shape
    program: Program
    constants: list[np.ndarray]
    grid: list[np.ndarray]
    is_log: bool

    def table(self, backend: Backend, inputs: Sequence[Array]) -> Table:
        xp = backend.xp
        (result,) = self.program.run(backend, [*inputs, *self.grid], [xp.asarray(c) for c in self.constants])
        cells = len(self.grid[0]) if self.grid else 1
        if result.shape[0] != cells:
            result = xp.broadcast_to(result, (cells, *result.shape[1:]))
        if self.is_log:
            result = xp.exp(result - xp.maximum(xp.max(result), np.finfo(float).min))
        return self.scope, result.reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Summed(JaxOp):
    """Its arguments are the parts of the question that depend on its inputs and on none of its draws."""

    weights: list[Piece]
    quantity: Piece | None  # whose last variable runs over the quantity's elements
    failed: Piece | None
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
        step = 1 if count <= _FEW_UNITS or self.cells * 256 > _CELLS_PER_BATCH else _CELLS_PER_BATCH // self.cells
        parts = [[a if len(a) == 1 else a[start : start + step] for a in arrays] for start in range(0, count, step)]
        if step == 1:
            return np.stack([self._answer(NUMPY, part) for part in parts])
        return np.concatenate([JaxOp.evaluate(self, backend, *part) for part in parts])

    def _answer(self, backend: Backend, inputs: Sequence[Array]) -> Array:
        xp = backend.xp
        # Where a law is invalid a check fails, and those units must keep some weight for it to be seen.
        tables = [
            (scope, xp.where(table >= 0, table, 1.0))
            for scope, table in (p.table(backend, inputs) for p in self.weights)
        ]
        kept = (*self.conditions, *self.outcomes)
        if self.quantity:
            joint = self._contract(
                backend, [*tables, self.quantity.table(backend, inputs)], (*kept, self.quantity.scope[-1])
            )
            total, joint = joint[..., :1], joint[..., 1:]
        else:
            joint = self._contract(backend, tables, kept)
            total = xp.sum(joint, axis=tuple(range(len(self.conditions), len(kept))), keepdims=True)
        status = xp.where(total > 0, 0.0, xp.where(total == 0, IMPOSSIBLE, FAILS))
        if self.failed and (failed := self.failed.table(backend, inputs)) and (backend.compiled or failed[1].any()):
            mass = self._contract(backend, [*tables, failed], self.conditions)
            status = xp.where(mass.reshape(total.shape) > 0, FAILS, status)
        answer = joint / xp.where(total > 0, total, 1.0)
        return xp.stack([answer, xp.broadcast_to(status, answer.shape)], axis=-1).reshape(*self.shape, 2)

    def _contract(self, backend: Backend, tables: list[Table], kept: Scope) -> Array:
        for variable in (*self.order, *(outcome for outcome in self.outcomes if outcome not in kept)):
            group = [table for table in tables if variable in table[0]]
            tables = [table for table in tables if variable not in table[0]]
            around = {other: None for scope, _ in group for other in scope if other != variable}
            tables.append((tuple(around), _product(backend, group, tuple(around))))
        return _product(backend, tables, kept)


def _product(backend: Backend, tables: list[Table], kept: Scope) -> Array:
    """The product summed down to the kept variables, up to a factor: it is rescaled so as not to underflow."""
    xp, product = backend.xp, np.ones(())
    scope: Scope = ()
    for position, (own, table) in enumerate(sorted(tables, key=lambda table: table[1].size), 1):
        axis = {variable: number for number, variable in enumerate(dict.fromkeys((*scope, *own)))}
        result = kept if position == len(tables) else tuple(axis)
        operands = product, [axis[v] for v in scope], table, [axis[v] for v in own], [axis[v] for v in result]
        scope, product = result, xp.einsum(*operands, optimize=len(result) < len(axis) and table.size > 1000)
        top = xp.max(xp.abs(product))
        product = product / xp.where(top > 0, top, 1.0)
    return product


def summed(problem: Problem, axes: Sequence[Axis], count: int, failed: Term) -> Term:
    """The table as a term over the problem's inputs. The first `count` axes are conditions."""
    problem = Problem((*problem.outputs, failed), problem.conditions, problem.weights)
    if elements.can_split(problem.terms):
        problem = problem.transformed(elements.split)
    *outputs, failed = problem.outputs
    layout = _Layout(problem.terms)
    weights = [layout.law(draw) for draw in list(layout.variables)]
    weights += [layout.piece(weight.log, is_log=True) for weight in problem.weights]
    for condition in (term for whole in problem.conditions for term in conjuncts(whole)):
        if isinstance(op := condition.op, Observed):
            weights.append(
                layout.piece(reduce_all("sum", LogDensity(op.chance)(op.value, *condition.args[1:])), is_log=True)
            )
        else:
            weights.append(layout.piece(ops.to_float(reduce_all("all", condition))))
    kept: list[int] = []
    for axis, term in zip(axes, outputs, strict=False):
        variable = layout.variables.get(term)
        if variable is None or variable in kept or not np.array_equal(axis.numbers, np.arange(layout.sizes[variable])):
            if not len(axis.numbers):
                raise NotFiniteError(f"the values of `{axis.name}` are not known")
            matches = ops.equal(term, ops.cast(constant(axis.numbers), np.result_type(axis.numbers, term.dtype)))
            failed = ops.or_(failed, ops.not_(reduce_all("any", matches)))
            weights.append(layout.piece(ops.to_float(matches), own=(variable := layout.new(len(axis.numbers)))))
        kept.append(variable)
    shape, quantity = tuple(len(axis.numbers) for axis in axes), None
    if len(outputs) > len(axes):
        value = outputs[-1]
        failed = ops.or_(failed, ops.not_(reduce_all("all", ops.is_finite(value))))
        value = ops.where(ops.is_finite(value), value, 0.0)
        shape, quantity = shape + value.shape, layout.piece(Join()(1.0, value), own=layout.new(1 + value.size))
    failure = None if failed is FALSE else layout.piece(ops.to_float(failed))
    pieces = [*weights, *filter(None, [quantity, failure])]
    last = (*kept, *quantity.scope[-1:]) if quantity else tuple(kept)
    chosen = plan([*(piece.scope for piece in pieces), last], layout.sizes, last, {})
    if chosen.largest > _MOST_CELLS:
        raise TooLargeError(chosen.largest)
    op = Summed(
        weights, quantity, failure, chosen.order, tuple(kept[:count]), tuple(kept[count:]), shape, chosen.largest
    )
    return op(*layout.inputs)


class _Layout:
    """Numbers the draws of a problem, and lays terms out over them."""

    def __init__(self, roots: list[Term]) -> None:
        self.sizes: list[int] = []
        self.variables: dict[Term, int] = {}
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
        random: set[Term] = set()
        for term in terms:
            if not random.isdisjoint(term.args) or (
                not term.args and term.value is None and not isinstance(term.op, Input)
            ):
                random.add(term)
        edge = [arg for term in terms if term in random for arg in term.args] + roots
        self.inputs = list({term: None for term in edge if term not in random and term.value is None})

    def new(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def law(self, draw: Term) -> Piece:
        assert isinstance(draw.op, Chance)
        variable = self.variables[draw]
        if isinstance(draw.op, Pick):
            return self.piece(draw.args[1], own=variable)
        logs = [LogDensity(draw.op)(state, *draw.args[1:]) for state in range(self.sizes[variable])]
        is_bernoulli = len(logs) == 2 and draw.op.name == "Bernoulli"  # whose chances need no log, nor its gradient
        return self.piece(stack(draw.args[1:]) if is_bernoulli else ops.exp(stack(logs)), own=variable)

    def piece(self, root: Term, own: int | None = None, is_log: bool = False) -> Piece:
        """`own` is the variable that runs along the root, if it is a vector."""
        draws: list[Term] = []

        def is_edge(term: Term) -> bool:
            draws.extend([term] if term in self.variables else [])
            return term in self.variables or term in self.inputs

        walk([root], is_edge)
        scope = [self.variables[draw] for draw in draws]
        lengths = [self.sizes[variable] for variable in scope]
        if (cells := math.prod(lengths) * root.size) > _MOST_CELLS:
            raise TooLargeError(cells)
        grid = list(np.indices(lengths).reshape(len(lengths), math.prod(lengths)))
        program, constants = lay_out([root], [*self.inputs, *draws])
        scope += [] if own is None else [own]
        return Piece(tuple(scope), (*lengths, *root.shape), program, constants, grid, is_log)

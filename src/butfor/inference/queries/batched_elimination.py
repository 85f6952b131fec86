"""Exact means for all the rows of a finite model together, whatever their missing values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.data.columns import Column
from butfor.core.scm import Check, Variable
from butfor.core.terms import linear, ops
from butfor.core.terms.program import evaluate
from butfor.core.terms.tabulation import Scope, TooLargeError
from butfor.core.terms.term import FALSE, FLOAT, TRUE, Term
from butfor.inference.exact import batches
from butfor.inference.exact import exact_engine as exact
from butfor.inference.exact.backward_pass import Product
from butfor.inference.exact.catalogue import NotListedError, held
from butfor.inference.exact.elimination import Budget
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.options import Options
from butfor.inference.parts import MOST_NUMBERS, Part
from butfor.inference.planning.engines import BUDGETS
from butfor.inference.posing.pose import coupling_notes, pose
from butfor.inference.posing.query import Query
from butfor.inference.posing.row_groups import Outputs
from butfor.inference.posing.story import Done, Given, Scene, Units
from butfor.inference.problem import Problem
from butfor.inference.queries.single_world import Plain
from butfor.modeling.worlds.expressions import Symbol
from butfor.utils.backend import NUMPY
from butfor.utils.errors import ButforError
from butfor.utils.progress import Progress

_MOST_PARTS = 8  # of a sum, each of which is asked alone so that its worlds need not be coupled with the others'
_NO_STATE = -2  # a cell that is none of the states; -1 is an empty one


@dataclass(frozen=True, eq=False)
class _Question:
    """The mean of `numbers` over the kept variables, where each column's variable takes the values beside it."""

    product: Product
    kept: Scope
    numbers: np.ndarray
    columns: Sequence[tuple[Scope, np.ndarray, Column]]


@dataclass(frozen=True, eq=False)
class Batched:
    outputs: Sequence[Term]
    part: Part  # of the rows that are possible
    notes: tuple[str, ...]


def all_rows(query: Query, asking: Outputs, options: Options) -> Batched | None:
    """The means of every row, or None if the rows must be posed by their missing values."""
    if query.posterior or not query.units or options.method == "sample":
        return None
    columns, budget = query.units.rows.columns, BUDGETS[options.method]
    if not columns or not all(_may_be_finite(query.structure[name]) for name in columns):
        return None
    notes: tuple[str, ...] = ()
    try:
        with Progress("Rows", 1000) as bar:
            try:
                outputs, questions = _in_one_world(query, asking, budget)
                found = [_solved(question, budget, bar) for question in questions]
            except NotListedError:
                outputs, found, notes = _in_any_worlds(query, asking, columns, budget, bar)
    except (NotFiniteError, TooLargeError, ButforError):  # a check that fails here may hold in every row
        return None
    value = np.concatenate(found, axis=1)
    is_possible = ~np.isnan(value[:, 0])
    part = Part(query.batch.where(is_possible), value if is_possible.all() else value[is_possible])
    return Batched(outputs, part, notes)


def _may_be_finite(variable: Variable) -> bool:
    is_drawn = variable.role == "sample" and (variable.domain.dtype != FLOAT or variable.domain.states is not None)
    return (is_drawn or variable.role == "define") and not variable.domain.shape


def _asked(scene: Scene, asking: Outputs, query: Query) -> tuple[Sequence[Term], Sequence[Check]]:
    outputs, checks = asking(scene)
    if (numbers := query.batch.count * sum(term.size for term in outputs)) > MOST_NUMBERS:
        raise TooLargeError(numbers)
    return outputs, checks


def _in_one_world(query: Query, asking: Outputs, budget: Budget) -> tuple[Sequence[Term], list[_Question]]:
    """The questions of a story with no intervention after its evidence, from the variables' own tables."""
    structure, story = query.structure, query.story
    (at,) = [at for at, part in enumerate(story) if isinstance(part, Units)]
    if not all(isinstance(part, Given) for part in story[at + 1 :]):
        raise NotListedError
    plain = Plain(structure, (*story[:at], *story[at + 1 :]), budget)
    scene = Scene(structure, tuple(part for part in story if isinstance(part, Done)))
    scene.actual = scene.current
    scene.current.values = scene.worlds.references()
    outputs, checks = _asked(scene, asking, query)
    if scene.worlds.visited or any(check.failed is not FALSE for check in (*checks, *scene.worlds.checks())):
        raise NotListedError
    for number, event in enumerate(scene.events):
        plain.weights[number] = plain.tabulated(event.term)
    seen = query.batch.frame.columns
    columns = [((plain.catalogue.number(name),), held(structure, name), column) for name, column in seen.items()]
    questions = []
    for table in [plain.tabulated(term) for term in outputs]:
        product = plain.product([*table.scope, *[scope[0] for scope, _, _ in columns]])
        cells = np.prod(table.values.shape[: len(table.scope)], dtype=int)
        questions.append(_Question(product, table.scope, table.values.reshape(cells, -1), columns))
    return outputs, questions


def _in_any_worlds(
    query: Query, asking: Outputs, columns: Mapping[str, Column], budget: Budget, bar: Progress
) -> tuple[Sequence[Term], list[np.ndarray], tuple[str, ...]]:
    """The columns are posed as quantities, so that one network serves whatever the rows hold."""
    scene = query.sketch()
    outputs, checks = _asked(scene, asking, query)
    values = [scene.worlds.evaluate(Symbol(name), scene.of_rows, scene.of_rows) for name in columns]
    if any(v.role == "parameter" and v.name not in world.overrides for world, v in scene.worlds.visited):
        raise NotFiniteError
    seen = [v.term if v.exists is TRUE else ops.where(v.exists, ops.to_float(v.term), -np.inf) for v in values]
    notes: dict[str, None] = {}

    def mean(term: Term, own: Sequence[Check]) -> np.ndarray:
        problem = pose(scene, [term, *seen], own)
        notes.update(dict.fromkeys(coupling_notes(scene, problem)))
        return _solved(_question(problem, list(columns.values()), budget), budget, bar)

    found = []
    for output in outputs:
        parts = linear.parts(output)
        if 1 < len(parts) <= _MOST_PARTS:
            means = {part: mean(part, checks).reshape(-1, *part.shape) for part in parts}
            found.append(evaluate([output], means)[0].reshape(query.batch.count, -1))
        else:
            found.append(mean(output, checks))
    return outputs, found, tuple(notes)


def _question(problem: Problem, columns: Sequence[Column], budget: Budget) -> _Question:
    product, (output, *seen) = exact.product(problem, budget, rounding=True)
    numbers = output.values.reshape(len(output.values), -1).astype(float)
    if not np.isfinite(numbers).all():
        raise NotFiniteError
    return _Question(
        product, output.scope, numbers, [(t.scope, t.values, c) for t, c in zip(seen, columns, strict=True)]
    )


def _solved(question: _Question, budget: Budget, bar: Progress) -> np.ndarray:
    count = len(question.columns[0][2].values)
    is_possible = np.ones(count, bool)
    columns: dict[int, np.ndarray] = {}
    for scope, values, column in question.columns:
        states = _states(values, column)
        if states.min() == _NO_STATE:
            is_possible &= states != _NO_STATE
            states = np.where(states == _NO_STATE, 0, states)
        for variable in scope:
            if (other := columns.get(variable)) is not None:  # two columns tell of one variable
                is_possible &= (states == other) | (np.minimum(states, other) == batches.MISSING)
                states = np.maximum(states, other)
            columns[variable] = states
    product = question.product
    factors = product.unlinked([*question.kept, *columns], budget)
    found = batches.means(
        factors,
        product.sizes,
        count,
        columns,
        question.kept,
        question.numbers,
        budget,
        lambda share: bar.advance(1000 * share),
    )
    return found if is_possible.all() else np.where(is_possible[:, None], found, np.nan)


def _states(values: np.ndarray, column: Column) -> np.ndarray:
    """The position of each cell among a variable's values."""
    cells = column.values
    if values.dtype != FLOAT and cells.dtype != FLOAT and np.array_equal(values, np.arange(len(values))):
        states = cells.astype(np.intp, copy=False)
        if states.min() < 0 or states.max() >= len(values):
            states = np.where((states >= 0) & (states < len(values)), states, _NO_STATE)
    else:
        distinct, position = np.unique(cells, return_inverse=True)
        with np.errstate(invalid="ignore"):
            matches = ops.close.evaluate(NUMPY, distinct[:, None] * 1.0, values[None] * 1.0)
        states = np.where(matches.any(axis=1), matches.argmax(axis=1), _NO_STATE)[position]
    return states if column.empty is None else np.where(column.empty, batches.MISSING, states)

"""A problem as a network of factors over finite variables."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from butfor.core.scm import Check
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.layout import flatten
from butfor.core.terms.noise_terms import Chance, Draw, Noise, Observed, Pick, chance_of, copies, owner
from butfor.core.terms.tabulation import Tabulated, Tabulation, TooLargeError, fixed, is_identity, spread
from butfor.core.terms.term import FLOAT, Term, constant, walk
from butfor.inference.exact import coupling, elimination, factors
from butfor.inference.exact.backward_pass import Product
from butfor.inference.exact.deterministic_links import needed
from butfor.inference.exact.elimination import Budget, Eliminated
from butfor.inference.exact.factors import Factor
from butfor.inference.problem import ImpossibleEvidenceError, InfiniteDensityError, Problem
from butfor.utils.backend import NUMPY

_FEW_CHECKS = 8  # that are tested one by one, sparing a pass over the whole network


class NotFiniteError(Exception):
    """The reason why a problem has no exact answer."""


class Network:
    def __init__(self, problem: Problem, budget: Budget, inputs: Mapping[Term, np.ndarray] | None = None) -> None:
        """`inputs` are leaves that have no distribution, and the values that each can take."""
        self.budget = budget
        self.tabulation = Tabulation(budget.cells)
        self.factors: list[Factor] = []
        self.problem = problem
        self.inputs = {leaf: self.tabulation.variable(values) for leaf, values in (inputs or {}).items()}
        self.tabulation.tables.update(self.inputs)
        self._is_possible = True
        conditions = [term if isinstance(term.op, Observed) else reduce_all("all", term) for term in problem.conditions]
        order = ops.fold(ops.add, (weight.order for weight in problem.weights), constant(0))
        failures = [check.failed for check in problem.checks]
        roots = [*problem.outputs, *conditions, *(weight.log for weight in problem.weights), order, *failures]
        terms = _finite_terms(roots, set(self.inputs))
        with np.errstate(all="ignore"):
            self._tabulate(terms)
            for group in copies(terms).values():
                self._couple(group)
            for condition in conditions:
                if not isinstance(condition.op, Observed):
                    self._weigh(self[condition], np.where(self[condition].values, 0.0, -np.inf))
            for weight in problem.weights:
                self._weigh(self[weight.log], self[weight.log].values)
            self._check()
            for weight in problem.weights:
                self._refuse_infinite(self[weight.log])
            self._keep_lowest(self[order])

    def __getitem__(self, term: Term) -> Tabulated:
        table = self.tabulation.tables[term]
        return table if chance_of(term) else self.tabulation.distinct(table)

    def distribution(self, tables: Sequence[Tabulated]) -> np.ndarray:
        """The joint distribution of the tables' rows, given the evidence, in logs and up to a constant."""
        own = [self.tabulation.compressed(table) if table.scope else table for table in tables]
        kept = tuple(sorted({variable for table in own for variable in table.scope}))
        if (cells := math.prod([len(table.values) for table in own])) > self.budget.cells:
            raise TooLargeError(cells)
        with np.errstate(all="ignore"):
            logs = self._eliminate(kept).result.logs
        result = np.full([len(table.values) for table in own], -np.inf)
        result[tuple(table.spread(kept) for table in own)] = logs
        return result

    def product(self, tables: Sequence[Tabulated]) -> tuple[Product, list[Tabulated]]:
        """All the factors, and each table over a variable of its own unless it has one row."""
        if not self._is_possible:
            raise ImpossibleEvidenceError
        own = [self.tabulation.compressed(table) for table in tables]
        return Product(self.factors, self.tabulation.links, self.tabulation.sizes), own

    def conditional(self, term: Term, states: np.ndarray, rounding: bool = False) -> tuple[Factor, Tabulated | None]:
        """A term's distribution over these states, along the last axis, with an axis before it for each input.

        One that is over the budget may still have few distinct rows. It then has one axis for those, and comes with
        a table of the row that each state of the inputs has. With `rounding`, a value need only be close to a state.
        """
        outcome = table = self[term]
        own, tables = list(self.factors), self.tabulation.tables
        is_drawn = is_identity(table) and any(chance_of(t) and o.scope == table.scope for t, o in tables.items())
        if not (is_drawn and np.array_equal(table.values, states)):
            outcome = self.tabulation.variable(states)
            if (cells := len(table.values) * len(states)) > self.budget.cells:
                raise TooLargeError(cells)
            equal = ops.close if rounding and states.dtype == FLOAT else ops.eq
            matches = equal.evaluate(NUMPY, table.values[:, None], states[None])
            if (matches.sum(axis=1) != 1).any():
                raise NotFiniteError("it takes a value that is not among its states")
            own.append(self._factor([table, outcome], matches * 1.0, is_log=False))
        inputs = tuple(variable for one in self.inputs.values() for variable in one.scope)
        shape, rows = [len(one.values) for one in self.inputs.values()], None
        links = needed(self.tabulation.links, own, ())
        if (cells := math.prod(shape) * len(states)) > self.budget.cells:
            direct = {variable for factor in own for variable in factor.scope}.intersection(inputs)
            rows = next(iter(links.values()), None)
            if direct or rows is None or len(links) > 1 or not set(rows.scope) <= set(inputs):
                raise TooLargeError(cells)
            inputs, shape, links = tuple(links), [len(rows.values)], {}
        kept = (*inputs, *outcome.scope)
        result = elimination.eliminate(own, links, self.tabulation.sizes, tuple(sorted(kept)), self.budget).result
        values = result.values.transpose([*map(result.scope.index, kept)]).reshape(*shape, len(states))
        axes = tuple(range(values.ndim))
        if result.is_log:
            return factors.from_logs(axes, values + result.scale)[0], rows
        return factors.unscaled(axes, values * math.exp(result.scale)), rows

    def expectation(self, table: Tabulated) -> np.ndarray:
        """The mean of finite numbers. They enter as weights, so that no table on the way has an axis for them."""
        values = table.values.astype(float)
        weights = np.stack([np.ones(len(values)), np.maximum(values, 0), np.maximum(-values, 0)], axis=1)
        role = self.tabulation.variable(np.arange(3))
        with np.errstate(all="ignore"):
            factor = self._factor([table, role], np.log(weights), is_log=True)
            total, above, below = self._eliminate(role.scope, [factor]).result.logs
        return np.exp(above - total) - np.exp(below - total)

    def draw(self, count: int, random: np.random.Generator) -> list[np.ndarray]:
        tables = [self[term] for term in self.problem.outputs]
        anchors = [Factor((v,), np.ones(self.tabulation.sizes[v]), 0.0) for table in tables for v in table.scope]
        with np.errstate(all="ignore"):
            states = elimination.draw(self._eliminate((), anchors, for_draws=True).buckets, count, random)
        rows = [np.broadcast_to(table.index[tuple(states[v] for v in table.scope)], count) for table in tables]
        return [table.values[row] for table, row in zip(tables, rows, strict=True)]

    def _eliminate(self, kept: tuple[int, ...], extra: Sequence[Factor] = (), for_draws: bool = False) -> Eliminated:
        links, sizes = self.tabulation.links, self.tabulation.sizes
        result = elimination.eliminate([*self.factors, *extra], links, sizes, kept, self.budget, for_draws)
        if not result.is_possible or not self._is_possible:
            raise ImpossibleEvidenceError
        return result

    def _tabulate(self, terms: list[Term]) -> None:
        tabulation = self.tabulation
        for term in terms:
            if isinstance(term.op, Observed):
                tabulation.tables[term] = fixed(term.op.value.fixed)
            elif isinstance(term.op, Chance):
                tabulation.tables[term] = tabulation.variable(np.arange(self._state_count(term)))
            else:
                tabulation.add(term)

    def _state_count(self, term: Term) -> int:
        op = chance_of(term)
        assert op is not None
        count = op.state_count(*term.args[1:])
        if count is None and isinstance(op, Draw) and op.total_at is not None:
            count = int(np.nan_to_num(self[term.args[1 + op.total_at]].values).max(initial=0)) + 1
        if count is None:
            raise NotFiniteError(f"{owner(term.args[0]).name!r} has infinitely many values")
        if count > self.budget.cells:
            raise TooLargeError(count)
        return count

    def _distributions(self, term: Term, width: int) -> tuple[Tabulated, list[np.ndarray]]:
        """Which of its distributions a draw has in each state of its parents, and the arguments of each."""
        scope, index, arguments = self.tabulation.joined([self.tabulation.tables[arg] for arg in term.args[1:]], width)
        return Tabulated(scope, index, np.arange(max(map(len, arguments)))), arguments

    def _couple(self, group: list[Term]) -> None:
        op = chance_of(group[0])
        assert op is not None
        if len(group) == 1:
            self._add_single(group[0], op)
        elif all(getattr(chance_of(term), "ordered", False) and not term.shape for term in group):
            self._add_ordered(group)
        elif isinstance(op, Pick) and len(group) == 2 and not group[0].shape:
            self._add_race(*group)
        else:
            raise NotFiniteError(f"{owner(group[0].args[0]).name!r} has {len(group)} copies, with no closed form")

    def _add_single(self, term: Term, op: Chance) -> None:
        states = self[term].values
        which, arguments = self._distributions(term, states.size)
        if isinstance(op, Pick) and not term.shape:
            chances = _valid_chances(arguments[0])
            self._add([which, self[term]], chances if len(states) > 1 else chances.take(states, axis=1, mode="clip"))
            self._is_possible &= bool(0 <= states[0] < arguments[0].shape[1])
        elif isinstance(term.op, Observed):
            logs = op.log_density(NUMPY, states, *arguments)
            self._weigh(which, flatten(logs).sum(axis=1))
        else:
            logs = op.log_density(NUMPY, states[None], *[argument[:, None] for argument in arguments])
            self._add([which, self[term]], np.where(np.isnan(logs), 0.0, logs), is_log=True)

    def _add_ordered(self, group: list[Term]) -> None:
        found, cuts = [], []
        for term in group:
            op, count = chance_of(term), self._state_count(term)
            assert op is not None
            which, arguments = self._distributions(term, count)
            at = op.noise_at(NUMPY, np.arange(count - 1)[None], *[argument[:, None] for argument in arguments])
            found.append(which)
            cuts.append(np.broadcast_to(np.where(np.isnan(at), 0.0, at), (len(which.values), count - 1)))
        total = sum(own.size for own in cuts) + 1
        if (cells := max(total * own.size for own in cuts)) > self.budget.cells:
            raise TooLargeError(cells)
        log_masses, states = coupling.segments(cuts)
        noise = self.tabulation.variable(log_masses)
        self._add([noise], log_masses, is_log=True)
        for term, which, state in zip(group, found, states, strict=True):
            self._add([which, noise, self[term]], (state[..., None] == self[term].values) * 1.0)

    def _add_race(self, first: Term, second: Term) -> None:
        count = first.args[1].shape[-1]
        scope, index, chances = self.tabulation.joined([self[first.args[1]], self[second.args[1]]], count * count)
        joint = coupling.gumbel_pair(*map(_valid_chances, chances))
        self._is_possible &= all(0 <= self[term].values[0] < count for term in (first, second))
        joint = joint.take(self[first].values, axis=1, mode="clip").take(self[second].values, axis=2, mode="clip")
        self._add([Tabulated(scope, index, np.arange(len(joint))), self[first], self[second]], joint)

    def _weigh(self, table: Tabulated, logs: np.ndarray) -> None:
        # Where a likelihood is undefined a check fails, and those units must keep some weight for it to be seen.
        self._add([table], np.nan_to_num(logs, nan=0.0, posinf=1e300, neginf=-np.inf), is_log=True)

    def _add(self, tables: list[Tabulated], values: np.ndarray, is_log: bool = False) -> None:
        self.factors.append(self._factor(tables, values, is_log))

    def _factor(self, tables: list[Tabulated], values: np.ndarray, is_log: bool) -> Factor:
        """The factor of values that have an axis for the rows of each table."""
        tables = [self.tabulation.compressed(t) if t.index.size > max(4 * len(t.values), 64) else t for t in tables]
        scope = tuple(sorted({variable for table in tables for variable in table.scope}))
        if (cells := self.tabulation.cells(scope)) > self.budget.cells:
            raise TooLargeError(cells)
        values = np.broadcast_to(values, [len(table.values) for table in tables])
        if scope == tuple(v for table in tables for v in table.scope):  # each table has axes of its own, in order
            array = values
            for axis, table in reversed(list(enumerate(tables))):
                array = array if is_identity(table) else np.asarray(array.take(table.index, axis))
        elif len(tables) == 2 and scope == (*tables[1].scope, *tables[0].scope):
            return self._factor(tables[::-1], values.T, is_log)
        else:
            array = np.asarray(values[tuple(spread(table.index, table.scope, scope) for table in tables)])
        return factors.from_logs(scope, array)[0] if is_log else factors.unscaled(scope, array)

    def _check(self) -> None:
        for check in self._suspect_checks():
            failed = self[check.failed]
            if (self.distribution([failed])[failed.values] > -np.inf).any():
                if self.inputs:
                    raise NotFiniteError("a check fails for some inputs")
                shown = Network(
                    Problem((check.shown,), (*self.problem.conditions, check.failed), self.problem.weights), self.budget
                )
                raise check.error(shown.draw(1, np.random.default_rng(0))[0][0])

    def _suspect_checks(self) -> list[Check]:
        """Those that fail in some state. Where there are many, one pass over the network clears them, or not."""
        checks = [check for check in self.problem.checks if self[check.failed].values.any()]
        if len(checks) <= _FEW_CHECKS or self.inputs or not all(self[check.failed].scope for check in checks):
            return checks
        try:
            whole, tables = self.product([self[check.failed] for check in checks])
            supports = whole.supports([table.scope[0] for table in tables], self.budget)
        except TooLargeError:
            return checks
        return [
            check for check, table, support in zip(checks, tables, supports, strict=True) if support[table.values].any()
        ]

    def _refuse_infinite(self, logs: Tabulated) -> None:
        is_infinite = logs.values == np.inf
        if is_infinite.any() and (self.distribution([logs])[is_infinite] > -np.inf).any():
            raise InfiniteDensityError

    def _keep_lowest(self, order: Tabulated) -> None:
        """A point mass outranks a density."""
        if order.scope:
            lowest = order.values[self.distribution([order]) > -np.inf].min()
            self._weigh(order, np.where(order.values == lowest, 0.0, -np.inf))


def _valid_chances(chances: np.ndarray) -> np.ndarray:
    if chances.min() >= 0:
        return chances
    return np.where((chances >= 0).all(axis=1, keepdims=True), chances, 1 / chances.shape[1])


def _finite_terms(roots: list[Term], sources: set[Term]) -> list[Term]:
    """The terms under the roots, short of noise and other sources, provided that all their draws are discrete."""

    def is_noise(term: Term) -> bool:
        op = chance_of(term)
        if op and term not in sources:
            if not op.discrete or (op.ordered and type(term.args[0].op) is not Noise):
                raise NotFiniteError(f"{owner(term.args[0]).name!r} is continuous")
            if term.shape and not isinstance(term.op, Observed):
                raise NotFiniteError(f"{owner(term.args[0]).name!r} is a large array")
            sources.add(term.args[0])
        elif not term.args and term.value is None and term not in sources:
            raise NotFiniteError(f"{owner(term).name!r} is continuous")
        return term in sources

    inputs, terms = set(sources), walk(roots, is_noise)
    # Noise that a finite draw reads may be read by something else too.
    read = [*roots, *(arg for term in terms for arg in term.args[bool(chance_of(term)) :])]
    if bare := [term for term in read if term in sources and term not in inputs]:
        raise NotFiniteError(f"the noise of {owner(bare[0]).name!r} is continuous")
    return terms

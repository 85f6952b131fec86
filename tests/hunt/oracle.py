"""The law of some quantities at the end of a story, by running the interpreter on every cell of the noise, or on
sampled units. Normal noise stays symbolic in a cell, so a program that is linear in it has a closed form."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from hunt.expressions import ABSENT, Expr, World, Zero, as_expr, place_in, read_step, variable
from hunt.noise import STANDARD, Affine, Cell, Point

MOST_CELLS = 1200
GROUPS, GROUP_SIZE, MOST_NOISES, LEAST_EFFECTIVE = 16, 128, 64, 300


class TooHardError(Exception):
    pass


class Seen(NamedTuple):
    event: Expr
    world: World
    actual: World
    name: str | None = None  # if it is a variable's value
    value: object = None


@dataclass(frozen=True)
class Told:
    """What stands for a model in a story's text."""

    world: World
    actual: World
    evidence: tuple = ()
    rows: tuple = ((),)  # each row's own evidence
    draws: tuple = ({},)  # of the parameters
    training: dict = field(default_factory=dict)

    def do(self, *interventions):
        return replace(self, world=self.world.after(read_step(interventions), self.actual))

    def given(self, event):
        found = self._values(event) if isinstance(event, dict) else (Seen(event, self.world, self.actual),)
        return replace(self, evidence=self.evidence + found, actual=self.world)

    def units(self, frame, impossible):
        rows = [dict(zip(frame, cells, strict=True)) for cells in zip(*frame.values(), strict=True)]
        return replace(self, rows=tuple(map(self._values, rows)), actual=self.world)

    def with_posterior(self, draws, data=None):
        distinct = dict.fromkeys(zip(*[chains[0] for chains in draws.values()], strict=True))
        return replace(self, draws=tuple(dict(zip(draws, one, strict=True)) for one in distinct), training=data or {})

    def _values(self, values):
        cells = [(name, value) for name, value in values.items() if value is not None]
        return tuple(Seen(variable(name) == value, self.world, self.actual, name, value) for name, value in cells)

    def value(self, expr, unit):
        return as_expr(expr).evaluate(place_in(unit, self.world, self.actual))


class Gaussian(NamedTuple):
    mean: float
    variance: float


class Outcome(NamedTuple):
    weight: float
    group: int  # of sampled units
    values: tuple


def outcomes(told, quantities, is_sampled=False):
    """For each row and each draw of the parameters, the weighted values of the quantities. Impossible is empty."""
    solve = _sampled if is_sampled else _enumerated
    return [[solve(told, told.evidence + row, draw, quantities) for draw in told.draws] for row in told.rows]


def _inputs(told, evidence, draw):
    """The parameters and covariates of each kind of unit. All kinds are equally likely."""
    supplied = {seen.name: seen.value for seen in evidence if seen.name == "c"}
    return [draw | supplied] if supplied or not told.training else [draw | {"c": c} for c in told.training["c"]]


def cells(inputs, evidence):
    """The cells in which the evidence can hold, with the normal quantities that it sets to 0. The caller may go on to
    draw from a cell, which splits it further."""
    routes = [()]
    for _ in range(MOST_CELLS):
        cell = Cell(inputs, routes.pop())
        if (zeros := _tested(cell, evidence)) is not None:
            yield cell, zeros
        routes += cell.other_routes
        if not routes:
            return
    raise TooHardError


def _tested(unit, evidence):
    zeros = []
    for seen in evidence:
        found = seen.event.evaluate(place_in(unit, seen.world, seen.actual))
        for test in found if isinstance(found, list) else [found]:
            if isinstance(test, Zero):
                zeros.append(test.quantity)
            elif test is ABSENT or not test:
                return None
    return zeros


def _enumerated(told, evidence, draw, quantities):
    by_order = {}
    for inputs in _inputs(told, evidence, draw):
        for cell, zeros in cells(inputs, evidence):
            known = Conditioned()
            if all(map(known.absorb, zeros)):
                values = tuple(known.law(told.value(quantity, cell)) for quantity in quantities)
                by_order.setdefault(len(known.basis), []).append((math.log(cell.chance) + known.log_density, values))
    if not by_order:
        return []
    found = by_order[min(by_order)]  # a point mass outranks a density
    top = max(log for log, _ in found)
    return [Outcome(math.exp(log - top), 0, values) for log, values in found]


class Conditioned:
    """Normal noise, given that some quantities are 0, which are kept orthonormal."""

    def __init__(self):
        self.basis, self.log_density = [], 0.0

    def _rest(self, quantity):
        for known in self.basis:
            quantity = quantity - known * quantity.covariance(known)
        return quantity

    def law(self, quantity):
        if not isinstance(quantity, Affine):
            return quantity
        rest = self._rest(quantity)
        return Gaussian(rest.constant, rest.covariance(rest))

    def absorb(self, quantity):
        rest = self._rest(quantity)
        spread = math.sqrt(rest.covariance(rest))
        if spread < 1e-9:
            return abs(rest.constant) < 1e-8
        self.basis.append(rest * (1 / spread))
        self.log_density -= (rest.constant / spread) ** 2 / 2 + math.log(spread)
        return True


@functools.cache
def _uniforms():
    return np.concatenate([qmc.Sobol(MOST_NOISES, rng=group).random(GROUP_SIZE) for group in range(GROUPS)]).tolist()


def _sampled(told, evidence, draw, quantities):
    kinds, columns, found = _inputs(told, evidence, draw), {}, []

    def column(key):
        if columns.setdefault(key, len(columns) + 1) >= MOST_NOISES:
            raise TooHardError
        return columns[key]

    measured = [seen for seen in evidence if isinstance(seen.value, float) and seen.name != "c"]
    tested = [seen for seen in evidence if not any(seen is one for one in measured)]
    for number, row in enumerate(_uniforms()):
        unit = Point(kinds[int(row[0] * len(kinds))], lambda key, row=row: row[column(key)])
        weight = math.prod(_measure(unit, seen) for seen in measured)
        if weight and _tested(unit, tested) is not None:
            found.append(Outcome(weight, number // GROUP_SIZE, tuple(told.value(one, unit) for one in quantities)))
    weights = np.array([outcome.weight for outcome in found])
    if not found or weights.sum() ** 2 < LEAST_EFFECTIVE * (weights**2).sum():
        raise TooHardError
    return found


def _measure(unit, seen):
    """Fix the noise of a drawn variable at its value, and give the density. Causes must be measured first."""
    law = seen.world.run(seen.world, unit).laws.get(seen.name)
    quantile, density = law.measure(seen.value) if law else (0.5, 0.0)
    unit.quantiles[seen.name], unit.runs = min(max(quantile, 1e-15), 1 - 1e-15), {}
    return density


def expectation(by_draw, function):
    """The mean of a function of the values, averaged over the draws, and its standard error. NaN if impossible."""
    if not all(by_draw):
        return math.nan, 0.0
    means, errors = [], []
    for found in by_draw:
        weights, groups = np.array([one.weight for one in found]), np.array([one.group for one in found])
        numbers, weights = np.array([function(*one.values) for one in found], float), weights / weights.sum()
        means.append(weights @ numbers)
        spread = np.bincount(groups, weights * (numbers - means[-1]))
        unseen = (1 + np.ptp(numbers)) * (weights @ weights) / 2  # what one more unit could change
        errors.append(math.hypot(*spread, unseen) if groups.any() else 0.0)
    return float(np.mean(means)), float(np.mean(errors))


def mean(value):
    return value.mean if isinstance(value, Gaussian) else value


def square(value):
    return value.mean**2 + value.variance if isinstance(value, Gaussian) else value**2


def above(value, level):
    if isinstance(value, Gaussian) and value.variance > 1e-18:
        return STANDARD.cdf((value.mean - level) / math.sqrt(value.variance))
    return mean(value) > level

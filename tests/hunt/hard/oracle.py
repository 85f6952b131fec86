"""Posterior means by nested quadrature over one or two causes. Nothing here uses butfor.

The other causes are solved for, or integrated out, by the problem's own structure: see `Case`.
"""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize.elementwise import find_root

from hunt.hard.convolution import Sum
from hunt.hard.laws import Branch, Flag, Law, evaluate
from hunt.hard.quadrature import COARSE, FINE, integrate, panels, points, rule

AGREEMENT = 1e-3  # of the two resolutions, in posterior standard deviations
FAR = 2.0**100


@dataclass(frozen=True)
class Case:
    """One of the exclusive ways in which the evidence can come about."""

    model: dict
    facts: dict  # from a name to its range (low, high), whose ends are equal for an exact value
    axes: tuple  # the variables to integrate over; formulas are linear in a second one, or in its square
    kinks: tuple = ()
    stretch: float = 1  # of the range of normal scores, for evidence that is more surprising than 8 deviations


@dataclass(frozen=True)
class Plus:
    """The distribution of a formula plus some independent variables."""

    formula: str
    terms: tuple
    laws: dict = field(default_factory=dict, compare=False)

    def law(self, resolution):
        if resolution not in self.laws:
            total, *others = self.terms
            for term in others:
                total = Law(Sum(total, term, resolution))
            self.laws[resolution] = replace(total, loc=f"{self.formula} + {total.loc}")
        return self.laws[resolution]


@dataclass(frozen=True)
class Truth:
    mean: float
    error: float
    deviation: float  # infinite if the variance is


class World(dict):
    """Values of variables, of which the defined ones are computed when they are first read."""

    def __init__(self, model, values):
        super().__init__(values)
        self.model = model

    def __missing__(self, name):
        if not isinstance(self.model.get(name), str):
            raise KeyError(name)
        self[name] = evaluate(self.model[name], self)
        return self[name]


class Counterfactual(World):
    """The world after an action. A sampled variable keeps its standardised residual, and so its quantile."""

    def __init__(self, actual, name, formula):
        super().__init__(actual.model, {name: evaluate(formula, actual)})
        self.actual = actual

    def __missing__(self, name):
        law = self.model[name]
        if isinstance(law, str):
            return super().__missing__(name)
        if isinstance(law, Flag):  # those that questions read have no parents
            return self.actual[name]
        (loc, scale), (new_loc, new_scale) = law.place(self.actual), law.place(self)
        return new_loc + new_scale / scale * (self.actual[name] - loc)


def unbranched(case):
    """The case split at its branch, if it has one: the distributions and the facts on each side."""
    for name, law in case.model.items():
        if isinstance(law, Branch):
            sides = [(1, 1), (0, 0)] if law.level is None else [(law.level, np.inf), (-np.inf, law.level)]
            return [
                (case.model | {name: side}, case.facts | {law.name: fact})
                for side, fact in zip((law.then, law.otherwise), sides, strict=True)
            ]
    return [(case.model, case.facts)]


class Integral:
    """The mass of one side of a case, then the quantities' second moments about their centres, then their first."""

    def __init__(self, case, laws, facts, questions, centres, resolution):
        self.case, self.facts, self.questions, self.centres = case, facts, questions, centres
        self.resolution, self.watched = resolution, 1 + len(questions)  # a first moment may cancel to nothing
        self.known = {name: low for name, (low, high) in facts.items() if low == high}
        self.laws = {name: law for name, law in laws.items() if name in facts or name in case.axes}
        self.outer, self.inner = (*case.axes, None, None)[:2]
        kinks = dict.fromkeys([*case.kinks, *(kink for question in questions for kink in question.kinks)])
        fronts = [(kink, 0.0) for kink in kinks]
        for name, law in self.laws.items():
            ends = [end for end in dict.fromkeys(facts.get(name, ())) if np.isfinite(end)]
            if name in case.axes:
                fronts += law.fronts(name)
            for end in ends:
                fronts += [(f"{name} - {end}", 0.0)] if name in case.axes or isinstance(law, str) else law.fronts(end)
        self.outer_fronts = [front for front in fronts if self.is_outer(front[0])]
        self.inner_fronts = [front for front in fronts if front not in self.outer_fronts]

    def world(self, *values):
        return World(self.case.model, self.known | dict(zip(self.case.axes, values, strict=False)))

    def is_outer(self, formula):
        try:
            evaluate(formula, self.world(np.float64(1)))
        except NameError:
            return False
        return True

    def limits(self, name, world):
        law, (low, high), reach = self.laws[name], self.facts.get(name, (-np.inf, np.inf)), self.resolution.reach
        score, (loc, scale) = self.resolution.score * self.case.stretch, law.place(world)
        ends = [loc + scale * np.clip(law.base.quantile(side * score), -reach, reach) for side in (-1, 1)]
        return np.maximum(ends[0], low), np.minimum(ends[1], high)

    def inner_marks(self, x):
        """Where each front crosses the inner axis, and its width there, as (points, marks)."""
        marks, worlds = [], [self.world(x, np.float64(y)) for y in (0, FAR, -FAR)]
        for gap, spread in self.inner_fronts:
            middle, above, below = (evaluate(gap, world) for world in worlds)
            is_even = np.all(above == below)
            slope = (above - middle) / FAR ** (1 + is_even)
            root = -middle / slope + 0 * x
            width = np.abs(evaluate(spread, self.world(x, root)) / slope) + 0 * x
            if is_even:  # the sign lets the two roots cross where they meet
                size = np.sqrt(np.abs(root))
                marks += [(side * np.sign(root) * size, np.sqrt(size**2 + width) - size) for side in (-1, 1)]
            else:
                marks.append((root, width))
        return np.transpose(marks, (1, 2, 0))

    def outer_gaps(self, x):
        """The outer fronts, and the distances between the inner marks, with their spreads, as (points, gaps)."""
        world = self.world(x)
        found = np.transpose([[evaluate(part, world) + 0 * x for part in one] for one in self.outer_fronts], (1, 2, 0))
        if not self.inner:
            return found
        centres, widths = self.inner_marks(x)
        i, j = np.triu_indices(centres.shape[1], 1)
        return np.concatenate([found, [centres[:, i] - centres[:, j], widths[:, i] + widths[:, j]]], axis=2)

    def outer_marks(self, low, high):
        law = self.laws[self.outer]
        loc, scale = law.place(self.world())
        own = np.transpose(law.base.marks) * scale + [[loc], [0]]
        grid = points(*panels(*own[:, None], low, high)[1:], rule(8)[0])[0]
        grid = np.unique(np.clip([*grid.ravel(), low, high, -1e-30, 1e-30], low, high))
        gaps = self.outer_gaps(grid)[0]
        at, which = np.nonzero(np.sign(gaps[:-1]) * np.sign(gaps[1:]) < 0)
        if not len(at):
            return own[:, None]

        def gap(x, which, part=0):
            return self.outer_gaps(x)[part][np.arange(len(x)), which.astype(int)]

        roots = find_root(gap, (grid[at], grid[at + 1]), args=(which,), maxiter=12, tolerances={"xrtol": 1e-14}).x
        step = 1e-4 * (grid[at + 1] - grid[at])
        widths = np.abs(gap(roots, which, 1) * step / (gap(roots + step, which) - gap(roots, which)))
        return np.hstack([own, [roots, widths]])[:, None]

    def moments(self, world, weight):
        for name, law in self.laws.items():
            low, high = self.facts.get(name, (0, 0))
            if isinstance(law, str):
                weight = weight * ((world[name] > low) & (world[name] < high))
            elif name in world:
                weight = weight * law.density(world, world[name])
            else:
                weight = weight * law.chance(world, low, high)
        found = np.empty((2 * self.watched - 1, *weight.shape))
        found[0] = np.fmax(weight, 0)
        for k, (question, centre) in enumerate(zip(self.questions, self.centres, strict=True)):
            value = evaluate(question.quantity, Counterfactual(world, *question.action) if question.action else world)
            value = np.where(found[0] > 0, value - centre, 0)
            np.multiply(found[0], value, out=found[self.watched + k])
            np.multiply(found[self.watched + k], value, out=found[1 + k])
        return found

    def along_outer(self, _, x, dx):
        if not self.inner:
            return self.moments(self.world(x), dx)
        flat = x.ravel()

        def along_inner(row, y, dy):
            return self.moments(self.world(flat[row, None], y), dy)

        low, high = self.limits(self.inner, self.world(flat))
        found = integrate(along_inner, *self.inner_marks(flat), low, high, self.resolution, dx.ravel(), self.watched)
        return found.reshape(-1, *x.shape) * dx

    def value(self):
        if not self.outer:
            return self.moments(self.world(), np.ones(1))[:, 0]
        low, high = self.limits(self.outer, self.world())
        if low >= high:
            return 0.0
        marks = self.outer_marks(low, high)
        return integrate(self.along_outer, *marks, low, high, self.resolution, watched=self.watched)[:, 0]


def moments(cases, questions, centres, resolution):
    """The mean and the variance of each quantity."""
    total = 0.0
    for case in cases:
        laws = {name: law.law(resolution) for name, law in case.model.items() if isinstance(law, Plus)}
        case = replace(case, model=case.model | laws)
        total += sum(Integral(case, *side, questions, centres, resolution).value() for side in unbranched(case))
    second, first = np.reshape(total[1:] / total[0], (2, -1))
    return centres + first, second - first**2


def truths(cases, questions, resolutions=(COARSE, FINE)):
    """A truth for each question. A second moment that still grows with the range of integration is infinite."""
    with np.errstate(all="ignore"):
        rough, rough_variance = moments(cases, questions, np.zeros(len(questions)), resolutions[0])
        mean, variance = moments(cases, questions, rough, resolutions[1])
        is_finite = np.abs(variance - rough_variance) <= 0.02 * variance + 1e-12 * mean**2
        deviation = np.where(is_finite, np.sqrt(np.maximum(variance, 0)), np.inf)
    return list(itertools.starmap(Truth, np.transpose([mean, np.abs(mean - rough), deviation]).tolist()))

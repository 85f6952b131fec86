"""The noise of one unit: a `Cell` of a partition that covers every unit, or a sampled `Point`."""

import functools
import itertools
import math
from statistics import NormalDist

import numpy as np

TRIANGLE = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
NEGLIGIBLE = 1e-12
STANDARD = NormalDist()


class Affine:
    """A constant plus a weighted sum of standard normal noises."""

    def __init__(self, constant, weights):
        self.constant, self.weights = constant, weights

    def __add__(self, other):
        if isinstance(other, np.ndarray):
            return NotImplemented
        if not isinstance(other, Affine):
            return Affine(self.constant + other, self.weights)
        weights = dict(self.weights)
        for key, weight in other.weights.items():
            weights[key] = weights.get(key, 0.0) + weight
        return Affine(self.constant + other.constant, weights)

    def __mul__(self, factor):
        if isinstance(factor, np.ndarray):
            return NotImplemented
        return Affine(self.constant * factor, {key: weight * factor for key, weight in self.weights.items()})

    def __sub__(self, other):
        return self + other * -1

    def __rsub__(self, other):
        return self * -1 + other

    def covariance(self, other):
        return sum(weight * other.weights.get(key, 0.0) for key, weight in self.weights.items())

    __radd__, __rmul__ = __add__, __mul__


class Unit:
    def __init__(self, inputs):
        self.inputs = inputs  # parameters and covariates
        self.runs = {}


class Cell(Unit):
    """All the units that no draw so far tells apart. A draw that would is a fork, and `route` says which way to go."""

    def __init__(self, inputs, route):
        super().__init__(inputs)
        self.route, self.taken, self.other_routes = route, [], []
        self.regions, self.chance = {}, 1.0

    def ordered(self, key, chances):
        return self._fork(key, stretches(self.regions.get(key, (0.0, 1.0)), tuple(chances)))

    def unordered(self, key, weights):
        return self._fork(key, wedges(self.regions.get(key, TRIANGLE), (*weights, 0)[:3]))

    def normal(self, key):
        return Affine(0.0, {key: 1.0})

    def _fork(self, key, options):
        way = 0
        if len(options) > 1:
            if len(self.taken) < len(self.route):
                way = self.route[len(self.taken)]
            else:
                self.other_routes += [(*self.taken, other) for other in range(1, len(options))]
            self.taken.append(way)
        position, self.regions[key], share = options[way]
        self.chance *= share
        return position


@functools.lru_cache(50_000)
def stretches(interval, chances):
    """The part of an interval of quantiles that gives each state, and its share of that interval."""
    low, high = interval
    edges = [min(max(edge, low), high) for edge in itertools.accumulate(chances, initial=0.0)]
    parts = enumerate(itertools.pairwise(edges))
    return [(position, (a, b), (b - a) / (high - low)) for position, (a, b) in parts if b - a > NEGLIGIBLE]


@functools.lru_cache(50_000)
def wedges(polygon, weights):
    """Gumbel-max is a race of exponential times, each over its weight. Three such times, over their sum, are uniform
    on a triangle, and the units that a state wins are a polygon in it."""
    found = []
    for winner in np.flatnonzero(weights).tolist():
        part = polygon
        for loser in {0, 1, 2} - {winner}:
            part = clipped(part, [corner[loser] * weights[winner] - corner[winner] * weights[loser] for corner in part])
        if area(part) > NEGLIGIBLE:
            found.append((winner, part, area(part) / area(polygon)))
    return found


def clipped(polygon, heights):
    """The part of a convex polygon in which a linear function, given at the corners, is not negative."""
    kept = []
    for at, (corner, height) in enumerate(zip(polygon, heights, strict=True)):
        last, before = polygon[at - 1], heights[at - 1]
        if before * height < 0:
            kept.append(tuple(a + (b - a) * before / (before - height) for a, b in zip(last, corner, strict=True)))
        if height >= 0:
            kept.append(corner)
    return tuple(kept)


def area(polygon):
    return abs(sum(polygon[at - 1][0] * y - polygon[at - 1][1] * x for at, (x, y, _) in enumerate(polygon)))


class Point(Unit):
    """One unit. `source` gives the uniform number of each key."""

    chance = 1.0

    def __init__(self, inputs, source):
        super().__init__(inputs)
        self.source, self.quantiles = source, {}

    def uniform(self, key):
        if key not in self.quantiles:
            self.quantiles[key] = self.source(key)
        return self.quantiles[key]

    def ordered(self, key, chances):
        quantile = self.uniform(key)
        return next(at for at, total in enumerate(itertools.accumulate(chances)) if quantile < total)

    def unordered(self, key, weights):
        speeds = [weight / -math.log(self.uniform((key, at))) for at, weight in enumerate(weights)]
        return speeds.index(max(speeds))

    def normal(self, key):
        return STANDARD.inv_cdf(self.uniform(key))

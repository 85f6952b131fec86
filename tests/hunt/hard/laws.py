"""Distributions as text for butfor, and as NumPy and SciPy functions for the oracle."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

SCORES = np.linspace(-10, 10, 2001)
NAMES = {"np": np, "max": lambda *values: functools.reduce(np.maximum, values)}


def student(x, k):
    return special.poch(k / 2, 0.5) / math.sqrt(k * math.pi) * (1 + x * x / k) ** (-(k + 1) / 2)


def lognormal(x, k):
    return np.exp(-0.5 * (np.log(x) / k) ** 2) / (x * k * math.sqrt(2 * math.pi))


# SciPy's distribution, butfor's arguments, and the density inside the support, which SciPy is slow to give.
FAMILIES = {
    "Normal": (stats.norm, "{loc}, {scale}", lambda x: np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)),
    "StudentT": (stats.t, "{k}, {loc}, {scale}", student),
    "Cauchy": (stats.cauchy, "{loc}, {scale}", lambda x: 1 / (math.pi * (1 + x * x))),
    "Laplace": (stats.laplace, "{loc}, {scale}", lambda x: 0.5 * np.exp(-np.abs(x))),
    "Logistic": (stats.logistic, "{loc}, {scale}", lambda x: 0.25 / np.cosh(x / 2) ** 2),
    "Gumbel": (stats.gumbel_r, "{loc}, {scale}", lambda x: np.exp(-x - np.exp(-x))),
    "LogNormal": (stats.lognorm, "math.log({scale}), {k}", lognormal),
    "HalfNormal": (stats.halfnorm, "{scale}", lambda x: np.exp(-0.5 * x * x) * math.sqrt(2 / math.pi)),
    "HalfCauchy": (stats.halfcauchy, "{scale}", lambda x: 2 / (math.pi * (1 + x * x))),
    "Exponential": (stats.expon, "1 / ({scale})", lambda x: np.exp(-x)),
    "Gamma": (stats.gamma, "{k}, 1 / ({scale})", lambda x, k: np.exp((k - 1) * np.log(x) - x - math.lgamma(k))),
    "Weibull": (stats.weibull_min, "{scale}, {k}", lambda x, k: k * np.exp((k - 1) * np.log(x) - x**k)),
    "Pareto": (stats.pareto, "{scale}, {k}", lambda x, k: k * x ** (-k - 1)),
    "Uniform": (stats.uniform, "0, {scale}", np.ones_like),
}


@functools.lru_cache(4096)
def compiled(text):
    return compile(text, "<formula>", "eval")


def evaluate(formula, world):
    """A number, or text in the variables of a world."""
    return eval(compiled(formula), NAMES, world) if isinstance(formula, str) else formula


class Standard:
    """A family at location 0 and scale 1."""

    def __init__(self, name, *shape):
        self.name, self.shape = name, shape
        self.scipy, self.arguments, self.density = FAMILIES[name]
        self.low, self.high = map(float, self.scipy.support(*shape))
        self.quantile = functools.cache(self.quantile)
        self.spread = (self.quantile(1) - self.quantile(-1)) / 2
        self.origin = self.low if self.low > -np.inf else self.quantile(0)  # where the density changes fastest
        self.marks = [(self.quantile(0), self.spread)] + [(self.high, 0.0)] * (self.high < np.inf)
        if self.low > -np.inf:  # a power or a log at the edge needs ever finer panels
            self.marks.append((self.low, self.quantile(-7) if shape and self.low == 0 else 0.0))

    def pdf(self, x):
        found = self.density(x, *self.shape)
        return found if self.low == -np.inf else np.where((x > self.low) & (x < self.high), found, 0.0)

    def cdf(self, x):
        return self.scipy.cdf(x, *self.shape)

    def sf(self, x):
        return self.scipy.sf(x, *self.shape)

    def quantile(self, score):
        return float((self.scipy.isf if score > 0 else self.scipy.ppf)(special.ndtr(-abs(score)), *self.shape))

    @functools.cached_property
    def quantiles(self):
        tail = special.ndtr(-np.abs(SCORES))
        return np.where(SCORES > 0, self.scipy.isf(tail, *self.shape), self.scipy.ppf(tail, *self.shape))


standard = functools.cache(Standard)


@dataclass(frozen=True)
class Law:
    """The distribution of loc + scale * base, where loc and scale are numbers or formulas."""

    base: Standard
    loc: float | str = 0
    scale: float | str = 1

    def __str__(self):
        arguments = self.base.arguments.format(k=next(iter(self.base.shape), None), loc=self.loc, scale=self.scale)
        return f"bf.{self.base.name}({arguments})"

    def place(self, world):
        return evaluate(self.loc, world), evaluate(self.scale, world)

    def times(self, factor):
        return replace(self, loc=self.loc * factor, scale=self.scale * factor)

    def draw(self, world, scores):
        loc, scale = self.place(world)
        return loc + scale * np.interp(scores, SCORES, self.base.quantiles)

    def density(self, world, value):
        loc, scale = self.place(world)
        return self.base.pdf(np.divide(value - loc, scale)) / scale

    def chance(self, world, low, high):
        loc, scale = self.place(world)
        start, stop = np.divide(low - loc, scale), np.divide(high - loc, scale)
        if high == np.inf:
            return self.base.sf(start)
        if low == -np.inf:
            return self.base.cdf(stop)
        start, stop = np.atleast_1d(start, stop)
        found, is_upper = np.empty(start.shape), start > self.base.marks[0][0]  # the smaller tail keeps its digits
        found[is_upper] = self.base.sf(start[is_upper]) - self.base.sf(stop[is_upper])
        found[~is_upper] = self.base.cdf(stop[~is_upper]) - self.base.cdf(start[~is_upper])
        return found

    def fronts(self, value):
        """Pairs of formulas: the chance of the value changes quickly where the first is within the second of 0."""
        return [
            (f"({self.loc}) + ({self.scale}) * {centre} - {value}", f"({self.scale}) * {width}")
            for centre, width in self.base.marks
        ]


@dataclass(frozen=True)
class Flag:
    """A Bernoulli variable, by its log odds."""

    logits: float | str

    def __str__(self):
        if isinstance(self.logits, str):
            return f"bf.Bernoulli(logits={self.logits})"
        return f"bf.Bernoulli({special.expit(self.logits):.12g})"

    def draw(self, world, scores):
        return 1.0 * (special.log_ndtr(-scores) - special.log_ndtr(scores) < evaluate(self.logits, world))

    def density(self, world, value):
        return special.expit((2 * value - 1) * evaluate(self.logits, world))

    def fronts(self, value):
        return [(self.logits, 1.0)]


@dataclass(frozen=True)
class Count:
    """A Poisson variable."""

    rate: str

    def __str__(self):
        return f"bf.Poisson({self.rate})"

    def draw(self, world, scores):
        """Roughly, by the square root's being nearly normal."""
        return np.round(np.maximum(np.sqrt(evaluate(self.rate, world)) + scores / 2, 0) ** 2)

    def density(self, world, value):
        rate = evaluate(self.rate, world)
        return np.exp(special.xlogy(value, rate) - rate - math.lgamma(value + 1))

    def fronts(self, value):
        return [(f"{self.rate} - {value}", math.sqrt(value + 1))]


@dataclass(frozen=True)
class Branch:
    """One distribution where a variable is above a level, and another elsewhere. A flag has no level."""

    name: str
    level: float | None
    then: Law
    otherwise: Law

    def holds(self, world):
        return world[self.name] > (self.level or 0)

    def place(self, world):
        sides = zip(self.then.place(world), self.otherwise.place(world), strict=True)
        return [np.where(self.holds(world), *pair) for pair in sides]

    def draw(self, world, scores):
        return np.where(self.holds(world), self.then.draw(world, scores), self.otherwise.draw(world, scores))

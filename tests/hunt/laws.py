"""The interpreter's laws. Each draws from a unit's noise as the manual says that it does."""

import itertools
import math

import numpy as np
from scipy import special

from hunt.noise import STANDARD


class Law:
    def __init__(self, *arguments):
        self.arguments = arguments

    def draw(self, unit, key, shape=(), noise=None):
        if not shape:
            return self.one(unit, key, noise, *self.arguments)
        rows = [[a[at] if isinstance(a, list) else a for a in self.arguments] for at in range(shape[0])]
        return np.array([self.one(unit, (key, at), noise, *row) for at, row in enumerate(rows)], object)


class Bernoulli(Law):
    def one(self, unit, key, noise, chance):
        return unit.ordered(key, (1 - chance, chance))


class Binomial(Law):
    def one(self, unit, key, noise, count, chance):
        chances = [math.comb(count, k) * chance**k * (1 - chance) ** (count - k) for k in range(count + 1)]
        return unit.ordered(key, chances)


class Poisson(Law):
    def one(self, unit, key, noise, rate):
        return unit.ordered(key, (math.exp(-rate) * rate**k / math.factorial(k) for k in itertools.count()))


class Choice(Law):
    def __init__(self, values, weights=None):
        self.weights = values if isinstance(values, dict) else dict(zip(values, weights, strict=True))
        self.arguments = ()

    def one(self, unit, key, noise):
        states, total = sorted(self.weights), sum(self.weights.values())
        has_labels = isinstance(states[0], str)
        if noise == "unordered" or (noise is None and has_labels):
            return states[unit.unordered(key, [self.weights[state] for state in states])]
        states = list(self.weights) if has_labels else states
        return states[unit.ordered(key, [self.weights[state] / total for state in states])]


class Categorical(Choice):
    def __init__(self, chances):
        super().__init__(range(3), chances)

    def one(self, unit, key, noise):
        return super().one(unit, key, noise or "unordered")


class Normal(Law):
    def one(self, unit, key, noise, loc, scale):
        return loc + scale * unit.normal(key)

    def measure(self, value):
        """The quantile of a value, and its density."""
        loc, scale = self.arguments
        return STANDARD.cdf((value - loc) / scale), STANDARD.pdf((value - loc) / scale) / scale


class MultivariateNormal(Law):
    def draw(self, unit, key, shape=(), noise=None):
        loc, covariance = self.arguments
        factor, white = np.linalg.cholesky(covariance).tolist(), [unit.normal((key, at)) for at in range(2)]
        return np.array([loc[at] + factor[at][0] * white[0] + factor[at][1] * white[1] for at in range(2)], object)


class LogNormal(Law):
    def one(self, unit, key, noise, loc, scale):
        return math.exp(loc + scale * unit.normal(key))

    def measure(self, value):
        if value <= 0:
            return 0.5, 0.0
        quantile, density = Normal(*self.arguments).measure(math.log(value))
        return quantile, density / value


class Gamma(Law):
    def one(self, unit, key, noise, shape, rate):
        return float(special.gammaincinv(shape, unit.uniform(key))) / rate

    def measure(self, value):
        shape, rate = self.arguments
        if value <= 0:
            return 0.5, 0.0
        density = rate**shape * value ** (shape - 1) * math.exp(-rate * value) / math.gamma(shape)
        return float(special.gammainc(shape, rate * value)), density


class Logistic(Law):
    def one(self, unit, key, noise, loc, scale):
        return loc + scale * float(special.logit(unit.uniform(key)))

    def measure(self, value):
        loc, scale = self.arguments
        quantile = float(special.expit((value - loc) / scale))
        return quantile, quantile * (1 - quantile) / scale


class Uniform(Law):
    def one(self, unit, key, noise, low, high):
        return low + (high - low) * unit.uniform(key)

    def measure(self, value):
        low, high = self.arguments
        return ((value - low) / (high - low), 1 / (high - low)) if low < value < high else (0.5, 0.0)

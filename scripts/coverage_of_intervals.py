"""How often the 95% interval of `from_graph(...).effect` covers the true average effect, on simulated tables.

python scripts/coverage_of_intervals.py [--tables 200] [--rows 500] [shape ...]
"""

import argparse

import numpy as np
from scipy.special import expit

import butfor as bf


def curved(random, x, w):
    t = random.random(len(x)) < expit(0.8 * x**2 - 1 + 0.5 * w)
    return t, lambda t, e: 2 * t + x**2 + np.sin(2 * x) + w + e


def faintly_curved(random, x, w):
    """The curve is plain in the treatment, and so faint in the outcome that shrinkage could lose it."""
    t = random.random(len(x)) < expit(1.5 * x**2 - 1.5)
    return t, lambda t, e: t + 0.12 * x**2 + x + e


def varied_effect(random, x, w):
    t = random.random(len(x)) < expit(np.abs(x) - 1 + 0.5 * w)
    return t, lambda t, e: t * (1 + 2 * w) + np.abs(x) + e


def unequal_variances(random, x, w):
    """Few are treated, and their noise is larger and heavy-tailed."""
    t = random.random(len(x)) < expit(0.4 * x**2 - 2)
    size = np.sqrt(4 / random.chisquare(4, len(x)))
    return t, lambda t, e: t + x**2 + (1 + 2 * t) * size * e


def skewed(random, x, w):
    t = random.random(len(x)) < expit(0.5 * x**2 - 0.5 + 0.5 * w)
    return t, lambda t, e: np.exp(0.4 * t + 0.5 * np.abs(x) + 0.3 * w + 0.6 * e)


def zeros(random, x, w):
    t, u = random.random(len(x)) < expit(0.5 * x**2 - 0.5), random.random(len(x))
    return t, lambda t, e: (u < expit(0.5 + 0.5 * t + 0.5 * w)) * np.exp(0.2 * t + 0.4 * np.abs(x) + 0.6 * e)


def counts(random, x, w):
    t = random.random(len(x)) < expit(0.5 * x**2 - 0.5)
    return t, lambda t, e: random.poisson(np.exp(0.4 * t + 0.5 * np.abs(x) + 0.3 * w + 0.6 * e))


def binary(random, x, w):
    t, u = random.random(len(x)) < expit(0.8 * x**2 - 1), random.random(len(x))
    return t, lambda t, e: u < expit(0.7 * t + 0.6 * x**2 + 0.5 * w - 2)


def gaps(random, x, w):
    """As `curved`, but the confounder is missing more often where the outcome is high."""
    return curved(random, x, w)


SHAPES = {
    shape.__name__: shape
    for shape in (curved, faintly_curved, varied_effect, unequal_variances, skewed, zeros, counts, binary, gaps)
}


def truth(shape):
    random = np.random.default_rng(0)
    x, w, e = random.normal(size=(3, 4_000_000))
    _, outcome = shape(random, x, w)
    return np.mean(outcome(1, e).astype(float) - outcome(0, e))


def answer(shape, rows, seed):
    random = np.random.default_rng([1, seed])
    x, w, e = random.normal(size=(3, rows))
    t, outcome = shape(random, x, w)
    y = outcome(t, e)
    if shape is gaps:
        x = np.where(random.random(rows) < expit(0.5 * y - 2.5), np.nan, x)
    # The treatment's own mechanism bears on the effect only by filling gaps.
    graph = "{x, w, t} -> y" + "; {x, w} -> t" * (shape is gaps)
    effect = bf.from_graph(graph, {"x": x, "w": w, "t": t, "y": y}, quiet=True, seed=seed).effect("t", "y")
    return float(effect), *effect.interval(0.95)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=", ".join(SHAPES))
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--rows", type=int, default=500)
    options = parser.parse_args()
    print(f"{'shape':18} {'truth':>7} {'bias':>7} {'spread':>7} {'claimed':>7} {'covered':>7}")
    for name in options.shapes:
        true = truth(SHAPES[name])
        value, low, high = np.array([answer(SHAPES[name], options.rows, seed) for seed in range(options.tables)]).T
        numbers = true, value.mean() - true, value.std(), np.mean(high - low) / 3.92
        print(
            f"{name:18}", *(f"{n:7.3f}" for n in numbers), f"{np.mean((low < true) & (true < high)):7.1%}", flush=True
        )


if __name__ == "__main__":
    main()

"""How often the 95% interval of `from_graph(...).effect` covers the truth, on simulated tables.

python scripts/coverage_of_intervals.py [--tables 400] [--rows 500] [shape ...]
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

import butfor as bf

Y = bf.variable("y")


class World(NamedTuple):
    """Causes of both `t` and `y`, who was treated, and each row's outcome at a value of the treatment."""

    causes: dict
    t: np.ndarray
    outcome: Callable
    event: Callable | None = None  # of the outcome, if the effect is on its probability
    missing: Callable | None = None  # each row's probability of lacking `x`, given its outcome
    among: str | None = None  # the cause that marks a subgroup, if the effect is theirs


def coin(random, probability):
    return (random.random(np.shape(probability)) < probability).astype(int)


def curved(random, x, w, e):
    t = coin(random, expit(0.8 * x**2 - 1 + 0.5 * w))
    return World({"x": x, "w": w}, t, lambda t: 2 * t + x**2 + np.sin(2 * x) + w + e)


def faintly_curved(random, x, w, e):
    """The curve is plain in the treatment, and so faint in the outcome that shrinkage could lose it."""
    return World({"x": x, "w": w}, coin(random, expit(1.5 * x**2 - 1.5)), lambda t: t + 0.12 * x**2 + x + e)


def varied_effect(random, x, w, e):
    t = coin(random, expit(np.abs(x) - 1 + 0.5 * w))
    return World({"x": x, "w": w}, t, lambda t: t * (1 + 2 * w) + np.abs(x) + e)


def unequal_variances(random, x, w, e):
    """Few are treated, and their noise is larger and heavy-tailed."""
    t, size = coin(random, expit(0.4 * x**2 - 2)), np.sqrt(4 / random.chisquare(4, len(x)))
    return World({"x": x, "w": w}, t, lambda t: t + x**2 + (1 + 2 * t) * size * e)


def skewed(random, x, w, e):
    t = coin(random, expit(0.5 * x**2 - 0.5 + 0.5 * w))
    return World({"x": x, "w": w}, t, lambda t: np.exp(0.4 * t + 0.5 * np.abs(x) + 0.3 * w + 0.6 * e))


def zeros(random, x, w, e):
    t, u = coin(random, expit(0.5 * x**2 - 0.5)), random.random(len(x))
    amount = np.exp(0.4 * np.abs(x) + 0.6 * e)
    return World({"x": x, "w": w}, t, lambda t: (u < expit(0.5 + 0.5 * t + 0.5 * w)) * np.exp(0.2 * t) * amount)


def counts(random, x, w, e):
    t, rate = coin(random, expit(0.5 * x**2 - 0.5)), np.exp(0.5 * np.abs(x) + 0.3 * w + 0.6 * e)
    return World({"x": x, "w": w}, t, lambda t: random.poisson(np.exp(0.4 * t) * rate))


def binary(random, x, w, e):
    t, u = coin(random, expit(0.8 * x**2 - 1)), random.random(len(x))
    return World({"x": x, "w": w}, t, lambda t: u < expit(0.7 * t + 0.6 * x**2 + 0.5 * w - 2))


def gaps(random, x, w, e):
    """As `curved`, but the confounder is missing more often where the outcome is high."""
    return curved(random, x, w, e)._replace(missing=lambda y: expit(0.5 * y - 2.5))


def skewed_gaps(random, x, w, e):
    t = coin(random, expit(x))
    return World({"x": np.exp(x)}, t, lambda t: t + 2 * x + e, missing=lambda y: np.full(len(y), 0.3))


def threshold(random, x, w, e):
    """The confounder is a body mass index over 30, and the columns are weight and height."""
    weight, height = 80 + 15 * x, 1.7 + 0.1 * w
    is_obese = weight / height**2 > 30
    return World({"x": weight, "w": height}, coin(random, 0.2 + 0.6 * is_obese), lambda t: t + 3 * is_obese + e)


def product_of_three(random, x, w, e):
    v = random.normal(size=len(x))
    return World({"x": x, "w": w, "v": v}, coin(random, expit(x * w * v)), lambda t: t + x * w * v + e)


def codes(random, x, w, e):
    """Each 20 rows share a store, whose number says nothing of its level."""
    store = np.arange(len(x)) // 20
    return World({"x": 1001 + store}, coin(random, expit(x[store])), lambda t: t + x[store] + e)


def responders(random, x, w, e):
    """Three in ten respond strongly, and the rest not at all."""
    responds = coin(random, np.full(len(x), 0.3))
    return World({"x": x}, coin(random, expit(x / 2)), lambda t: x / 2 + e - 3 * t * responds, event=lambda y: y < 0)


def heap_at_zero(random, x, w, e):
    t, visits = coin(random, expit(x / 2)), coin(random, expit(0.4 + x / 2))
    return World({"x": x}, t, lambda t: visits * random.poisson(4 + 2 * t + 0 * x), event=lambda y: y == 0)


def minority(random, x, w, e):
    """The effect in the one in ten who alone have none."""
    g, t = coin(random, np.full(len(x), 0.1)), coin(random, expit(x / 2))
    return World({"x": x, "w": w, "g": g}, t, lambda t: x / 2 + 0.6 * t * (1 - g) + e, among="g")


_OF_MEANS = curved, faintly_curved, varied_effect, unequal_variances, skewed, zeros, counts, binary
_OTHERS = threshold, product_of_three, codes, responders, heap_at_zero, minority, gaps, skewed_gaps
SHAPES = {shape.__name__: shape for shape in (*_OF_MEANS, *_OTHERS)}


def truth(shape):
    random = np.random.default_rng(0)
    world = shape(random, *random.normal(size=(3, 4_000_000)))
    before, after = ((world.event or np.asarray)(world.outcome(t)).astype(float) for t in (0, 1))
    return np.mean(after - before, where=world.causes[world.among] == 1 if world.among else True)


def answer(shape, rows, seed):
    random = np.random.default_rng([1, seed])
    world = shape(random, *random.normal(size=(3, rows)))
    frame = world.causes | {"t": world.t, "y": world.outcome(world.t)}
    if world.missing:
        frame["x"] = np.where(coin(random, world.missing(frame["y"])), np.nan, frame["x"])
    with threadpool_limits(1):
        fitted = bf.from_graph(f"{{{' '.join(world.causes)}}} -> {{t y}}; t -> y", frame, quiet=True, seed=seed)
        effect = fitted.effect("t", world.event(Y) if world.event else Y, by=world.among)
    effect = effect[1] if world.among else effect
    return float(effect), *effect.interval(0.95)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=", ".join(SHAPES))
    parser.add_argument("--tables", type=int, default=400)
    parser.add_argument("--rows", type=int, default=500)
    options = parser.parse_args()
    print(f"{'shape':18} {'truth':>7} {'bias':>7} {'spread':>7} {'claimed':>7} {'covered':>7}")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name in options.shapes:
            true, answers = (
                truth(SHAPES[name]),
                pool.map(partial(answer, SHAPES[name], options.rows), range(options.tables)),
            )
            value, low, high = np.array(list(answers)).T
            numbers = true, value.mean() - true, value.std(), np.mean(high - low) / 3.92
            covered = np.mean((low < true) & (true < high))
            print(f"{name:18}", *(f"{n:7.3f}" for n in numbers), f"{covered:7.1%}", flush=True)


if __name__ == "__main__":
    main()

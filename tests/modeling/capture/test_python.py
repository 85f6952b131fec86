"""Kinds of Python that the random programs do not reach. Each function is its own oracle."""

import collections
import dataclasses
import functools
import itertools
import math
import random
import typing

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

import butfor as bf


@dataclasses.dataclass(order=True)
class Point:
    across: int
    up: int = 1

    def __post_init__(self):
        self.far = 5 if self.across > 1 else 0


class Pair(typing.NamedTuple):
    first: int
    second: int


class Level:
    def __init__(self, height):
        self.__height = height

    @property
    def marks(self):
        return (self.__height > 0) + (self.__height > 1)

    @staticmethod
    def capped(height):
        return min(height, 2)

    def __call__(self, other):
        return other if self.marks else -other

    def __radd__(self, other):
        return other + self.marks

    def __neg__(self):
        return -1 if self.marks else 1

    def __bool__(self):
        return self.marks == 1

    def __contains__(self, other):
        return self.marks == other

    def __getitem__(self, key):
        return key if self.marks else 9

    def __iter__(self):
        yield self.marks


class Raised(Level):
    def __init__(self, height):
        super().__init__(height + 1 if height else 0)


def doubled(function):
    @functools.wraps(function)
    def wrapper(k):
        return 2 * function(k) if k else -1

    return wrapper


@doubled
def decorated(k):
    return 1 if k > 1 else k + 4


@functools.cache
def cached(k):
    return 3 if k > 1 else 0


def multiples(k):
    for i in range(3):
        yield i * k if k > 1 else i


def generator_in_a_branch(k):
    total = 0
    if k:
        for value in multiples(k):
            total += value
    return total


def loop_with_else(k):
    for i in range(2):
        if i == k:
            break
    else:
        return -1
    return i


def countdown(k):
    steps = 0
    while k > 0:
        k -= 1
        steps += 2
    else:
        steps += 1
    return steps


def accumulated_array(k):
    total = np.zeros(2)
    total += k
    return total[1]


def with_finally(k):
    try:
        k = k if k > 1 else 7
    finally:
        k += 1
    return k


def with_assert(k):
    assert k >= 0, f"{k} is negative"  # pytest rewrites this, so the code differs from its source
    return k if k % 2 else -k


FUNCTIONS = {
    "dataclass": lambda k: Point(k).far,
    "dataclass order": lambda k: (Point(k) < Point(2)) + (Point(k) == Point(1)),
    "named tuple": lambda k: (Pair(k, 1) if k > 1 else Pair(5, k)).first,
    "property": lambda k: Level(k).marks,
    "super": lambda k: Raised(k).marks,
    "static method": lambda k: Level.capped(k),
    "special methods": lambda k: Level(k)(2) + (10 + Level(k)) + -Level(k) + Level(k)[3] + sum(Level(k)),
    "truth and membership of an object": lambda k: (3 if Level(k) else 0) + (k in Level(k)),
    "decorator": decorated,
    "cache": cached,
    "partial": functools.partial(lambda low, k: low if k < low else k, 2),
    "generator": lambda k: sum(multiples(k)),
    "generator in a branch": generator_in_a_branch,
    "for with else": loop_with_else,
    "while with else": countdown,
    "array accumulated in place": accumulated_array,
    "finally": with_finally,
    "assert": with_assert,
    "reduce": lambda k: functools.reduce(lambda a, b: a + b, [k > 0, k > 1]),
    "accumulate": lambda k: list(itertools.accumulate([k > 0, k > 1]))[-1],
    "map and filter": lambda k: sum(map(abs, [k - 2, 1])) + sum(filter(lambda i: i > k, [1, 2, 3])),
    "enumerate of random length": lambda k: sum(at * i for at, i in enumerate(i for i in range(4) if i != k)),
    "membership": lambda k: (2 in {"a": k}.values()) + (2 in (k + i for i in range(2))) + (k in {0: 1, 3: 1}),
    "dict equality": lambda k: {"a": k} == {"a": 1},
    "default dict": lambda k: collections.defaultdict(int, {1: 4})[k] + collections.Counter([2, 2])[k],
    "whole-number functions": lambda k: math.factorial(k) + math.comb(3, k) + round(5 * k + 10, -1) + (1 << k),
    "types": lambda k: (type(k) is int) + isinstance(k / 2, float) + (k / 2).is_integer(),
    "text": lambda k: len(str(5 * k)) + len(f"{k:>3}"),
    "array update": lambda k: jnp.zeros(4).at[k].set(1.0)[1],
    "NumPy and SciPy": lambda k: np.sum([k > 0, k > 1]) + scipy.special.expit(k * 1.0),
    "JAX control flow": lambda k: jax.lax.cond(k > 1, lambda: 1.0, lambda: 2.0),
    "seeded generators": lambda k: k + np.random.default_rng(0).normal() + random.Random(1).random(),
    "seeded SciPy draw": lambda k: k + scipy.stats.norm.rvs(random_state=3),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_function_gives_what_python_gives(function):
    draws = bf.model(lambda: bf.define("result", function(bf.sample("k", bf.Choice(range(4)))))).draw(60)
    assert set(draws["k"]) == {0, 1, 2, 3}
    assert draws["result"] == pytest.approx([float(function(k)) for k in draws["k"].tolist()], rel=1e-12)

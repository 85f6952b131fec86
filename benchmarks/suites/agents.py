"""Small exact models and nested agents, beside memo, which computes in single precision."""

import importlib
import math
from pathlib import Path

import numpy as np

from benchmarks.rows import Ratio, Row, Suite

SIZE, DEPTH = 100, 5
LEXICON = np.maximum(np.random.default_rng(0).random((SIZE, SIZE)) < 0.2, np.eye(SIZE))  # by word and thing


# memo's syntax needs Python 3.12 and is not for linters, so its models are kept as text.
RESTAURANTS = """
from jax.scipy.stats.norm import pdf
Quality, Popularity = jnp.linspace(-2, 2, 301), jnp.linspace(-4, 4, 301)

@memo
def ask(cut):
    diner: thinks[
        town: chooses(food in Quality, wpp=pdf(food, 0, 0.4)),
        town: chooses(place in Quality, wpp=pdf(place, 0, 0.4)),
        town: chooses(popularity in Popularity, wpp=pdf(popularity, food + place, 0.4)),
    ]
    diner: observes_that[town.popularity > cut]
    return diner[(E[town.food * town.place] - E[town.food] * E[town.place]) / Var[town.food]]
"""
LINKS = "".join(
    f"        world: chooses(x{n + 1} in Bit, wpp=0.95 if x{n + 1} == x{n} else 0.05),\n" for n in range(25)
)
CHAIN = f"""
Bit = jnp.arange(2)

@memo
def ask(odds):
    observer: thinks[
        world: chooses(x0 in Bit, wpp=odds if x0 == 1 else 1),
{LINKS}    ]
    observer: observes_that[world.x25 == 1]
    return observer[Pr[world.x12 == 1]]
"""
FORK = """
Bit = [0, 1]

@memo
def ask(odds):
    observer: thinks[
        world: chooses(z in Bit, wpp=odds if z == 1 else 1),
        world: chooses(a in Bit, wpp=0.5 if z == 1 else (0.9 if a == 1 else 0.1)),
        world: chooses(b in Bit, wpp=(0.1 if b == 1 else 0.9) if z == 1 else (0.7 if b == 1 else 0.3)),
    ]
    observer: observes_that[world.b == 1]
    return observer[Pr[world.a == 1]]
"""
TALK = """
from benchmarks.suites.agents import DEPTH, LEXICON

W = T = jnp.arange(len(LEXICON))
lexicon = jnp.asarray(LEXICON)
true = jax.jit(lambda w, t: lexicon[w, t])

@memo
def hear[w: W, t: T](beta, level):
    listener: thinks[
        speaker: given(t in T, wpp=1),
        speaker: chooses(w in W, wpp=true(w, t) * (1 if level == 0 else exp(beta * hear[w, t](beta, level - 1)))),
    ]
    listener: observes[speaker.w] is w
    listener: knows(t)
    return listener[Pr[speaker.t == t]]

def ask(rationality):
    return hear(rationality, DEPTH)
"""


def restaurants(bf):
    def bell(edge, centre):
        grid = np.linspace(-edge, edge, 301)
        return bf.Choice(grid, weights=lambda value: math.exp(-0.5 * ((value - centre) / 0.4) ** 2))

    @bf.model
    def town():
        food, location = bf.sample("food", bell(2, 0)), bf.sample("location", bell(2, 0))
        bf.sample("popularity", bell(4, food + location))

    return lambda cut: town.given(bf.variable("popularity") > cut).table("food", "location").correlation()


def chain(bf):
    @bf.model
    def bits():
        bit = bf.sample("x0", bf.Bernoulli(0.5))
        for number in range(1, 26):
            bit = bf.sample(f"x{number}", bf.Bernoulli(0.95 if bit else 0.05))

    return lambda odds: bits.given(bf.likelihood("x0", {1: odds, 0: 1}), x25=1).prob("x12").value


def fork(bf):
    @bf.model
    def coins():
        z = bf.sample("z", bf.Bernoulli(0.5))
        bf.sample("a", bf.Bernoulli(0.5 if z else 0.9))
        bf.sample("b", bf.Bernoulli(0.1 if z else 0.7))

    return lambda odds: coins.given(bf.likelihood("z", {1: odds, 0: 1}), b=1).prob("a").value


def talk(bf):
    @bf.model
    def level_of(level):
        rationality = bf.covariate("rationality")
        thing = bf.sample("thing", bf.Choice(range(SIZE)))
        belief = level_of(level - 1).do(rationality=rationality).table("thing", by="word")[thing, :] if level else 0
        bf.sample("word", bf.Choice(range(SIZE), LEXICON.T[thing] * np.exp(rationality * belief)))

    return lambda rationality: level_of(DEPTH).do(rationality=rationality).table("thing", by="word").values.T


def middle_of_chain(odds):
    before, after = (1 + 0.9**12) / 2, (1 + 0.9**13) / 2
    one, zero = (odds * before + 1 - before) * after, (odds * (1 - before) + before) * (1 - after)
    return one / (one + zero)


def listener_by_hand(rationality):
    listener = np.zeros((SIZE, SIZE))
    for _ in range(DEPTH + 1):
        speaker = LEXICON * np.exp(rationality * listener)
        speaker /= speaker.sum(axis=0)
        listener = speaker / speaker.sum(axis=1, keepdims=True)
    return listener


MODELS = {  # butfor's, memo's, and the answer where it has a simple form
    "restaurants": (restaurants, RESTAURANTS, None),
    "chain": (chain, CHAIN, middle_of_chain),
    "fork": (fork, FORK, lambda odds: (0.05 * odds + 0.63) / (0.1 * odds + 0.7)),
    "talk": (talk, TALK, listener_by_hand),
}


def with_butfor(clock, name):
    import butfor as bf

    if name in ("chain", "fork"):
        bf.Bernoulli, bf.model, bf.sample  # noqa: B018 (each name is imported when it is first used)
    asking(clock, name, lambda: MODELS[name][0](bf), tolerance=1e-10)


def with_memo(clock, name):
    importlib.import_module("memo")
    Path("memo_model.py").write_text("import jax, jax.numpy as jnp\nfrom memo import memo\n" + MODELS[name][1])
    importlib.invalidate_caches()
    # Its sum of 2^26 numbers keeps three digits.
    asking(clock, name, lambda: importlib.import_module("memo_model").ask, 5e-3 if name == "chain" else 1e-5)


def asking(clock, name, define, tolerance):
    """The first call includes defining the model."""
    ask, known = None, MODELS[name][2]
    cuts = (clock.random.permutation(60) + 0.5) * 8 / 300  # between points, where precision cannot matter
    for turn in clock:
        value = clock.random.uniform(0.5, 3) if known else float(cuts[turn])
        with clock:
            ask = ask or define()
            answer = np.asarray(ask(value))
        if known:
            assert np.abs(answer - known(value)).max() < tolerance
        else:
            clock.record(answer=answer)


def beside_memo(name, work, goal, **options):
    return Row(f"agents.{name}", work, with_butfor, (name,), {"memo": with_memo}, [goal], figure=goal.figure, **options)


SUITE = Suite(
    "Small exact models and agents",
    [
        beside_memo("restaurants", "three variables on 301 points", Ratio("warm", 2), tolerance=2e-4, calls=20),
        beside_memo("talk", "a speaker and a listener, 100 by 100, five deep", Ratio("warm", 2), calls=200),
        beside_memo("chain", "a chain of 26 bits", Ratio("warm", 100), calls=50),
        beside_memo("fork", "the first answer of a small model, after import", Ratio("first", 1), calls=50),
    ],
)

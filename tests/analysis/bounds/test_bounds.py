import functools
import itertools
import json
import math

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import expit
from scipy.stats import binom, norm

import butfor as bf

x, y, z, m = bf.variables("x y z m")
HELPS = (y.do(x=1) == 1) & (y.do(x=0) == 0)


def network(**tables):
    """Each variable is 0 or 1, and is given as its parents and its chances of 1."""

    def rows(parents, chances):
        keys = itertools.product((0, 1), repeat=len(parents))
        return {key: {0: 1 - chance, 1: chance} for key, chance in zip(keys, chances, strict=True)}

    return bf.from_tables(
        {
            name: (list(parents), rows(parents, p)) if parents else rows("", p)[()]
            for name, (parents, p) in tables.items()
        }
    )


def ends(bounds):
    return [bounds.low.value, bounds.high.value]


@bf.model
def pill(without=0.4, taken=0.7):
    x = bf.sample("x", bf.Bernoulli(0.5))
    bf.sample("y", bf.Bernoulli(taken if x else without))


def test_would_it_have_failed_without():
    found = pill.given(x=1, y=1).do(x=0).bounds(y == 0)
    assert ends(found) == pytest.approx([3 / 7, 6 / 7]) and found.estimate.value == pytest.approx(3 / 7)
    assert found.sharp and found.coupled == ("y",) and found.low.exact and 0.5 in found and 0.9 not in found
    assert json.loads(json.dumps(found.to_dict()))["high"]["value"] == pytest.approx(6 / 7)


@pytest.mark.parametrize(("p", "q"), [(0.4, 0.7), (0.7, 0.2), (1e-12, 3e-12), (1e-12, 0.5), (0.0, 0.3)])
def test_the_probabilities_of_causation_have_tian_and_pearls_bounds(p, q):
    found = pill(p, q).causation("x", y == 1)
    both = np.array([max(0, q - p), min(q, 1 - p)])
    assert ends(found.both) == pytest.approx(both, rel=1e-7, abs=0)
    assert ends(found.necessity) == pytest.approx(both / q, rel=1e-7, abs=0)
    assert ends(found.sufficiency) == pytest.approx(both / (1 - p), rel=1e-7, abs=0)


def test_equal_laws_need_not_give_equal_responses():
    assert ends(network(x=("", [0.5]), y=("x", [0.5, 0.5])).bounds(HELPS)) == pytest.approx([0, 0.5])


def test_what_no_coupling_moves_is_a_point():
    @bf.model
    def line():
        x = bf.sample("x", bf.Normal(0, 1))
        bf.sample("y", bf.Normal(2 * x, 1))

    found = line.bounds(y.do(x=1) - y.do(x=0))
    assert found.low.value == found.high.value == pytest.approx(2) and found.sharp and not found.coupled
    with pytest.raises(bf.ButforError, match="coupling of 'y', which is not finite"):
        line.bounds(y.do(x=1) > y.do(x=0))
    with pytest.raises(bf.ButforError, match="new mechanism"):
        line.given(x=1, y=1).do(y=bf.mechanism(lambda x: bf.Normal(x, 2), x)).bounds(y)


def test_noise_in_time_is_refused_only_where_its_law_changes():
    @bf.model
    def walk(bias):
        x = bf.sample("x", bf.Bernoulli(0.5))

        def step(t, state):
            return {"k": state["k"] + x + bf.sample("e", bf.Bernoulli(0.2 + bias * x if bias else 0.2))}

        bf.define("y", int(bf.steps("walk", step, initial={"k": 0}, length=2)["k"][-1] >= 2))

    assert ends(walk(0).bounds(HELPS)) == pytest.approx([0.96, 0.96])
    assert ends(walk(0.5).bounds(y.do(x=1) - y.do(x=0))) == pytest.approx([0.96, 0.96])
    with pytest.raises(bf.ButforError, match=r"'walk\.e', which is drawn at each step"):
        walk(0.5).bounds(HELPS)


def test_three_responses_cannot_all_differ():
    model = bf.from_tables({"x": {0: 0.2, 1: 0.3, 2: 0.5}, "y": (["x"], {at: {0: 0.5, 1: 0.5} for at in range(3)})})
    assert ends(model.bounds(y.do(x=x + 0) != y.do(x=(x + 1) % 3))) == pytest.approx([0, 0.8])


def test_labels_and_counts():
    @bf.model
    def several():
        x = bf.sample("x", bf.Choice(["off", "on"]))
        bf.sample("y", bf.Choice(list("abc"), weights=[5, 3, 2] if x == "off" else [2, 3, 5]))
        bf.sample("m", bf.Binomial(3, 0.6 if x == "on" else 0.3))

    found = several.given(x="off", y="a").do(x="on").bounds(y == "a")
    assert ends(found) == pytest.approx([0, 0.4])
    overlap = np.minimum(binom.pmf(range(4), 3, 0.3), binom.pmf(range(4), 3, 0.6)).sum()
    assert ends(several.bounds(m.do(x="on") == m.do(x="off"))) == pytest.approx([0, overlap])
    assert ends(several.causation("x", y == "c", ("off", "on")).both) == pytest.approx([0.3, 0.5])


def test_a_continuous_confounder():
    @bf.model
    def clinic():
        z = bf.sample("z", bf.Normal(0, 1))
        x = bf.sample("x", bf.Bernoulli(logits=z))
        bf.sample("y", bf.Bernoulli(logits=x * (1 + z) - z))

    def integral(function):
        return quad(lambda z: norm.pdf(z) * function(expit(z), expit(-z), expit(1)), -9, 9, points=[-1, 1])[0]

    found = clinic.causation("x", y)
    for at, extreme in enumerate([lambda p, q: max(0, q - p), lambda p, q: min(q, 1 - p)]):
        both = integral(lambda _, p, q, extreme=extreme: extreme(p, q))
        treated = integral(lambda t, p, q, extreme=extreme: t * extreme(p, q)) / integral(lambda t, p, q: t * q)
        spared = integral(lambda t, p, q, f=extreme: (1 - t) * f(p, q)) / integral(lambda t, p, q: (1 - t) * (1 - p))
        for part, expected in [(found.both, both), (found.necessity, treated), (found.sufficiency, spared)]:
            end = tuple(part)[at]
            assert part.sharp and end.value == pytest.approx(expected, abs=4 * end.stderr) and 0 < end.stderr < 0.003
    assert ends(clinic.given(z=0.5).bounds(HELPS)) == pytest.approx([expit(1) - expit(-0.5), expit(0.5)])


def test_an_absent_parent_does_not_tell_copies_apart():
    @bf.model
    def branch():
        x, z = (bf.sample(name, bf.Bernoulli(0.5)) for name in "xz")
        chance = 0.2 + 0.5 * bf.sample("m", bf.Bernoulli(0.2 + 0.6 * x)) if z else 0.5
        bf.sample("y", bf.Bernoulli(chance))

    assert ends(branch.given(z=0).bounds(HELPS)) == [0, 0]


def test_a_probability_about_no_unit_is_none():
    found = pill.given(x=1).causation("x", y)
    assert found.sufficiency is None and "no such unit" in str(found) and found.to_dict()["sufficiency"] is None


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: pill.causation("x", y, (1, 1)), "not two values"),
        (lambda: pill.causation("x", y, (0, 2)), "not a state"),
        (lambda: pill.causation(x + 1, y), "not a variable"),
        (lambda: pill.causation("xx", y), "Did you mean"),
        (lambda: pill.given(x=1, y=1).given(x=0).bounds(HELPS), "impossible"),
        (lambda: pill.bounds(y.do(x=1) * y.do(x=0) * y, method="sample"), "linear program"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(bf.ButforError, match=message):
        ask()


def corners(chances):
    """The response functions of a 0/1 variable, and every corner of the set of laws over them."""
    functions = np.array(list(itertools.product((0, 1), repeat=len(chances))))
    margins = np.vstack([np.ones(len(functions)), functions.T])
    bases = np.array(list(itertools.combinations(range(len(functions)), len(margins))))
    squares = margins[:, bases].transpose(1, 0, 2)
    regular = np.abs(np.linalg.det(squares)) > 0.5
    laws = np.zeros((regular.sum(), len(functions)))
    np.put_along_axis(laws, bases[regular], np.linalg.solve(squares[regular], [1, *chances]), axis=1)
    return functions, laws[(laws > -1e-12).all(axis=1)]


def by_corners(tables, seen, value):
    """A ratio of multilinear functions has its extremes at corners."""
    functions, laws = zip(*(corners(chances) for _, chances in tables.values()), strict=True)
    terms = np.zeros((*map(len, functions), 2))
    for cell in np.ndindex(terms.shape[:-1]):

        def world(cell=cell, **forced):
            values = {}
            for (name, (parents, _)), own, at in zip(tables.items(), functions, cell, strict=True):
                setting = functools.reduce(lambda total, parent: 2 * total + values[parent], parents, 0)
                values[name] = forced.get(name, own[at, setting])
            return values

        terms[cell] = seen(world) * np.array([value(world), 1])
    for law in laws:
        terms = np.tensordot(terms, law, (0, 1))
    means = terms[0][terms[1] > 1e-12] / terms[1][terms[1] > 1e-12]
    return [means.min(), means.max()]


QUESTIONS = [
    (lambda model: model.bounds(HELPS), lambda w: 1, lambda w: w(x=1)["y"] > w(x=0)["y"]),
    (
        lambda model: model.given(x=1, y=1).do(x=0).bounds(y),
        lambda w: w()["x"] * w()["y"],
        lambda w: w(x=0)["y"],
    ),
    (
        lambda model: model.given(y=1).do(x=0).given((y == 0) | z).do(x=1).bounds(3 * y - m),
        lambda w: w()["y"] * (w(x=0)["y"] == 0 or w()["z"]),
        lambda w: 3 * w(x=1)["y"] - w(x=1)["m"],
    ),
    (
        lambda model: model.given(y.do(x=1) != y.do(x=0)).bounds(y.do(x=1, m=m.do(x=0))),
        lambda w: w(x=1)["y"] != w(x=0)["y"],
        lambda w: w(x=1, m=w(x=0)["m"])["y"],
    ),
]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("parents", [("z", "xz"), ("z", "xm"), ("x", "m"), ("x", "xm"), ("x", "zm")], ids=str)
def test_random_models_against_every_corner(parents, seed):
    rng = np.random.default_rng(seed)
    graph = {"z": "", "x": "z", "m": parents[0], "y": parents[1]}
    tables = {name: (own, rng.uniform(0.05, 0.95, 2 ** len(own)).tolist()) for name, own in graph.items()}
    ask, seen, value = QUESTIONS[seed % len(QUESTIONS)]
    found, (low, high) = ask(network(**tables)), by_corners(tables, seen, value)
    assert found.low <= low + 1e-9 and high - 1e-9 <= found.high and found.estimate in found
    assert found.sharp or len(found.coupled) > 1
    if found.sharp:
        assert ends(found) == pytest.approx([low, high], abs=1e-9)


def test_a_chain_is_sharp_and_a_long_one_is_refused():
    def chain(length):
        names = ["x", *"abcdefghijklmnopqrst"[: length - 1], "y"]
        return network(x=("", [0.5]), **{b: (a, [0.1, 0.9]) for a, b in itertools.pairwise(names)})

    found = chain(4).bounds(HELPS)
    assert found.sharp and ends(found) == pytest.approx([math.pow(0.8, 4), (1 + 0.8**4) / 2])
    with pytest.raises(bf.ButforError, match="too many ways"):
        chain(20).bounds(HELPS)

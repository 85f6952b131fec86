"""Questions about finite networks, against their whole joint table."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from inference.exact.joint import Joint

import butfor as bf
from butfor.inference.exact import elimination, factors


@pytest.fixture(params=["small steps", "planned", "matrix products"])
def route(request, monkeypatch):
    """Small networks are sent down the routes that large ones take."""
    if request.param != "small steps":
        monkeypatch.setattr(elimination, "_SMALL_STEP", 6)
        monkeypatch.setattr(elimination, "_PLANNING_COST", 10)
    if request.param == "matrix products":
        monkeypatch.setattr(factors, "_MATRIX_PRODUCT_ABOVE", 1)


@pytest.mark.parametrize("seed", range(12))
def test_random_questions(seed, route):
    rng = np.random.default_rng(seed)
    network = Joint.random(rng)
    for _ in range(10):
        names = rng.permutation(network.names).tolist()
        done = network.some_states(rng, names[: rng.integers(3)])
        seen = network.some_states(rng, rng.permutation(names)[: rng.integers(4)].tolist())
        weights = dict(zip(network.states[names[-1]], (3 * rng.random(4)).tolist(), strict=False))
        model = network.model.do(done).given(seen).given(bf.likelihood(names[-1], weights))
        joint = network.table(done, seen) * network.along(names[-1], list(weights.values()))
        assert model.evidence_probability().value == pytest.approx(joint.sum(), rel=1e-10, abs=0)
        a, b = rng.permutation(names)[:2].tolist()
        if not joint.any():
            for ask in (lambda m, a=a: m.table(a), bf.Model.marginals, bf.Model.most_probable):
                with pytest.raises(bf.ButforError, match="impossible"):
                    ask(model)
            continue
        joint /= joint.sum()
        pair = network.marginal(joint, a, b)
        assert model.table(a, b).values == pytest.approx(pair)
        with np.errstate(invalid="ignore"):
            assert model.table(a, by=b).values == pytest.approx(pair / pair.sum(axis=0), nan_ok=True)
        assert model.prob(bf.variable(a) != bf.variable(b)).value == pytest.approx(1 - np.trace(pair))
        for name, table in model.marginals().items():
            assert table.values == pytest.approx(network.marginal(joint, name))
        best = model.most_probable()
        assert best.probability == pytest.approx(joint.max())
        assert network.cell(joint, best) == pytest.approx(joint.max())
        best = model.most_probable(a, b)
        assert best.probability == pytest.approx(pair.max()) == model.prob(best).value


@pytest.mark.parametrize("seed", range(6))
def test_counterfactual_marginals_and_states_agree_with_the_table(seed):
    rng = np.random.default_rng(seed)
    network = Joint.random(rng, count=5, zeros=0)
    first, last = network.names[0], network.names[-1]
    weights = dict(zip(network.states[last], [2.0, 0.5, 0.1, 0.0], strict=False))
    model = network.model.given(bf.likelihood(last, weights)).do({first: "s0"})
    joint = model.table(*network.names)
    for name, table in model.marginals().items():
        assert table.values == pytest.approx(joint.marginal(name).values)
    assert model.most_probable().probability == pytest.approx(joint.values.max())
    assert joint[tuple(model.most_probable().values())] == pytest.approx(joint.values.max())
    expected = network.marginal(network.table({}, {}), last) @ list(weights.values())
    assert model.evidence_probability().value == pytest.approx(expected)
    sampled = model.evidence_probability(method="sample")
    assert sampled.value == pytest.approx(expected, abs=6 * sampled.stderr + 1e-9)


def test_impossible_evidence_raises_even_where_it_is_separated():
    copy = {"a": {"a": 1, "b": 0}, "b": {"a": 0, "b": 1}}
    coin = {"a": 0.5, "b": 0.5}
    model = bf.from_tables({"x": coin, "z": coin, "left": (["z"], copy), "right": (["z"], copy)})
    assert model.given(left="a", right="a").table("x")["a"] == 0.5
    for impossible in (model.given(left="a", right="b"), model.do(z="a").given(z="b"), model.given(z="a").given(z="b")):
        with pytest.raises(bf.ButforError, match="impossible"):
            impossible.table("x")
        assert impossible.evidence_probability(log=True).value == -math.inf


def test_underflow_changes_nothing():
    rows = {"a": {"y": 1e-200, "n": 1.0}, "b": {"y": 1.0, "n": 1e-200}}
    model = bf.from_tables({"z": {"a": 0.25, "b": 0.75}} | {f"x{n}": (["z"], rows) for n in range(41)})
    seen = model.given({f"x{n}": "y" if n < 20 else "n" for n in range(40)})
    assert seen.table("z")["a"] == pytest.approx(0.25)
    assert seen.marginals()["x40"]["y"] == pytest.approx(0.75)
    assert seen.evidence_probability(log=True).value == pytest.approx(20 * math.log(1e-200))
    best = seen.most_probable()
    assert (best["z"], best["x40"], best.probability) == ("b", "y", pytest.approx(0.75))
    assert seen.given(x40="n").table("x0", by="z").values[0] == pytest.approx([1, 1])


def dense(count):
    """Every two roots share a child, so that seeing the children ties all the roots together."""
    rows = {
        key: {"y": 0.5 + 0.01 * (key[0] == key[1]), "n": 0.5 - 0.01 * (key[0] == key[1])}
        for key in itertools.product("yn", repeat=2)
    }
    pairs = list(itertools.combinations([f"r{n}" for n in range(count)], 2))
    tables = {f"r{n}": {"y": 0.5, "n": 0.5} for n in range(count)} | {a + b: ([a, b], rows) for a, b in pairs}
    return bf.from_tables(tables).given({a + b: "y" for a, b in pairs})


@pytest.mark.slow
def test_too_large_is_refused_with_its_size_or_sampled():
    model = dense(33)
    with pytest.raises(bf.ButforError, match=r"8,589,934,592 cells \(64.0 GiB\)"):
        model.table("r0", method="exact")
    with pytest.raises(bf.ButforError, match="8,589,934,592 cells"):
        model.most_probable()
    table = model.table("r0", samples=2000)
    assert not table.exact
    assert table["y"] == pytest.approx(0.5, abs=6 * table.stderr[0] + 1e-9)


@bf.model
def clinic():
    ill = bf.sample("ill", bf.Bernoulli(0.1))
    dose = bf.sample("dose", bf.Choice([0.1, 0.2])) if ill else 0.0
    bf.define("total", dose + bf.sample("food", bf.Choice([0.1, 0.2, 0.3])))
    bf.sample("test", bf.Choice({"+": 0.9 if ill else 0.2, "-": 0.1 if ill else 0.8}))


@bf.model
def noisy():
    ill = bf.sample("ill", bf.Bernoulli(0.1))
    bf.sample("level", bf.Normal(2 * ill, 1))


def test_captured_models():
    assert list(clinic.marginals()) == ["ill", "food", "total", "test"]
    assert clinic.given(test="+").marginals()["ill"][1] == pytest.approx(1 / 3)
    assert clinic.given(test="+").marginals("ill")["ill"][1] == pytest.approx(1 / 3)
    assert clinic.given(test="+").evidence_probability().value == pytest.approx(0.27)
    best = clinic.most_probable("total")
    assert (best["total"], best.probability) == (0.3, pytest.approx(0.3 + 0.1 / 3))
    with pytest.raises(bf.ButforError, match="`dose` has no value"):
        clinic.most_probable()


def test_continuous_models():
    level = bf.variable("level")
    high = noisy.given(level > 1).evidence_probability(log=True)
    assert high.value == pytest.approx(math.log(0.1 * 0.841345 + 0.9 * 0.158655), abs=6 * high.stderr + 1e-6)
    assert noisy.given(level=1).marginals()["ill"][1] == pytest.approx(0.1)
    soft = noisy.given(bf.likelihood(level > 1, {True: 1, False: 0})).prob("ill")
    assert soft.value == pytest.approx(0.0841345 / math.exp(-1.48314), abs=6 * soft.stderr + 1e-4)
    with pytest.raises(bf.ButforError, match="density and no probability"):
        noisy.given(level=1).evidence_probability()
    with pytest.raises(bf.ButforError, match="`level` is continuous"):
        noisy.most_probable()


@pytest.mark.parametrize(
    ("name", "weights", "message"),
    [
        ("ill", {1: 0.5}, "no weight for 0"),
        ("ill", {0: 1, 1: 1, 2: 1}, "2 is not a state"),
        ("ill", {0: -1, 1: 1}, "not negative"),
        ("ill", [0.5, 0.5], "not a mapping"),
        ("ill", {0: 0, 1: 0}, "impossible"),
        ("level", {0: 1}, "not one finite variable"),
    ],
)
def test_bad_likelihoods(name, weights, message):
    with pytest.raises(bf.ButforError, match=message):
        noisy.given(bf.likelihood(name, weights)).prob("ill")


def test_a_likelihood_is_an_event_only_if_its_weights_are_chances():
    model, ill = bf.from_tables({"ill": {0: 0.9, 1: 0.1}}), bf.variable("ill")
    report, ratios = bf.likelihood(ill, {0: 0.1, 1: 0.8}), bf.likelihood(ill, {0: 1, 1: 8})
    assert model.prob(report).value == pytest.approx(0.17)
    assert model.given(~report).prob(ill).value == pytest.approx(0.02 / 0.83)
    assert model.given(ratios & (ill >= 0)).prob(ill).value == pytest.approx(0.08 / 0.17)
    for event in (~ratios, ratios | (ill == 0), ~(ratios & (ill == 0))):
        with pytest.raises(bf.ButforError, match="weight above 1"):
            model.given(event).prob(ill)
    with pytest.raises(bf.ButforError, match="weight above 1"):
        model.prob(ratios)


def test_a_large_table_with_few_distinct_rows():
    grid = np.linspace(-2, 2, 170)

    @bf.model
    def sums():
        centre = bf.sample("a", bf.Choice(grid)) + bf.sample("b", bf.Choice(grid))
        bf.sample("c", bf.Choice(grid, weights=lambda point: 1 / (1 + (point - centre) ** 2)))

    law = 1 / (1 + (grid - grid[:, None, None] - grid[:, None]) ** 2)
    law /= law.sum(axis=2, keepdims=True)
    high = law[..., grid > 1].sum(axis=2)
    assert sums.given(bf.variable("c") > 1).table("a", "b").values == pytest.approx(high / high.sum())
    assert sums.do(a=grid[3]).table("c").values == pytest.approx(law[3].mean(axis=0))
    assert sums.given(a=grid[3], b=grid[9]).table("c").values == pytest.approx(law[3, 9])


def test_saved_models_load_with_the_same_law(tmp_path):
    network = Joint.random(np.random.default_rng(0))
    network.model.save(first := tmp_path / "first.bif")
    bf.load(first).save(second := tmp_path / "second.bif")
    assert first.read_text() == second.read_text()
    assert bf.load(second).table(*network.names).values == pytest.approx(network.table({}, {}))
    for model in (clinic, clinic.do(ill=bf.Bernoulli(0.7)), clinic.do(food=0.2)):
        model.save(path := tmp_path / "clinic.xmlbif.gz")
        loaded, names = bf.load(path), ("ill", "total", "test")
        assert loaded.table(*names).values == pytest.approx(model.table(*names).values)
        assert loaded.table("dose")["absent"] == pytest.approx(1 - model.mean("ill").value)


def test_what_cannot_be_saved(tmp_path):
    @bf.model
    def invalid():
        bf.sample("y", bf.Bernoulli(0.6 * bf.sample("x", bf.Choice([1, 2]))))

    slip = bf.fresh(bf.Bernoulli(0.2))
    for model, message in [
        (noisy, "'level' is not known to be finite"),
        (clinic.given(ill=1), "holds no evidence"),
        (clinic.do(ill=slip, food=bf.where(slip, 0.1, 0.2)), "share a draw"),
        (clinic.do(food=bf.variable("food") + 1), "not among its states"),
        (invalid, "gets probs = 1.2"),
    ]:
        with pytest.raises(bf.ButforError, match=message):
            model.save(tmp_path / "model.bif")
    assert not list(tmp_path.iterdir())


def test_none_of_it_imports_jax(tmp_path):
    script = """
import sys, butfor as bf
model = bf.from_tables({"x": {"a": 0.3, "b": 0.7}})
seen = model.given(bf.likelihood("x", {"a": 1, "b": 2}))
seen.marginals(), seen.most_probable(), seen.evidence_probability(), model.save(sys.argv[1])
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "x.bif"], check=True)


def test_evidence_on_a_finite_parameter_is_still_refused():
    @bf.model
    def coin():
        bf.sample("heads", bf.Bernoulli(bf.parameter("bias", bf.Choice([0.2, 0.8]))))

    assert coin.do(bias=0.2).prob("heads").value == pytest.approx(0.2)
    with pytest.raises(bf.ButforError, match="bears on the parameter 'bias'"):
        coin.given(heads=1).table("bias")

"""Expressions, evidence, the four questions, their options and their refusals."""

import enum
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import butfor as bf

a, b, grid, other, total, kind, dose, bits, height = bf.variables("a b grid other total kind dose bits height")


class Sky(enum.Enum):
    CLEAR = 1
    STORMY = 2


@bf.model
def mixed():
    a = bf.sample("a", bf.Bernoulli(0.25))
    bf.sample("b", bf.Choice([-3, 2]))
    bf.sample("kind", bf.Choice({"mild": 3, "severe": 1, "unheard of": 0}))
    bf.sample("sky", bf.Choice(Sky))
    bf.sample("grid", bf.Choice(np.linspace(0, 1, 4)))
    bf.define("total", bf.sample("other", bf.Choice([0.1, 0.2])) + 0.1)
    bf.sample("bits", bf.Bernoulli(np.array([0.1, 0.5, 0.9])))
    bf.sample("height", bf.Normal(0, 2))
    if a:
        bf.sample("dose", bf.Choice([10, 20]))


@pytest.mark.parametrize(
    ("quantity", "expected"),
    [
        ("a", 0.25),
        (b // 2, -0.5),
        (b % 2, 0.5),
        (7 % b, -0.5),
        (2**b, 2.0625),
        (abs(b) * -a, -0.625),
        (np.float64(2) * b, -1),
        ((a == 0) + (b > 0), 1.25),
        ((a == 1) ^ (b > 0), 0.5),
        (~a & (b != 2), 0.375),
        (bits, [0.1, 0.5, 0.9]),
        (bits[1:] * [2, 10], [1, 9]),
        (bits[a], 0.2),
        (bits.apply(sum) == 3, 0.045),
        (b.apply(lambda b, a: b if a else 0, "a"), -0.125),
        (np.exp(a), 0.75 + 0.25 * np.e),
        (kind.apply(len), 4.5),
        (kind.apply(str.upper) == "MILD", 0.75),
        (bf.variable("sky") == Sky.CLEAR, 0.5),
        (bf.where("a", "mild", kind) == "severe", 0.1875),
        (bf.where(a, 1 / a, 0), 0.25),
        (bf.where(dose.exists, dose, 0), 3.75),
        (dose.exists & (dose == 10), 0.125),
        (grid == 0.3333333, 0.25),
        (grid <= 0.6666666, 0.75),
        ((grid == 0.3333333).do(grid=bf.Choice([0, 1 / 3])), 0.5),
        (grid.do(grid=0.3333333) * 3, 1),
        (total == 0.3, 0.5),
        (total <= 0.3, 1),
        (other + 0.1 > 0.3, 0),
        (other + 0.1 == 0.3, 0.5),
    ],
    ids=str,
)
def test_expressions_mean_what_python_means(quantity, expected):
    found = mixed.mean(quantity)
    assert (found.exact, found.method) == (True, "exact")
    assert found.value == pytest.approx(expected, abs=1e-12)
    assert not np.any(found.stderr)


def test_strings_and_mappings_stand_for_variables_and_keywords():
    assert mixed.prob({"a": 1, "kind": "mild"}).value == pytest.approx(0.1875)
    assert mixed.given("a", {"dose": 20}).mean("dose").value == 20
    draws = mixed.do({"a": 1}).draw(3, "a", {"twice": 2 * a, "alias": "a"})
    assert {name: draws[name].tolist() for name in draws} == {"a": [1] * 3, "twice": [2] * 3, "alias": [1] * 3}


def test_arrays_as_evidence_and_as_events():
    assert mixed.prob({"bits": [1, 1, 1]}).value == pytest.approx(0.045)
    assert mixed.prob({"bits": [1, None, 0], "a": 1}).value == pytest.approx(0.0025)
    assert mixed.prob(bits == [1, None, 0]).value == pytest.approx([0.1, 1, 0.1])
    assert mixed.given(bits=[1, None, 0]).mean(bits).value == pytest.approx([1, 0.5, 0])
    assert mixed.given(bits != [1, None, 0]).mean(bits).value == pytest.approx([0, 0.5, 1])


def test_models_never_change():
    mixed.given(a=1).do(a=0)
    assert float(mixed.prob(a)) == pytest.approx(0.25)


@pytest.mark.parametrize("method", ["exact", "sample"])
def test_a_condition_of_probability_zero_is_nan(method):
    table = mixed.table(a, by=kind, method=method)
    assert table.names == ("a", "kind")
    assert np.isnan(table.values[:, 2]).all()
    assert table[1, "severe"] == pytest.approx(0.25, abs=1e-12 + 5 * table.stderr[1, 1])


def test_an_absent_variable_is_nan_in_draws_and_implied_by_evidence():
    draws = mixed.draw(200)
    assert tuple(draws) == mixed.variables
    assert (np.isnan(draws["dose"]) == (draws["a"] == 0)).all()
    assert mixed.given(dose.exists).mean(dose).value == pytest.approx(15)
    assert mixed.given(dose != 10).prob(a).value == 1


def test_options_of_sampling():
    square = np.abs(height) ** 2
    assert mixed.mean(square).value == mixed.mean(square).value != mixed.mean(square, seed=1).value
    assert 0 < mixed.mean(square).stderr <= 0.01 * np.sqrt(32)
    assert mixed.mean(square, atol=0.002).stderr <= 0.002
    assert mixed.mean(square, samples=2048).samples == 2048
    never = mixed.prob(height > 100, samples=1024, method="sample")
    assert never.stderr >= 1 / never.samples
    assert not mixed.mean(a, method="sample").exact


REFUSALS = {
    "Did you mean 'height'": [
        lambda: mixed.mean("hieght"),
        lambda: mixed.given(hieght=1),
        lambda: mixed.do(hieght=1),
        lambda: mixed.do(a=bf.variable("hieght")),
        lambda: mixed.mean(a.do(b=bf.variable("hieght"))),
        lambda: mixed.table(a, by="hieght"),
        lambda: mixed.draw(1, "hieght"),
        lambda: mixed.do(bf.select("hieght*").to(1)),
    ],
    "Did you mean 'mild'": [
        lambda: mixed.do(kind="mil"),
        lambda: mixed.prob(kind == "mil"),
        lambda: mixed.mean(a.do(kind="mil")),
    ],
    "is not a state of": [lambda: mixed.do(kind=0), lambda: mixed.prob(grid == 0.33), lambda: mixed.do(a=2)],
    "cycle: ": [
        lambda: mixed.do(other=total).mean(total),
        lambda: mixed.do(other=total).mean(a),
        lambda: mixed.mean(a.do(b=height, height=b)),
        lambda: mixed.do(other=total).graph,
    ],
    "neither true nor false": [lambda: 0 < height < 1, lambda: a == 1 and b == 2],
    "has no value for some units": [lambda: mixed.mean(dose), lambda: mixed.table(dose), lambda: mixed.prob(dose > 1)],
    "some units do not have": [lambda: mixed.do(height=dose).mean(height)],
    "needs a number": [lambda: mixed.mean(kind), lambda: mixed.do(height="b")],
    "which have no order": [lambda: mixed.prob(kind < "mild")],
    "not an event": [lambda: mixed.prob(height), lambda: mixed.given(b).mean(a)],
    "divides by zero": [lambda: mixed.mean(1 / a), lambda: mixed.mean(b % a)],
    "too large for a whole number": [lambda: mixed.mean(b**100)],
    "no real value": [lambda: mixed.prob(b**0.5 > 0)],
    "not a number until": [lambda: float(a), lambda: bf.Normal(a, 1), lambda: bf.Choice([0, 1], [a, 1])],
    "name": [lambda: mixed.draw(2, {1: a}), lambda: mixed.given({3: 3}), lambda: bf.select(3)],
    "NaN": [lambda: mixed.do(height=np.nan), lambda: mixed.given(height=np.nan).mean(a)],
    "shape": [lambda: mixed.do(bits=[0, 1]), lambda: mixed.mean(bits[3]), lambda: mixed.mean(bits + np.ones(2))],
    "continuous": [lambda: mixed.table(height), lambda: mixed.mean(abs(height), method="exact")],
    "is an array": [lambda: mixed.table(bits)],
    "not a variable": [lambda: (a + 1).to(0)],
    "not evidence": [lambda: mixed.given(True)],
    "not an intervention": [lambda: mixed.do(a == 1)],
    "method='fast'": [lambda: mixed.mean(a, method="fast")],
    "Both": [lambda: mixed.mean(a, samples=10, atol=0.1)],
    "not a whole number": [lambda: mixed.draw(0), lambda: mixed.mean(a, samples=2.5), lambda: mixed.mean(a, seed=-1)],
    "too large|would fill": [lambda: mixed.table(*[a] * 40), lambda: mixed.draw(10**12)],
}


@pytest.mark.parametrize(("message", "ask"), [(message, ask) for message, asks in REFUSALS.items() for ask in asks])
def test_refusals(message, ask):
    with pytest.raises(bf.ButforError, match=message):
        ask()


def test_braces_in_names_do_not_garble_messages():
    @bf.model
    def model():
        if bf.sample("a", bf.Choice(["{}", "{0}"])) == "{}":
            bf.sample("y{}", bf.Normal(0, bf.sample("s", bf.Choice([-2, 1]))))

    with pytest.raises(bf.ButforError, match=r"'y\{\}' \(Normal\) gets scale = -2\."):
        model.given(a="{}").mean("y{}")
    with pytest.raises(bf.ButforError, match=r"`y\{\}` has no value"):
        model.do(s=1).mean("y{}")


def test_questions_from_several_threads():
    model = bf.model(mixed)

    def ask(number):
        story = model.given(b=2).do(other=0.2, height=height + number)
        return story.mean(total * number).value, story.mean(height).value

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(ask, range(24)))
    assert together == [ask(number) for number in range(24)]
    assert [exact for exact, _ in together] == pytest.approx(0.3 * np.arange(24))

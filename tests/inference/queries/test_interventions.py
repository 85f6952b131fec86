"""What each way of writing an intervention means, and the graph that it leaves."""

import math

import numpy as np
import pytest

import butfor as bf

x, y, z, m, dose, arm = bf.variables("x y z m dose arm")


@bf.model
def mediated():
    z = bf.sample("z", bf.Normal(0, 1))
    x = bf.sample("x", bf.Normal(z, 1))
    m = bf.sample("m", bf.Normal(2 * x, 1))
    bf.sample("y", bf.Normal(x + 3 * m, 1))


@bf.model
def trial():
    treated = bf.sample("treated", bf.Bernoulli(0.25))
    dose = bf.sample("dose", bf.Choice([1, 3])) if treated else 0
    bf.define("y", 10 * dose)


@bf.model
def arms():
    with bf.scope("arm"):
        left = bf.sample("left", bf.Normal(5, 1))
        right = bf.sample("right", bf.Exponential(1))
    x = bf.sample("x", bf.Bernoulli(0.5), shape=(3,))
    bf.define("y", left + right + x.sum())


@bf.model
def ward():
    potency, age = bf.parameter("potency", bf.Normal(0, 1)), bf.covariate("age")
    x = bf.sample("x", bf.Bernoulli(0.5))
    bf.sample("y", bf.Normal(bf.define("expected", age - potency * x), 1))


@bf.model
def counted(use):
    bf.define("y", use(bf.define("n", bf.sample("x", bf.Bernoulli(0.5)) + 1)))


@pytest.fixture(scope="module")
def unit():
    """A unit whose noise is all known: 1 for z, and 1, 1 and 0 for x, m and y."""
    return mediated.given(z=1, x=2, m=5, y=17)


def certain(model, quantity):
    found = model.mean(quantity)
    assert found.exact
    return pytest.approx(found.value)


@pytest.mark.parametrize(
    ("quantity", "expected"),
    [
        (y.do(x=0), 3),
        (y.do({"x": 0}), 3),
        (y.do({x: 0}), 3),
        (y.do(x.to(0)), 3),
        (x.do(x=x + 2), 4),
        (x.do(x=1).do(x=x + 2), 3),
        (x.do(x=x * 3).do(x=x + 2), 8),
        (x.do(x=1).do(x=7), 7),
        (x.do(x=2 * z).do(z=4), 8),
        (x.do(x=2 * z, z=4), 8),
        (x.do(x=2 * z.actual, z=4), 2),
        (x.do(x=x + 1, z=4), 6),
        (m.do(m=bf.mechanism(lambda x: bf.Normal(10 * x, 2), x)), 22),
        (m.do(m=bf.mechanism(lambda x, z: x - z, "x", "z")), 1),
        (y.do(x=0, m=m.actual), 15),
        (y.do(x=1, m=m.do(x=0)), 4),
        (y.do(m=m.do(z=0)).do(x=9), 18),
        (y.do(x=9).do(m=m.do(z=0)), 66),
        (y.do(x=9, m=m.do(z=0)), 18),
        ((y.do(x=1) - y).do(x=0), 7),
        ((y - y.actual).do(x=3), 7),
        (y.do(x=y.actual), 122),
    ],
    ids=str,
)
def test_meaning_for_one_known_unit(unit, quantity, expected):
    assert certain(unit, quantity) == expected


def test_actual_is_the_world_of_the_latest_evidence():
    assert certain(mediated.do(x=1).given(z=0).do(x=5), x.actual) == 1
    assert certain(trial.do(treated=1), y.actual) == 5
    assert certain(trial.given(treated=0).do(treated=1).given(dose=3).do(dose=1), y.actual) == 30


def test_the_order_of_the_story_matters():
    assert certain(trial.given(treated=0).do(treated=1), y) == 20
    with pytest.raises(bf.ButforError, match="impossible"):
        trial.do(treated=1).given(treated=0).mean(y)


def test_each_randomised_target_has_its_own_draw_and_later_worlds_keep_it():
    randomised = mediated.do(bf.select("?").to(bf.Choice([0, 1])))
    assert certain(randomised, x == z) == 0.5
    assert certain(randomised, x.do(z=3) == x) == 1
    assert certain(arms.do(x=bf.Bernoulli(0.5)), x[0] == x[1]) == 0.5


def test_a_fresh_draw_is_shared_wherever_it_is_used():
    slip = bf.fresh(bf.Bernoulli(0.2))
    slipped = mediated.do(x=bf.where(slip, 0, 1), z=bf.where(slip, 5, 6))
    assert slipped.table(x, z).values == pytest.approx(np.diag([0.2, 0.8]))
    assert certain(slipped.given(slip), z) == 5


def test_selectors_and_elements():
    assert certain(arms.do(bf.select("arm.*").to(0)), y) == 1.5
    assert certain(arms.do(bf.select(law=bf.Normal).to(1), bf.select(law=bf.Exponential).to(2)), y) == 4.5
    assert certain(arms.do(bf.select(law=bf.Bernoulli).to(1)), x) == [1, 1, 1]
    assert certain(arms.do(x[2].to(1)), x) == [0.5, 0.5, 1]
    assert certain(arms.do(x[:2].to([0, 1]), x[-1].to(x[-1] + 2)), x) == [0, 1, 2.5]


def test_an_intervention_acts_only_where_its_variable_is_reached():
    assert certain(trial.do(dose=3), y) == 7.5
    assert certain(trial.do(dose=3), dose.exists) == 0.25


def test_holding_an_absent_value_leaves_the_mechanism_alone():
    assert certain(trial.given(treated=0).do(treated=1, dose=dose.actual), y) == 20
    assert trial.given(treated=0).do(treated=1).draw(5).unaligned == ("dose",)


def test_parameters_covariates_and_defined_variables_take_interventions():
    unit = ward.do(potency=2).given(age=40, x=1, y=39)
    assert certain(unit.do(potency=0), y) == 41
    assert certain(unit.do(age=bf.variable("age") + 10), y) == 49
    assert certain(unit.do(expected=0), y) == 1
    with pytest.raises(bf.ButforError, match="parameter 'potency'"):
        ward.given(age=40, y=39).mean(x)
    with pytest.raises(bf.ButforError, match="covariate 'age'"):
        ward.mean(y)


FRACTION_USES = {
    "floor": lambda n: math.floor(n),
    "ceil": lambda n: math.ceil(n),
    "int": lambda n: int(-n),
    "round": lambda n: round(n + 1),
    "floor division": lambda n: -n // 2,
    "remainder": lambda n: n % 2,
    "power": lambda n: n**2 + 2**n,
    "maximum": lambda n: max(n, 1),
}


@pytest.mark.parametrize("name", FRACTION_USES)
def test_a_fraction_given_to_a_defined_whole_number_means_what_python_means(name):
    use = FRACTION_USES[name]
    assert certain(counted(use).do(n=2.5), y) == use(2.5)


@pytest.mark.parametrize(
    "use", [lambda n: [5, 6, 7, 8][n], lambda n: n & 1, lambda n: bf.sample("heads", bf.Binomial(n, 0.5))]
)
def test_a_fraction_is_refused_where_python_needs_a_whole_number(use):
    with pytest.raises(bf.ButforError, match=r"2\.5|fraction"):
        counted(use).do(n=2.5).mean(y)


def test_a_shift_off_the_rows_of_a_table_is_refused():
    model = bf.from_tables({"x": {0: 0.25, 1: 0.75}, "y": (["x"], {0: {0: 0.8, 1: 0.2}, 1: {0: 0.1, 1: 0.9}})})
    assert certain(model.do(x=1 - x), y) == 0.25 * 0.9 + 0.75 * 0.2
    with pytest.raises(bf.ButforError, match="no row for 2"):
        model.do(x=x + 1).mean(y)


def test_worlds_written_apart_merge():
    def halved(x):
        return bf.Normal(x / 2, 1)

    assert certain(mediated, y.do(x=x + 1) == y.do({"x": x + 1})) == 1
    assert certain(mediated, y.do(x=1, z=2) == y.do(z=2).do(x=1)) == 1
    assert certain(mediated, y.do(m=bf.mechanism(halved, x)) == y.do(m=bf.mechanism(halved, "x"))) == 1


SLIP = bf.fresh(bf.Bernoulli(0.5))


@pytest.mark.parametrize(
    ("change", "edges"),
    [
        ({}, "zx xm xy my"),
        ({"x": 1}, "xm xy my"),
        ({"m": bf.Choice([0, 1])}, "zx xy my"),
        ({"m": m + 1}, "zx xm xy my"),
        ({"m": 2 * z}, "zx zm xy my"),
        ({"y": bf.mechanism(lambda z: bf.Normal(z, 1), z)}, "zx xm zy"),
        ({"x": bf.where(SLIP, x, 1)}, "zx xm xy my"),
    ],
)
def test_graph_after_an_intervention(change, edges):
    graph = mediated.do(change).graph
    assert {"".join(edge) for edge in graph.directed} == set(edges.split())
    assert not graph.bidirected


def test_shared_noise_is_confounding():
    assert {frozenset(pair) for pair in mediated.do(z=SLIP, m=SLIP).graph.bidirected} == {frozenset("zm")}
    assert {frozenset(pair) for pair in mediated.do(x=0, m=m.actual).graph.bidirected} == {frozenset("zm")}


def test_a_policy_on_a_parameter_links_its_children_to_what_it_reads():
    @bf.model
    def model():
        bf.sample("x", bf.Normal(0, 1))
        bf.sample("y", bf.Normal(bf.parameter("level", bf.Normal(0, 1)), 1))

    assert not model.graph.directed
    assert list(model.do(level=2 * x).graph.directed) == [("x", "y")]


@pytest.mark.parametrize("method", ["auto", "sample"])
@pytest.mark.parametrize("seen", [0.3, 1.1, 2.7])
def test_a_unit_that_an_intervention_leaves_alone_is_neither_helped_nor_harmed(seen, method):
    @bf.model
    def line():
        treated, base = bf.sample("treated", bf.Bernoulli(0.4)), bf.sample("base", bf.Normal(0.3, 1.3))
        middle = bf.sample("middle", bf.Normal(0.7 * base + treated, 1))
        bf.sample("score", bf.Normal(base + middle, 0.7))

    score, unit = bf.variable("score"), line.given(score=seen)
    untreated, chance = score.do(treated=0), unit.prob("treated").value
    assert (
        unit.prob(untreated > score, method=method).value == unit.prob(untreated - score > 0, method=method).value == 0
    )
    for event, truth in ((untreated < score, chance), (untreated >= score, 1 - chance)):
        found = unit.prob(event, method=method)
        assert found.exact == (method == "auto") and abs(found.value - truth) <= 5 * found.stderr + 1e-9

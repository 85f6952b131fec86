import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import butfor as bf

x, y = bf.variables("x y")


def agrees(found, expected, most=0.05):
    """Within its error, and that error is small enough to tell it from an answer that misses the tail."""
    return np.all((abs(found.value - expected) < 4 * found.stderr) & (found.stderr < most * np.abs(expected)))


@bf.model
def drawn(law):
    bf.sample("x", law)


@bf.model
def insurer():
    calm = bf.sample("calm", bf.Normal(0, 1))
    bf.sample("forecast", bf.Normal(calm, 1))
    storm = sum(bf.sample(f"gust{at}", bf.Normal(0, 1)) for at in range(9))
    bf.define("loss", calm + (1e9 if storm > 15 else 0))
    bf.define("excess", 1e9 * max(bf.sample("flood", bf.Exponential(1)) - 16, 0))
    bf.define("claims", 1e9 * (bf.sample("count", bf.Poisson(1)) > 9))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("loss", 1e9 * stats.norm.sf(5)), ("excess", 1e9 * math.exp(-16)), ("claims", 1e9 * stats.poisson(1).sf(9))],
)
def test_a_large_loss_past_a_far_threshold_counts(name, expected):
    assert agrees(insurer.mean(name), expected)


def test_it_counts_under_evidence_too():
    assert agrees(insurer.given(forecast=20).mean("loss"), 10 + 1e9 * stats.norm.sf(5))


@pytest.mark.parametrize(("law", "expected"), [(bf.LogNormal(0, 4), math.exp(8)), (bf.Pareto(1, 1.2), 6)])
def test_a_heavy_tail_counts(law, expected):
    assert agrees(drawn(law).mean(x, method="sample"), expected)


@pytest.mark.parametrize("law", [bf.Cauchy(0, 1), bf.HalfCauchy(1), bf.Pareto(1, 0.9), bf.StudentT(1)])
def test_a_mean_that_does_not_exist_is_refused(law):
    with pytest.raises(bf.ButforError, match="does not exist"):
        drawn(law).mean(x)


def test_a_difference_in_which_a_heavy_tail_cancels_has_a_mean():
    @bf.model
    def shaken():
        bf.sample("y", bf.Cauchy(2 * bf.sample("x", bf.Normal(0, 1)), 1))

    assert shaken.mean(y.do(x=1) - y.do(x=0)).value == pytest.approx(2)


def test_a_law_that_is_invalid_only_far_out_is_not_brought_up():
    @bf.model
    def clinic():
        age = bf.sample("age", bf.Normal(70, 10))
        bf.define("cost", bf.sample("visits", bf.Normal(0, age / 100)) + (1e8 if age < 20 else 0))

    assert agrees(clinic.mean("cost"), 1e8 * stats.norm.sf(5))


@bf.model
def flood(shape=None):
    usual, dyke = bf.parameter("usual", bf.Normal(10, 1)), bf.covariate("dyke")
    level = bf.sample("level", bf.Normal(0, 1), shape=shape)
    bf.define("loss", bf.sample("upkeep", bf.Normal(usual, 1)) + jnp.where(level > dyke, 1e9, 0))


def loss_behind(dyke):
    return 10 + 1e9 * stats.norm.sf(dyke)


def test_each_row_finds_its_own_tail():
    dykes = np.array([0, 4.3, 5, 5.5, *[9] * 200, 4.8])
    found = flood.do(usual=10).units({"dyke": dykes}).mean("loss")
    assert all(agrees(found[row], loss_behind(dykes[row])) for row in (0, 1, 2, 3, 4, 204))


def test_so_does_each_element_of_an_array():
    assert agrees(flood(3).do(usual=10, dyke=5).mean("loss"), np.full(3, loss_behind(5)))


def test_and_a_posterior():
    fitted = flood.with_posterior({"usual": [np.linspace(9, 11, 64)]})
    assert agrees(fitted.do(dyke=5).mean("loss"), loss_behind(5))
    assert agrees(fitted.effect("dyke", "loss", (5, 6)), loss_behind(6) - loss_behind(5))
    assert fitted.do(dyke=5).mean("loss").interval(0.9) == pytest.approx(
        loss_behind(5) + np.array([-0.9, 0.9]), rel=0.1
    )


def test_and_the_baseline_of_root_causes():
    why = flood.do(usual=10, dyke=5).attribute("loss", {"level": 0, "upkeep": 12})
    assert agrees(why["level"], 10 - loss_behind(5)) and why["upkeep"].value == pytest.approx(2, abs=0.05)


def test_root_causes_do_not_bring_up_a_distribution_that_is_invalid_only_far_out():
    @bf.model
    def clinic():
        age = bf.sample("age", bf.Normal(70, 10))
        bf.define("cost", bf.sample("visits", bf.Normal(0, age / 100)) + (1e8 if age < 20 else 0))

    assert agrees(clinic.attribute("cost", {"age": 70, "visits": 0})["age"], -1e8 * stats.norm.sf(5))


def test_a_rare_state_counts_inside_a_function_of_an_array():
    model = bf.model(lambda: bf.define("loss", 1e9 * bf.sample("fire", bf.Bernoulli(1e-7), shape=4).max()))
    assert agrees(model.mean("loss", method="sample"), 400)


def test_a_posterior_under_which_there_is_no_mean_is_refused():
    model = bf.model(lambda: bf.sample("x", bf.Pareto(1, bf.parameter("index", bf.Gamma(2, 1)))))
    with pytest.raises(bf.ButforError, match="does not exist"):
        model.with_posterior({"index": [np.linspace(0.7, 0.9, 40)]}).mean(x)


@pytest.mark.parametrize("gate", [bf.Bernoulli(0.1), bf.Normal(0.5 + stats.norm.ppf(0.1), 1)])
def test_a_tail_counts_behind_a_branch_that_is_mostly_closed(gate):
    @bf.model
    def claims():
        is_open, size = bf.sample("gate", gate) > 0.5, bf.sample("x", bf.Normal(0, 1))
        bf.define("y", 1e9 * (size > 5) if is_open else 0.0)

    truth, found = 1e8 * stats.norm.sf(5), claims.mean(y)
    assert found.value == pytest.approx(truth) if found.exact else agrees(found, truth, most=0.1)
    assert agrees(claims.mean(y, method="sample"), truth, most=0.1)


@pytest.mark.parametrize("options", [{}, {"atol": 0.01}])
def test_samples_whose_squares_overflow_give_no_mean(options):
    heavy = bf.model(lambda: bf.define("y", np.exp(bf.sample("t", bf.StudentT(3, 0, 1)))))
    with pytest.raises(bf.ButforError, match=r"not a number|does not exist"):
        heavy.mean("y", **options)


@pytest.mark.parametrize("length", [12, 365])
def test_a_rare_loss_counts_at_every_step(length):
    @bf.model
    def year():
        def day(t, state):
            cost = bf.sample("upkeep", bf.Normal(10, 1)) + 1e8 * bf.sample("fire", bf.Bernoulli(1e-7))
            return {"total": state["total"] + cost}

        bf.define("x", bf.steps("year", day, initial={"total": 0.0}, length=length)["total"][-1])

    assert agrees(year.mean(x, method="sample"), 20 * length)


@pytest.mark.slow
def test_each_of_many_elements_has_a_rare_loss_of_its_own():
    @bf.model
    def estate():
        value, level = bf.sample("value", bf.Normal(0, 1), shape=100), bf.sample("level", bf.Normal(0, 1), shape=100)
        bf.define("x", 1 + 1e7 * jnp.abs(value) * (level > 4.5))

    assert agrees(estate.mean(x, method="sample"), 1 + 1e7 * (2 / math.pi) ** 0.5 * stats.norm.sf(4.5), 0.2)


@pytest.mark.parametrize(("needed", "parts"), [(2, 2), (3, 3), (2, 20), (3, 8)])
def test_a_loss_that_needs_several_rare_failures(needed, parts):
    @bf.model
    def plant():
        failures = bf.sample("fails", bf.Bernoulli(1e-3), shape=parts).sum()
        bf.define("x", bf.sample("upkeep", bf.Normal(10, 1)) + 1e10 * (failures >= needed))

    assert agrees(plant.mean(x, method="sample"), 10 + 1e10 * stats.binom(parts, 1e-3).sf(needed - 1), 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("has_failed", [0, 1])
def test_root_causes_of_a_loss_that_needs_two_rare_failures(has_failed):
    @bf.model
    def plant():
        both = bf.sample("pump", bf.Bernoulli(1e-3)) * bf.sample("backup", bf.Bernoulli(2e-3))
        bf.define("loss", bf.sample("upkeep", bf.Normal(10, 1)) + 1e8 * both)

    why = plant.attribute("loss", {"pump": has_failed, "backup": 0, "upkeep": 12})
    assert agrees(why["pump"], 1e8 * (has_failed - 1e-3) * 2e-3 / 2, 0.1)
    assert agrees(why["backup"], 1e8 * -2e-3 * (has_failed + 1e-3) / 2, 0.1)


@bf.model
def hazards():
    x, (a, b) = bf.sample("x", bf.Normal(0, 1)), bf.sample("position", bf.Normal(0, 100), shape=2)
    bf.define("band", 1e7 if 4.6 < x < 4.9 else 0.0)
    bf.define("nested", (1e7 if x < 4.9 else 0.0) if x > 4.6 else 0.0)
    bf.define("product", 1e7 * (x > 4.6) * (x < 4.9))
    bf.define("collision", 1e7 if a * a + b * b < 0.04 else 0.0)
    bf.define("tie", 1e7 if abs(a - b) < 1e-4 else 0.0)
    bf.define("excess", 1e6 * max(bf.sample("claims", bf.Exponential(1), shape=50).sum() - 90, 0))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, 1e7 * (stats.norm.sf(4.6) - stats.norm.sf(4.9))) for name in ("band", "nested", "product")),
        ("collision", 1e7 * stats.chi2(2).cdf(0.04 / 100**2)),
        ("tie", 2e3 * stats.norm.pdf(0, 0, 100 * 2**0.5)),
        ("excess", 1e6 * (50 * stats.gamma(51).sf(90) - 90 * stats.gamma(50).sf(90))),
    ],
)
def test_a_rare_branch_that_no_ray_meets(name, expected):
    assert agrees(hazards.mean(name, method="sample"), expected, 0.1)


def test_a_heavy_tail_through_a_differential_equation():
    @bf.model
    def growth():
        rate = bf.sample("rate", bf.Normal(0, 1))
        path = bf.ode("size", lambda t, s: {"x": rate * s["x"]}, initial={"x": 1.0}, times=np.array([0, 3.0]))
        bf.define("x", path["x"][-1])

    assert agrees(growth.mean(x), math.exp(4.5))


def test_more_means_that_do_not_exist():
    @bf.model
    def model():
        bf.sample("x", bf.Geometric(bf.sample("chance", bf.Uniform(0, 1))))
        bf.define("y", bf.sample("a", bf.Normal(1, 1)) / bf.sample("b", bf.Normal(2, 1)))

    for ask in (lambda: model.mean(x), lambda: model.mean(y), lambda: model.attribute("y", {"a": 2, "b": 0.1})):
        with pytest.raises(bf.ButforError, match="does not exist"):
            ask()


def test_a_rare_branch_on_a_distribution_with_no_quantiles_is_within_the_error():
    @bf.model
    def vote():
        counts = bf.sample("counts", bf.Multinomial(20, np.array([0.1, 0.3, 0.6])))
        bf.define("x", 1e7 if counts[0] >= 10 else 0.0)

    found = vote.mean(x)
    assert abs(found.value - 1e7 * stats.binom(20, 0.1).sf(9)) < 2 * found.stderr < 3000

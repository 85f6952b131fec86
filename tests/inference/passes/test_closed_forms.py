"""A mean that has a closed form is exact, and what would be refused if it were sampled still is."""

import math

import jax.numpy as jnp
import pytest

import butfor as bf

x, y = bf.variables("x y")


@pytest.mark.parametrize(
    ("distribution", "mean"),
    [
        (lambda x: bf.Normal(3 * x, 2), 6),
        (lambda x: bf.LogNormal(x, 0.5), math.exp(2.625)),
        (lambda x: bf.Uniform(x, x + 1), 2.5),
        (lambda x: bf.Gamma(jnp.exp(x), 4), math.exp(2.5) / 4),
        (lambda x: bf.Poisson(jnp.exp(-x)), math.exp(-1.5)),
    ],
)
def test_one_unit_and_a_row_get_the_same_exact_mean(distribution, mean):
    model = bf.model(lambda: bf.sample("y", distribution(bf.sample("x", bf.Normal(bf.covariate("c"), 1)))))
    for found in (model.given(c=2).mean(y, method="exact"), model.units({"c": [2]}).mean(y).average()):
        assert found.exact and found.value == pytest.approx(mean, rel=1e-12)
    sampled = model.given(c=2).mean(y, method="sample")
    assert abs(sampled.value - mean) < 4 * sampled.stderr


def test_a_rare_loss_in_each_element_or_step_counts_exactly():
    @bf.model
    def year():
        bf.define("each", bf.sample("upkeep", bf.Normal(10, 1)) + 1e7 * bf.sample("fire", bf.Bernoulli(1e-6), shape=50))
        bf.define("whole", sum(bf.sample(f"cost{at}", bf.Normal(10, 1)) for at in range(12)))

    assert year.mean("each").value == pytest.approx([20] * 50, rel=1e-12)
    assert year.mean("whole", method="exact").value == 120


def test_a_zero_mean_does_not_hide_a_factor_that_is_not_a_number():
    model = bf.model(lambda: [bf.sample(name, bf.Normal(0, 1)) for name in "xy"])
    with pytest.raises(bf.ButforError):
        model.mean(x * y.apply(jnp.log))
    with pytest.raises(bf.ButforError, match="NaN or infinite"):
        model.do(y=bf.Poisson(2)).mean(x * y.apply(jnp.log))


@pytest.mark.parametrize("scale", [bf.HalfCauchy(1), bf.Pareto(1, 0.5), bf.InverseGamma(0.5, 1)])
def test_a_scale_that_has_no_mean_leaves_none(scale):
    model = bf.model(lambda: bf.sample("y", bf.Normal(3, bf.sample("x", scale))))
    with pytest.raises(bf.ButforError, match="does not exist"):
        model.mean(y)


def test_a_ratio_of_normals_has_no_mean():
    with pytest.raises(bf.ButforError, match="does not exist"):
        bf.model(lambda: [bf.sample(name, bf.Normal(0, 1)) for name in "xy"]).mean(x / y)


def test_a_log_offset_may_have_no_exposure():
    @bf.model
    def visits():
        bf.sample("y", bf.Poisson(jnp.exp(jnp.log(bf.covariate("n")) + bf.sample("x", bf.Normal(0, 0.5)))))

    assert visits.given(n=0.0).mean(y).value == 0
    assert visits.units({"n": [0.0, 2.0]}).mean(y).value == pytest.approx([0, 2 * math.exp(0.125)])


def test_an_event_that_is_summed_out_in_part_keeps_its_least_error():
    model = bf.model(lambda: bf.sample("y", bf.Bernoulli(0.5 if bf.sample("x", bf.Normal(0, 1)) > 7 else 0.0)))
    found = model.prob(y)
    assert found.stderr >= 1 / found.samples

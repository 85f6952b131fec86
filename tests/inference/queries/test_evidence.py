import numpy as np
import pytest
from inference.sampling.truths import agrees
from scipy import integrate, special, stats

import butfor as bf

x, y = bf.variables("x y")


def exactly(found, truth):
    assert found.exact
    np.testing.assert_allclose(found.value, truth, rtol=1e-10)


@bf.model
def line():
    cause = bf.sample("x", bf.Normal(1, 2))
    bf.define("twice", 2 * bf.sample("y", bf.Normal(3 * cause, 0.5)))
    bf.sample("size", bf.LogNormal(0, 0.7))
    bf.sample("coin", bf.Bernoulli(0.3))


Y = stats.norm(3, np.hypot(6, 0.5))


@pytest.mark.parametrize(
    ("evidence", "truth"),
    [
        ({"x": 2, "y": 5}, stats.norm.logpdf(2, 1, 2) + stats.norm.logpdf(5, 6, 0.5)),
        ({"y": 5}, Y.logpdf(5)),
        ({"twice": 10}, Y.logpdf(5) - np.log(2)),
        ({"y": 5, "size": 3, "coin": 1}, Y.logpdf(5) + stats.lognorm(0.7).logpdf(3) + np.log(0.3)),
        ({"y": 1e4}, Y.logpdf(1e4)),
    ],
)
def test_a_log_density_is_exact_with_its_jacobians(evidence, truth):
    exactly(line.given(evidence).evidence_probability(log=True, method="exact"), truth)
    exactly(line.units({name: [value] * 2 for name, value in evidence.items()}).evidence_probability(log=True), truth)
    assert agrees(line.given(evidence).evidence_probability(log=True, method="sample"), truth, 0.011)
    with pytest.raises(bf.ButforError, match="log=True"):
        line.given(evidence).evidence_probability()


def test_impossible_values_have_no_density():
    assert line.given(size=-1).evidence_probability(log=True).value == -np.inf
    found = line.units({"size": [-1, 2, None]}).evidence_probability(log=True)
    exactly(found, [-np.inf, stats.lognorm(0.7).logpdf(2), 0])


def test_several_solutions_add_up():
    @bf.model
    def folded():
        bf.define("size", abs(bf.sample("x", bf.Normal(1, 1))))
        bf.define("first", min(bf.sample("u", bf.Exponential(1)), bf.sample("v", bf.Exponential(2))))

    truth = stats.foldnorm(1).logpdf(0.5) + stats.expon(scale=1 / 3).logpdf(1)
    exactly(folded.given(size=0.5, first=1).evidence_probability(log=True), truth)


@bf.model
def mixed():
    kind = bf.sample("kind", bf.Bernoulli(0.25))
    level = bf.sample("x", bf.Normal(4 * kind, 1))
    bf.define("clipped", max(bf.sample("y", bf.Normal(level, 2 if kind else 1)), 0))


def test_finite_causes_are_summed_out_and_a_point_mass_has_its_probability():
    parts = [(0.75, stats.norm(0, 2**0.5)), (0.25, stats.norm(4, 5**0.5))]
    density, mass = sum(p * one.pdf(2) for p, one in parts), sum(p * one.cdf(0) for p, one in parts)
    exactly(mixed.given(y=2).evidence_probability(log=True), np.log(density))
    assert agrees(mixed.units({"clipped": [2, 0]}).evidence_probability(log=True), np.log([density, mass]), 0.011)


@bf.model
def robust():
    centre = bf.parameter("centre", bf.Normal(0, 1))
    bf.sample("y", bf.StudentT(3, bf.sample("x", bf.Normal(centre + bf.covariate("dose"), 1)), 0.5))


def robust_density(value, centre):
    return integrate.quad_vec(lambda x: stats.norm.pdf(x, centre) * stats.t.pdf(value, 3, x, 0.5), -12, 12)[0]


def test_a_latent_with_no_closed_form_is_sampled():
    fixed, values = robust.do(centre=0.0), np.array([0.5, 3.0, 9.0])
    truth = np.log(robust_density(values, 0))
    assert agrees(fixed.given(dose=0, y=9).evidence_probability(log=True), truth[2], 0.011)
    assert agrees(fixed.units({"dose": 0, "y": values}).evidence_probability(log=True), truth, 0.011)
    with pytest.raises(bf.ButforError, match="no exact answer"):
        fixed.given(dose=0, y=9).evidence_probability(log=True, method="exact")


@pytest.mark.slow
def test_a_fitted_model_gives_the_posterior_predictive_density():
    centres = np.random.default_rng(0).normal(1, 0.5, (2, 500))
    fitted = robust.with_posterior({"centre": centres})
    by_draw = stats.norm.logpdf(2, centres.ravel() + 0.5)
    found = fitted.given(dose=0.5, x=2).evidence_probability(log=True)
    assert found.value == pytest.approx(special.logsumexp(by_draw) - np.log(1000))
    assert found.interval() == pytest.approx(np.quantile(by_draw, [0.025, 0.975]), abs=0.02)
    assert agrees(found, stats.norm.logpdf(2, 1.5, np.hypot(1, 0.5)), 0.02)
    rows = fitted.units({"dose": 0, "y": [0.0, 3.0]}).evidence_probability(log=True)
    assert agrees(rows, [np.log(robust_density(value, centres).mean()) for value in (0, 3)], 0.03)
    assert agrees(fitted.given(x > 2, dose=0).evidence_probability(), stats.norm.sf(2, centres).mean(), 0.01)
    with pytest.raises(bf.ButforError, match="few draws"):
        fitted.given(dose=0, x=60).evidence_probability(log=True)
    with pytest.raises(bf.ButforError, match="covariate 'dose'"):
        fitted.units({"y": [1.0]}).evidence_probability(log=True)


@pytest.mark.parametrize("length", [5, 40])  # unrolled, and as a loop
def test_a_path_that_is_seen_throughout(length):
    @bf.model
    def walk():
        def step(t, state):
            return {"x": 0.5 * state["x"] + 3 * bf.sample("shock", bf.Normal(0, 1))}

        bf.steps("walk", step, initial={"x": 0.0}, length=length)

    path = np.r_[0, np.random.default_rng(0).normal(size=length)]
    truth = stats.norm.logpdf(path[1:], 0.5 * path[:-1], 3).sum()
    exactly(walk.given({"walk.x": path}).evidence_probability(log=True), truth)
    exactly(walk.given({"walk.shock": 1.0}).evidence_probability(log=True), length * stats.norm.logpdf(1))

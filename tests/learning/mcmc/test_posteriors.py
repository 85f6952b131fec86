"""Whole fits, against closed forms and quadrature. Tolerances come from the draws' own Monte Carlo error."""

import runpy
from pathlib import Path

import jax.monitoring
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import integrate, stats

import butfor as bf


def matches(fitted, name, mean, sd):
    found = fitted.summary()[name]
    assert np.all(abs(found["mean"] - mean) < 4.5 * sd / np.sqrt(found["ess_bulk"]))
    assert np.all(abs(found["sd"] / sd - 1) < 4.5 / np.sqrt(found["ess_tail"]))


def mixed(log_weights, means, variances):
    """The mean and standard deviation of a mixture, whose components lie along the first axis."""
    weights = np.exp(log_weights - log_weights.max())
    mean = np.average(means, axis=0, weights=weights)
    return mean, np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=weights))


@pytest.mark.slow
def test_conjugate_posteriors_on_constrained_supports():
    @bf.model
    def conjugate():
        bf.sample("bit", bf.Bernoulli(bf.parameter("chance", bf.Beta(2, 3))))
        bf.sample("count", bf.Poisson(bf.parameter("rate", bf.Gamma(2, 1))))
        bf.sample("kind", bf.Choice(["a", "b", "c"], weights=bf.parameter("shares", bf.Dirichlet(np.ones(3)))))
        bf.sample("y", bf.Normal(bf.parameter("level", bf.TruncatedNormal(0, 1, low=0)), 2))
        order = dist.TransformedDistribution(dist.Normal(0, 1).expand([2]), dist.transforms.OrderedTransform())
        bf.sample("z", bf.Normal(bf.parameter("pair", order)[0], 2))

    y = [-1.0, 0.5, 0.0, -1.5]
    fitted = conjugate.fit({"bit": [1, 1, 0, 1], "count": [0, 3, 1, 2], "kind": list("aaba"), "y": y, "z": y})
    shares = stats.dirichlet([4, 2, 1])
    matches(fitted, "shares", shares.mean(), np.sqrt(shares.var()))
    for name, law in {
        "chance": stats.beta(5, 4),
        "rate": stats.gamma(8, scale=1 / 5),
        "level": stats.truncnorm(0.25 / 0.5**0.5, np.inf, -0.25, 0.5**0.5),
        "pair[0]": stats.norm(-0.25, 0.5**0.5),
    }.items():
        matches(fitted, name, law.mean(), law.std())


@bf.model
def grades():
    c, d, e = (bf.covariate(name) for name in "cde")
    slopes = bf.parameter("b.slopes", bf.Normal(np.array([-15.0, 0.0]), np.array([15.0, 1.0])))
    b = bf.sample("b", bf.Normal(slopes[0] * d + slopes[1] * e, bf.parameter("b.scale", bf.Exponential(1))))
    slopes = bf.parameter("a.slopes", bf.Normal(np.array([10.0, 0.0]), np.array([3.0, 10.0])))
    bf.sample("a", bf.Normal(slopes[0] * b + slopes[1] * c, bf.parameter("a.scale", bf.Exponential(1))))


def students(count):
    random = np.random.default_rng(count)
    c, d, e = random.normal([50, -4, 30], [5, 1, 4], (count, 3)).T
    b = random.normal(-30 * d + 0.1 * e, 10)
    return {"a": random.normal(10 * b + 0.3 * c, 10), "b": b, "c": c, "d": d, "e": e}


def by_quadrature(y, design, prior_mean, prior_sd):
    """The slopes are normal given the scale, which is put on a grid."""
    scales, logs, means, variances = np.linspace(8, 12, 2001), [], [], []
    gram, moment, square = design.T @ design, design.T @ y, y @ y
    for scale in scales:
        precision = gram / scale**2 + np.diag(prior_sd**-2)
        shift = moment / scale**2 + prior_mean / prior_sd**2
        means.append(np.linalg.solve(precision, shift))
        variances.append(np.linalg.inv(precision).diagonal())
        misfit = square / scale**2 - shift @ means[-1] + np.linalg.slogdet(precision)[1]
        logs.append(-scale - len(y) * np.log(scale) - misfit / 2)
    return mixed(np.array(logs), np.array(means), np.array(variances)), mixed(np.array(logs), scales, 0)


@pytest.mark.parametrize("count", [1000, 100_000])
def test_grades_agree_with_quadrature_over_the_scale(count):
    rows = students(count)
    fitted = grades.fit(rows)
    for name, causes, prior in (("a", "bc", ([10, 0], [3, 10])), ("b", "de", ([-15, 0], [15, 1]))):
        slopes, scale = by_quadrature(rows[name], np.c_[rows[causes[0]], rows[causes[1]]], *np.array(prior, float))
        matches(fitted, f"{name}.slopes", *slopes)
        matches(fitted, f"{name}.scale", *scale)


def test_a_refit_compiles_nothing_and_a_seed_repeats_itself():
    first, events = grades.fit(students(300)).summary().draws, []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    assert not np.array_equal(first, grades.fit(students(300), seed=1).summary().draws)
    assert grades.fit(students(77), draws=10, chains=2).summary().draws.shape == (2, 10, 6)
    assert np.array_equal(first, grades.fit(students(300)).summary().draws)
    assert not [name for name in events if "compile" in name]


@bf.model
def schools(hidden):
    typical, spread = bf.parameter("typical", bf.Normal(0, 5)), bf.parameter("spread", bf.HalfCauchy(5))
    if hidden:
        effect = bf.sample("effect", bf.Normal(typical, spread))
    else:
        effect = bf.parameter("effects", bf.Normal(typical, spread), shape=8)[bf.covariate("school")]
    bf.sample("y", bf.Normal(effect, bf.covariate("error")))


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("sharpness", [1, 300])
@pytest.mark.slow
def test_the_eight_schools_have_no_funnel_whether_the_data_say_little_or_much(hidden, sharpness):
    y, error = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18]) / sharpness
    fitted = schools(hidden).fit({"y": y, "error": error, "school": range(8)})
    spreads = np.arange(0.005, 200, 0.01)
    weights = 1 / (spreads[:, None] ** 2 + error**2)
    precision, shift = weights.sum(axis=1) + 1 / 25, weights @ y
    misfit = weights @ y**2 - shift**2 / precision + np.log(precision) - np.log(weights).sum(axis=1)
    logs = stats.halfcauchy.logpdf(spreads, scale=5) - misfit / 2
    matches(fitted, "typical", *mixed(logs, shift / precision, 1 / precision))
    matches(fitted, "spread", *mixed(logs, spreads, 0))
    assert fitted.summary().divergences == 0


def test_each_row_may_have_a_flat_latent_value():
    @bf.model
    def twice():
        bf.sample("y", bf.Normal(bf.sample("true", bf.Flat()), bf.parameter("sd", bf.HalfFlat())), shape=2)

    y = np.random.default_rng(0).normal(np.arange(0, 300, 10)[:, None], 2, (30, 2))
    variance = stats.invgamma(14.5, scale=y.var(axis=1).sum())
    mean = variance.expect(np.sqrt)
    matches(twice.fit({"y": y}), "sd", mean, np.sqrt(variance.mean() - mean**2))


@pytest.mark.parametrize("form", ["centred", "written out"])
@pytest.mark.parametrize("declare", ["sample", "parameter"])
def test_a_hierarchical_scale_may_be_flat(form, declare):
    @bf.model
    def model():
        sd, draw = bf.parameter("sd", bf.HalfFlat()), getattr(bf, declare)
        shape = () if declare == "sample" else 30
        u = (
            draw("u", bf.Normal(0, sd), shape=shape)
            if form == "centred"
            else sd * draw("u", bf.Normal(0, 1), shape=shape)
        )
        bf.sample("y", bf.Normal(u if declare == "sample" else u[bf.covariate("group")], 300))

    y, grid = np.random.default_rng(0).normal(0, 600, 30), np.linspace(1, 2000, 2000)
    logs = stats.norm.logpdf(y, 0, np.hypot(grid, 300)[:, None]).sum(axis=1)
    matches(model.fit({"y": y, "group": np.arange(30)}), "sd", *mixed(logs, grid, 0))


@pytest.mark.slow
def test_a_flat_scale_of_one_group_is_refused():
    @bf.model
    def model():
        bf.sample("y", bf.Normal(bf.sample("u", bf.Normal(0, bf.parameter("sd", bf.HalfFlat()))), 1))

    with pytest.raises(bf.ButforError, match="improper"):
        model.fit({"y": [3.0]})


def test_an_edge_that_the_data_set_is_no_divergence():
    @bf.model
    def serials():
        bf.sample("y", bf.Uniform(0, bf.parameter("top", bf.Pareto(1, 1))))

    law = stats.pareto(11, scale=28)
    matches(serials.fit({"y": np.linspace(1, 28, 10)}), "top", law.mean(), law.std())


@pytest.mark.slow
def test_a_posterior_that_cannot_be_sampled_raises_with_the_draws():
    @bf.model
    def ring():
        a, b = bf.parameter("point", bf.Normal(0, 3), shape=2)
        bf.sample("y", bf.Normal(a**2 + b**2, 1e-7))

    with pytest.raises(bf.NotConverged, match=r"have not mixed in 'point\[") as caught:
        ring.fit({"y": [4.0]})
    assert (caught.value.draws["point"] ** 2).sum(axis=2) == pytest.approx(4, abs=1e-4)
    assert "Not converged" in str(caught.value.summary())


@pytest.mark.slow
def test_an_epidemic_is_recovered_and_rerun_with_an_earlier_lockdown():
    days = np.arange(15.0)

    @bf.model
    def epidemic():
        spread, recovery = bf.parameter("spread", bf.LogNormal(0, 0.5)), bf.parameter("recovery", bf.LogNormal(-1, 0.5))

        def flow(t, state):
            caught = state["contact"] * spread * state["S"] * state["I"] / 5000
            return {"S": -caught, "I": caught - recovery * state["I"]}

        start, lockdown = {"S": 4980.0, "I": 20.0, "contact": 1.0}, bf.at(bf.covariate("day"), {"contact": 0.3})
        path = bf.ode("sir", flow, initial=start, times=days, events=[lockdown])
        bf.sample("cases", bf.Poisson(path["I"]))

    def infected(day):
        def flow(t, state):
            caught = (1.0 if t < day else 0.3) * 1.1 * state[0] * state[1] / 5000
            return [-caught, caught - 0.35 * state[1]]

        return integrate.solve_ivp(flow, (0, 14), [4980, 20], t_eval=days, rtol=1e-9, atol=1e-9).y[1]

    fitted = epidemic.fit({"day": [6.0], "cases": [np.random.default_rng(0).poisson(infected(6))]}, chains=2, draws=500)
    for name, truth in (("spread", 1.1), ("recovery", 0.35)):
        found = fitted.summary()[name]
        assert abs(found["mean"] - truth) < 3 * found["sd"] < 0.05 * truth
    earlier = fitted.do(day=3).draw(200, "sir.I")["sir.I"][:, 8]
    assert abs(earlier.mean() - infected(3)[8]) < 3 * earlier.std() < 0.1 * infected(6)[8]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "runs"), [("regression", 80), ("schools", 30), ("censored", 30), ("mixture", 30), ("two_modes", 50)]
)
def test_ranks_of_the_truth_are_uniform(case, runs):
    script = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "calibrate.py"))
    for own in script["ranks"](case, runs).values():
        assert script["uniformity"](own) > 0.003

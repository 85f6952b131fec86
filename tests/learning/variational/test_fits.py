"""Variational fits, against closed forms and quadrature, and what their answers say of themselves."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import butfor as bf
from butfor.core.data.posterior import Approximation
from butfor.learning.fit_arguments import read_studies
from butfor.learning.likelihood.joint_density import Joint
from butfor.learning.mcmc.blocks import blocks_of
from butfor.learning.mcmc.density import compiled
from butfor.learning.mcmc.target import Target
from butfor.learning.variational.minibatches import Minibatches


def matches(fitted, name, mean, sd):
    """To the 0.1 standard deviations at which the optimiser stops, which is six Monte Carlo errors of 4,000 draws."""
    found = fitted.summary()[name]
    assert np.all(abs(found["mean"] - mean) < 0.1 * sd)
    assert np.all(abs(found["sd"] / sd - 1) < 0.1)


def on_grid(grid, logs):
    weights = special.softmax(logs)
    return (mean := weights @ grid), np.sqrt(weights @ (grid - mean) ** 2)


@bf.model
def pill():
    taken = bf.sample("taken", bf.Bernoulli(bf.parameter("share", bf.Beta(2, 3))))
    chances = bf.parameter("chances", bf.Beta(1, 1), shape=2)
    bf.sample("cured", bf.Bernoulli(chances[taken]))


PILLS = {"taken": np.arange(200) < 80, "cured": np.r_[np.arange(80) < 60, np.arange(120) < 40]}
ROWS, cured = {"taken": [0, 1], "cured": [0, 1]}, bf.variable("cured")


@pytest.fixture(scope="module")
def fitted():
    return pill.fit(PILLS, method="variational")


@pytest.fixture(scope="module")
def reopened(fitted, tmp_path_factory):
    fitted.save(path := tmp_path_factory.mktemp("fit") / "fit.nc")
    return pill.with_posterior(path)


def test_a_conjugate_posterior(fitted):
    for name, law in {"share": stats.beta(82, 123), "chances": stats.beta([41, 61], [81, 21])}.items():
        matches(fitted, name, law.mean(), law.std())
    assert fitted.effect("taken", "cured").value == pytest.approx(61 / 82 - 41 / 122, abs=0.006)


def test_a_seed_repeats_itself(fitted):
    again, other = (pill.fit(PILLS, method="variational", seed=seed).summary().draws for seed in (0, 1))
    assert np.array_equal(again, fitted.summary().draws)
    assert not np.array_equal(again, other)


def test_the_summary_has_the_diagnostic_and_none_of_mcmc(fitted, reopened):
    summary = fitted.summary()
    assert summary.pareto_k < 0.7
    assert f"variational, 4,000 draws, Pareto k {summary.pareto_k:.2f}" in str(summary)
    assert "R-hat" not in str(summary)
    assert np.isnan(summary["share"]["r_hat"])
    assert json.loads(json.dumps(summary.to_dict()))["pareto_k"] == summary.pareto_k
    assert str(reopened.summary()) == str(summary)
    assert pill.with_posterior(fitted.to_arviz().posterior).summary().pareto_k == summary.pareto_k


QUESTIONS = {
    "summary": lambda model: model.summary(),
    "mean": lambda model: model.mean("cured"),
    "precise mean": lambda model: model.mean("cured", atol=0.01),
    "counterfactual": lambda model: model.given(taken=1, cured=1).do(taken=0).prob("cured"),
    "table": lambda model: model.table("cured", by="taken"),
    "marginals": lambda model: model.marginals()["cured"],
    "draw": lambda model: model.draw(50),
    "simulate": lambda model: model.simulate(ROWS, 5),
    "effect": lambda model: model.effect("taken", "cured"),
    "subgroup": lambda model: model.effect("taken", "cured", by="taken")[1],
    "units": lambda model: model.units(ROWS).do(taken=1).mean("cured"),
    "average": lambda model: model.units(ROWS).effect("taken", "cured").average(),
    "tables": lambda model: model.units(ROWS).do(taken=0).table("cured"),
    "explain": lambda model: model.explain(cured == 1, "taken"),
    "explain rows": lambda model: model.units({"taken": [1]}).explain(cured == 1, "taken"),
    "attribute": lambda model: model.attribute("cured", {"taken": 1, "cured": 1}, samples=256),
    "causes": lambda model: model.given(taken=1, cured=1).actual_causes("cured", samples=200),
    "responsibility": lambda model: model.given(taken=1, cured=1).actual_causes("cured", samples=200).responsibility,
    "bounds": lambda model: model.given(taken=1, cured=1).bounds(cured.do(taken=0), samples=2),
    "causation": lambda model: model.causation("taken", "cured", samples=2),
    "check": lambda model: model.check(),
}


@pytest.mark.parametrize("question", QUESTIONS)
def test_every_answer_says_once_that_it_is_approximate(reopened, question):
    answer = QUESTIONS[question](reopened)
    assert repr(answer).count("Approximate: from a variational fit") == 1


@pytest.mark.parametrize("question", ["summary", "effect", "table", "draw", "explain"])
def test_plots_say_so_too(fitted, question):
    assert QUESTIONS[question](fitted).plot().get_supylabel() == "Approximate"


def test_other_fits_do_not(fitted):
    given = pill.with_posterior({name: draws.values for name, draws in fitted.to_arviz().posterior.items()})
    assert given.summary().pareto_k is None
    assert not given.mean("cured").notes
    assert not given.mean("cured").plot().get_supylabel()


@pytest.mark.parametrize(
    ("k", "efficiency", "is_reliable"), [(0.6, 0.1, True), (0.8, 0.9, False), (0.8, 0.99, True), (np.inf, 0, False)]
)
def test_a_high_pareto_k_is_unreliable_unless_the_ratios_hardly_differ(k, efficiency, is_reliable):
    assert ("unreliable" not in str(Approximation(k, efficiency))) == is_reliable


@pytest.mark.parametrize("method", ["advi", None, ["nuts"]])
def test_an_unknown_method(method):
    with pytest.raises(bf.ButforError, match=r'is not a way to fit.*\n.*"auto", "nuts" or "variational"'):
        pill.fit(PILLS, method=method)


@bf.model
def clinic():
    slopes, ill = bf.parameter("slopes", bf.Normal(0, 1), shape=2), bf.sample("ill", bf.Bernoulli(0.3))
    level = bf.sample("level", bf.Normal(bf.covariate("x", shape=2) @ slopes + ill, 1))
    bf.sample("y", bf.Bernoulli(logits=slopes[0] * level))


@pytest.mark.slow
def test_minibatches_average_to_the_gradient_of_all_rows():
    """With empty cells of both kinds, an experiment, and rows that the parts do not divide."""
    random = np.random.default_rng(0)

    def rows(count, empty):
        level = np.where(random.random(count) < empty, np.nan, random.normal(size=count))
        ill = random.choice([0, 1, np.nan], count)
        return {"x": random.normal(size=(count, 2)), "ill": ill, "level": level, "y": random.random(count) < 0.5}

    studies = read_studies(
        clinic._structure, (), rows(20_011, 0.01), None, [(rows(10_007, 0), {"level": bf.variable("level") + 1})]
    )
    (block,) = blocks_of(Joint(studies))
    target = Target(block)
    batches, position = Minibatches(block, target, random), random.normal(size=target.size)
    gradient = compiled(batches.estimator.gradient)
    found = [gradient(position, first, 2, target.settings, batches.data) for first in range(batches.parts)]
    assert np.std(found, axis=0)[:2].min() > 1
    assert np.mean(found, axis=0) == pytest.approx(target.slope(position)[1])


@pytest.mark.slow
def test_conjugate_posteriors_on_constrained_supports_from_minibatches():
    @bf.model
    def conjugate():
        bf.sample("count", bf.Poisson(bf.parameter("rate", bf.Gamma(2, 1))))
        bf.sample("kind", bf.Choice(["a", "b", "c"], weights=bf.parameter("shares", bf.Dirichlet(np.ones(3)))))

    counts, kinds = np.random.default_rng(0).poisson(3, 30_000), np.repeat(["a", "b", "c"], [25_000, 4970, 30])
    fitted = conjugate.fit({"count": counts, "kind": kinds}, method="variational")
    rate, shares = stats.gamma(2 + counts.sum(), scale=1 / 30_001), stats.dirichlet([25_001, 4971, 31])
    matches(fitted, "rate", rate.mean(), rate.std())
    matches(fitted, "shares", shares.mean(), np.sqrt(shares.var()))


@pytest.mark.slow
def test_a_large_logistic_regression_with_sorted_rows_and_unscaled_columns():
    """With so many rows, the posterior is its Laplace approximation."""

    @bf.model
    def logistic():
        slopes = bf.parameter("slopes", bf.Normal(0, 5), shape=3)
        bf.sample("y", bf.Bernoulli(logits=bf.covariate("x", shape=3) @ slopes))

    random = np.random.default_rng(0)
    x = np.c_[np.ones(200_000), random.normal(2000, 20, 200_000), np.arange(200_000) < 1000]
    y = random.logistic(size=200_000) < x @ [-4, 0.002, 1]

    def curvature(slopes):
        chances = special.expit(x @ slopes)
        return x.T * (chances * (1 - chances)) @ x + np.eye(3) / 25

    mode = optimize.root(lambda at: at / 25 - (y - special.expit(x @ at)) @ x, np.zeros(3), jac=curvature).x
    fitted = logistic.fit({"x": x[np.argsort(y)], "y": np.sort(y)}, method="variational")
    matches(fitted, "slopes", mode, np.sqrt(np.linalg.inv(curvature(mode)).diagonal()))


@pytest.mark.slow
def test_the_mean_of_many_groups_is_no_surer_than_their_effects_allow():
    @bf.model
    def groups():
        levels = bf.parameter("levels", bf.Normal(bf.parameter("typical", bf.Normal(0, 10)), 1), shape=600)
        bf.sample(
            "y",
            bf.Normal(levels[bf.covariate("group")] + bf.parameter("gain", bf.Normal(0, 10)) * bf.covariate("x"), 2),
        )

    random, group = np.random.default_rng(0), np.arange(3000) % 600
    x = random.normal(3, 1, 3000)
    y = random.normal(random.normal(5, 1, 600)[group] + x, 2)
    design, prior = np.c_[np.zeros(3000), x, np.eye(600)[group]], np.c_[-np.ones(600), np.zeros(600), np.eye(600)]
    covariance = np.linalg.inv(design.T @ design / 4 + prior.T @ prior + np.diag([0.01] * 2 + [0] * 600))
    means, sds = covariance @ design.T @ y / 4, np.sqrt(covariance.diagonal())
    fitted = groups.fit({"group": group, "x": x, "y": y}, method="variational")
    for name, at in {"typical": 0, "gain": 1, "levels": slice(2, None)}.items():
        matches(fitted, name, means[at], sds[at])


@pytest.mark.slow
def test_latent_variables_missing_cells_and_an_experiment():
    @bf.model
    def chain():
        level = bf.parameter("level", bf.Normal(0, 3))
        x = bf.sample("x", bf.Normal(bf.sample("u", bf.Normal(level, 1)), 1))
        bf.sample("y", bf.Normal(x + level, 1))

    random = np.random.default_rng(0)
    x = random.normal(1, 2**0.5, 200)
    y, trial, is_seen = random.normal(x + 1), random.normal(6, 1, 30), np.arange(200) < 120
    frame = {"x": np.where(is_seen, x, np.nan), "y": y}
    fitted = chain.fit(frame, experiments=[({"y": trial}, {"x": 5.0})], method="variational")
    precision = 1 / 9 + 120 / 2 + 120 + 80 * 4 / 3 + 30
    total = (y - x / 2)[is_seen].sum() + y[~is_seen].sum() * 2 / 3 + (trial - 5).sum()
    matches(fitted, "level", total / precision, precision**-0.5)


@pytest.mark.slow
def test_two_modes_have_their_weights():
    @bf.model
    def square():
        bf.sample("y", bf.Normal(bf.parameter("root", bf.Normal(0.3, 1)) ** 2, 1))

    y, grid = np.random.default_rng(0).normal(2, 1, 100), np.linspace(-3, 3, 6001)
    logs = stats.norm.logpdf(grid, 0.3) + stats.norm.logpdf(y[:, None], grid**2).sum(axis=0)
    matches(square.fit({"y": y}, method="variational"), "root", *on_grid(grid, logs))


@pytest.mark.slow
def test_many_skewed_latent_variables_are_called_unreliable():
    @bf.model
    def counts():
        level, spread = bf.parameter("level", bf.Normal(0, 2)), bf.parameter("spread", bf.HalfNormal(1))
        bf.sample("y", bf.Poisson(jnp.exp(bf.sample("u", bf.Normal(level, spread)))))

    random = np.random.default_rng(0)
    fitted = counts.fit({"y": random.poisson(random.lognormal(0, 1, 2000))}, method="variational")
    assert fitted.summary().pareto_k > 0.7
    assert "Approximate, and unreliable" in str(fitted.mean("u"))


@pytest.mark.slow
def test_a_posterior_against_an_edge_is_refused():
    @bf.model
    def tanks():
        bf.sample("y", bf.Uniform(0, bf.parameter("top", bf.HalfNormal(10))))

    with pytest.raises(bf.NotConverged, match=r'has not converged.*\n.*Leave out method="variational"'):
        tanks.fit({"y": np.linspace(0.1, 3, 100)}, method="variational")


@pytest.mark.slow
def test_a_change_point_is_summed_over():
    @bf.model
    def change():
        rates, year = bf.parameter("rates", bf.Gamma(2, 1), shape=2), bf.parameter("year", bf.DiscreteUniform(1, 199))
        bf.sample("y", bf.Poisson(rates[1] if bf.covariate("t") >= year else rates[0]))

    t, years = np.arange(200), np.arange(1, 200)
    y = np.random.default_rng(0).poisson(np.where(t < 80, 4, 2))
    shapes, rates = 2 + np.array([y.cumsum()[:-1], y.sum() - y.cumsum()[:-1]]), 1 + np.array([years, 200 - years])
    logs = (special.gammaln(shapes) - shapes * np.log(rates)).sum(axis=0)
    matches(change.fit({"t": t, "y": y}, method="variational"), "year", *on_grid(years, logs))


@pytest.mark.slow
def test_flat_priors_are_fitted_or_refused_as_by_nuts():
    @bf.model
    def counts():
        bf.sample("y", bf.Poisson(jnp.exp(bf.parameter("level", bf.Flat()))))

    y = np.random.default_rng(0).poisson(3, 200_000)
    mean, sd = special.digamma(y.sum()) - np.log(len(y)), special.polygamma(1, y.sum()) ** 0.5
    matches(counts.fit({"y": y}, method="variational"), "level", mean, sd)
    with pytest.raises(bf.ButforError, match="improper"):
        counts.fit({"y": 0 * y}, method="variational")

"""Posteriors with several modes, and with no finite mass."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import butfor as bf

b, mu = bf.variable("b"), bf.variable("mu")


def near(answer, truth, most):
    assert abs(answer.value - truth) < 5 * answer.stderr + 0.1 * most
    assert answer.stderr < most


@pytest.mark.parametrize("is_hidden", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_two_modes_keep_their_weights(is_hidden):
    @bf.model
    def model():
        square = bf.parameter("b", bf.Normal(0.4, 1)) ** 2
        bf.sample("y", bf.Normal(bf.sample("u", bf.Normal(square, 0.6)), 0.8) if is_hidden else bf.Normal(square, 1))

    y, grid = np.random.default_rng(0).normal(4, 1, 60), np.linspace(-3, 3, 6000)
    share = special.softmax(-((grid - 0.4) ** 2) / 2 - 30 * (grid**2 - y.mean()) ** 2)[grid < 0].sum()
    near(model.fit({"y": y}).prob(b < 0), share, 0.02)


def test_modes_of_unlike_widths():
    @bf.model
    def model():
        value = bf.parameter("b", bf.Normal(0, 2))
        bf.sample("y", bf.Normal(value if value > 0 else -10 * value, 1))

    y, grid = np.random.default_rng(0).normal(3, 1, 100), np.linspace(-1, 5, 60000)
    share = special.softmax(-(grid**2) / 8 - 50 * (np.maximum(grid, -10 * grid) - y.mean()) ** 2)[grid < 0].sum()
    near(model.fit({"y": y}).prob(b < 0), share, 0.02)


def test_a_weekly_cycle_of_unknown_size_and_phase():
    @bf.model
    def model():
        period, size = bf.parameter("period", bf.Uniform(2, 40)), bf.parameter("size", bf.HalfNormal(2))
        angle = 2 * np.pi * bf.covariate("t") / period + bf.parameter("phase", bf.Uniform(-np.pi, np.pi))
        bf.sample("y", bf.Normal(size * jnp.sin(angle), bf.parameter("s", bf.HalfNormal(2))))

    t = np.arange(200.0)
    y = np.random.default_rng(0).normal(np.sin(2 * np.pi * t / 7 + 1), 1)
    for seed in range(3):
        assert model.fit({"t": t, "y": y}, seed=seed).prob(abs(bf.variable("period") - 7) < 0.1).value == 1


def test_a_narrow_peak_under_a_wide_prior():
    @bf.model
    def model():
        bf.sample("y", bf.Normal(5 * jnp.exp(-((bf.covariate("t") - bf.parameter("b", bf.Uniform(0, 500))) ** 2)), 1))

    t = np.arange(0, 500, 0.5)
    y = np.random.default_rng(0).normal(5 * np.exp(-((t - 463) ** 2)), 1)
    assert model.fit({"t": t, "y": y}).prob(abs(b - 463) < 1).value == 1


def mixture(count):
    @bf.model
    def model():
        means = bf.parameter("mu", bf.Normal(0, 10), shape=count)
        bf.sample("y", bf.Normal(means[bf.sample("z", bf.Categorical(np.full(count, 1 / count)))], 1))

    groups = np.random.default_rng(0).normal(10 * np.arange(count)[:, None] - 5 * count, 1, (count, 20))
    return model, {"y": groups.ravel()}, groups.sum(axis=1) / 20.01


@pytest.mark.slow
def test_labels_switch_and_each_order_has_its_share():
    model, frame, means = mixture(3)
    fitted = model.fit(frame)
    near(fitted.prob((mu[0] < mu[1]) & (mu[1] < mu[2])), 1 / 6, 0.015)
    near(fitted.mean(np.max(mu)), means.max(), 0.01)
    near(fitted.mean("y"), means.mean(), 0.05)


@pytest.mark.slow
def test_with_too_many_orders_only_what_the_chains_agree_on_is_answered(tmp_path):
    model, frame, means = mixture(5)
    model.fit(frame).save(tmp_path / "fit.nc")
    fitted = model.with_posterior(tmp_path / "fit.nc")
    near(fitted.mean(np.max(mu)), means.max(), 0.01)
    near(fitted.mean("y"), means.mean(), 0.1)
    assert "different modes" in str(fitted.summary())
    with pytest.raises(bf.ButforError, match="chains of this fit disagree"):
        fitted.mean(mu)


@pytest.mark.slow
def test_many_small_modes_beside_the_aliases_keep_their_share():
    @bf.model
    def model():
        bf.sample("y", bf.Normal(jnp.cos(2 * np.pi * bf.parameter("b", bf.Uniform(0, 2)) * bf.covariate("t")), 2))

    t, grid = np.arange(25.0), np.linspace(0, 2, 40001)
    y = np.random.default_rng(1).normal(np.cos(2 * np.pi * 0.3 * t), 2)
    weights = special.softmax(-((y - np.cos(2 * np.pi * grid[:, None] * t)) ** 2).sum(axis=1) / 8)
    fitted = model.fit({"t": t, "y": y})
    near(fitted.prob(abs(b - 0.3) < 0.02), weights[abs(grid - 0.3) < 0.02].sum(), 0.02)


@pytest.mark.slow
def test_the_sign_of_a_factor_is_never_taken_for_known():
    @bf.model
    def model():
        bf.sample("y", bf.Normal(bf.parameter("b", bf.Normal(0, 1), shape=3) * bf.sample("f", bf.Normal(0, 1)), 0.5))

    random = np.random.default_rng(0)
    y = random.normal(random.normal(size=(60, 1)) * [1, 0.8, -0.7], 0.5)
    for seed in range(6):
        fitted = model.fit({"y": y}, seed=seed)
        assert fitted.prob(b[0] * b[2] < 0).value == 1
        with pytest.raises(bf.ButforError, match="chains of this fit disagree"):
            fitted.prob(b[0] > 0)


def flat(name, **options):
    return bf.parameter(name, bf.Flat(), **options)


def too_few_rows():
    bf.sample("y", bf.Normal(0, bf.parameter("sd", bf.HalfFlat())))


def separated():
    bf.sample("y", bf.Bernoulli(logits=flat("b") * bf.covariate("x")))


def tails_that_may_be_normal():
    bf.sample("y", bf.StudentT(bf.parameter("df", bf.HalfFlat()), 0, 1))


def a_component_that_may_be_empty():
    bf.sample("y", bf.Normal(flat("mu") if bf.sample("z", bf.Bernoulli(0.5)) else 0, 1))


def collinear():
    bf.sample("y", bf.Normal(flat("a") + flat("b"), 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "frame"),
    [
        (too_few_rows, {"y": [1.0]}),
        (separated, {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}),
        (tails_that_may_be_normal, {"y": stats.t.rvs(2, size=200, random_state=0)}),
        (a_component_that_may_be_empty, {"y": [0.1, -0.3, 8.0, 8.5, 7.2]}),
        (collinear, {"y": [0.1, -0.3, 1.0]}),
    ],
)
def test_an_improper_posterior_is_refused(function, frame):
    with pytest.raises(bf.ButforError, match="improper"):
        bf.model(function).fit(frame)

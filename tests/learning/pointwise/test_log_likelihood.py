"""The pointwise log likelihood and the latent values of a tree, under given draws, against closed forms."""

import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

import butfor as bf

RANDOM = np.random.default_rng(0)
A = RANDOM.normal(0.5, 0.1, (2, 100, 1))  # the draws, with an axis for the rows
Y = RANDOM.normal(1, 1.5, 12)
GRID = np.linspace(-9, 9, 3601)[:, None, None, None]
norm = stats.norm.logpdf


def prior():
    return bf.parameter("a", bf.Normal(0, 3))


def tree_of(function, data, **wanted):
    model = function if isinstance(function, bf.Model) else bf.model(function)
    return model.with_posterior({"a": A[..., 0]}, data=data).to_arviz(**wanted)


def scores(function, data):
    (found,) = tree_of(function, data, log_likelihood=True, latents=False).log_likelihood.data_vars.values()
    return found


def over_normal(logs):
    return special.logsumexp(logs + norm(GRID), axis=0) + np.log(0.005)


def is_standard_normal(values):
    return stats.kstest(np.ravel(values), "norm").pvalue > 1e-3


def effects(noise=1.0):
    bf.sample("y", bf.Normal(bf.sample("u", bf.Normal(prior(), 2)), noise))


@pytest.mark.parametrize("noise", [1e-4, 1, 50])
def test_a_normal_random_effect_is_integrated_out(noise):
    assert scores(lambda: effects(noise), {"y": Y}).values == pytest.approx(norm(Y, A, np.hypot(2, noise)))


def test_a_count_with_a_random_effect():
    def model():
        bf.sample("y", bf.Poisson(np.exp(bf.sample("u", bf.Normal(prior(), 1.5)))))

    counts = np.array([0, 1, 7, 300])
    expected = over_normal(stats.poisson.logpmf(counts, np.exp(A + 1.5 * GRID)))
    assert scores(model, {"y": counts}).values == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("mean", "family", "oracle"),
    [(lambda u: u * u, bf.Normal, stats.norm), (lambda u: u + (u > 0), bf.Laplace, stats.laplace)],
    ids=["two modes", "a jump and a kink"],
)
def test_an_awkward_integral_is_within_its_stated_error(mean, family, oracle):
    def model():
        bf.sample("y", family(mean(bf.sample("u", bf.Normal(prior(), 1))), 0.3))

    y = np.array([-0.3, 0.4, 0.9, 4.0])
    found = scores(model, {"y": y})
    errors = found.values - over_normal(oracle.logpdf(y, mean(A + GRID), 0.3))
    stated = found.integration_error.values
    assert (stated < 0.03).all()
    assert (np.sqrt(np.square(errors).mean(axis=(0, 1))) < 2 * stated + 0.005).all()  # the oracle's grid has an error


def test_each_component_of_a_mixture_is_found_in_its_own_units():
    def model():
        centre = 1000 * (prior() + bf.sample("k", bf.Categorical(np.ones(3) / 3)))
        bf.sample("y", bf.Normal(bf.sample("u", bf.Normal(centre, 30)), 800))

    expected = special.logsumexp([norm(1000 * Y, 1000 * (A + k), np.hypot(30, 800)) for k in range(3)], 0, b=1 / 3)
    assert scores(model, {"y": 1000 * Y}).values == pytest.approx(expected)


def nested(size):
    bf.sample("y", bf.Normal(bf.sample("u", bf.Normal(bf.sample("g", bf.Normal(prior(), 1)), 1), shape=size), 0.5))


@pytest.mark.parametrize("size", [2, 6])
def test_several_latents_are_integrated_together(size):
    y = Y.reshape(-1, size)
    expected = stats.multivariate_normal(np.zeros(size), 1 + 1.25 * np.eye(size)).logpdf(y - A[..., None])
    assert scores(lambda: nested(size), {"y": y}).values == pytest.approx(expected, abs=1e-4)


def test_too_many_latents_are_refused_or_leave_a_note():
    data = {"y": np.zeros((2, 30))}
    with pytest.raises(bf.ButforError, match="too many to integrate"):
        scores(lambda: nested(30), data)
    tree = tree_of(lambda: nested(30), data)
    assert "log_likelihood" not in tree
    assert "too many to integrate" in tree.posterior.attrs["log_likelihood_left_out"]


def test_a_missing_cause_is_integrated_out_and_imputed_only_where_it_is_missing():
    def model():
        bf.sample("y", bf.Normal(2 * bf.sample("x", bf.Normal(prior(), 1)), 1))

    x = np.where(np.arange(12) % 3, Y / 3, np.nan)
    tree = tree_of(model, {"x": x, "y": Y})
    expected = np.where(np.isnan(x), norm(Y, 2 * A, 5**0.5), norm(x, A) + norm(Y, 2 * x))
    assert tree.log_likelihood["rows"].values == pytest.approx(expected)
    assert tree.posterior["x"].x_row.values.tolist() == [0, 3, 6, 9]
    assert is_standard_normal((tree.posterior["x"].values - (A + 2 * Y[::3]) / 5) * 5**0.5)


def test_a_latent_goes_with_its_own_draw_of_the_parameters():
    def model():
        u = bf.sample("u", bf.Normal(100 * prior(), 1))
        bf.define("twice", 2 * u)
        bf.sample("y", bf.Normal(u, 1))
        bf.sample("later", bf.Normal(u, 1))

    found = tree_of(model, {"y": Y}).posterior
    assert set(found) == {"a", "u", "twice"}
    assert found["u"].dims == ("chain", "draw", "row")
    assert is_standard_normal((found["u"].values - (100 * A + Y) / 2) * 2**0.5)
    assert found["twice"].values == pytest.approx(2 * found["u"].values)


def test_a_finite_latent_has_its_labels():
    def model():
        kind = bf.sample("kind", bf.Choice({"low": 0.5, "high": 0.5}))
        bf.sample("y", bf.Normal(4 * prior() if kind == "high" else 0, 1))

    found = tree_of(model, {"y": Y}).posterior["kind"]
    chances = special.expit(norm(Y, 4 * A) - norm(Y))
    assert found.attrs["labels"] == ["low", "high"]
    assert found.mean(["chain", "draw"]).values == pytest.approx(chances.mean(axis=(0, 1)), abs=4 * 0.5 / 200**0.5)


def test_a_censored_time_lies_beyond_the_end():
    def model():
        t = bf.sample("t", bf.Exponential(prior()))
        bf.define("time", min(t, 2.0))
        bf.define("event", t < 2)

    time = np.array([0.5, 2, 2, 1.5])
    tree = tree_of(model, {"time": time, "event": time < 2})
    assert tree.log_likelihood["rows"].values == pytest.approx(np.log(A) * (time < 2) - A * time)
    found = tree.posterior["t"].values
    assert np.allclose(found[..., [0, 3]], [0.5, 1.5])
    assert stats.kstest((A * (found[..., 1:3] - 2)).ravel(), "expon").pvalue > 1e-3


def test_a_truncated_sample_is_scored_given_its_selection():
    found = scores(bf.model(effects).given(bf.variable("y") > 0), {"y": abs(Y)})
    assert found.values == pytest.approx(norm(abs(Y), A, 5**0.5) - stats.norm.logsf(0, A, 5**0.5), abs=0.01)


def test_a_hidden_count_is_summed_far_enough_for_given_draws():
    def model():
        bf.sample("y", bf.Binomial(bf.sample("n", bf.Poisson(300 * prior())), 0.02))

    assert scores(model, {"y": [0, 3, 5]}).values == pytest.approx(stats.poisson.logpmf([0, 3, 5], 6 * A), abs=0.01)


SHORT_AND_LONG = pytest.mark.parametrize("length", [6, 40])  # a model unrolls the first
SERIES = RANDOM.normal(0, 1.5, 40)


@bf.model
def autoregression(length):
    a = prior()
    bf.steps(
        "s", lambda t, now: {"x": bf.sample("next", bf.Normal(a * now["x"], 1))}, initial={"x": 0.0}, length=length
    )


@SHORT_AND_LONG
def test_a_series_is_scored_step_by_step(length):
    x = np.array([np.r_[0, SERIES[:length]], np.r_[0, SERIES[-length:][::-1]]])
    found = scores(autoregression(length), {"s.x": x})
    assert (found.name, found.time.values.tolist()) == ("steps", [*range(1, length + 1)] * 2)
    assert found.row.values.tolist() == [0] * length + [1] * length
    assert found.values == pytest.approx(norm(x[:, 1:].ravel(), A * x[:, :-1].ravel()))


def test_a_series_of_counts_is_scored_exactly():
    def model():
        a = prior()
        bf.steps("s", lambda t, now: {"n": bf.sample("y", bf.Poisson(1 + a * now["n"]))}, initial={"n": 0}, length=300)

    y = np.random.default_rng(1).poisson(2, 300)
    found = scores(model, {"s.y": [y]})
    assert found.values == pytest.approx(stats.poisson.logpmf(y, 1 + A * np.r_[0, y[:-1]]))
    assert not found.integration_error.any()


@SHORT_AND_LONG
def test_the_step_after_a_gap_is_scored_across_it(length):
    x = np.r_[0, SERIES[:length]]
    x[3] = np.nan
    found = scores(autoregression(length), {"s.x": [x]}).swap_dims(step="time")
    assert 3 not in found.time
    errors = found.sel(time=4).values - norm(x[4], A**2 * x[2], np.hypot(1, A))[..., 0]
    assert abs(errors).max() < 1e-10 and not found.integration_error.any()


@pytest.mark.parametrize(("length", "looks_linear"), [(6, True), (40, True), (40, False)])
def test_a_state_space_model_agrees_with_the_kalman_filter_and_smoother(length, looks_linear):
    def model():
        a = prior()

        def step(t, now):
            x = bf.sample("next", bf.Normal(a * now["x"], 1))
            bf.sample("y", bf.Normal(x if looks_linear else np.sinh(np.arcsinh(x)), 1))  # which takes particles
            return {"x": x}

        bf.steps("s", step, initial={"x": 0.0}, length=length)

    y, unit = SERIES[:length], np.eye(length)
    tree, root = tree_of(model, {"s.y": [y]}), np.tril(A[..., None] ** abs(np.subtract.outer(*[range(length)] * 2)))
    states = root @ root.mT
    joint = np.linalg.cholesky(states + unit)
    expected = norm(np.linalg.solve(joint, y)) - np.log(joint.diagonal(0, 2, 3))
    found = tree.log_likelihood["steps"]
    allowed = 1e-20 if looks_linear else 2 * np.square(found.integration_error).mean()
    assert np.square(found.values - expected).mean() < allowed < 0.02
    gain = states @ np.linalg.inv(states + unit)  # which is also the states' covariance given the readings
    offsets = tree.posterior["s.x"].values[:, :, 0, 1:] - gain @ y
    assert is_standard_normal(np.linalg.solve(np.linalg.cholesky(gain), offsets[..., None]))


def test_a_hidden_markov_model_agrees_with_the_forward_algorithm():
    def model():
        a = prior()

        def step(t, now):
            z = bf.sample("next", bf.Bernoulli(0.8 if now["z"] else 0.3))
            bf.sample("y", bf.Normal(4 * a * z, 1))
            return {"z": z}

        bf.steps("s", step, initial={"z": 0}, length=6)

    chance, expected = 0, []
    for y in Y[:6]:
        high, low = (0.3 + 0.5 * chance) * stats.norm.pdf(y, 4 * A), (0.7 - 0.5 * chance) * stats.norm.pdf(y)
        chance = high / (high + low)
        expected.append(np.log(high + low))
    assert scores(model, {"s.y": [Y[:6]]}).values == pytest.approx(np.concatenate(expected, axis=2))


def test_a_panel_with_a_random_effect_is_scored_by_row():
    length = 6

    def model():
        u = bf.sample("u", bf.Normal(prior(), 1))
        bf.steps("s", lambda t, now: {"x": bf.sample("y", bf.Normal(u, 1))}, initial={"x": 0.0}, length=length)

    y = np.array([SERIES[:length], 1 - SERIES[:length]])
    found = scores(model, {"s.y": y})
    expected = stats.multivariate_normal(np.zeros(length), 1 + np.eye(length)).logpdf(y - A[..., None])
    assert found.values == pytest.approx(expected)


@bf.model
def trial():
    a, u = prior(), bf.sample("u", bf.Normal(0, 1))
    bf.sample("y", bf.Normal(a * bf.sample("x", bf.Normal(u, 1)) + u, 1))


def test_each_row_is_scored_in_its_own_world_and_a_file_keeps_that(tmp_path):
    x, is_set = Y[::-1], np.arange(12) < 4
    frame, experiments = {"x": x, "y": Y}, [({"x": x, "y": Y}, {"a": bf.variable("a") + 1})]
    fitted = trial.fit(frame, intervened={"x": is_set}, experiments=experiments, draws=100)
    tree = fitted.to_arviz()
    a = tree.posterior["a"].values[..., None]
    seen = [norm(x, 0, 2**0.5) + norm(Y, (slope + 0.5) * x, 1.5**0.5) for slope in (a, a + 1)]
    expected = np.concatenate([np.where(is_set, norm(Y, a * x, 2**0.5), seen[0]), seen[1]], axis=2)
    assert tree.log_likelihood["rows"].values == pytest.approx(expected)
    u = tree.posterior["u"].values
    assert is_standard_normal((u[..., :4] - (Y - a * x)[..., :4] / 2) * 2**0.5)
    assert is_standard_normal((u[..., 12:] - (Y - a * x) / 3) * 3**0.5)
    fitted.save(tmp_path / "fit.nc")
    again = trial.with_posterior(tmp_path / "fit.nc").to_arviz()
    xr.testing.assert_equal(again.log_likelihood.dataset, tree.log_likelihood.dataset)


def test_a_file_puts_off_integrals_and_an_older_ones_conditional_likelihood_is_replaced(tmp_path):
    fitted = trial.fit({"x": Y[::-1], "y": Y}, draws=100)
    fitted.save(tmp_path / "fit.nc")
    older = xr.load_datatree(tmp_path / "fit.nc")
    assert "log_likelihood" not in older
    older["log_likelihood"] = xr.Dataset({"rows": (("chain", "draw", "row"), np.zeros((4, 100, 12)))})
    for source in (tmp_path / "fit.nc", older):
        xr.testing.assert_equal(trial.with_posterior(source).to_arviz(), fitted.to_arviz())
    with pytest.raises(bf.ButforError, match="no log likelihood"):
        trial.with_posterior(older, data={"x": [1.0], "y": [2.0]}).to_arviz(log_likelihood=True)

"""Series of different lengths, with gaps, and forecasts."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from inference.sampling.truths import agrees
from scipy import special, stats

import butfor as bf
from butfor.core.time_axes import times_of
from butfor.inference.posing import query, row_groups
from butfor.inference.queries import repeated_series
from butfor.learning.fit_arguments import read_studies
from butfor.learning.likelihood.joint_density import Joint
from butfor.learning.likelihood.unobserved_end import without_unobserved_end

nan = np.nan


@bf.model
def level(length=6, outside=False, drift=0.5):
    noise = bf.parameter("noise", bf.LogNormal(0, 0.5))

    def step(t, state):
        if not outside:
            bf.sample("y", bf.Normal(state["x"], noise))
        return {"x": state["x"] + bf.sample("shock", bf.Normal(0, drift))}

    path = bf.steps("p", step, initial={"x": 0.0}, length=length)
    if outside:
        with bf.scope("p"):
            bf.sample("y", bf.Normal(path["x"][:-1], noise))


def smoothed(series, length, noise=1.0):
    """The mean of the level at each time, and the log density of the series, from their joint covariance."""
    series, times = np.array(series, float), np.arange(length + 1)
    (seen,), prior = np.nonzero(~np.isnan(series)), 0.25 * np.minimum.outer(times, times)
    readings = prior[np.ix_(seen, seen)] + noise**2 * np.eye(len(seen))
    log = stats.multivariate_normal(cov=readings).logpdf(series[seen]) if len(seen) else 0.0
    return prior[:, seen] @ np.linalg.solve(readings, series[seen]), log


def ragged(count, length, draw=lambda random, size: random.normal(size=size)):
    random = np.random.default_rng(0)
    sizes = random.integers(length // 2, length + 1, count)
    return [np.where(random.random(size) < 0.2, nan, draw(random, size)) for size in sizes]


@pytest.fixture
def posed(monkeypatch):
    calls, pose = [], row_groups.pose
    monkeypatch.setattr(row_groups, "pose", lambda *args, **how: calls.append(0) or pose(*args, **how))
    return calls


SPELLINGS = {
    "list": [1.0, None, 2.0],
    "array": np.array([1.0, nan, 2.0]),
    "masked": np.ma.array([1.0, 9.0, 2.0], mask=[0, 1, 0]),
    "pandas": pd.Series([1.0, nan, 2.0], index=[7, 8, 9]),
    "nullable": pd.Series([1, None, 2], dtype="Int64"),
    "polars": pl.Series([1, None, 2]),
}


@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize("series", SPELLINGS.values(), ids=SPELLINGS)
def test_a_short_series_is_the_beginning_of_the_path(series, outside):
    model, truth = level(outside=outside).do(noise=1.0), smoothed([1, nan, 2], 6)[0]
    assert model.given({"p.y": series}).mean("p.x").value == pytest.approx(truth)
    assert model.units({"p.y": [series]}).mean("p.x").value[0] == pytest.approx(truth)


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
def test_a_column_holds_series_of_any_lengths(frame):
    rows = [[1.0], [0.5, None, 2.0, 1.0], [], None, [1.0] * 6]
    found = level.do(noise=1.0).units(frame({"p.y": rows})).mean("p.x")
    assert found.exact and found.value == pytest.approx(np.array([smoothed(row or [], 6)[0] for row in rows]))


@bf.model
def kinds():
    def step(t, state):
        bf.sample("sky", bf.Choice({"sun": 0.7, "rain": 0.3}))
        bf.sample("count", bf.Poisson(2))
        bf.define("heads", bf.sample("coin", bf.Bernoulli(0.4)) == 1)
        return {}

    bf.steps("p", step, initial={"x": 0}, length=4)


@pytest.mark.parametrize(
    ("name", "series", "dtype", "chances"),
    [
        ("p.sky", ["rain", None, "sun"], "string", [0.3, 0.7]),
        ("p.sky", ["rain", None, "sun"], "category", [0.3, 0.7]),
        ("p.count", [3, None, 0], "Int64", stats.poisson.pmf([3, 0], 2)),
        ("p.heads", [True, None, False], "boolean", [0.4, 0.6]),
    ],
)
def test_labels_counts_and_booleans_have_gaps_too(name, series, dtype, chances):
    for spelt in (series, pd.Series(series, dtype=dtype), pl.Series(series)):
        assert kinds.given({name: spelt}).evidence_probability().value == pytest.approx(np.prod(chances))
        found = kinds.units({name: [spelt, spelt[:1]]}).evidence_probability()
        assert found.value == pytest.approx([np.prod(chances), chances[0]])


def test_a_boolean_state_with_gaps_is_taken_step_by_step():
    @bf.model
    def switch():
        def step(t, state):
            return {"on": bf.sample("next", bf.Bernoulli(0.9 if state["on"] else 0.25)) == 1}

        bf.steps("p", step, initial={"on": False}, length=40)

    found = switch.given({"p.on": [False] + [True, None] * 15 + [True]}).mean("p.on")
    assert found.exact and found.value[[2, 32]] == pytest.approx([0.81 / (0.81 + 0.025), 0.9])


def test_series_that_do_not_fit_are_refused():
    model = level.do(noise=1.0)
    with pytest.raises(bf.ButforError, match=r"has 7 values, and 'p\.y' has only 6"):
        model.given({"p.y": np.zeros(7)}).mean("p.x")
    with pytest.raises(bf.ButforError, match=r"has 7 values.*only 6, in row 1"):
        model.units({"p.y": [np.zeros(2), np.zeros(7)]})
    with pytest.raises(bf.ButforError, match=r"one series is written \{'p\.y': \[series\]\}"):
        level.fit({"p.y": np.zeros(6)})
    plain = bf.model(lambda: bf.sample("y", bf.Normal(0, 1), shape=6))  # whose axis is not time
    with pytest.raises(bf.ButforError, match="shapes"):
        plain.given(y=np.zeros(3)).mean("y")
    with pytest.raises(bf.ButforError, match="wrong shape"):
        plain.units({"y": [np.zeros(3)]})


@pytest.mark.parametrize(
    ("length", "outside"), [(6, False), (6, True), pytest.param(30, False, marks=pytest.mark.slow)]
)
def test_series_with_gaps_of_their_own_are_one_problem(length, outside, posed):
    rows = ragged(200, length)
    found = level(length, outside).do(noise=1.0).units({"p.y": rows}).mean("p.x")
    assert len(posed) == 1 and found.exact
    assert found.value == pytest.approx(np.array([smoothed(row, length)[0] for row in rows]))


def test_so_are_counts(posed):
    @bf.model
    def arrivals():
        rate = bf.sample("rate", bf.Gamma(3, 1))
        path = bf.steps("p", lambda t, state: {"x": state["x"] * 0.9}, initial={"x": rate}, length=8)
        bf.sample("y", bf.Poisson(path["x"][1:]))

    rows = ragged(5, 8, lambda random, size: random.poisson(2, size))
    exposures = [(0.9 ** np.arange(1, len(row) + 1))[~np.isnan(row)].sum() for row in rows]
    truth = (3 + np.array([np.nansum(row) for row in rows])) / (1 + np.array(exposures))
    assert agrees(arrivals.units({"y": rows}).mean("rate"), truth, 0.02) and len(posed) == 1


def test_an_unordered_draw_keeps_its_noise_under_a_mask():
    @bf.model
    def weather():
        wet = bf.sample("wet", bf.Uniform(1, 2))

        def step(t, state):
            bf.sample("sky", bf.Choice({"sun": 2, "fog": 1, "rain": wet}))
            return {}

        bf.steps("p", step, initial={"x": 0}, length=2)

    rains = bf.variable("p.sky") == "rain"
    found = weather.units({"p.sky": [["rain"], [None, "rain"]]}).do(wet=3.0).mean(rains)
    assert agrees(found, [[1, 0.5], [0.5, 1]], 0.01)  # what was rain stays rain, as its weight has grown


@pytest.mark.parametrize("length", [8, 30])
def test_a_fit_scores_them_together(length):
    rows, model = ragged(50, length), level(length)
    studies = read_studies(model._structure, (), {"p.y": rows}, None, ())
    assert len(Joint(studies).scored) <= 2  # the complete rows need no masks


@bf.model
def dosed(length=6):
    dose = bf.covariate("dose", shape=(length, 2))
    gain, base = bf.parameter("gain", bf.Normal(0, 1), shape=2), bf.sample("base", bf.Normal(0, 1))
    push = dose @ gain
    path = bf.steps("p", lambda t, state: {"x": state["x"] + push[t]}, initial={"x": base}, length=length)
    bf.sample("y", bf.Normal(path["x"][1:], 1))
    bf.sample("hit", bf.Bernoulli(1 / (1 + jnp.exp(path["x"][1:]))))
    bf.define("total", jnp.cumsum(path["x"][::2]))
    bf.define("share", path["x"] / path["x"].sum())


def test_the_times_of_arrays_outside_the_loop():
    times = {name: times_of(dosed._structure, name) for name in ("dose", "y", "hit", "total", "share", "gain")}
    assert times["dose"].tolist() == [0, 1, 2, 3, 4, 5] and times["y"].tolist() == times["hit"].tolist() == [
        1,
        2,
        3,
        4,
        5,
        6,
    ]
    assert times["total"].tolist() == [0, 2, 4, 6] and times["share"] is None and times["gain"] is None


def test_a_covariate_may_stop_where_its_series_does():
    model, dose = dosed.do(gain=np.array([1.0, 0.0])), np.ones((6, 2))
    units = model.units({"dose": [dose[:2], dose[:4]], "y": [[2.0, 3.0], [1.0, None, 3.0]]})
    assert units.mean("base").value == pytest.approx([2 / 3, 0])
    with pytest.raises(bf.ButforError, match="stops early in some rows"):
        units.mean("p.x")
    with pytest.raises(bf.ButforError, match="'dose' is empty in row 0, at a time that the column 'y' rests on"):
        model.units({"dose": [dose[:2]], "y": [[2.0, 3.0, 4.0]]})
    with pytest.raises(bf.ButforError, match="has 6 values, and is given 2"):
        model.given(dose=dose[:2]).mean("p.x")


@pytest.mark.parametrize("outside", [False, True])
def test_a_fit_leaves_out_the_unobserved_end(outside):
    def studies(length):
        return read_studies(level(length, outside)._structure, (), {"p.y": [np.ones(30), np.ones(20)]}, None, ())

    (short,) = without_unobserved_end(studies(5000))
    assert short.scene.structure["p.y"].domain.shape == (30,) == short.rows.columns["p.y"].values.shape[1:]
    if not outside:  # equal terms are one object
        assert [one.likelihood for one in Joint([short]).scored] == [
            one.likelihood for one in Joint(studies(30)).scored
        ]


@pytest.mark.slow
def test_a_fitted_model_runs_past_its_data():
    series = np.random.default_rng(0).normal(size=30).cumsum() / 2
    noises = np.linspace(0.3, 0.5, 64).reshape(2, 32)
    fitted = level(30).with_posterior({"noise": noises}, data={"p.y": [series]})
    means, logs = zip(*(smoothed(series, 40, noise) for noise in noises.ravel()), strict=True)
    seen = fitted(length=40).given({"p.y": series})
    assert seen.mean("p.x").value == pytest.approx(np.mean(means, axis=0))
    assert seen.evidence_probability(log=True).value == pytest.approx(special.logsumexp(logs) - np.log(64))
    with pytest.raises(bf.ButforError, match="cannot take other arguments"):
        fitted(drift=2.0)


@pytest.mark.slow
@pytest.mark.parametrize("outside", [False, True])
def test_the_posterior_of_ragged_series_and_its_forecast(outside, tmp_path):
    rows, grid = ragged(12, 40), np.linspace(0.6, 1.4, 161)
    logs = stats.lognorm(0.5).logpdf(grid) + [sum(smoothed(row, 40, one)[1] for row in rows) for one in grid]
    weights = special.softmax(logs)
    fitted = level(60, outside).fit({"p.y": rows})
    assert agrees(fitted.mean("noise"), weights @ grid, 0.003)
    fitted.save(tmp_path / "fit.nc")
    for longer in (fitted(80), level(80, outside).with_posterior(tmp_path / "fit.nc")):
        truth = weights @ [smoothed(rows[0], 80, one)[0] for one in grid]
        assert agrees(longer.given({"p.y": rows[0]}).mean("p.x"), truth, 0.003)
    with pytest.raises(bf.ButforError, match="likelihood of the rows has changed"):
        fitted(length=80, drift=2.0)
    with pytest.raises(bf.ButforError, match="values, for a variable that has only 25"):
        fitted(length=25)


@pytest.mark.slow
def test_the_effect_of_an_event_has_the_noise_and_the_drift_of_the_series():
    series, y = np.random.default_rng(0).normal(size=30), bf.variable("p.y")
    total = level(30).do(noise=1.0).given({"p.y": series[:20]}).draw(4000, {"total": np.sum(series - y)})["total"]
    joint = 0.25 * np.minimum.outer(np.arange(30), np.arange(30)) + np.eye(30)
    gain = np.linalg.solve(joint[:20, :20], joint[:20, 20:]).T
    mean, sd = (series[20:] - gain @ series[:20]).sum(), (joint[20:, 20:] - gain @ joint[:20, 20:]).sum() ** 0.5
    assert total.mean() == pytest.approx(mean, abs=4 * sd / 4000**0.5)
    assert total.std() == pytest.approx(sd, abs=4 * sd / 8000**0.5)


@pytest.mark.slow
def test_a_question_that_is_asked_of_series_after_series_is_posed_twice(monkeypatch):
    calls, pose, model = [], repeated_series.pose, level(31).do(noise=1.0)
    monkeypatch.setattr(repeated_series, "pose", lambda *args: calls.append("formula") or pose(*args))
    monkeypatch.setattr(query, "pose", lambda *args: calls.append("in full") or pose(*args))
    for row in ragged(5, 30):
        assert model.given({"p.y": row}).mean("p.x").value == pytest.approx(smoothed(row, 31)[0])
    assert calls == ["in full", "formula"]

"""Each row is answered as `given` would answer it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import butfor as bf
from butfor.inference.execution import grid, tiles

x, y, z, dose = bf.variables("x y z dose")


@bf.model
def ladder():
    z = bf.sample("z", bf.Normal(0, 1))
    x = bf.sample("x", bf.Normal(z, 1))
    bf.sample("y", bf.Normal(x + z, 1))


@bf.model
def town():
    weather = bf.sample("weather", bf.Choice({"sun": 5, "cloud": 3, "rain": 2}))
    x = bf.sample("x", bf.Bernoulli(0.2 if weather == "rain" else 0.6))
    mood = bf.sample("mood", bf.Choice({"low": 3 - 2 * x, "flat": 2, "high": 3 if weather == "sun" else 1}))
    z = bf.sample("z", bf.Binomial(3, 0.3 + 0.2 * x))
    bf.sample("y", bf.Bernoulli(0.1 + 0.2 * z + (0.2 if mood == "high" else 0)))


@bf.model
def ward():
    x = bf.sample("x", bf.Bernoulli(0.5))
    taken = bf.sample("dose", bf.LogNormal(0, 0.25)) if x else 0.0
    bf.sample("y", bf.Normal(5 - taken, 1))


def one_by_one(model, frame, ask):
    return np.array([ask(model.given(row.dropna().to_dict())) for _, row in frame.iterrows()])


def town_rows():
    frame = town.draw(14, seed=1).to_pandas().astype(object)
    return frame.mask(np.random.default_rng(0).random(frame.shape) < 0.35)


def test_rows_keep_their_noise_and_their_index():
    frame = pd.DataFrame({"x": [1.0, 0.0, 3.0], "y": [2.5, 1.0, -1.0]}, index=pd.Index(list("abc"), name="who"))
    found = ladder.units(frame).do(x=2).mean(y)
    assert found.value == pytest.approx(frame.y + 2 - frame.x)
    assert found.exact and found["b"].value == pytest.approx(3)
    assert found.to_pandas().index.equals(frame.index)
    assert found.to_xarray().sel(who="c") == pytest.approx(-2)
    assert found.average().value == pytest.approx(1.5)
    assert "3 rows" in repr(found)


@pytest.mark.parametrize("method", ["auto", "exact", "sample"])
def test_finite_counterfactuals_with_gaps_agree_with_the_exact_engine(method):
    frame = town_rows()
    expected = one_by_one(town, frame, lambda model: model.do(x=1 - x).table("mood", y).values)
    found = town.units(frame).do(x=1 - x).table("mood", y, method=method)
    assert found.exact == (method != "sample")
    assert (np.abs(found.values - expected) <= 5 * found.stderr + 1e-12).all()
    assert found.average().values == pytest.approx(found.values.mean(axis=0))
    assert found["high", 1].value == pytest.approx(found.values[:, found.labels[0].index("high"), 1])
    assert found.to_pandas().shape == (14, 6) and found.row(3).values == pytest.approx(found.values[3])


def test_conditions_and_undeclared_values_of_a_table():
    frame = town_rows()[["weather", "x", "y"]].head(6)
    expected = one_by_one(town, frame, lambda model: model.table(z, by=x).values)
    np.testing.assert_allclose(town.units(frame).table(z, by=x).values, expected)
    sums = town.units({"weather": ["rain"]}).table(x + z)
    assert sums.values[0] == pytest.approx(town.given(weather="rain").table(x + z).values)
    assert town.units(frame).table(z, "mood").marginal(z).values == pytest.approx(town.units(frame).table(z).values)


def test_a_hidden_continuous_cause_is_weighed_within_each_row():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=40), "y": random.normal(size=40)})
    found = ladder.units(frame).mean(z, method="sample")
    scores = (found.value - frame.y / 3) / found.stderr
    assert np.abs(scores).max() < 4.5 and scores.std() < 1.5
    assert found.stderr.max() < 0.01 * np.sqrt(1 / 3)
    # A smooth mean over one noise has little error beyond the room for two samples. A rough one shows the calibration.
    rough = ladder.units(frame).mean(bf.where((z * 1e6) % 1 < 0.5, z + 1, z - 1), method="sample")
    assert 0.6 < ((rough.value - frame.y / 3) / rough.stderr).std() < 1.5
    assert abs(found.average().value - frame.y.mean() / 3) < 4 * found.average().stderr
    assert ladder.units(frame.head(2)).mean(z, atol=2e-5, method="sample").stderr.max() <= 2e-5


@pytest.mark.parametrize(("rows", "count"), [(2000, 1), (2, 1000)])
@pytest.mark.parametrize("method", ["auto", "sample"])
def test_draws_follow_each_rows_own_law(rows, count, method):
    seen = np.linspace(-2, 2, rows)
    found = ladder.units({"x": 1.0, "y": seen}).do(x=2).draw(count, y, z, method=method)
    assert found[y] == pytest.approx(np.repeat(seen[:, None] + 1, count, axis=1))
    assert stats.kstest(((found[z] - seen[:, None] / 3) * np.sqrt(3)).ravel(), "norm").pvalue > 0.001
    frame = found.to_pandas()
    frame.iloc[0, 0] = 99
    assert found[y][0, 0] == pytest.approx(-1)
    assert found.to_pandas().shape == (2000, 2) and found.to_xarray()["z"].shape == (rows, count)


def test_a_row_whose_weights_collapse_is_answered_too():
    found = ladder.units({"x": [0.0, 60.0], "y": [1.0, 120.0]}).mean(z, method="sample")
    assert (np.abs(found.value - [1 / 3, 40]) < 4 * found.stderr).all()
    drawn = ladder.units({"x": [12.0], "y": [24.0]}).draw(5, z, method="sample")
    assert np.abs(drawn[z] - 8).max() < 4 * np.sqrt(1 / 3)


def test_a_branch_that_only_the_counterfactual_reaches():
    frame = {"x": [1, 0, 1], "dose": [1.2, None, 0.9], "y": [4.0, 5.5, 3.0]}
    treated = ward.units(frame).do(x=1)
    assert treated.mean(y).value == pytest.approx([4.0, 5.5 - np.exp(0.25**2 / 2), 3.0])
    assert treated.draw(3, y).unaligned == ("dose",)
    assert np.isnan(ward.units(frame).draw(1)[dose][:, 0]).tolist() == [False, True, False]
    with pytest.raises(bf.ButforError, match=r"`dose` has no value.*row 1"):
        ward.units(frame).mean(dose)
    assert ward.units(frame, impossible="nan").given(dose.exists).mean(dose).average().value == pytest.approx(1.05)
    with pytest.raises(bf.ButforError, match="exists only in a branch"):
        ward.effect(x, y, through=dose)


def test_impossible_rows_are_named_or_nan():
    frame = pd.DataFrame({"x": [1, 1, 0], "dose": [1.0, -2.0, 1.0], "y": [4.0, 4.0, 4.0]}, index=list("abc"))
    with pytest.raises(bf.ButforError, match=r"rows 'b', 'c'. In row 'b' the column 'dose' cannot be -2"):
        ward.units(frame).mean(x)
    lenient = ward.units(frame, impossible="nan").do(x=0)
    np.testing.assert_allclose(lenient.mean(y).value, [5, np.nan, np.nan])
    np.testing.assert_allclose(lenient.draw(1, y)[y][:, 0], [5, np.nan, np.nan])
    assert lenient.mean(y).average().value == 5 and "'b', 'c'" in lenient.mean(y).average().notes[0]


def test_a_frame_of_nothing_but_impossible_rows_has_no_average():
    found = ward.units({"dose": [-1.0]}, impossible="nan").table(x)
    assert np.isnan(found.values).all()
    with pytest.raises(bf.ButforError, match="No row has an answer"):
        found.average()


def test_an_invalid_law_is_reported_with_its_row():
    model = bf.model(lambda: bf.sample("y", bf.Normal(0, bf.covariate("x"))))
    with pytest.raises(bf.ButforError, match=r"scale = -1.*row 2"):
        model.units({"x": [1, 2, -1]}).mean(y)
    with pytest.raises(bf.ButforError, match="no column for the covariate 'x'"):
        model.units({"y": [1.0]}).do(x=1).mean(y)


def test_a_censored_column_is_a_point_mass_in_some_rows_and_a_density_in_others():
    @bf.model
    def wages():
        bf.define("y", max(bf.sample("z", bf.Normal(bf.covariate("x"), 1)), 0.0))

    found = wages.units({"x": [0.0, 0.0], "y": [0.0, 2.0]}).do(x=1).mean(z)
    assert (np.abs(found.value - [1 - np.sqrt(2 / np.pi), 3]) <= 4 * found.stderr + 1e-12).all()


def test_a_count_above_zero_shows_which_branch_made_it():
    @bf.model
    def inflated():
        bf.define("y", 0 if bf.sample("z", bf.Bernoulli(0.3)) else bf.sample("count", bf.Poisson(2.0)))

    found = inflated.units({"y": [0, 1, 30]}).prob(z)
    assert abs(found[0].value - 0.3 / (0.3 + 0.7 * np.exp(-2))) < 4 * found[0].stderr
    assert (found.value[1:] == 0).all() and (found.stderr[1:] == 0).all()


def test_rows_belong_to_the_world_that_is_current_and_combine_with_other_evidence():
    assert ladder.do(x=1).units({"y": [3.0]}).mean(z).value == pytest.approx([1], abs=0.01)
    assert ladder.units({"x": [1.0]}).given(z=0.5).mean(y).value == pytest.approx([1.5])


def test_compiled_tiles_give_the_same_numbers_and_new_rows_compile_nothing(monkeypatch):
    def ask(rows):
        return ladder.units({"x": np.linspace(0, 1, rows)}).do(x=rows).mean(z * y, samples=1024, method="sample")

    expected = ask(7)
    monkeypatch.setattr(grid, "COMPILE_FROM", 0)
    found = ask(7)
    assert (np.abs(found.value - expected.value) < 6 * expected.stderr).all()
    programs = tiles._compiled.cache_info().currsize
    ask(6)
    assert tiles._compiled.cache_info().currsize == programs


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda units: units.units({"x": [1]}), "already has"),
        (lambda units: units.mean(y).interval(), "no posterior"),
        (lambda units: units.mean(y).average().average(), "no rows"),
        (lambda units: units.mean(y)[7], "does not name one row"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(bf.ButforError, match=message):
        ask(town.units({"x": [1, 0]}))

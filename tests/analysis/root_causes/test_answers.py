import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest

import butfor as bf

ROWS = pd.DataFrame({"age": [0.0, 1, 2, 5], "site": ["n", "n", "s", "s"]})
SLOPES = np.random.default_rng(0).normal(2, 0.25, (4, 500))


@bf.model
def clinic():
    slope = bf.parameter("slope", bf.Normal(0, 5))
    age, site = bf.covariate("age"), bf.covariate("site", states=["n", "s"])
    dose = bf.sample("dose", bf.Normal(age, 1))
    bf.sample("y", bf.Normal(slope * dose + (4.0 if site == "s" else 0.0), 1))


@pytest.fixture(scope="module")
def fitted():
    return clinic.with_posterior({"slope": SLOPES}, ROWS)


@pytest.mark.parametrize(("dose", "shift"), [(9, 3), (None, None)])
def test_a_fitted_models_shares_have_the_posteriors_intervals(fitted, dose, shift):
    why, slope = fitted.attribute("y", {"age": 6, "site": "s", "dose": dose, "y": 16}), SLOPES.ravel()
    shift = shift or slope * (12 - 6 * slope) / (slope**2 + 1)
    expected = {"age": 4 * slope, "dose": shift * slope, "y": 12 - (6 + shift) * slope}
    assert why["site"].value == pytest.approx(2)
    for name, draws in expected.items():
        assert abs(why[name].value - draws.mean()) < 4 * why[name].stderr
        assert why[name].interval() == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=0.45 * draws.std())


def test_rows_have_their_own_answers_and_an_average(fitted):
    frame = pd.DataFrame({"age": [2.0, 6], "site": ["n", "s"], "dose": [5.0, 6], "y": [10.0, 16]}, ["ann", "bob"])
    why = fitted.units(frame).attribute("y")
    assert why.to_pandas().idxmax(axis=1).to_dict() == {"ann": "dose", "bob": "age"}
    assert [names[0] for names in why.ranking] == ["dose", "age"] and why.row("bob").ranking == why.ranking[1]
    assert why["dose"]["ann"].value == why.row("ann")["dose"].value
    average = why.average()["dose"]
    assert average.value == why["dose"].average().value == pytest.approx(1.5 * SLOPES.mean(), abs=4 * average.stderr)
    assert average.interval() == pytest.approx(1.5 * np.quantile(SLOPES, [0.025, 0.975]), abs=0.15)
    assert re.search(r"ann +10 .* dose +\+", str(why)) and why.to_dict()["rows"] == ["ann", "bob"]
    assert pickle.loads(pickle.dumps(why)).row("bob").ranking == why.ranking[1]


def test_the_answer_prints_converts_and_plots(fitted, tmp_path):
    row = pd.Series({"age": 0, "site": "s", "dose": -3, "y": -2.5})
    why = fitted.attribute("y", row)
    assert why.ranking == ("dose", "age", "y", "site") and list(why.to_pandas().index) == list(why.ranking)
    assert list(why.to_pandas(interval=0.9).columns) == ["share", "low", "high", "sd", "stderr"]
    lines = str(why).splitlines()
    assert lines[0].startswith("Root causes of y: -2.5, usually ") and "95% interval" in lines[1]
    assert [line.split()[0] for line in lines[2:6]] == list(why.ranking)
    plain = json.loads(json.dumps(why.to_dict(), allow_nan=False))
    assert plain["shares"]["dose"]["interval"] == list(why["dose"].interval()) and plain["ranking"][0] == "dose"
    (axes,) = why.plot(path=tmp_path / "why.png").axes
    assert [label.get_text() for label in axes.get_yticklabels()] == list(why.ranking)
    assert [bar.get_width() for bar in axes.patches] == pytest.approx(list(why.to_pandas()["share"]))


@bf.model
def fuse():
    surge = bf.sample("surge", bf.Bernoulli(0.1))
    bf.sample("state", bf.Choice({"blown": surge, "whole": 1}))
    bf.sample("volts", bf.Normal(230, 1), shape=2)
    bf.define("mains", 230)


@pytest.mark.parametrize("method", ["auto", "sample"])
def test_an_impossible_row_is_refused_or_left_out(method):
    frame = pd.DataFrame({"surge": [1, 0], "state": "blown"})
    with pytest.raises(bf.ButforError, match="impossible in row 1"):
        fuse.units(frame).attribute("state", method=method)
    why = fuse.units(frame, impossible="nan").attribute("state", method=method)
    assert np.isnan(why.shares.value[1]).all() and why.ranking == [("surge", "state"), ()]
    assert why.average().total.value == pytest.approx(0.95, abs=0.01) and why.row(0).outcome == "state == 'blown'"


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: fuse.attribute("state"), "told nothing"),
        (lambda: fuse.attribute("state", pd.DataFrame({"surge": [0, 1]})), "one row"),
        (lambda: fuse.units({"surge": [1]}).attribute("state", {"surge": 1}), "`units` already"),
        (lambda: fuse.attribute("stat", {"surge": 1}), "Did you mean 'state'"),
        (lambda: fuse.attribute("volts", {"volts": [1, 2]}), "Pick an element"),
        (lambda: fuse.attribute("mains", {"surge": 1}), "No noise"),
        (lambda: fuse.attribute("state", {"surge": 1})["volts"], "has no share"),
        (lambda: fuse.attribute("state", {"surge": 1})["surge"].interval(), "no posterior"),
        (lambda: fuse.attribute(bf.variable("volts")[0], {"volts": [1, 2]}, method="exact"), "no exact answer"),
        (lambda: clinic.attribute("y", {"age": 1, "site": "n", "y": 2}), "`fit`"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(bf.ButforError, match=message):
        ask()


def test_intervals_that_would_be_slow_wait_to_be_asked_for(fitted, monkeypatch):
    always = property(lambda _: True, lambda *_: None)
    monkeypatch.setattr("butfor.analysis.root_causes.pairs.Pairs.is_tight", always, raising=False)
    why = fitted.attribute("y", {"age": 6, "site": "s", "dose": 9, "y": 16})
    assert "95% interval" not in str(why) and "`.interval()` gives them" in str(why)
    assert why["age"].interval() == pytest.approx(np.quantile(4 * SLOPES, [0.025, 0.975]), abs=0.5)

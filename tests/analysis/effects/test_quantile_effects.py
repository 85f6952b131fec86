"""Quantile effects, against SciPy's quantiles and those of the rows."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import butfor as bf
from butfor.api.cli import app

LEVELS = [0.1, 0.5, 0.9]


@bf.model
def shop():
    offer, member = bf.sample("offer", bf.Bernoulli(0.5)), bf.sample("member", bf.Bernoulli(0.3))
    bf.sample("stay", bf.Normal(offer * (1 + member), 1 + offer))
    bf.sample("items", bf.Binomial(6, 0.4 + 0.3 * offer))
    bf.define("spend", member * bf.sample("basket", bf.Gamma(2 + offer, 1)))
    bf.sample("pair", bf.Normal(offer * np.ones(2), 1))


def test_closed_forms_are_inverted_by_subgroup():
    found = shop.effect("offer", "stay", quantile=[0.1, 0.9], by="member")
    assert found.value == pytest.approx(np.add.outer([1, 2], stats.norm.ppf([0.1, 0.9])), abs=1e-6)
    assert float(found[1, 0.9]) == found.value[1, 1]


def test_whole_numbers_have_whole_quantiles():
    found = shop.effect("offer", "items", quantile=LEVELS)
    assert (
        found.exact and found.value.tolist() == np.diff(stats.binom.ppf(LEVELS, 6, [[0.4], [0.7]]), axis=0)[0].tolist()
    )


@pytest.mark.slow
def test_sampled_quantiles_state_their_error_and_find_a_point_mass():
    curve = shop.effect("offer", "spend", doses=[0, 1], quantile=[0.5, 0.9])
    assert curve.value[:, 0].tolist() == [0, 0]
    assert (abs(curve.value[:, 1] - stats.gamma.ppf(2 / 3, [2, 3])) < 4 * curve.stderr[:, 1]).all()
    ratio = shop.effect("offer", "basket", quantile=0.5, scale="ratio", atol=5e-5)
    assert abs(ratio.value - stats.gamma.median(3) / stats.gamma.median(2)) < 4 * ratio.stderr < 2e-4


def test_a_trials_quantile_effects_are_those_of_its_rows(tmp_path):
    random = np.random.default_rng(0)
    t = random.integers(2, size=3000)
    frame = pd.DataFrame({"t": t, "y": np.where(t, random.exponential(size=3000) - 1, random.normal(size=3000))})
    found, levels = bf.from_graph("t -> y", frame, quiet=True).effect("t", "y", quantile=LEVELS), np.array(LEVELS)
    densities = np.array([1 - levels, stats.norm.pdf(stats.norm.ppf(levels))])
    errors = np.sqrt(levels * (1 - levels) / 1500 * np.sum(densities**-2.0, axis=0))
    assert (
        abs(found.value - np.diff([np.quantile(frame.y[t == arm], LEVELS) for arm in (0, 1)], axis=0)) < errors
    ).all()
    assert np.diff(found.interval(), axis=0)[0] / 3.92 == pytest.approx(errors, rel=0.25)
    assert found[0.5].crude is None and found[0.5].sensitivity is None
    frame.to_csv(table := tmp_path / "trial.csv", index=False)
    command = ["analyse", str(table), "-g", "t -> y", "-t", "t", "-o", "y", "--quantile", "0.1", "--json"]
    assert json.loads(CliRunner().invoke(app, command).stdout)["value"] == pytest.approx(found.value[:1], abs=0.01)
    assert "no report" in CliRunner().invoke(app, [*command, "--level", "0.9"]).output


@pytest.mark.parametrize(
    ("outcome", "options", "message"),
    [
        ("stay", {"quantile": 50}, "not a level"),
        ("stay", {"quantile": []}, "not a level"),
        ("stay", {"quantile": "median"}, "not a level"),
        ("stay", {"quantile": 0.5, "scale": "odds"}, "no odds"),
        ("pair", {"quantile": 0.5}, "an array"),
        (bf.variable("stay") > 0, {"quantile": 0.5}, "an event"),
        ("spend", {"quantile": 0.5, "scale": "ratio"}, "divides by a quantile that is zero"),
    ],
)
def test_what_has_no_quantile_effect_is_refused(outcome, options, message):
    with pytest.raises(bf.ButforError, match=message):
        shop.effect("offer", outcome, **options)

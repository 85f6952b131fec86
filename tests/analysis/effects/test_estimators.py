"""An estimator is added by listing it, and gets the same crude comparison, overlap and sensitivity."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import butfor as bf
from butfor.analysis.effects import estimators
from butfor.results.indexed import Indexed


@bf.model
def wrong():
    """It has the right graph, and an effect near zero."""
    slope = bf.parameter("slope", bf.Normal(0, 1))
    bf.sample("y", bf.Bernoulli(0.5 + slope * (bf.covariate("t") + bf.covariate("z"))))


def weighting(query, comparison, by, options):
    """Inverse probability weighting, with the propensity score of each stratum of z."""
    z, t, y = (query.posterior.rows.columns[name].values for name in "zty")
    shares = {value: pd.Series(t == value).groupby(z).transform("mean") for value in comparison.values}
    before, after = (np.mean(y * (t == value) / share) for value, share in shares.items())
    value = after / before if comparison.is_ratio else after - before
    return Indexed(value, 0.0, [], name=comparison.name, method="weighting")


def test_the_sensitivity_of_another_estimators_effect_is_from_that_estimator_on_both_scales(monkeypatch):
    random = np.random.default_rng(0)
    z = random.integers(2, size=4000)
    t = (random.random(4000) < 0.3 + 0.4 * z).astype(int)
    frame = pd.DataFrame({"z": z, "t": t, "y": (random.random(4000) < 0.1 + 0.2 * t + 0.2 * z).astype(int)})
    added = SimpleNamespace(accepts=lambda query, comparison: query.posterior is not None, effect=weighting)
    monkeypatch.setattr(estimators, "ESTIMATORS", [added, *estimators.ESTIMATORS])
    assert wrong.do(slope=0.01, z=0).effect("t", "y", (0, 1)).value == pytest.approx(0.01)
    effect = wrong.with_posterior({"slope": np.full((1, 8), 0.01)}, frame).effect("t", "y", (0, 1))
    before, after = frame.groupby(["t", "z"]).y.mean().unstack() @ frame.z.value_counts(normalize=True)
    ratio = after / before
    assert effect.value == pytest.approx(after - before) == effect.sensitivity.effect
    assert effect.sensitivity.e_value == pytest.approx(ratio + np.sqrt(ratio * (ratio - 1)))
    assert effect.crude.value == pytest.approx(frame.y[t == 1].mean() - frame.y[t == 0].mean())
    assert not effect.overlap.poor

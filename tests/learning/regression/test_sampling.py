"""Imputation in skewed columns, the updates that make it quick, and the convergence gate."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import expit

import butfor as bf
from butfor.learning.regression import design_matrix
from butfor.learning.regression.bases import Input, Smooth
from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.kinds import read_sample
from butfor.learning.regression.mixing_gate import converged
from butfor.utils.backend import NUMPY


def incomes(shape, rows):
    random = np.random.default_rng(1)
    income = random.lognormal(3, 1.2, rows) if shape == "log" else random.gamma(1.2, 2, rows)
    cause = np.log(income) - 3 if shape == "log" else income / 2 - 1
    t = random.logistic(size=rows) < cause
    y = 1.5 * cause + 0.7 * t + random.normal(size=rows)
    is_lost = random.random(rows) < (0.35 if shape == "log" else expit(y - 1.5))
    return income, {"income": np.where(is_lost, np.nan, income), "t": t, "y": y}


@pytest.mark.parametrize("shape", ["log", "line"])
def test_first_guesses_are_possible_and_restore_the_lost_tail(shape):
    income, frame = incomes(shape, 4000)
    guessed = read_sample(frame, list(frame)).filled("income")["income"]
    assert guessed.min() > 0
    assert np.quantile(guessed, [0.1, 0.5, 0.9]) == pytest.approx(np.quantile(income, [0.1, 0.5, 0.9]), rel=0.12)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["log", "line"])
def test_gaps_in_a_skewed_confounder_leave_the_effect(shape):
    effect = bf.from_graph("income -> {t, y}; t -> y", incomes(shape, 2000)[1], quiet=True).effect("t", "y")
    assert abs(effect.value - 0.7) < 3 * effect.sd < 0.3  # the crude difference is out by over 1


def test_a_design_that_follows_changed_cells_has_their_gram_matrices(monkeypatch):
    monkeypatch.setattr(design_matrix, "_COSTLY", 0)
    random = np.random.default_rng(0)
    before, weights = random.normal(size=300), random.uniform(0.1, 1, 300)
    basis = Smooth([Input("x", read_sample({"x": before}, ["x"]).kinds["x"], before)], 300, [], 0)
    after = np.where(random.random(300) < 0.2, random.normal(size=300), before)
    old, new = Design(basis, [before], 300), Design(basis, [after], 300)
    old.gram(), old.gram(weights)
    new.inherit(old)
    features, weights = basis.evaluate(NUMPY, after), weights * random.choice([0.5, 1, 1, 1, 2], 300)
    assert new.gram() == pytest.approx(features.T @ features)
    assert new.gram(weights, may_be_rough=True) == pytest.approx(features.T * weights @ features)


@pytest.mark.parametrize(("memory", "efforts"), [(0, [1]), (0.98, [1, 2, 5]), (1, None)])
def test_chains_run_on_until_they_have_mixed_or_are_refused(memory, efforts):
    random, asked = np.random.default_rng(0), []
    learner = SimpleNamespace(name="y", watched=lambda draws: draws["mean"], fitter=SimpleNamespace(sample=None))

    def run(effort):
        asked.append(effort)
        chains = lfilter([1], [1, -memory], random.normal(size=(4, 500 * effort, 1)), axis=1)
        return {"y": {"mean": chains[:, ::effort]}}

    if efforts:
        assert converged([learner], run)["y"]["mean"].shape == (4, 500, 1) and asked == efforts
    else:
        with pytest.raises(bf.ButforError, match="chains for 'y' have not mixed"):
            converged([learner], run)


@pytest.mark.slow
def test_gaps_in_an_amount_that_is_often_zero():
    random = np.random.default_rng(2)
    debt = random.lognormal(size=600) * (random.random(600) < 0.5)
    t = random.logistic(size=600) < np.sqrt(debt) - 0.5
    frame = {"debt": np.where(random.random(600) < 0.2, np.nan, debt), "t": t}
    frame["y"] = 2 * np.sqrt(debt) + t + random.normal(size=600)
    effect = bf.from_graph("debt -> {t, y}; t -> y", frame, quiet=True).effect("t", "y")
    assert abs(effect.value - 1) < 3 * effect.sd < 0.45

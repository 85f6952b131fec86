"""One student, the whole system, or both: each identity holds draw by draw of a real fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import butfor as bf

c = bf.variable("c")


@bf.model
def grades():
    c, d, e = bf.covariate("c"), bf.covariate("d"), bf.covariate("e")
    usual = bf.parameter("delta", bf.Normal(-15, 15)) * d + bf.parameter("epsilon", bf.Normal(0, 1)) * e
    b = bf.sample("b", bf.Normal(usual, bf.parameter("b_scale", bf.Exponential(1))))
    usual = bf.parameter("beta", bf.Normal(10, 3)) * b + bf.parameter("gamma", bf.Normal(0, 10)) * c
    bf.sample("a", bf.Normal(usual, bf.parameter("a_scale", bf.Exponential(1))))


RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"c": RANDOM.normal(50, 5, 1000), "d": RANDOM.normal(-4, 1, 1000), "e": RANDOM.normal(30, 4, 1000)})
ROWS["b"] = RANDOM.normal(-30 * ROWS.d + 0.1 * ROWS.e, 10)
ROWS["a"] = RANDOM.normal(10 * ROWS.b + 0.3 * ROWS.c, 10)


@pytest.fixture(scope="module")
def fitted():
    return grades.fit(ROWS)


@pytest.mark.parametrize(
    ("rows", "changes", "b_share", "c_share"),
    [(1, {"c": c / 10}, 0, 0.9), (1000, {"beta": 0}, 1, 0), (1, {"c": c / 10, "beta": 0}, 1, 0.9)],
)
def test_what_a_would_have_been(fitted, rows, changes, b_share, c_share):
    frame = ROWS.head(rows)
    story = fitted.units(frame).do(changes)
    drawn = story.draw(200, "a", "gamma", {"beta": bf.variable("beta").actual})

    def expected(beta, gamma):
        a, b, c = (frame[[name]].to_numpy() for name in "abc")
        return a - b_share * beta * b - c_share * gamma * c

    np.testing.assert_allclose(drawn["a"], expected(drawn["beta"], drawn["gamma"]), atol=1e-9)
    assert (drawn["gamma"] == drawn["gamma"][0]).all() and len(set(drawn["gamma"][0])) > 150
    posterior = fitted.to_arviz(log_likelihood=False).posterior
    by_draw = expected(posterior["beta"].values.ravel(), posterior["gamma"].values.ravel())
    assert story.mean("a").value == pytest.approx(by_draw.mean(axis=1))
    assert story.mean("a").average().interval() == pytest.approx(np.quantile(by_draw.mean(axis=0), [0.025, 0.975]))


def test_a_new_student_has_noise_of_their_own(fitted):
    b, c = ROWS.b[0], ROWS.c[0] / 10
    for story in (fitted.given(b=b, c=c), fitted.units({"b": [b], "c": [c]})):
        drawn = story.draw(4000, "a", "beta", "gamma", "a_scale")
        scores = (drawn["a"] - drawn["beta"] * b - drawn["gamma"] * c) / drawn["a_scale"]
        assert stats.kstest(scores.ravel(), "norm").pvalue > 0.001

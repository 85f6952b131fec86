"""Questions as users of NumPy and pandas type them."""

from decimal import Decimal

import jax.scipy.special
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import butfor as bf

a, b, kind, bits, words, x = bf.variables("a b kind bits words x")


@bf.model
def shop():
    a = bf.sample("a", bf.Bernoulli(0.25))
    kind = bf.sample("kind", bf.Choice({"p": 1, "q": 1, "r": 2}))
    bf.define("b", a + 2 * (kind == "r"))
    bf.sample("bits", bf.Binomial(2, 0.5), shape=3)
    bf.sample("words", bf.Choice(["yes", "no"]), shape=2)
    bf.sample("x", bf.Normal(a, 1))


ROW = pd.DataFrame({"a": [1], "kind": ["r"]}).iloc[0]
ANSWERS = {
    "a row seen": (lambda: shop.given(ROW).mean(b), 3),
    "a row done": (lambda: shop.do(ROW).mean(b), 3),
    "a list of events": (lambda: shop.given([a == 1, kind != "r"]).mean(b), 1),
    "a decimal": (lambda: shop.do(a=Decimal(1)).mean(b), 2),
    "a range": (lambda: shop.given(bits=range(3)).mean(bits), [0, 1, 2]),
    "a tuple of labels": (lambda: shop.given(words=("yes", "no")).prob(words[1] == "no"), 1),
    "a tuple of variables": (lambda: shop.do(bits=(a, 1, 2)).mean(bits), [0.25, 1, 2]),
    "isin": (lambda: shop.prob(kind.isin({"p", "r"})), 0.75),
    "sum": (lambda: shop.mean(bits.sum() + np.sum(bits)), 6),
    "all": (lambda: shop.prob(np.all(words == "no")), 0.25),
    "max": (lambda: shop.prob(np.max(bits) < 2), 0.75**3),
    "dot": (lambda: shop.mean(np.dot([1, 2, 3], bits)), 6),
    "clip": (lambda: shop.mean(np.clip(b, 1, None)), 0.5 + 0.5 * 2.25),
    "where": (lambda: shop.mean(np.where(kind == "r", a, 4)), 2.125),
    "round": (lambda: shop.mean(round(b / 3) + round(b / 3, 1)), 0.5 + 0.125 * 0.3 + 0.375 * 0.7 + 0.125),
}


@pytest.mark.parametrize(("question", "expected"), ANSWERS.values(), ids=ANSWERS)
def test_a_spelling(question, expected):
    assert question().value == pytest.approx(expected)


def test_a_rounded_value_is_an_interval():
    joint = np.array([0.75, 0.25]) * (stats.norm.sf(7.5, [0, 1]) - stats.norm.sf(8.5, [0, 1]))
    estimate = shop.given(round(x) == 8).prob(a)
    assert abs(estimate.value - joint[1] / joint.sum()) <= 4 * estimate.stderr + 1e-9


def test_a_missing_value_is_refused():
    with pytest.raises(bf.ButforError):
        shop.given(a=pd.NA).mean(b)


@pytest.mark.parametrize(
    ("function", "seen", "cause", "slope"),
    [
        (jax.scipy.special.logit, np.log(3), 0.75, 16 / 3),
        (lambda u: np.log(u / (1 - u)), np.log(3), 0.75, 16 / 3),
        (lambda u: 70 / (1 + u) ** 2, 70 / 1.5**2, 0.5, 140 / 1.5**3),
    ],
)
def test_evidence_through_odds_and_powers(function, seen, cause, slope):
    @bf.model
    def either():
        u, other = bf.sample("u", bf.Uniform(0, 1)), bf.sample("other", bf.Uniform(0, 100))
        bf.define("x", function(u) if bf.sample("a", bf.Bernoulli(0.5)) else other)

    assert either.given(a=1, x=seen).mean("u").value == pytest.approx(cause)
    estimate = either.given(x=seen).prob(a)
    assert abs(estimate.value - 100 / (100 + slope)) <= 4 * estimate.stderr + 1e-9

"""A question that is repeated with other numbers is posed once. It must answer as a new model's first question does."""

import math

import numpy as np
import pytest

import butfor as bf
from butfor.inference.queries import means, repeats, tables

mood, count, score = bf.variables("mood count score")


def shop():
    rate, scale = bf.parameter("rate", bf.Uniform(0, 1)), bf.covariate("scale")
    tastes = bf.covariate("tastes", shape=(3,))
    mood = bf.sample("mood", bf.Choice.softmax(["calm", "cross", "glad"], tastes))
    buys = bf.sample("buys", bf.Bernoulli(rate if mood == "glad" else rate / 2))
    count = bf.sample("count", bf.Binomial(3, 0.2 + 0.5 * buys * rate))
    bf.sample("bill", bf.Normal(count, scale))
    bf.define("score", scale * (count - 1.5))
    bf.define("size", "large" if scale > 0.7 else "small")
    if scale > 2:
        bf.sample("tip", bf.Bernoulli(0.3))


QUESTIONS = {
    "table": lambda model: model.table("mood", "buys"),
    "conditions": lambda model: model.given(count > 0).table("mood", by=["count", "buys"]),
    "signed mean": lambda model: model.given(mood="glad").mean(score),
    "event": lambda model: model.given(bill=1.2).prob((mood == "calm") | (count == 3)),
    "soft evidence": lambda model: model.given(bf.likelihood("buys", {0: 1, 1: 4})).mean(count),
    "impossible": lambda model: model.given(buys=1).table("mood"),
    "decided by the numbers": lambda model: model.table("size", "buys"),
    "branch": lambda model: model.mean("tip"),
    "set": lambda model: model.do(buys=1).table(count > 1),
    "counterfactual": lambda model: model.given(count=2).do(buys=1).mean(count),
    "unknown values": lambda model: model.table(score),
}
NUMBERS = [(0.3, 1.0), (0.6, 2.5), (0.0, 3), (1, 0.5), (1.5, 1.0), (0.4, 0.0), (0.5, -1.0), (1e-200, 1e-3), (0.3, 1.0)]


def outcome(ask, model):
    try:
        found = ask(model)
    except bf.ButforError as error:
        return str(error), 0.0
    if isinstance(found, bf.Table):
        return (found.names, found.labels, found.by, found.method, found.notes), found.values
    return (found.name, found.method, found.notes), found.value


@pytest.fixture(scope="module")
def model():
    return bf.model(shop)


@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
def test_new_numbers_get_the_answer_of_a_full_posing(ask, model, monkeypatch):
    for rate, scale in NUMBERS:
        told = model.do(rate=rate, tastes=[0, scale, -rate]).given(scale=scale)
        words, numbers = outcome(ask, told)
        with monkeypatch.context() as patch:
            patch.setattr(repeats, "attempt", lambda *_: None)
            expected_words, expected = outcome(ask, told)
        assert words == expected_words
        np.testing.assert_allclose(numbers, expected, rtol=1e-9, atol=1e-15)


def test_a_repeat_is_not_posed_and_repeats_itself(model, monkeypatch):
    def ask(rate):
        told = model.do(rate=rate, scale=1.0, tastes=np.zeros(3))
        return told.mean("buys").value, told.table("buys")[1]

    first = ask(0.3)
    with monkeypatch.context() as patch:
        patch.delattr(means, "mean")
        patch.delattr(tables, "table")
        assert ask(0.9) == pytest.approx((0.6, 0.6))
    assert ask(0.3) == first


def test_a_covariate_cannot_be_seen_at_another_value_than_it_has(model):
    for scale in (1.5, 2.5, 3.5):
        told = model.do(rate=scale / 4, tastes=np.zeros(3))
        for story in (told.do(scale=1.0), told.given(scale=1.0)):
            with pytest.raises(bf.ButforError, match="impossible"):
                story.given(scale=scale).mean("buys")


def test_a_nested_table_of_what_its_argument_alone_decides(model):
    told = model.do(rate=0.3, tastes=np.zeros(3))
    outer = bf.model(lambda: bf.define("large", told.do(scale=bf.covariate("scale")).table("size")["large"]))
    assert [outer.do(scale=scale).mean("large").value for scale in (0.5, 1.0)] == [0, 1]


def test_a_nested_question_cannot_give_a_covariate_a_second_value(model):
    told = model.do(rate=0.3, tastes=np.zeros(3), scale=1.0)
    outer = bf.model(lambda: bf.define("belief", told.given(scale=bf.covariate("scale")).mean("buys")))
    assert outer.do(scale=1.0).mean("belief").value == pytest.approx(0.2)
    with pytest.raises(bf.ButforError, match="impossible"):
        outer.do(scale=2.0).mean("belief")


def readings():
    noise = bf.covariate("noise")
    side = bf.sample("side", bf.Bernoulli(0.5))
    for number in range(4):
        bf.sample(f"y{number}", bf.Normal(side, noise))


def test_sharp_evidence_on_both_sides_does_not_underflow():
    inner = bf.model(readings)
    seen = {"y0": 0.0, "y1": 0.0, "y2": 1.0, "y3": 1.0005}

    @bf.model
    def outer():
        bf.define("belief", inner.do(noise=bf.covariate("noise")).given(seen).mean("side"))

    for noise in (0.03, 0.031, 0.02):
        expected = 1 / (1 + math.exp(-0.0005 / noise**2))
        assert inner.do(noise=noise).given(seen).mean("side").value == pytest.approx(expected)
        assert outer.do(noise=noise).mean("belief").value == pytest.approx(expected)
    noises = np.linspace(0.02, 0.03, 40)  # so many are compiled
    np.testing.assert_allclose(
        outer.units({"noise": noises}).mean("belief").value, 1 / (1 + np.exp(-0.0005 / noises**2))
    )

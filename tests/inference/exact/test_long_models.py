"""Models whose size takes them down the engine's other roads."""

import numpy as np
import pytest
from scipy import stats

import butfor as bf


def bits(count, chance):
    bf.define("total", sum(bf.sample(f"x{number}", bf.Bernoulli(chance)) for number in range(count)))


@pytest.mark.parametrize("chance", [0.3, 1e-9])  # the second is summed in logs
def test_the_law_of_a_long_sum(chance):
    model, total = bf.model(bits)(60, chance), bf.variable("total")
    np.testing.assert_allclose(model.table(total).values, stats.binom.pmf(range(61), 60, chance), atol=1e-300)
    tail = stats.binom.logpmf(range(50, 61), 60, chance)
    tail = np.exp(tail - tail.max())
    np.testing.assert_allclose(model.given(total >= 50).table(total).values[50:], tail / tail.sum())


def relay(slip):
    """Every step has a law that is invalid if its gate is shut. Only the last can be, and only if all others slip."""
    slipped = True
    for step in range(12):
        gate = bf.sample(f"gate{step}", bf.Bernoulli(0.5 if slipped and step == 11 else 1.0))
        slipped = bf.sample(f"slip{step}", bf.Bernoulli((slip if slipped else 0.0) if gate else 2.0))


def test_among_many_checks_only_one_that_can_fail_is_raised():
    total = sum(bf.variable(f"slip{step}") for step in range(12))
    assert bf.model(relay)(0.5).given(gate11=1).mean(total).value == pytest.approx(
        (1 - 2**-11 - 10.5 * 2**-12) / (1 - 2**-12)
    )
    with pytest.raises(bf.ButforError, match="slip11"):
        bf.model(relay)(1e-40).mean(total)


def test_a_look_up_among_thousands_of_labels():
    chances = {f"word {number}": number / 5000 for number in range(5000)}

    @bf.model
    def speech():
        word = bf.sample("word", bf.Choice(list(chances)))
        bf.sample("heard", bf.Bernoulli(1.0 if word == "word 0" else chances[word]))

    assert speech.mean("heard").value == pytest.approx((1 + sum(chances.values())) / 5000)

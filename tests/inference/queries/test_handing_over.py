"""What a caller hands over is copied, and dates never become numbers."""

import numpy as np
import pytest

import butfor as bf

x, k = bf.variables("x k")


@bf.model
def pair():
    bf.sample("x", bf.Normal(np.array([1.0, 5.0]), 1))
    bf.sample("k", bf.Choice([1, 2]))
    bf.steps("p", lambda t, state: {}, initial={"level": np.zeros(2)}, length=2)


@pytest.mark.parametrize("kind", [np.array, list])
@pytest.mark.parametrize(
    ("hand_over", "ask"),
    [
        (lambda values: pair.given(x=values), lambda model: model.mean(x)),
        (lambda values: pair.do(x=values), lambda model: model.mean(x)),
        (lambda values: bf.Normal(values, 1), lambda law: pair.do(x=law).mean(x)),
        (lambda values: bf.Choice([1, 2], values), lambda law: pair.do(k=law).mean(k)),
        (lambda values: bf.at(1, {"p.level": values}), lambda event: pair.do(event).mean("p.level")),
        (lambda values: bf.between(0, 1, {"p.level": values}), lambda event: pair.do(event).mean("p.level")),
        (lambda values: x * values, pair.mean),
        (lambda values: np.dot(x, values), pair.mean),
        (lambda values: x[values], pair.mean),
    ],
)
def test_a_later_change_to_an_array_changes_nothing(kind, hand_over, ask):
    values = kind([1, 1])
    kept = hand_over(values)
    values[0] = 0
    assert ask(kept).value == pytest.approx(ask(hand_over(kind([1, 1]))).value)


@pytest.mark.parametrize("dtype", ["datetime64[ns]", "timedelta64[ns]", "timedelta64[D]"])
def test_dates_and_durations_are_not_numbers(dtype):
    times = np.array([1, 2]).astype(dtype)
    for ask in (
        lambda: pair.given(x=times).mean(x),
        lambda: pair.given(k=times[0]).mean(k),
        lambda: pair.do(k=times[0]).mean(k),
        lambda: pair.do(x=list(times)).mean(x),
        lambda: pair.do(x=bf.Normal(times, 1)).mean(x),
        lambda: pair.prob(k < times[1]),
    ):
        with pytest.raises(bf.ButforError):
            ask()


def test_dates_serve_as_labels():
    days = np.array(["2021-03-01", "2021-03-02"], "datetime64[ns]")
    calendar = bf.model(lambda: bf.sample("x", bf.Choice(days, [1, 3])))
    assert calendar.prob(x == days[1]).value == pytest.approx(0.75)
    with pytest.raises(bf.ButforError, match="labels"):
        calendar.mean(x)

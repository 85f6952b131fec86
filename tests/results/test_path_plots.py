import pickle

import numpy as np
import pytest

import butfor as bf
from butfor.results import Draws
from butfor.results.draws import Timeline
from butfor.results.plots.reference_lines import COLOUR

TIMES = np.arange(6) / 2
OFFSETS = np.linspace(-1, 1, 201)[:, None] * (TIMES >= 1.5)
DRAWS = Draws(
    {"without": 10 + OFFSETS, "with": np.tile([10.0, 10, 10, 12, 13, 14], (201, 1)), "x": OFFSETS[:, 0]},
    method="sample",
    timelines={"without": Timeline("y", TIMES), "with": Timeline("y", TIMES)},
)


def medians(axes):
    return [line.get_ydata() for line in axes.lines if line.get_label() == "median"]


@pytest.mark.parametrize("actual", ["with", [10, 10, 10, 12, 13, 14]])
def test_a_counterfactual_path_against_the_actual_one(actual):
    paths, difference, total = DRAWS.plot("without", actual=actual).axes
    assert np.array(medians(paths)) == pytest.approx(np.array([[10] * 6, [10, 10, 10, 12, 13, 14]]))
    assert medians(difference)[0] == pytest.approx([0, 0, 0, 2, 3, 4])
    assert medians(total)[0] == pytest.approx([0, 0, 0, 2, 5, 9])
    # The offsets of one draw add up, so the total's interval is three times as wide as each difference's.
    assert total.get_title(loc="right") == "total 9, 95% interval 6.15 to 11.85"


def test_the_actual_series_may_have_gaps_and_stop_early():
    total = DRAWS.plot("without", actual=[10, 10, 10, None, 13]).axes[2]
    assert medians(total)[0] == pytest.approx([0, 0, 0, 0, 3])


@pytest.mark.parametrize(
    ("names", "actual", "message"),
    [((), [1.0], "one path"), (("x",), [1.0], "one path"), (("with",), np.ones(7), "at most 6"), (("with",), 3, "6")],
)
def test_what_cannot_be_compared_is_refused(names, actual, message):
    with pytest.raises(bf.ButforError, match=message):
        DRAWS.plot(*names, actual=actual)


def test_a_reference_for_a_path_is_a_series():
    (axes,) = DRAWS.plot("without", reference={"without": [9, np.nan, 11]}).axes
    (marks,) = (line for line in axes.lines if line.get_color() == COLOUR)
    np.testing.assert_array_equal(marks.get_ydata(), [9, np.nan, 11, np.nan, np.nan, np.nan])


def test_a_long_band_keeps_its_extremes():
    values = np.zeros((3, 20_000))
    values[:, 12_345] = 7
    draws = Draws({"y": values}, method="sample", timelines={"y": Timeline("y", np.arange(20_000))})
    outline = draws.plot().axes[0].collections[0].get_paths()[0].vertices
    assert len(outline) < 5000 and outline[:, 1].max() == 7


@bf.model
def ramp():
    slope = bf.parameter("slope", bf.Normal(2, 1))
    path = bf.steps("p", lambda t, state: {"x": state["x"] + slope}, initial={"x": 0.0}, length=9)
    bf.sample("y", bf.Normal(path["x"][np.array([1, 4, 9])], 1))


def test_readings_outside_a_process_are_drawn_over_its_times():
    fitted = ramp.with_posterior({"slope": np.linspace(1, 3, 64).reshape(2, 32)})
    by_row = fitted.units({"y": [[None], [None]]}).mean("y")
    for mean in (ramp.mean("y"), pickle.loads(pickle.dumps(fitted.mean("y"))), by_row, by_row[0]):
        (axes,) = mean.plot().axes
        assert axes.get_xlabel() == "time"
        assert axes.lines[0].get_xydata() == pytest.approx(np.array([[1, 2], [4, 8], [9, 18]]))
    y = bf.variable("y")
    timelines = ramp.draw(5, y, {"later": np.cumsum(y.do(slope=0) - y)[1:], "backwards": y[:0:-1]}).timelines
    assert {name: own.times.tolist() for name, own in timelines.items()} == {"y": [1, 4, 9], "later": [4, 9]}

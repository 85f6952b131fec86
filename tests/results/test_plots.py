import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from butfor.results import Draws, Estimate, Table
from butfor.results.plots.scale import binned
from butfor.results.scalar import Scalar
from butfor.utils.errors import ButforError

RANDOM = np.random.default_rng(0)
NORMAL = RANDOM.normal(size=1000)
AWKWARD = {
    "constant": np.full(1000, 2.5),
    "near": 1 + 2.3e-16 * RANDOM.integers(0, 40, 1000),
    "tiny": 1e-16 * NORMAL,
    "spike": np.where(NORMAL > 1.5, 100 + NORMAL, 0),
    "heavy": RANDOM.standard_cauchy(1000) ** 3,
    "holes": np.where(NORMAL > 0, NORMAL, np.nan),
    "infinite": np.where(NORMAL > 2, np.inf, NORMAL),
    "never": np.full(1000, np.nan),
    "counts": RANDOM.poisson(300, 1000),
    "labels": np.array(["a", None, np.nan, "b"] * 250, dtype=object),
}


def texts(figure):
    figure.draw_without_rendering()
    return [text.get_text() for text in figure.findobj(Text)]


def bins(name):
    return binned(Scalar(name, AWKWARD[name], ()))


def test_bins_cope_with_awkward_draws():
    assert bins("constant").shares.tolist() == bins("near").shares.tolist() == [1]
    assert bins("tiny").shares.max() < 0.2
    assert bins("spike").shares.sum() == pytest.approx(1)
    assert bins("heavy").shares.max() < 0.6 and "off the scale" in bins("heavy").omitted
    assert bins("holes").shares.sum() == pytest.approx((NORMAL > 0).mean())
    assert bins("never").omitted == "100% absent"
    assert set(bins("counts").scale.edges % 1) == {0.5}
    assert bins("labels").scale.texts == ["a", "None", "b"]


def test_draws_get_a_panel_each():
    assert set(AWKWARD) <= set(texts(Draws(AWKWARD, method="sample").plot()))


@pytest.mark.parametrize("pair", [("near", "heavy"), ("never", "labels")])
def test_no_correlation_where_there_is_none(pair):
    assert not any("correlation" in text for text in texts(Draws(AWKWARD, method="sample").plot(*pair)))


def test_two_scalars_get_a_joint_plot():
    assert "correlation\n-1.000" in texts(Draws({"x": np.c_[NORMAL, -NORMAL]}, method="sample").plot("x[0]", "x[1]"))


def test_a_heat_map_sorts_numbers_and_puts_the_first_axis_across():
    figure = Table("ab", [(1, 0), (0, 1)], np.array([[0.1, 0.2], [0.3, 0.4]]), 0.0, method="exact").plot()
    heat, top = figure.get_axes()[:2]
    assert heat.collections[0].get_array().tolist() == [[0.3, 0.1], [0.4, 0.2]]
    assert [bar.get_height() for bar in top.patches] == pytest.approx([0.7, 0.3])


@pytest.mark.parametrize(("shape", "by"), [((301,), 0), ((40, 3), 1), ((2, 30), 1), ((2, 2, 2), 0), ((2, 2, 2), 1)])
def test_tables_of_any_shape_with_impossible_conditions(shape, by):
    values = RANDOM.random(shape)
    if by:
        values[..., 0] = np.nan
    table = Table("abc"[: len(shape)], map(range, shape), values, values / 10, by=by, method="sample")
    assert any(table.name in text for text in texts(table.plot()))


@pytest.mark.parametrize("shape", [(), (3,), (50,), (6, 7)])
def test_estimates_of_any_shape(shape):
    estimate = Estimate(RANDOM.random(shape), np.full(shape, 0.1), method="sample", name="mean(x)")
    assert any("mean(x)" in text for text in texts(estimate.plot()))


def test_saving_leaves_dollars_and_global_state_alone(tmp_path):
    before = dict.copy(matplotlib.rcParams)
    table = Table([r"$\oops$", "$_$"], [("$^$", "b"), ("$_$",)], np.array([[0.5], [0.5]]), 0.0, by=1, method="exact")
    figure = table.plot(path=tmp_path / "table.png")
    assert isinstance(figure, Figure) and figure.canvas.manager is None
    assert (tmp_path / "table.png").read_bytes()[:4] == figure._repr_png_()[:4] == b"\x89PNG"
    assert dict.copy(matplotlib.rcParams) == before
    with pytest.raises(ButforError, match="folder that exists"):
        figure.saved(tmp_path / "nowhere" / "table.png")

"""A typed number means a label only if rounding explains the difference. Expected values count the labels."""

import operator

import jax.numpy as jnp
import numpy as np
import pytest

import butfor as bf

x, y = bf.variables("x y")


def among(labels):
    def model():
        bf.define("y", 2 * bf.sample("x", bf.Choice(labels)))

    return bf.model(model)


@pytest.mark.parametrize(
    ("labels", "typed"),
    [
        ([0.5, 19.99, 3e8], 20),
        ([0.5, 19.99, 3e8], 3e8 + 1),
        ([1e-9, 0.5, 1.0], 0),
        ([1e-19, 2e-19, 1.0], 0),
        ([0.0, 0.5, 0.9999999], 1),
        ([0.0, 25e3, 50e3, 75e3, 99_999.99], 1e5),
        (np.clip(np.linspace(0, 1, 11), 1e-9, 1 - 1e-9).tolist(), 1),
        ([0.5, 8e14, 8e14 + 2], 8e14 + 1),
        ([0, 10**7, 2 * 10**7, 3 * 10**7], 10**7 + 1),
    ],
)
def test_a_number_near_a_label_is_not_that_label(labels, typed):
    model = among(labels)
    for compare in (operator.lt, operator.le, operator.gt, operator.ge):
        share = np.mean([compare(label, typed) for label in labels])
        assert model.prob(compare(x, typed)).value == pytest.approx(share)
        assert model.prob(compare(y, 2 * typed)).value == pytest.approx(share)
    assert model.prob(y == 2 * typed).value == 0
    assert model.do(y=2 * typed).mean(y).value == 2 * typed
    for ask in (
        lambda: model.given(x=typed).mean(y),
        lambda: model.do(x=typed).mean(y),
        lambda: model.table(x)[typed],
        lambda: model.units({"x": [typed]}).mean(y),
    ):
        with pytest.raises(bf.ButforError):
            ask()


def test_tiny_labels_are_not_zero():
    labels = [0.0, 1.6e-19, 3.2e-19, 1.0]
    model = among(labels)
    assert model.table(y).values == pytest.approx([0.25] * 4)
    assert model.prob(x * x > 0).value == pytest.approx(0.75)
    assert list(model.units({"x": labels}).mean(x).value) == labels


def test_what_cancellation_leaves_is_zero():
    assert among([0.1, 0.2]).prob((x + 0.2 - 0.3) / 7 == 0).value == pytest.approx(0.5)


@pytest.mark.parametrize(
    "grid",
    [np.linspace(-1, 1, 21), np.arange(-100, 100, 0.1), np.arange(-100, 100, 0.1)[900:1101],
     jnp.linspace(-1, 1, 21), jnp.arange(0, 1, 0.1)],
)  # fmt: skip
@pytest.mark.parametrize("typed", [0, 0.3, 0.7, 0.9])
def test_a_grids_points_are_found_as_they_are_typed(grid, typed):
    model, meant = among(grid), np.round(np.asarray(grid, float), 4)
    assert model.prob(x < typed).value == pytest.approx((meant < typed).mean())
    assert model.prob(x <= typed).value == pytest.approx((meant <= typed).mean())
    assert [model.prob(x == typed).value, model.table(x)[typed]] == pytest.approx([1 / len(grid)] * 2)
    assert model.prob(y == 2 * typed).value == pytest.approx(1 / len(grid))
    assert model.do(x=typed).mean(x).value == pytest.approx(typed, abs=1e-6)
    assert model.units({"x": [typed]}).mean(x).value == pytest.approx([typed], abs=1e-6)


def test_six_digits_name_a_label_that_is_too_long_to_type():
    assert among(np.linspace(0, 1, 4)).given(x=0.333333).mean(y).value == pytest.approx(2 / 3)

"""A cached question has the answer that it would have had afresh."""

import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest

import butfor as bf
from butfor.inference.posing import row_groups
from butfor.inference.posing.cache import spelling

x, y = bf.variables("x y")


def line():
    x = bf.sample("x", bf.Normal(0, 1))
    bf.sample("y", bf.Normal(2 * x if x > -1 else 0.0, 1 + x**2))
    bf.sample("z", bf.Exponential(x + 5))


def frame(seed):
    return pd.DataFrame(np.random.default_rng(seed).uniform(0, 1, (6, 2)), columns=["x", "y"])


def counterfactual(rows, dose):
    return (2 * dose if dose > -1 else 0) + (rows.y - 2 * rows.x) / (1 + rows.x**2) * (1 + dose**2)


@pytest.fixture
def posings(monkeypatch):
    calls, pose = [], row_groups.pose
    monkeypatch.setattr(row_groups, "pose", lambda *args, **kwargs: calls.append(1) or pose(*args, **kwargs))
    return calls


@pytest.mark.parametrize("ask", [lambda model: model.mean(y).value, lambda model: model.draw(1, y)["y"][:, 0]])
def test_a_sweep_over_new_rows_is_posed_twice_however_long_it_is(posings, ask):
    model = bf.model(line)
    for seed, dose in enumerate([0.5, 2, -3.0, 0, 0.5, 1]):
        assert ask(model.units(frame(seed)).do(x=dose)) == pytest.approx(counterfactual(frame(seed), dose))
    assert len(posings) == 2


def test_a_sampled_answer_does_not_depend_on_what_was_asked_before():
    used, rows = bf.model(line), frame(0)[["y"]]
    for dose in (1.0, 2.0, 0.0, 0.0):
        found, fresh = (model.units(rows).do(x=dose).mean(y, samples=64) for model in (used, bf.model(line)))
        np.testing.assert_array_equal(found.value, fresh.value)


def test_numbers_that_fail_a_check_raise_its_error():
    model = bf.model(line).units(frame(0).assign(z=1.0))
    for dose in (1.0, 2.0):
        assert model.do(x=dose).mean("z").value == pytest.approx((frame(0).x + 5) / (dose + 5))
    with pytest.raises(bf.ButforError, match="rate"):
        model.do(x=-6.0).mean("z")


def test_the_cache_keeps_neither_rows_nor_its_model_alive_and_is_not_sent():
    model = bf.model(line).units(frame(0))
    model.do(x=1.0).mean(y), model.do(x=2.0).mean(y)
    structure, rows = model._structure, weakref.ref(model._story[0].rows)
    assert structure.cache and not pickle.loads(pickle.dumps(structure.cache))
    del model
    gc.collect()
    assert rows() is None


def test_only_what_is_written_alike_is_spelt_alike():
    def questions():
        array = np.arange(4.0)
        return [
            *(x + 1, x + 1.0, x + True, 1 + x, x - 1, y + 1, x + 0.0, x + -0.0, x == "x", x == bf.variable("x")),
            *(x + array, x + array.reshape(2, 2), x + array.astype(int), x[0], x[:1], x[0, 1], x[0][1]),
            *(y.do(x=1), y.do(x=2), y.do(x=1).do(x=2), y.do(x=x + 1), y.actual, y.exists),
        ]

    first, second = ([spelling(one) for one in questions()] for _ in range(2))
    assert first == second and len(set(first)) == len(first)
    assert spelling(y.do(x=bf.mechanism(lambda: 1.0))) != spelling(y.do(x=bf.mechanism(lambda: 2.0)))

"""All the rows of a frame together, against one question for each."""

import numpy as np
import pandas as pd
import pytest
from inference.exact.joint import Joint

import butfor as bf
from butfor.inference.exact import batches
from butfor.inference.posing import query


@pytest.fixture(params=["whole", "in chunks", "narrowed", "singly"])
def route(request, monkeypatch):
    """Small networks are sent down the routes that large ones take. None may pose the rows by their gaps."""
    monkeypatch.setattr(query, "groups", None)
    if request.param != "whole":
        monkeypatch.setattr(batches, "_CELLS_AT_ONCE", 40)
    if request.param == "narrowed":
        monkeypatch.setattr(batches, "_WORTH_NARROWING", 0)
        monkeypatch.setattr(batches, "_NARROWED_ROWS", 3)
    if request.param == "singly":
        monkeypatch.setattr(batches, "_HEAVY", 0)


def one_by_one(model, frame, ask, shape=()):
    found = []
    for row in frame.to_dict("records"):
        try:
            found.append(np.asarray(ask(model.given({name: cell for name, cell in row.items() if not pd.isna(cell)}))))
        except bf.ButforError as error:
            assert "impossible" in str(error)
            found.append(np.full(shape, np.nan))
    return np.array(found)


def random_frame(rng, network, names, count, gaps):
    columns = {name: rng.choice(np.array(network.states[name], object), count) for name in names}
    for column in list(columns.values())[1:]:
        column[rng.random(count) < gaps] = None
    return pd.DataFrame(columns)


@pytest.mark.parametrize("seed", range(6))
def test_one_world(seed, route):
    rng = np.random.default_rng(seed)
    network = Joint.random(rng, zeros=0.2)
    target, done, seen, *names = rng.permutation(network.names).tolist()
    frame = random_frame(rng, network, [*names[:4], *[target] * (seed == 1)], 30, 0.3 * (seed % 2))
    model = network.model.do({done: "s1"}).given(bf.variable(seen) != "s0")
    expected = one_by_one(model, frame, lambda one: one.table(target), len(network.states[target]))
    found = model.units(frame, impossible="nan").table(target)
    assert found.exact
    assert found.values == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("seed", range(3))
def test_counterfactuals(seed, route):
    rng = np.random.default_rng(seed)
    network = Joint.random(rng, count=6, zeros=0.1)
    cause, effect = bf.variables([network.names[1], network.names[-1]])
    frame = random_frame(rng, network, network.names[1:], 12, 0.3)
    gain = bf.where(effect.do({cause: "s0"}) == "s1", 2, 0) - bf.where(effect.do({cause: "s1"}) == "s1", 1, 0)
    for ask in (lambda model: model.do({cause: "s0"}).prob(effect != effect.actual), lambda model: model.mean(gain)):
        found = ask(network.model.units(frame, impossible="nan"))
        assert found.exact
        assert found.value == pytest.approx(one_by_one(network.model, frame, ask), nan_ok=True)


@bf.model
def clinic():
    ill = bf.sample("ill", bf.Bernoulli(0.1))
    dose = bf.sample("dose", bf.Choice([0.1, 0.2])) if ill else 0.0
    bf.define("total", dose + bf.sample("food", bf.Choice([0.1, 0.2, 0.3])))
    bf.define("well", not ill)
    bf.sample("spots", bf.Binomial(3, 0.8 if ill else 0.1))


def test_defined_absent_and_counted_columns(route):
    frame = pd.DataFrame(
        {
            "dose": [0.1, None, None, 0.2, None, None],
            "total": [0.3, 0.3, 0.45, 0.2, 0.1, None],
            "spots": [1, 3, None, 0, 1, 2],
            "well": [None, None, None, None, False, True],
        }
    )
    for ask in (lambda model: model.mean("food"), lambda model: model.do(ill=0).mean("spots")):
        found = ask(clinic.units(frame, impossible="nan")).value
        assert np.isnan(found).tolist() == [False, False, True, True, True, False]
        assert found[[0, 1, 5]] == pytest.approx(one_by_one(clinic, frame.iloc[[0, 1, 5]], ask))


def test_an_impossible_row_is_named():
    with pytest.raises(bf.ButforError, match="impossible in row 'b'"):
        clinic.units(pd.DataFrame({"ill": [1, 1], "well": [False, True]}, index=["a", "b"])).mean("spots")


def test_underflow_changes_no_row(route):
    rows = {"a": {"y": 1e-200, "n": 1.0}, "b": {"y": 1.0, "n": 1e-200}}
    model = bf.from_tables({"z": {"a": 0.25, "b": 0.75}} | {f"x{n}": (["z"], rows) for n in range(8)})
    frame = {f"x{n}": ["yn"[n % 2], "n", "y" if n else None] for n in range(8)}
    assert model.units(frame).prob({"z": "a"}).value == pytest.approx([0.25, 1, 0])

"""What `from_graph` takes columns to be, and the tables and arguments that it refuses."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import butfor as bf
from butfor.learning.regression.from_graph import read_graph
from butfor.learning.regression.kinds import read_sample

RANDOM, ROWS = np.random.default_rng(0), 400
COLUMNS = {
    "continuous": [
        RANDOM.normal(size=ROWS),
        RANDOM.integers(25, 75, ROWS),
        RANDOM.integers(0, 101, ROWS),
        RANDOM.normal(70, 5, ROWS),
        RANDOM.normal(size=ROWS).astype(str),
    ],
    "positive": [RANDOM.lognormal(size=ROWS), np.minimum(RANDOM.lognormal(size=ROWS), 2) * (RANDOM.random(ROWS) < 0.7)],
    "count": [RANDOM.poisson(1, ROWS), RANDOM.negative_binomial(1, 0.1, ROWS)],
    "binary": [
        RANDOM.choice(pair, ROWS) for pair in ([0, 1], [1, 2], ["yes", "no"], [True, False], [0.0, 1.0, np.nan])
    ],
    "ordered": [
        RANDOM.integers(1, 6, ROWS),
        RANDOM.choice([0, 0.5, 2], ROWS),
        pd.Categorical(RANDOM.choice(["low", "mid", "high"], ROWS), ["low", "mid", "high"], ordered=True),
    ],
    "labelled": [RANDOM.choice(["a", "b", "c", ""], ROWS), pd.Categorical(RANDOM.integers(1, 4, ROWS))],
    "constant": [np.full(ROWS, 2.5), ["same"] * ROWS],
}


@pytest.mark.parametrize(("kind", "column"), [(kind, one) for kind, some in COLUMNS.items() for one in some])
def test_a_column_is_taken_for_what_it_is(kind, column):
    assert read_sample(pd.DataFrame({"x": column}), ["x"]).kinds["x"].name == kind


def test_the_choices_are_printed_and_kept_with_the_missing_values_counted(capsys):
    frame = {"size": ["small", "large", "medium", "small"] * 5, "y": [1, 2, None, 2, 1] * 4}
    fitted = bf.from_graph("size -> y", frame, kinds={"size": ["small", "medium", "large"]})
    assert "ordered (small, medium, large)" in capsys.readouterr().out
    found = json.loads(json.dumps(fitted.kinds.to_dict()))["columns"]["y"]
    assert found == {"kind": "binary", "states": [1, 2], "missing": 4, "inputs": ["size"], "law": "logistic"}
    assert fitted.states("y") == (1, 2)


def test_every_kind_of_frame_gives_the_same_fit(tmp_path):
    frame = {"x": ["a", "b", "c"] * 7, "y": [None, *np.sin(np.arange(20)).round(3).tolist()]}
    pd.DataFrame(frame).to_csv(tmp_path / "rows.csv", index=False)
    frames = [frame, pd.DataFrame(frame), pl.DataFrame(frame), pa.table(frame), tmp_path / "rows.csv"]
    assert len({float(bf.from_graph("x -> y", one, quiet=True).do(x="b").mean("y")) for one in frames}) == 1


def test_ordered_labels_keep_their_order_in_every_kind_of_frame():
    sizes = ["never", "sometimes", "always"]
    frame = pd.DataFrame({"size": pd.Categorical(["always", "never", "sometimes", None] * 3, sizes, ordered=True)})
    enums = pl.from_pandas(frame).cast(pl.String).cast(pl.Enum(sizes))
    for one in (frame, pa.table(frame), enums):
        kind = read_sample(one, ["size"]).kinds["size"]
        assert (kind.name, kind.domain.states) == ("ordered", tuple(sizes))


def test_only_ordered_labels_are_above_one_another():
    frame = {"size": ["small", "large", "medium", "small"] * 5, "y": np.sin(np.arange(20))}
    size = bf.variable("size")
    fitted = bf.from_graph("size -> y", frame, kinds={"size": ["small", "medium", "large"]}, quiet=True)
    events = [size >= "medium", size < "large", size > "large", size.do(size="large") > size]
    assert [float(fitted.prob(event)) for event in events] == pytest.approx([0.5, 0.75, 0, 0.75])
    with pytest.raises(bf.ButforError, match="huge"):
        fitted.prob(size < "huge")
    with pytest.raises(bf.ButforError, match="which have no order"):
        bf.from_graph("size -> y", frame, quiet=True).prob(size >= "medium")


def test_every_kind_of_graph_is_read(tmp_path):
    path = tmp_path / "study.dag"
    path.write_text("dag { x [exposure] x -> y }")
    for source in ("x -> y", bf.Graph("x -> y"), nx.DiGraph([("x", "y")]), path, str(path)):
        assert read_graph(source) == bf.Graph("x -> y")
    assert set(read_graph(path).exposures) == {"x"}


LINE = np.arange(60.0) - 9.5


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"x": [f"id{n}" for n in range(60)]}, {}, "like an identifier"),
        ({"x": [*LINE[1:], "unknown"]}, {}, "holds numbers, and also 'unknown'"),
        ({"x": [None] * 60}, {}, "empty in every row"),
        ({"x": [*LINE[1:], np.inf]}, {}, "is infinite"),
        ({"x": [[1, 2]] * 60}, {}, "holds arrays"),
        ({"x": pd.date_range("2020", periods=60)}, {}, "dates or times"),
        ({"x": list(np.arange(60).astype("m8[ns]"))}, {}, "dates or times"),
        ({"x": pd.period_range("2020", periods=60, freq="M")}, {}, "dates or times"),
        ({"x": [1], "y": [2]}, {}, "fewer than two rows"),
        ({}, {"kinds": {"x": "count"}}, "cannot be count"),
        ({}, {"kinds": {"x": "binary"}}, "60 different values"),
        ({}, {"kinds": {"x": "contnuous"}}, "continuous"),
        ({}, {"kinds": {"q": "count"}}, "names 'q'"),
        ({"x": ["a", "b", "c"] * 20}, {"kinds": {"x": "ordered"}}, "order of its labels"),
        ({"x": ["a", "b", "c"] * 20}, {"kinds": {"x": ["a", "b"]}}, "'c', which is not one of its states"),
        ({}, {"treatment": "q"}, "no variable 'q'"),
        ({}, {"formulas": {"x": "y"}}, "a formula and no parents"),
        ({"z": LINE}, {"formulas": {"y": "x + np.exp(z)"}}, "reads 'z', which is no parent"),
        ({}, {"formulas": {"y": "1"}}, "leaves out 'x'"),
        ({}, {"formulas": {"y": "x ~ x"}}, "on its left"),
        ({}, {"formulas": {"y": "x + ("}}, "cannot be read"),
        ({}, {"formulas": {"y": "np.log(x)"}}, "no finite number"),
        ({}, {"formulas": {"y": "I(x - np.mean(x))"}}, "reads other rows"),
    ],
)
def test_bad_input_is_refused_by_name(columns, options, message):
    with pytest.raises(bf.ButforError, match=message):
        bf.from_graph("x -> y", {"x": LINE, "y": np.sin(LINE)} | columns, **options)

"""Frames of every kind bind to the same numbers, and bad cells are named."""

import enum
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import butfor as bf
from butfor.inference.posing.column_binding import bind


class Mood(enum.Enum):
    LOW = 1
    HIGH = 2


@bf.model
def mixed():
    bf.parameter("rate", bf.Normal(0, 1))
    bf.covariate("age")
    bf.sample("severity", bf.Choice(["mild", "severe"]))
    bf.sample("treated", bf.Bernoulli(0.5))
    bf.sample("visits", bf.Poisson(2.0))
    bf.sample("level", bf.Choice(np.linspace(0, 1, 11)))
    bf.sample("code", bf.Choice(["0", "1", "2"]))
    bf.sample("flag", bf.Choice(["TRUE", "FALSE"]))
    bf.sample("mood", bf.Choice(list(Mood)))
    bf.sample("pair", bf.Normal(0, 1), shape=2)


def bound(data):
    return bind(mixed._structure, data)


def listed(column):
    return column.values.tolist() if column.empty is None else np.where(column.empty, None, column.values).tolist()


DATA = {
    "age": [30, 40, 50],
    "severity": ["severe", None, "mild"],
    "treated": [True, None, False],
    "visits": [2.0, float("nan"), 0.0],
    "level": [0.3, 0.7, None],
    "code": [2, 0, None],
    "flag": [False, True, True],
    "mood": ["HIGH", "LOW", None],
    "pair": [[1.0, None], None, [3.0, 4.0]],
    "other": ["a", "b", "c"],
}
FORMS = {
    "mapping": dict,
    "records": lambda data: [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)],
    "pandas": pd.DataFrame,
    "nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "arrow-backed": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "categorical": lambda data: pd.DataFrame(data).astype({"severity": "category", "code": "category"}),
    "polars": pl.DataFrame,
    "lazy": lambda data: pl.LazyFrame(data).cast({"severity": pl.Categorical}),
    "arrow": pa.table,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_frame_gives_the_same_numbers(form):
    rows = bound(FORMS[form](DATA))
    grid = np.linspace(0, 1, 11)
    assert {name: listed(column) for name, column in rows.columns.items()} == {
        "age": [30.0, 40.0, 50.0],
        "severity": [1, None, 0],
        "treated": [1, None, 0],
        "visits": [2, None, 0],
        "level": [grid[3], grid[7], None],
        "code": [2, 0, None],
        "flag": [1, 0, 0],
        "mood": [1, 0, None],
        "pair": [[1.0, None], [None, None], [3.0, 4.0]],
    }
    assert rows.unbound == ("other",)
    assert all(column.values.dtype == mixed._structure[name].domain.dtype for name, column in rows.columns.items())


def test_elements_bind_by_their_own_names_and_rows_group_by_their_gaps():
    rows = bound({"pair[1]": [1.0, None, 2.0], "age": 3})
    assert listed(rows.columns["pair"]) == [[None, 1.0], [None, None], [None, 2.0]]
    found = {tuple(p.positions): {name: seen.tolist() for name, seen in p.seen.items()} for p in rows.patterns()}
    assert found == {(0, 2): {"age": True, "pair": [False, True]}, (1,): {"age": True}}


def test_a_later_change_to_the_data_does_not_reach_the_rows():
    ages = np.array([1.0, 2.0])
    rows = bound({"age": ages})
    ages[0] = 9
    assert listed(rows.columns["age"]) == [1.0, 2.0]
    frame = pd.DataFrame({"age": [1.0, 2.0]})
    rows = bound(frame)
    frame.loc[0, "age"] = 9
    assert listed(rows.columns["age"]) == [1.0, 2.0]


@pytest.mark.parametrize(
    "share",
    [
        lambda a: pd.DataFrame({"age": a}, copy=False),
        lambda a: pl.DataFrame({"age": a}),
        lambda a: pa.table({"age": a}),
    ],
)
def test_nor_does_a_change_to_an_array_whose_memory_the_frame_shares(share):
    ages = np.array([1.0, 2.0])
    rows = bound(share(ages))
    ages[0] = 9
    assert listed(rows.columns["age"]) == [1.0, 2.0]


CONTAINERS = {
    "array": lambda times: {"age": times},
    "list": lambda times: {"age": list(times)},
    "scalar": lambda times: {"age": times[0]},
    "masked": lambda times: {"age": np.ma.array(times, mask=[False, True])},
    "objects": lambda times: pd.DataFrame({"age": pd.Series(np.fromiter(times, object), dtype=object)}),
    "matrix": lambda times: {"pair": times[None]},
    "list of arrays": lambda times: {"pair": [times]},
    "list of lists": lambda times: {"pair": [list(times)]},
    "pandas": lambda times: pd.DataFrame({"age": times}),
    "polars": lambda times: pl.DataFrame({"age": times}),
    "arrow": lambda times: pa.table({"age": times}),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_dates_and_durations_are_never_numbers(container):
    is_frame = container in ("pandas", "polars", "arrow")
    for unit in ["ns", "us", "ms"] if is_frame else ["ps", "ns", "us", "s", "D", "M", "Y"]:
        for kind in "mM":
            data = CONTAINERS[container](np.array([1, 2], f"{kind}8[{unit}]"))
            with pytest.raises(bf.ButforError, match="Turn dates and durations into numbers"):
                bound(data)


@pytest.mark.filterwarnings("error")
def test_text_of_any_type_binds_without_a_warning():
    for dtype in (object, "string", "category"):
        frame = pd.DataFrame({"severity": pd.Series(["severe", None, " mild"], dtype=dtype)})
        assert listed(bound(frame).columns["severity"]) == [1, None, 0]


def test_a_near_miss_and_a_state_that_pandas_drops_are_noted():
    assert "'severety' was not used" in bound({"age": [1], "severety": ["mild"]}).notes[0]
    model = bf.model(lambda: bf.sample("rain", bf.Choice(["None", "Heavy"])))
    assert "keep_default_na" in bind(model._structure, pd.read_csv(io.StringIO("rain\nNone\nHeavy"))).notes[0]


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("severity", ["mild", "sever"], "'severity' has 'sever', which is not one of its states, in row 'b'"),
        ("treated", [2, 2], "'treated' has 2, .* in rows 'a', 'b'"),
        ("level", [0.35, 0.1], "'level' has 0.35, .* in row 'a'"),
        ("age", ["3", "old"], "'age' has 'old', which is not a number, in row 'b'"),
        ("age", [None, 1], "'age' is empty in row 'a'"),
        ("age", [1, np.inf], "'age' is infinite in row 'b'"),
        ("age", [[1], [2]], "'age' has the wrong shape"),
        ("visits", [1, 1.5], "'visits' has 1.5, which is not a whole number, in row 'b'"),
        ("pair", [[1, 2], [1, 2, 3]], "'pair' has the wrong shape in row 'b'"),
        ("pair", [1, 2], "'pair' has the wrong shape in row 'a'"),
        ("rate", [1, 2], "'rate' names a parameter"),
        ("nothing", [1, 2], "None of the columns 'nothing'"),
    ],
)
def test_bad_cells_are_named_by_column_and_row(column, cells, message):
    with pytest.raises(bf.ButforError, match=message):
        bound(pd.DataFrame({column: cells}, index=["a", "b"]))


@pytest.mark.parametrize(
    ("data", "message"),
    [({"age": []}, "no rows"), ({"age": [1], "treated": [0, 1]}, "'treated' has 2"), (3, "not a frame")],
)
def test_what_is_no_frame_is_refused(data, message):
    with pytest.raises(bf.ButforError, match=message):
        bound(data)

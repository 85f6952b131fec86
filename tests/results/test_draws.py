import json

import numpy as np
import pytest

from butfor.results import Draws
from butfor.utils.errors import ButforError

DRAWS = Draws(
    {
        "y": np.array([1.0, 2.0, np.nan, 6.0]),
        "x": np.arange(8).reshape(4, 2),
        "ill": np.array([True, False, True, True]),
        "grade": np.array(["low", "high", np.nan, "low"], dtype=object),
    },
    method="sample",
    unaligned=("y",),
    labels={"grade": ("high", "low")},
)


def awkward_names():
    noise = np.random.default_rng(0).normal(size=(200, 2))
    columns = {name: noise[:, 0] + at for at, name in enumerate(["a/b", "a_b", "draw", "chain", "x_dim_0"])}
    labelled = np.where(noise[:, 0] > 0, "up", "down").astype(object)
    return Draws({**columns, "x": noise, "flag": noise[:, 0] > 0, "way": labelled}, method="sample")


def test_looks_up_variables_and_elements():
    assert (len(DRAWS), list(DRAWS), "y" in DRAWS, "z" in DRAWS) == (4, ["y", "x", "ill", "grade"], True, False)
    assert dict(DRAWS)["x"].shape == (4, 2)
    assert DRAWS["x[1]"].tolist() == [1, 3, 5, 7]
    with pytest.raises(ButforError, match="Did you mean 'grade'"):
        DRAWS["grades"]
    with pytest.raises(ButforError, match="out of range"):
        DRAWS["x[2]"]


def test_summary():
    rows = {line.split()[0]: line.split()[1:] for line in str(DRAWS).splitlines()}
    assert rows["y"] == ["3", "2.16", "1", "2", "6", "25.0%"]
    assert rows["grade"] == ["25.0%", "low", "50.0%,", "high", "25.0%"]
    assert rows["Note:"][-1] == "y."
    assert len(str(Draws({"path": np.ones((3, 500))}, method="sample")).splitlines()) < 20
    assert "&lt;b&gt;" in Draws({"<b>": np.array([np.inf, 1])}, method="sample")._repr_html_()


def test_exports():
    frame = DRAWS.to_pandas()
    assert list(frame) == ["y", "x[0]", "x[1]", "ill", "grade"]
    assert list(frame["grade"].cat.categories) == ["high", "low"]
    assert frame["grade"].isna().tolist() == [False, False, True, False]
    assert DRAWS.to_xarray()["x"].dims == ("draw", "x_dim_0")
    assert json.loads(json.dumps(DRAWS.to_dict(), allow_nan=False))["columns"]["grade"] == ["low", "high", None, "low"]


def test_arviz_tree_is_numeric_and_loses_no_variable():
    grade = DRAWS.to_arviz()["posterior"]["grade"]
    np.testing.assert_array_equal(grade, [[1, 0, np.nan, 1]])
    assert grade.attrs["labels"] == ["high", "low"]
    draws = awkward_names()
    posterior = draws.to_arviz()["posterior"]
    assert len(posterior.data_vars) == len(draws.to_xarray().data_vars) == len(draws.keys())
    for old, new in {"a/b": "a_b_2", "a_b": "a_b", "draw": "draw_2", "chain": "chain_2"}.items():
        np.testing.assert_array_equal(posterior[new][0], draws[old])


def test_arviz_summarises_it():
    arviz = pytest.importorskip("arviz")
    draws = awkward_names()
    summary = arviz.summary(draws.to_arviz(), round_to=6)
    assert len(summary) == 9
    assert float(summary.loc["flag", "mean"]) == pytest.approx(draws["flag"].mean())

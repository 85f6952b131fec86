import enum
import json

import numpy as np
import pytest

from butfor.results import Table
from butfor.utils.errors import ButforError


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


def exact(names, labels, values, by=0):
    return Table(names, labels, np.array(values), np.zeros(np.shape(values)), by=by, method="exact")


JOINT = exact(("a", "b"), ((1, 0), ("yes", "no")), [[0.1, 0.2], [0.3, 0.4]])
MIXED = exact(("m",), ((Colour.RED, None, (1, 2), "1", 1),), [0.1, 0.2, 0.3, 0.15, 0.25])
GRID = exact(("g",), (np.linspace(0, 1, 101).tolist(),), np.arange(101) / 5050)


def test_looks_up_by_label_and_never_by_position():
    assert JOINT[0, "yes"] == JOINT[False, "yes"] == JOINT[np.int64(0), "yes"] == JOINT[0]["yes"] == 0.3
    assert type(JOINT[1, "no"]) is float
    assert [MIXED[key] for key in (Colour.RED, None, (1, 2), "1", True)] == [0.1, 0.2, 0.3, 0.15, 0.25]
    assert dict(JOINT)[0, "no"] == 0.4


def test_floats_snap_to_one_near_label():
    assert GRID[0.1 + 0.2] == GRID[np.float32(0.3)] == 30 / 5050
    with pytest.raises(ButforError, match=r"nearest labels are 0\.3, 0\.31"):
        GRID[0.30001]
    with pytest.raises(ButforError):
        exact(("x",), ((0.0, 1e-9, 1.0),), [0.2, 0.3, 0.5])[5e-10]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ((0, "yess"), "Did you mean 'yes'"),
        ((0, 0), "indexed by label"),
        ((0, "yes", 1), "3 labels"),
        (slice(0, 1), "range"),
        ([0, 1], "not a label"),
        (np.array([0, 1]), "not a label"),
    ],
)
def test_refuses_other_keys(key, message):
    with pytest.raises(ButforError, match=message):
        JOINT[key]


def test_a_part_keeps_its_labels_and_is_not_renormalised():
    part = JOINT[:, "no"]
    assert part.items() == [(1, 0.2), (0, 0.4)]
    assert part == pytest.approx(np.array([0.2, 0.4]))
    assert part.name == "P(b=no, a)"


def test_marginal_keeps_conditions_and_takes_errors_from_the_engine():
    values = np.random.default_rng(0).dirichlet(np.ones(24), 2).T.reshape(2, 3, 4, 2)
    asked = []

    def errors(kept):
        asked.append(kept)
        return 0.1 * values.sum(tuple({0, 1, 2, 3} - set(kept)))

    labels = [range(size) for size in values.shape]
    table = Table("abcd", labels, values, np.ones(values.shape), by=1, method="sample", marginal_stderr=errors)
    marginal = table.marginal("c", "a")
    assert (marginal.name, asked) == ("P(c, a | d)", [(0, 2, 3)])
    np.testing.assert_allclose(marginal.values, values.sum(1).transpose(1, 0, 2))
    for part in (marginal, marginal.marginal("a"), table[:, 1].marginal("c"), marginal[:, :, 1].marginal("c")):
        np.testing.assert_allclose(part.stderr, 0.1 * part.values)


def test_marginal_errors_without_the_engine_are_called_bounds():
    marginal = Table("ab", [(0, 1)] * 2, JOINT.values, np.full((2, 2), 0.01), method="sample").marginal("a")
    assert marginal.stderr == pytest.approx([0.02, 0.02])
    assert "upper bounds" in marginal.notes[0]


def test_marginal_matches_expressions_by_their_text():
    class Symbol:
        def __str__(self):
            return "b"

    assert JOINT.marginal(Symbol())["no"] == pytest.approx(0.6)
    with pytest.raises(ButforError, match="The axes are 'a', 'b'"):
        JOINT.marginal("z")


def test_axes_may_share_a_name():
    table = exact(("x", "x"), ((0, 1), (0, 1)), JOINT.values)
    assert table.marginal("x")[0] == pytest.approx(0.3)
    assert table.marginal(1)[0] == pytest.approx(0.4)
    assert table.to_xarray().dims == ("x", "x_2")
    assert table.to_pandas()[1, 0] == 0.3


def test_correlation_agrees_with_the_expanded_sample():
    counts, labels = np.array([[3, 1, 0], [1, 2, 3]]), ((False, True), (5.0, -1.0, 2.0))
    pairs = [(labels[0][i], labels[1][j]) for (i, j), count in np.ndenumerate(counts) for _ in range(count)]
    assert exact("ab", labels, counts / 10).correlation() == pytest.approx(np.corrcoef(np.transpose(pairs))[0, 1])
    conditional = np.stack([np.eye(2) / 2, np.full((2, 2), np.nan), [[0.3, 0.7], [0, 0]]], axis=-1)
    correlations = exact("abc", ((0.1, 1), (0, 1), "pqr"), conditional, by=1).correlation()
    np.testing.assert_allclose(correlations, [1, np.nan, np.nan])
    with pytest.raises(ButforError, match="numeric"):
        JOINT.correlation()


def test_exports_keep_labels():
    assert JOINT.to_xarray().sel(a=0, b="no") == JOINT.to_pandas()[0, "no"] == 0.4
    assert list(MIXED.to_pandas().index) == list(MIXED.to_xarray()["m"].values) == list(MIXED.labels[0])
    assert json.loads(json.dumps(MIXED.to_dict()))["labels"] == [["RED", None, [1, 2], "1", 1]]
    assert exact("ab", ((0,), (0, 1)), [[1, np.nan]], by=1).to_dict()["values"] == [[1, None]]
    assert exact("ma", (MIXED.labels[0], (0,)), MIXED.values[:, None]).to_pandas().tolist() == MIXED.values.tolist()


def test_prints():
    assert str(JOINT).splitlines() == ["P(a, b)  (exact)", "  a  b=yes  b=no", "  1  0.1    0.2", "  0  0.3    0.4"]
    large = str(exact("xy", [range(301)] * 2, np.full((301, 301), 301.0**-2)))
    assert "301 x 301" in large and "y=300" in large and len(large.splitlines()) < 20
    assert "&lt;5" in exact("x", (("<5",),), [1.0])._repr_html_()

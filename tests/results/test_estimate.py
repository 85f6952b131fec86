import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

from butfor.results import Estimate
from butfor.results.display import measured
from butfor.utils.errors import ButforError

SCALAR = Estimate(3.01234, 0.0123, method="sample", name="mean(y)", samples=4096, notes=("Mind the gap.",))
ARRAY = Estimate(np.array([[1.0, 2.0], [3.0, np.nan]]), 0.0, method="exact", name="mean(x)")


def test_stands_in_for_its_value():
    assert float(SCALAR) == 3.01234
    assert (f"{SCALAR:.1f}", round(SCALAR), round(SCALAR, 2)) == ("3.0", 3, 3.01)
    assert 3 < SCALAR <= 4 and SCALAR != 3 and SCALAR == 3.01234
    assert abs(4 - SCALAR) == pytest.approx(0.98766)
    assert SCALAR - SCALAR == 0
    assert np.array([SCALAR, SCALAR]).tolist() == [3.01234, 3.01234]
    assert np.asarray(ARRAY).shape == ARRAY.stderr.shape == (2, 2)
    assert pickle.loads(pickle.dumps(SCALAR)).notes == SCALAR.notes


def test_works_with_approx_on_either_side():
    estimate, vector = SCALAR, Estimate(np.array([1.0, 2.0]), np.zeros(2), method="exact")
    assert estimate == pytest.approx(3, abs=0.02)
    assert estimate != pytest.approx(3, abs=0.01)
    assert pytest.approx(estimate) == 3.01234
    assert [estimate] == pytest.approx([3.01234])
    assert vector == pytest.approx([1, 2])
    assert vector == pytest.approx(np.array([1, 2]))


def test_an_array_is_not_a_float():
    with pytest.raises(ButforError, match=r"shape \(2, 2\)"):
        float(ARRAY)


@pytest.mark.parametrize(
    ("value", "stderr", "text"),
    [
        (3.01234, 0.0123, "3.012 ± 0.012"),
        (3.01234, 0.0999, "3.01 ± 0.10"),
        (123456.0, 789.0, "123460 ± 790"),
        (-0.00001, 0.01, "0.000 ± 0.010"),
        (1.234e-20, 2e-22, "(1.234 ± 0.020)e-20"),
        (3.0, 4e-17, "3 ± 4.0e-17"),
        (1 / 3, 0.0, "0.333333"),
        (np.nan, np.nan, "nan"),
        (1.0, np.inf, "1 ± inf"),
    ],
)
def test_digits_follow_the_error(value, stderr, text):
    assert measured(value, stderr) == text


def test_says_how_it_was_got():
    assert str(SCALAR) == "mean(y) = 3.012 ± 0.012  (sampled, 4,096 samples)\nNote: Mind the gap."
    assert repr(Estimate(0.25, 0.0, method="exact")) == "0.25  (exact)"
    assert "[1, 0]   3" in str(ARRAY)
    assert ARRAY.exact and not SCALAR.exact


def test_html_escapes_user_text():
    html = Estimate(1.0, 0.0, method="exact", name="<i>", notes=("<u>",))._repr_html_()
    assert "&lt;i&gt;" in html and "<i>" not in html and "<u>" not in html


def test_exports():
    assert json.loads(json.dumps(ARRAY.to_dict(), allow_nan=False))["value"] == [[1, 2], [3, None]]
    assert SCALAR.to_pandas().loc["mean(y)"].tolist() == [3.01234, 0.0123]
    assert ARRAY.to_pandas().loc[(1, 0), "value"] == 3
    assert float(SCALAR.to_xarray().stderr) == 0.0123
    assert ARRAY.to_xarray()[0, 1] == 2


def test_importing_and_printing_load_nothing_heavy():
    script = (
        "import sys; from butfor.results import Estimate; str(Estimate(1.0, 0.0, method='exact'));"
        "print(*{'jax', 'pandas', 'xarray', 'matplotlib', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []

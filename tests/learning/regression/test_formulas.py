"""A formula never takes a level that it has not seen for its baseline."""

import numpy as np
import pytest

import butfor as bf

AGE = np.linspace(20, 59, 200)
FRAME = {"age": AGE, "dose": np.arange(200) % 40 / 2, "y": AGE // 10 + 0.01 * np.cos(np.arange(200))}


def fitted(formula):
    return bf.from_graph("{age, dose} -> y", FRAME, formulas={"y": formula}, quiet=True)


@pytest.mark.parametrize(
    "formula",
    [
        "C(age // 10) + dose",
        "C(np.floor(Q('age') / 10), contr.sum) * dose",
        "C(age // 10, levels=[5, 4, 3, 2]) + dose",
        "dose + I((age // 10).astype('str'))",
        "C(age // 10 + 0 * center(dose))",
    ],
)
def test_an_unseen_level_is_refused_however_it_is_reached(formula):
    model = fitted(formula)
    assert model.do(age=55).mean("y").value == pytest.approx(5, abs=0.01)
    for question in (model.do(age=75), model.units({"age": [30, 75], "dose": [1, 1]}), model.do(age=bf.Normal(70, 1))):
        with pytest.raises(bf.ButforError, match="has no level for"):
            question.mean("y")


def test_levels_that_leave_out_some_rows_are_refused():
    with pytest.raises(bf.ButforError, match="has no level for age = 5"):
        fitted("C(age // 10, levels=[2, 3, 4]) + dose")


def test_a_listed_level_that_no_row_has_is_refused():
    with pytest.raises(bf.ButforError, match="has no level for age = 75"):
        fitted("C(age // 10, levels=[2, 3, 4, 5, 7]) + dose").do(age=75).mean("y")


def test_clipping_merges_the_outer_levels():
    assert fitted("C(np.clip(age // 10, 2, 5)) + dose").do(age=75).mean("y").value == pytest.approx(5, abs=0.01)

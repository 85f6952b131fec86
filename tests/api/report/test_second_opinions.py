import json

import numpy as np
import pandas as pd
import pytest
from api.report.clinic import OUTCOME, TREATMENT, WARD, WARDS, rows
from markupsafe import escape
from scipy import stats
from scipy.special import expit
from typer.testing import CliRunner

import butfor as bf
from butfor.api.cli import app


def strata(count=900):
    """One labelled confounder, so that weighting is stratification and has its closed form."""
    random = np.random.default_rng(0)
    site = random.integers(3, size=count)
    chances = np.array([[0.6, 0.2, 0.2], [0.3, 0.4, 0.3], [0.2, 0.2, 0.6]])[site]
    arm = np.argmax(np.log(chances) + random.gumbel(size=(count, 3)), axis=1)
    y = site * (1 + arm) + random.normal(size=count)
    return pd.DataFrame({"site": np.array(list("abc"))[site], "arm": np.array(["none", "low", "top"])[arm], "y": y})


@pytest.mark.parametrize("on_treated", [False, True])
def test_weighting_and_its_interval_are_those_of_stratification(on_treated):
    frame = strata()
    asked = {"adjust": "site", "contrast": ("none", "top"), "on_treated": on_treated, "by": []}
    facts = bf.analyse(frame, None, "arm", "y", **asked).to_dict()
    cells = frame.groupby(["arm", "site"]).y.agg(["mean", "var", "size"])
    target = frame.site[frame.arm == "top"] if on_treated else frame.site
    shares, effects = target.value_counts(normalize=True), cells["mean"]["top"] - cells["mean"]["none"]
    value, errors = shares @ effects, cells["var"] / cells["size"]
    variance = shares**2 @ (errors["top"] + errors["none"]) + shares @ (effects - value) ** 2 / len(target)
    found = facts["weighting"]
    assert found["value"] == pytest.approx(value, abs=1e-4)
    assert found["high"] - found["low"] == pytest.approx(2 * 1.96 * np.sqrt(variance), rel=0.03)
    first, *_ = facts["balance"]["columns"]
    arms = [frame.site[frame.arm == arm] == "a" for arm in ("none", "top")]
    before = (arms[1].mean() - arms[0].mean()) / np.sqrt((arms[0].var() + arms[1].var()) / 2)
    assert first["label"] == "a" and first["differences"] == pytest.approx([before, 0], abs=1e-4)
    assert first["means"][1] == pytest.approx([shares["a"]] * 2, abs=1e-4)


def test_a_dose_has_the_least_squares_line_of_the_complete_rows():
    random = np.random.default_rng(1)
    x, noise, shift = random.normal(size=(3, 400))
    frame = pd.DataFrame({"x": x, "dose": x / 2 + shift, "y": np.where(x > 1, np.nan, 2 * shift + 2 * x + noise)})
    analysis = bf.analyse(frame, None, "dose", "y", adjust=["x"], contrast=(1, -1), level=0.9, by=[])
    facts, full = analysis.to_dict(), frame.dropna()
    design = np.c_[np.ones(len(full)), full.x, full.dose]
    solver = np.linalg.pinv(design)
    left, leverage = full.y - design @ solver @ full.y, np.diag(design @ solver)
    half = 2 * stats.norm.ppf(0.95) * np.sqrt(solver[2] ** 2 @ (left**2 / (1 - leverage)))
    found = facts["regression"]
    assert (found["value"], found["rows"]) == (pytest.approx(-2 * solver[2] @ full.y), len(full))
    assert found["high"] - found["value"] == pytest.approx(half, rel=0.02)
    assert facts["weighting"]["value"] == pytest.approx(-4, abs=0.4)
    assert facts["balance"]["largest"] == pytest.approx([full.x.corr(full.dose), 0], abs=1e-3)
    for said in (f"y ({400 - len(full)})", f"{len(full)} complete rows", "entropy balancing", "90% credible"):
        assert said in facts["methods"]
    assert "Correlation" in analysis.to_html()


def test_placebos_show_the_bias_of_a_wrong_formula_and_each_failure_is_explained():
    random = np.random.default_rng(2)
    x = random.uniform(-2, 2, 900)
    t = random.random(900) < expit(x**2 - 1.3)
    frame = {"x": x, "t": t, "y": t + x**2 + random.normal(size=900)}
    right = bf.analyse(frame, None, "t", "y", adjust=["x"], by=[]).to_dict()
    assert right["placebo"]["passed"] and not right["failed_checks"] and "splines" in right["methods"]
    analysis = bf.analyse(frame, None, "t", "y", adjust=["x"], formulas={"y": "t + x"}, by=[])
    wrong, page = analysis.to_dict(), analysis.to_html()
    assert wrong["placebo"]["value"] == pytest.approx(wrong["effect"]["value"] - 1, rel=0.35)
    assert [one["check"] for one in wrong["failed_checks"]] == ["mechanisms", "placebo", "weighting"]
    for one in wrong["failed_checks"]:
        assert one["meaning"] in " ".join(str(analysis).split()) and escape(one["remedy"]) in page
    assert "with the terms t + x" in wrong["methods"] and escape(wrong["methods"]) in page


@pytest.mark.parametrize(("arrows", "matters"), [("z -> t", True), ("z -> {t y}; t -> w", False)])
def test_a_missing_arrow_is_a_caution_only_if_it_bears_on_the_answer(arrows, matters):
    z, *noise = np.random.default_rng(3).normal(size=(4, 400))
    t = z + 2 * noise[0] > 0
    frame = {"z": z, "t": t, "y": t + z + noise[1], "w": z + noise[2]}
    facts = bf.analyse(frame, f"t -> y; {arrows}", "t", "y", by=[]).to_dict()
    (failed,) = (one for one in facts["failed_checks"] if one["check"] == "independences")
    assert failed["affects_answer"] == bool(facts["cautions"]) == matters


@pytest.mark.slow
def test_adjust_on_the_command_line_takes_odd_names_an_event_and_groups(tmp_path):
    frame = rows().rename(columns={"age": "age, in years"}).assign(team=np.arange(400) % 20)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    asked = ["-t", TREATMENT, "-o", f"'{OUTCOME}' > 0", "--adjust", "age, in years", "--adjust", f"{WARD}, "]
    result = CliRunner().invoke(app, ["analyse", str(path), *asked, "--group", "team", "--by", "", "--json"])
    facts = json.loads(result.stdout)
    assert {*facts["identification"]["variables"]} == {"age, in years", WARD} and facts["question"]["is_chance"]
    assert [line["label"] for line in facts["balance"]["columns"] if line["name"] == WARD] == [WARDS[1]]
    assert "20 clusters of team" in facts["methods"] and facts["weighting"]["low"] > 0


def test_an_outcome_may_read_a_column_that_is_adjusted_for():
    change = bf.variable(OUTCOME) - bf.variable("age")
    facts = bf.analyse(frame := rows(), None, TREATMENT, change, adjust=["age"], by=[]).to_dict()
    design = np.c_[np.ones(400), frame.age, frame[TREATMENT] == "drug"]
    assert facts["regression"]["value"] == pytest.approx(np.linalg.lstsq(design, frame[OUTCOME])[0][2])


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (None, {}, "neither a graph nor"),
        ("arm -> y", {"adjust": ["site"]}, "both a graph and"),
        (None, {"adjust": ["sight"]}, "no column 'sight'"),
        (None, {"adjust": ["ARM"]}, "'arm' is the treatment"),
        (None, {"adjust": ["site", "y"]}, "'y' is the outcome"),
        (None, {"adjust": [bf.variable("y") > 1]}, "not a column's name"),
        (None, {"adjust": [], "by": "site", "contrast": ("none", "top")}, "Add it to `adjust`"),
    ],
)
def test_a_misuse_of_adjust_is_refused(graph, options, message):
    with pytest.raises(bf.ButforError, match=message):
        bf.analyse(strata(60), graph, "arm", "y", **options)

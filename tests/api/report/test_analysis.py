import base64
import json
import re
import signal
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from api.report.clinic import GRAPH, OUTCOME, TREATMENT, WARD, WARDS, rows
from markupsafe import escape
from typer.testing import CliRunner

import butfor as bf
from butfor.api.cli import app
from butfor.api.report.pictures import condensed

ROWS = rows()
ANALYSE = ["analyse", "rows.csv", "--graph", "study.dag", "--treatment", TREATMENT, "--outcome", OUTCOME]
WHATIF = ["whatif", "rows.csv", "--graph", "study.dag", "--do", f"'{TREATMENT}'=placebo"]


@pytest.fixture(scope="module")
def analysis():
    return bf.analyse(ROWS, GRAPH, TREATMENT, OUTCOME)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("A title\n\n" + ROWS.to_csv(sep=";", decimal=",", index=False), encoding="utf-8")
    (tmp_path / "study.dag").write_text(GRAPH.to_arrows(), encoding="utf-8")
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_the_effect_is_against_the_placebo_and_beside_the_crude_difference(analysis):
    facts, means = analysis.to_dict(), ROWS.groupby(TREATMENT)[OUTCOME].mean()
    assert (facts["question"]["from"], facts["question"]["to"]) == ("placebo", "drug")
    assert facts["effect"]["low"] < 2 < facts["effect"]["high"] < facts["crude"]["low"]
    assert facts["crude"]["value"] == pytest.approx(means["drug"] - means["placebo"])
    assert facts["means"][1]["value"] - facts["means"][0]["value"] == pytest.approx(facts["effect"]["value"], abs=0.02)
    assert [sum(group["rows_compared"] for group in one["groups"]) for one in facts["subgroups"]] == [400, 400]
    ages = next(column for column in facts["data"]["columns"] if column["name"] == "age")
    assert ages["values"][1:] == pytest.approx(list(ROWS.groupby(TREATMENT).age.mean()[["placebo", "drug"]]))


@pytest.mark.parametrize("room", [10**9, 200_000])
def test_one_pass_gives_what_separate_questions_would(monkeypatch, room):
    with monkeypatch.context() as patch:
        patch.setattr("butfor.inference.planning.closed_forms._MOST_COEFFICIENTS", room)
        analysis = bf.analyse(ROWS, GRAPH, TREATMENT, OUTCOME)
    model, pair = analysis.model, ("placebo", "drug")
    for together, alone in [
        (analysis.effect, model.effect(TREATMENT, OUTCOME, pair)),
        (analysis.means, model.effect(TREATMENT, OUTCOME, doses=pair)),
        (analysis.subgroups[WARD], model.effect(TREATMENT, OUTCOME, pair, by=WARD)),
    ]:
        assert together.axes == alone.axes
        np.testing.assert_allclose(together.value, alone.value)
        np.testing.assert_allclose(together.interval(), alone.interval())


def test_the_terminal_the_json_and_the_page_agree(run, analysis, tmp_path):
    result = run(*ANALYSE, "--json", "--report", "out.html")
    facts = json.loads(result.stdout)
    assert facts["effect"] == pytest.approx(analysis.to_dict()["effect"])
    assert f"by {facts['effect']['value']:.2f} " in facts["answer"]
    assert facts["answer"] in " ".join(str(analysis).split())
    assert escape(facts["answer"]) in (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "left out as a title" in result.stderr


def test_the_bound_is_worded_and_drawn_in_the_outcomes_units():
    random = np.random.default_rng(3)
    age, hidden = random.normal(size=(2, 1500))
    t, y = random.logistic(size=(2, 1500)) < age + hidden
    analysis = bf.analyse({"age": age, "t": t, "y": y}, "age -> {t y}; t -> y", "t", "y", by=[])
    found = json.loads(json.dumps(analysis.to_dict(), allow_nan=False))["sensitivity"]
    moved, (low, high) = 100 * found["bound"]["adjusted"], 100 * np.array(found["bound"]["interval"])
    assert f" to {moved:z.1f} points (95% interval {low:z.1f} to {high:z.1f})" in found["text"]
    assert found["text"] in " ".join(str(analysis).split()) and escape(found["text"]) in analysis.to_html()
    assert f"<b>{moved:+z.1f}</b>" in analysis.to_html().partition("With a confounder as strong as age")[2]


def test_names_stay_text_in_the_page_and_its_pictures(analysis):
    page = analysis.to_html()
    assert not any(text in page for text in (TREATMENT, WARD, "<script", "http:", "https:"))
    assert escape(WARDS[0]) in page
    pictures = [ElementTree.fromstring(base64.b64decode(svg)) for svg in re.findall(r'base64,([^"]+)', page)]
    words = [{"".join(text.itertext()) for text in picture.findall(".//{*}text")} for picture in pictures]
    assert words[0] == set(GRAPH.nodes) and OUTCOME in words[-1]


def test_options_shape_the_question(run):
    options = ["--from", "drug", "--to", "placebo", "--on-treated", "--level", "0.5", "--by", "age > 55"]
    formula = f"`{OUTCOME}` ~ age + `{TREATMENT}` + `{WARD}`"
    facts = json.loads(run(*ANALYSE, *options, "--formula", formula, "--json").stdout)
    assert re.search(r"Among the rows with .* = placebo, .* lowers the mean of .* \(50% ", facts["answer"])
    design = np.c_[np.ones(400), ROWS.age, ROWS[TREATMENT] == "placebo", ROWS[WARD] == WARDS[0]]
    line = np.linalg.lstsq(design, ROWS[OUTCOME])[0]
    assert facts["effect"]["value"] == pytest.approx(line[2], abs=0.05)
    assert [group["text"] for group in facts["subgroups"][0]["groups"]] == ["not (age > 55)", "age > 55"]


def test_a_dose_moves_between_its_quartiles_and_a_label_has_a_chance():
    facts = bf.analyse(ROWS, f'age -> "{TREATMENT}"', "age", TREATMENT).to_dict()
    ends = np.array([facts["question"]["from"], facts["question"]["to"]])
    assert ends == pytest.approx(np.quantile(ROWS.age, [0.25, 0.75]), abs=0.1)
    assert facts["effect"]["low"] < np.diff(1 / (1 + np.exp((50 - ends) / 15)))[0] < facts["effect"]["high"]
    assert f"chance of {TREATMENT} = drug by {100 * facts['effect']['value']:.1f} percentage points" in facts["answer"]


def test_poor_overlap_and_a_missing_arrow_come_with_the_answer():
    random = np.random.default_rng(1)
    z, w, noise = random.normal(size=(3, 500))
    t = z + 0.2 * random.normal(size=500) > 0
    found = bf.analyse({"z": z, "w": w, "t": t, "y": t + z + w + noise}, "{z w} -> t -> y; z -> y", "t", "y", by=[])
    for text in (str(found), found.to_html().partition("<nav>")[0]):
        assert "Poor overlap" in text and "contradict" in text


def test_a_cause_with_no_column_is_named_and_passed_by_the_front_door():
    random = np.random.default_rng(2)
    u, noise = random.normal(size=(2, 1500))
    t = random.logistic(size=1500) < u
    m = random.random(1500) < 0.2 + 0.5 * t
    found = bf.analyse({"t": t, "m": m, "y": 2 * m + 2 * u + noise}, "mood -> {t y}; t -> m -> y", "t", "y").to_dict()
    assert found["effect"]["low"] < 1 < found["effect"]["high"] < found["crude"]["low"]
    assert found["identification"]["by"] == "front door" and "'mood'" in found["cautions"][0]


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_whatif_keeps_the_rows_and_their_own_noise(run, output):
    assert run(*WHATIF, "--output", output).exit_code == 0
    found = bf.read_table(output)
    assert list(found.id) == list(ROWS.id) and list(found[OUTCOME]) == list(ROWS[OUTCOME])
    change, treated = found[f"{OUTCOME}_whatif"] - found[OUTCOME], ROWS[TREATMENT] == "drug"
    np.testing.assert_allclose(change[~treated], 0, atol=1e-9)
    assert np.abs(change[treated] + 2).mean() < 0.3
    assert (found[f"{OUTCOME}_whatif_low"] < found[f"{OUTCOME}_whatif_high"])[treated].all()
    mark = "'" * output.endswith(".csv")
    assert set(found[mark + WARD]) == {WARDS[0], mark + WARDS[1]}


def test_a_terminated_run_leaves_no_file(run, tmp_path, monkeypatch):
    monkeypatch.setattr("butfor.io.tables.table_writer._cells", lambda series: signal.raise_signal(signal.SIGTERM))
    assert run(*WHATIF, "--output", "out.csv").exit_code != 0
    assert {path.name for path in tmp_path.iterdir()} == {"rows.csv", "study.dag"}


@pytest.mark.parametrize(("supposed", "is_far"), [("age=500", True), ("age=2*age", True), ("age=age+0.1", False)])
def test_whatif_says_when_it_extrapolates(run, supposed, is_far):
    result = run(*WHATIF[:-1], supposed, "--outcome", TREATMENT, "--output", "out.csv")
    assert result.exit_code == 0 and ("extrapolation" in result.stderr) == is_far


def test_whatif_gives_the_chance_of_each_label(run):
    run(*WHATIF[:-1], "age=age+10", "--outcome", TREATMENT, "--output", "out.parquet")
    chances = pd.read_parquet("out.parquet").filter(like="_whatif_p_")
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert chances[f"{TREATMENT}_whatif_p_drug"].mean() > (ROWS[TREATMENT] == "drug").mean() + 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*ANALYSE, "--hide", "age", "--report", "out.html"], "cannot be identified"),
        ([*ANALYSE, "--report", "nowhere/out.html"], "Cannot write"),
        ([*ANALYSE, "--report", "rows.csv"], "End it with .html"),
        ([*ANALYSE, "--by", OUTCOME], "cannot make subgroups"),
        ([*ANALYSE, "--from", "placebo", "--to", "drugs"], "Did you mean 'drug'"),
        ([*ANALYSE, "--to", "drug"], "both --from and --to"),
        ([*ANALYSE, "--level", "95"], "such as 0.95"),
        ([*ANALYSE, "--kind", "agee=count"], "Did you mean 'age'"),
        ([*ANALYSE[:-1], "age"], "assumes that there is no effect"),
        ([*WHATIF, "--output", "./rows.csv"], "overwrite an input"),
        ([*WHATIF, "--output", "out.xlsx"], "no format"),
        ([*WHATIF[:-1], "age > 3", "--output", "out.csv"], "sets no variable"),
    ],
)
def test_a_mistake_is_refused_before_the_fit_and_leaves_no_file(run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.delattr("butfor.api.report.study.ObservationalStudy.fit")
    result = run(*arguments)
    assert result.exit_code == 1 and message in result.stderr and not result.stdout
    assert {path.name for path in tmp_path.iterdir()} == {"rows.csv", "study.dag"}


def test_a_large_graph_is_drawn_with_like_variables_together():
    causes = [f"x{number}" for number in range(40)]
    shown, merged = condensed(bf.Graph(f"{{{' '.join(causes)}}} -> {{t y}}; w -> t -> y"), ["t", "y"])
    assert merged == {"x0 and 39 more": causes}
    assert shown == bf.Graph('"x0 and 39 more" -> {t y}; w -> t -> y')

"""Arms that do not overlap: what is refused, what is offered, and that the offers are right."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import special
from typer.testing import CliRunner

import butfor as bf
from butfor.api.cli import app

GRAPH = "score -> {aid, grade}; aid -> grade"
score, grade = bf.variables("score grade")


def pupils(chance, count=600, seed=0):
    """The effect is 2 + score."""
    random = np.random.default_rng(seed)
    scores = random.normal(size=count)
    aid = (random.random(count) < chance(scores)).astype(int)
    return pd.DataFrame(
        {"score": scores, "aid": aid, "grade": scores + aid * (2 + scores) + random.normal(0, 0.3, count)}
    )


def fit(frame, graph=GRAPH, **options):
    return bf.from_graph(graph, frame, quiet=True, **options)


@bf.model
def school():
    """It lends its rows to what is found from rows alone."""
    slope = bf.parameter("slope", bf.Normal(0, 1))
    aid, score = bf.covariate("aid"), bf.covariate("score")
    bf.sample("grade", bf.Normal(score + aid * (2 + slope * score) + 0.1 * bf.covariate("size"), 1))


def with_rows(frame):
    return school.with_posterior({"slope": np.ones((1, 64))}, frame.assign(size=frame.get("size", 0.0)))


def offered(text, model):
    return {
        re.search('among="(.*)"', call)[1]: eval(f"model.{call}", {"model": model, "bf": bf})
        for call in re.findall(r"`(effect\(.*?\))`", text)
    }


def agrees(estimate, truth, widest):
    return abs(estimate.value - truth) <= 3.5 * estimate.sd <= 3.5 * widest


SHARP = pupils(lambda scores: scores < -0.5)


@pytest.fixture(scope="module")
def sharp():
    return fit(SHARP)


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model.effect("aid", "grade"),
        lambda model: model.effect("aid", "grade", among="treated"),
        lambda model: model.do(aid=1).mean("grade"),
        lambda model: model.mean(grade.do(aid=1) - grade.do(aid=0)),
        lambda model: model.do(aid=bf.where(score < 0.5, 1, 0)).draw(5, "grade"),
        lambda model: model.units(SHARP).effect("aid", "grade"),
    ],
)
def test_a_treatment_that_a_threshold_decides_is_refused_with_the_cutoff_on_offer(sharp, ask):
    with pytest.raises(bf.ButforError, match="a threshold on 'score'") as refusal:
        ask(sharp)
    found = offered(refusal.value.remedy, sharp)
    assert list(found) == ["cutoff"] and agrees(found["cutoff"], 1.5, widest=0.25)


def test_what_needs_no_missing_arm_is_answered(sharp):
    low = SHARP[SHARP.score < -1]
    assert agrees(sharp.given(score < -1).do(aid=1).mean("grade"), 2 + 2 * low.score.mean(), widest=0.15)
    assert sharp.given(score=-0.56).prob("aid") == 1 and sharp.given(score=-0.44).prob("aid") == 0


def test_the_cutoff_is_exact_for_parabolas_on_either_scale_and_in_either_direction():
    frame = pd.DataFrame({"score": np.repeat(np.arange(40.0), 3)})
    frame = frame.assign(aid=1 * (frame.score >= 25))
    model = with_rows(frame.assign(grade=4 + (frame.score - 25) ** 2 * (1 + frame.aid) + 2 * frame.aid))
    assert model.effect("aid", "grade", among="cutoff").interval() == pytest.approx((2, 2))
    assert model.effect("aid", "grade", (1, 0), among="cutoff", scale="ratio").value == pytest.approx(4 / 6)
    assert model.effect("aid", "grade", doses=[0, 1], among="cutoff").value == pytest.approx([4, 6])


def test_the_rows_with_overlap_leave_out_a_box_that_is_never_treated():
    frame = pupils(lambda scores: 0.5, 1500).assign(size=np.random.default_rng(1).normal(size=1500))
    barred = (frame.score > 0) & (frame["size"] > -0.3)
    model = with_rows(frame.assign(aid=frame.aid * ~barred))
    found = offered(" ".join(model.effect("aid", "grade").notes), model)
    assert list(found) == ["treated", "overlap"] and (found["overlap"].rows == barred).mean() < 0.01
    kept = frame.score[found["overlap"].rows]
    assert found["overlap"].value == pytest.approx(2 + kept.mean())
    assert found["overlap"].sd == pytest.approx(kept.sem(), rel=0.3)
    assert found["treated"].value == pytest.approx(2 + frame.score[(frame.aid == 1) & ~barred].mean())


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.effect("aid", "grade", among="all"), "not known"),
        (lambda model: model.effect("aid", "grade", among="overlap"), "Next to none"),
        (lambda model: model.units(SHARP).effect("aid", "grade", among="cutoff"), "both say whom"),
        (lambda model: model.given(score > 0).effect("aid", "grade", among="cutoff"), "no cutoff"),
        (lambda model: model.given(aid=1).effect("aid", "grade", among="cutoff"), "no condition on"),
        (lambda model: model.effect("aid", "grade", doses=[0, 1], among="treated"), "second value"),
        (lambda model: school.effect("aid", "grade", (0, 1), among="cutoff"), "was fitted to"),
    ],
)
def test_refusals(sharp, ask, message):
    with pytest.raises(bf.ButforError, match=message):
        ask(sharp)


@pytest.mark.slow
def test_strong_confounding_is_answered_and_the_treated_are_the_rows_that_had_the_treatment(tmp_path):
    frame = pupils(lambda scores: special.expit(3 * scores), 1500)
    model = fit(frame)
    assert agrees(model.effect("aid", "grade"), 2, widest=0.3)
    treated, own = model.effect("aid", "grade", among="treated"), frame[frame.aid == 1]
    assert agrees(treated, 2 + own.score.mean(), widest=0.4)
    model.save(tmp_path / "fit.nc")
    same = [
        model.units(own[["score"]]).effect("aid", "grade").average(),
        model.effect("aid", "grade", by="aid")[1],
        model.given(aid=1).mean("grade") - model.given(aid=1).do(aid=0).mean("grade"),
        bf.load(tmp_path / "fit.nc").given(aid=1).effect("aid", "grade"),
    ]
    assert [float(one) for one in same] == pytest.approx([treated.value] * 4, abs=0.005)
    by_score = model.effect("aid", "grade", by=score > 1.4)
    assert np.isnan(by_score[True].value) and np.isfinite(by_score[False].interval()).all()
    with pytest.raises(bf.ButforError, match="determined"):
        model.given(score > 1.4).effect("aid", "grade")


@pytest.mark.slow
def test_a_rule_in_two_columns_is_refused_unless_a_formula_says_how_to_extrapolate():
    random = np.random.default_rng(2)
    debt, income, noise = random.lognormal(0, 0.3, (3, 800))
    frame = {
        "debt": debt,
        "income": income,
        "aid": debt / income > 1.1,
        "grade": debt + 2 * (debt / income > 1.1) + noise,
    }
    graph = "{debt, income} -> {aid, grade}; aid -> grade"
    with pytest.raises(bf.ButforError, match="determined by 'debt', 'income'"):
        fit(frame, graph).effect("aid", "grade")
    assert agrees(fit(frame, graph, formulas={"grade": "debt + income + aid"}).effect("aid", "grade"), 2, widest=0.1)


@pytest.mark.slow
def test_a_treatment_or_an_arm_that_is_never_seen_with_the_outcome_is_refused():
    frame = pupils(lambda scores: 0.5, 200)
    apart = frame.assign(aid=frame.aid.where(frame.index < 100), grade=frame.grade.where(frame.index >= 100))
    with pytest.raises(bf.ButforError, match="No row has both"):
        fit(apart).do(aid=1).mean("grade")
    with pytest.raises(bf.ButforError, match="No row with aid = 1"):
        fit(frame.assign(grade=frame.grade.where(frame.aid == 0))).effect("aid", "grade")


@pytest.mark.slow
def test_the_interval_at_the_cutoff_covers():
    held = []
    for seed in range(300):
        frame = pupils(lambda scores: scores > 0.3, 1500, seed)
        low, high = (
            with_rows(frame.assign(grade=frame.grade + np.sin(3 * frame.score)))
            .effect("aid", "grade", among="cutoff")
            .interval()
        )
        held.append(low < 2.3 < high)
    assert np.mean(held) == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / 300))


@pytest.mark.slow
def test_analyse_and_the_command_line_take_among(sharp, tmp_path):
    SHARP.to_csv(tmp_path / "rows.csv", index=False)
    command = ["analyse", str(tmp_path / "rows.csv"), "-g", GRAPH, "-t", "aid", "-o", "grade"]
    refused = CliRunner().invoke(app, command)
    assert refused.exit_code == 1 and "--among" in refused.output
    facts = json.loads(CliRunner().invoke(app, [*command, "--among", "cutoff", "--json"]).stdout)
    assert facts["effect"]["value"] == pytest.approx(sharp.effect("aid", "grade", among="cutoff").value)
    assert facts["means"][1]["value"] - facts["means"][0]["value"] == pytest.approx(facts["effect"]["value"])
    assert "At the cutoff" in bf.analyse(SHARP, GRAPH, "aid", "grade", among="cutoff").to_html()
    frame = pupils(lambda scores: 0.6 * (scores < 0.4), 1000)
    found = bf.analyse(frame, GRAPH, "aid", "grade", among="overlap")
    assert agrees(found.effect, 2 + frame.score[found.effect.rows].mean(), widest=0.06)
    assert "Among the rows with overlap" in found.to_html()


def test_a_cutoff_at_which_another_cause_jumps_is_refused_unless_the_treatment_causes_that():
    random = np.random.default_rng(0)
    age = random.uniform(50, 80, 600)
    pension = (age >= 65) * (random.random(600) < 0.9) * 1
    frame = {"age": age, "t": (age >= 65) * 1, "pension": pension, "y": 3 * pension + random.normal(size=600) / 4}
    with pytest.raises(bf.ButforError, match="'pension' jumps at age"):
        fit(frame, "age -> {t, pension}; {age, t, pension} -> y").effect("t", "y", among="cutoff")
    total = fit(frame, "age -> t -> pension; {age, t, pension} -> y").effect("t", "y", among="cutoff")
    assert agrees(total, 2.7, widest=0.6)

import numpy as np
import pandas as pd
import pytest
from learning.confounding.hidden_causes import Linear
from scipy.special import expit

import butfor as bf

x, y, m, w = bf.variables("x y m w")
FEW = {"samples": 4096}


def fitted(graph, rows=1500):
    truth = Linear(graph)
    frame = truth.frame(rows)
    return truth, frame, bf.from_graph(graph, frame, quiet=True)


def test_a_continuous_front_door_is_right_for_everyone_for_each_unit_and_when_only_seen():
    truth, frame, model = fitted("x -> m -> y; x <-> y")
    slope, effect = truth.mean("y", {"x": 1}), model.effect("x", "y", (0, 1), **FEW)
    assert effect.value == pytest.approx(slope, abs=0.1) and abs(effect.crude.value - slope) > 0.2
    assert effect.sensitivity is None
    assert model.mean(y.do(x=x + 1) - y, **FEW).value == pytest.approx(slope, abs=0.1)
    shifted = model.units(frame.head(50)).do(x=x + 1).mean("y").value - frame.y.head(50)
    assert shifted.mean() == pytest.approx(slope, abs=0.1)
    seen = frame.x[(frame.x - 1.5).abs().idxmin()]
    for do in ({}, {"x": 0}):
        expected = truth.mean("y", do, {"x": seen})
        assert model.given(x=seen).do(do).mean("y", **FEW).value == pytest.approx(expected, abs=0.15)
    assert model.do(m=1).mean("y").value == pytest.approx(truth.mean("y", {"m": 1}), abs=0.15)
    assert model.graph == truth.graph and model.check().passed


def test_a_binary_front_door_through_a_node_with_no_column(capsys):
    random, count = np.random.default_rng(0), 6000
    gene = random.random(count) < 0.5
    smokes = random.random(count) < 0.2 + 0.6 * gene
    tar = random.random(count) < 0.1 + 0.7 * smokes
    ill = random.random(count) < 0.1 + 0.3 * tar + 0.5 * gene * tar + 0.2 * gene * ~tar
    frame = pd.DataFrame({"smokes": smokes, "tar": np.where(tar, "much", "little"), "ill": ill})
    model = bf.from_graph("smokes -> tar -> ill; gene -> {smokes, ill}", frame)
    assert "no column for 'gene': treated as hidden" in capsys.readouterr().out
    effect = model.effect("smokes", "ill")
    assert effect.value == pytest.approx(0.7 * 0.45, abs=0.03) and "'gene'" in effect.notes[0]
    assert model.given(smokes=True).effect("smokes", "ill").value == pytest.approx(0.7 * 0.54, abs=0.03)
    assert model.given(smokes=True).prob("ill").value == pytest.approx(ill[smokes].mean(), abs=0.01)


def test_a_collider_of_hidden_causes_is_left_out_of_the_effect_and_kept_for_seeing():
    truth, frame, model = fitted("x -> y; x <-> m <-> y", 3000)
    slope = truth.mean("y", {"x": 1})
    assert model.effect("x", "y", (0, 1)).value == pytest.approx(slope, abs=0.06)
    assert model.units(frame.head(99)).effect("x", "y", (0, 1)).average().value == pytest.approx(slope, abs=0.06)
    seen = {"x": frame.x[0], "m": 2.0}
    assert model.given(seen).mean("y").value == pytest.approx(truth.mean("y", before=seen), abs=0.15)
    row = frame.head(1).assign(x=0.0, y=5.0)
    assert model.attribute("y", row, samples=256)["y"].value == pytest.approx(5, abs=0.3)
    with pytest.raises(bf.NotIdentifiable, match="together with the value of 'm'"):
        model.effect("x", "y", (0, 1), by=m > 0)


def test_a_confounded_cause_of_the_outcome_is_adjusted_for_with_gaps_too():
    random, count = np.random.default_rng(1), 1500
    hidden, root = random.normal(size=(2, count))
    proxy = hidden + root + random.normal(size=count)
    treated = random.random(count) < expit(1.5 * hidden)
    outcome = np.where(random.random(count) < 0.1, np.nan, treated + 2 * proxy + random.normal(size=count))
    frame = pd.DataFrame({"x": treated, "w": proxy, "z": root, "y": outcome})
    effect = bf.from_graph("z -> w -> y; x -> y; x <-> w", frame, quiet=True).effect("x", "y", **FEW)
    assert effect.value == pytest.approx(1, abs=0.2) and effect.crude.value > 2.5
    assert effect.overlap.given == ("w",)


@pytest.fixture(scope="module")
def bow():
    return fitted("w -> x -> m -> y; x -> y; x <-> m", 200)


@pytest.mark.parametrize(
    "ask",
    [
        lambda model, frame: model.effect("x", "y", (0, 1)),
        lambda model, frame: model.effect("x", "y", doses=[0, 1]),
        lambda model, frame: model.effect("x", "y", (0, 1), through="m"),
        lambda model, frame: model.effect("w", "y", (0, 1), through="x"),
        lambda model, frame: model.do(x=1).mean("y"),
        lambda model, frame: model.do(x=x + 1).prob(y > 0),
        lambda model, frame: model.do(bf.select("x").to(bf.Normal(0, 1))).table(y > 0),
        lambda model, frame: model.do(x=1).draw(10),
        lambda model, frame: model.do(x=1).given(y > 0).mean("m"),
        lambda model, frame: model.given(y.do(x=1) > 0).mean("w"),
        lambda model, frame: model.mean(y.do(x=1)),
        lambda model, frame: model.mean(y.do(m=m.do(x=0))),
        lambda model, frame: model.do(m=bf.mechanism(lambda w: bf.Normal(w, 1), w)).mean("y"),
        lambda model, frame: model.units(frame).do(x=1).mean("y"),
        lambda model, frame: model.units(frame.head(1)).explain(y > 0, ["x"], []),
        lambda model, frame: model.attribute("y", frame.head(1)),
    ],
)
def test_every_way_of_asking_what_is_not_identified_is_refused(bow, ask):
    _, frame, model = bow
    with pytest.raises(bf.NotIdentifiable, match="m <-> x") as refusal:
        ask(model, frame)
    assert {"x", "m"} <= refusal.value.graph.nodes


def test_the_same_model_answers_what_is_identified(bow):
    truth, frame, model = bow
    assert model.do(x=1, m=1).mean("y").value == pytest.approx(truth.mean("y", {"x": 1, "m": 1}), abs=0.3)
    assert model.do(x=1).mean("w").value == pytest.approx(frame.w.mean())
    why = model.units(frame.head(1)).explain(y > 0, ["m"], samples=1024).row(0)
    assert why.witnesses == () and why.draw(5, "y", cause=["m"])["actual"] == pytest.approx([frame.y[0]] * 5)
    parameter = model.variables[0]
    with pytest.raises(bf.ButforError, match="coefficient of a regression"):
        model.do({parameter: 0}).mean("y")


def test_evidence_on_one_roots_effect_bears_on_another_root():
    _, frame, model = fitted("x -> y; x <-> w")
    assert model.given(y > 0).mean("w").value == pytest.approx(frame.w[frame.y > 0].mean(), abs=0.08)
    assert abs(frame.w[frame.y > 0].mean()) > 0.2


def test_a_default_witness_is_on_a_path_of_arrows():
    _, frame, model = fitted("x -> {m, w, y}; m -> y; w <-> y", 200)
    assert model.units(frame.head(1)).explain(y > 0, ["x"], samples=256).row(0).witnesses == ("m",)


def test_a_district_on_both_sides_of_a_mediator_is_refused():
    _, _, model = fitted("x -> w -> m -> y; x -> y; w <-> y", 200)
    with pytest.raises(bf.NotIdentifiable, match="w <-> y"):
        model.effect("x", "y", (0, 1), through="m")


def test_the_napkin_is_refused_as_identified_by_another_formula():
    _, _, model = fitted("w -> m -> x -> y; w <-> x; w <-> y", 200)
    with pytest.raises(bf.ButforError, match=r"(?s)is identified, but.*graph.identify\(\['y'\], do=\['x'\]\)") as error:
        model.effect("x", "y", (0, 1))
    assert not isinstance(error.value, bf.NotIdentifiable)


FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), columns=["x", "y", "sex", "Age (years)"])


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("sxe -> {x, y}; x -> y", "Did you mean 'sex'"),
        ("age -> {x, y}; x -> y", r"Did you mean 'Age \(years\)'.*age \[hidden\]"),
        ("dag { x -> y -> q  q [outcome] }", "'q', for which the data have no column"),
        ("dag { q -> y  q [exposure, latent] }", "marked as hidden"),
        ("dag { x -> y -> s  s [selected] }", "selected by 's'"),
        ("p -> q -> x", "nothing to fit"),
    ],
)
def test_a_graph_that_does_not_suit_the_columns_is_refused(graph, message):
    with pytest.raises(bf.ButforError, match=message):
        bf.from_graph(graph, FRAME)


def test_marks_are_kept_and_heeded():
    graph = bf.Graph("dag { x [exposure] y [outcome] sex [latent] s [selected] sex -> x -> y sex -> y }")
    for again in (bf.Graph(graph.to_dagitty()), bf.Graph(graph.to_dot()), bf.Graph(str(graph)), graph.do("x")):
        assert (again.exposures, again.outcomes, again.selected) == ({"x"}, {"y"}, {"s"})
    model = bf.from_graph(graph, FRAME, quiet=True)
    assert "such units alone" in str(model.kinds) and "is not used" in str(model.kinds)
    with pytest.raises(bf.NotIdentifiable):
        model.effect("x", "y", (0, 1))

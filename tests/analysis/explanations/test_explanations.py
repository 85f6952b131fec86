"""Explanations against closed forms."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

import butfor as bf

x, y, z = bf.variables("x y z")
LAWN = Path(__file__).parents[2] / "io" / "networks" / "files" / "lawn.bif"


def agrees(found, expected):
    return found.value == pytest.approx(expected, abs=1e-9 + 4.5 * found.stderr)


@bf.model
def rocks():
    suzy, billy = bf.sample("suzy", bf.Bernoulli(0.5)), bf.sample("billy", bf.Bernoulli(0.5))
    suzy_hits = bf.define("suzy_hits", suzy == 1)
    billy_hits = bf.define("billy_hits", billy == 1 and not suzy_hits)
    bf.define("shattered", suzy_hits or billy_hits)


@bf.model
def linear():
    z = bf.sample("z", bf.Normal(0, 1))
    x = bf.sample("x", bf.Normal(z, 1))
    bf.sample("idle", bf.Normal(0, 1))
    bf.sample("y", bf.Normal(x + z, 1))


@bf.model
def relays(count, noisy):
    """Each switch lights a lamp of its own."""
    lit = sum(bf.define(f"lamp{at}", bf.sample(f"switch{at}", bf.Bernoulli(0.5))) for at in range(count))
    bf.sample("y", bf.Normal(lit, 1)) if noisy else bf.define("y", lit)


def test_preemption_shows_when_the_backup_is_held():
    why = rocks.given(suzy=1, billy=1).explain("shattered", ["suzy", "billy"])
    assert why.exact and why.witnesses == ("suzy_hits", "billy_hits")
    assert (why.score("suzy").value, why.score("billy").value, why.score().value) == (0.25, 0, 0)
    assert (why.score("suzy", held="billy_hits").value, why.score("suzy", held=[]).value) == (1, 0)
    assert why.score("suzy", held={"billy_hits": True}).value == 0.5
    assert list(why.scores) == [("suzy", "billy"), ("suzy",), ("billy",)]
    assert why.involvement[bf.variable("suzy")].value == 0.375


def test_the_world_that_a_story_has_made_is_the_one_explained():
    why = rocks.do(suzy=1, billy=1).explain({"shattered": True}, ["suzy", "billy"])
    assert (why.score("suzy").value, why.score("billy").value) == (0.25, 0)
    why = rocks.given(suzy=1, billy=1).do(suzy=0).explain("shattered", "billy")
    assert why.score("billy", held=[]).value == 1


def test_default_witnesses_follow_the_storys_graph():
    assert rocks.do(billy_hits=False).explain("shattered", ["suzy", "billy"]).witnesses == ("suzy_hits",)
    assert linear.explain(y > 0, ["z", "x"], samples=64).witnesses == ("x",)
    assert linear.explain(x + y > 0, "z", samples=64).witnesses == ()


def test_the_outcome_is_not_added_to_the_evidence():
    why = rocks.explain("shattered", "suzy", [])
    assert (why.probability.value, why.score("suzy").value) == pytest.approx((0.75, 0.25))


@pytest.mark.parametrize("method", ["auto", "sample"])
def test_a_continuous_alternative_is_an_independent_draw_from_before_the_evidence(method):
    why = linear.given(x=1, y=2.5).explain(y > 2, ["x", "idle"], method=method)
    assert agrees(why.score("x"), stats.norm.cdf(0.5, scale=math.sqrt(2)))  # y would be 1.5 + the alternative
    assert why.exact == (method == "auto") and why.score("x").stderr < 0.005


@pytest.mark.parametrize(
    ("alternative", "expected"), [(0, 1), (0.75, 0), (bf.Normal(0, 1), stats.norm.cdf(0.5)), (x - 0.6, 1), (x - 0.4, 0)]
)
def test_alternatives_may_be_values_laws_or_expressions(alternative, expected):
    assert agrees(linear.given(x=1, y=2.5).explain(y > 2, x, alternatives={x: alternative}).score(x), expected)


def test_a_suspect_with_no_effect_scores_zero_when_the_outcome_is_noisy():
    why = linear.explain(y > 0, ["x", "idle"])
    assert (why.score("idle").value, why.contribution["idle"].value) == (0, 0)
    assert why.involvement["idle"].value == pytest.approx(why.score("x").value / 2)

    @bf.model
    def cancelled():
        x = bf.sample("x", bf.Normal(0, 1))
        bf.sample("y", bf.Bernoulli(0.3 + 0 * x))

    assert cancelled.explain(y == 1, "x").score("x").value == 0


def test_proposed_values_make_the_sufficiency_world():
    why = linear.explain(y > 0, {"x": 1}, alternatives={"x": -1})
    assert agrees(why.score("x"), 2 * stats.norm.cdf(1, scale=math.sqrt(2)) - 1)


def test_an_alternative_to_a_variable_in_a_branch_is_drawn_from_the_units_that_have_it():
    @bf.model
    def clinic():
        z = bf.sample("z", bf.Uniform(-1, 1))
        bf.define("y", bf.sample("dose", bf.Uniform(0, z)) if z > 0 else 0.0)

    below, _ = integrate.quad(lambda top: min(0.25 / top, 1), 0, 1, points=[0.25])
    assert agrees(clinic.given(dose=0.5).explain(y > 0.25, "dose").score("dose"), below)
    assert clinic.given(z=-0.5).explain(y == 0, "dose").score("dose").value == 0
    assert clinic.given(dose=0.5).explain(bf.variable("dose") > 0, "z", alternatives={"z": -1}).score("z").value == 1


def test_arrays_are_suspects_whole_or_by_element():
    @bf.model
    def vote():
        bf.define("y", (bf.sample("x", bf.Bernoulli(0.5), shape=(3,)) * np.array([3, 1, 1])).sum())

    why = vote.given(x=[1, 1, 0]).explain(y >= 3, [x[0], "x[1]", "x"])
    assert why.exact and why.suspects == ("x[0]", "x[1]", "x")
    assert [why.score(cause).value for cause in ("x[0]", x[1], x)] == [1, 0, 1]
    assert vote.explain(y >= 3, "x").score("x").value == pytest.approx(0.5)

    @bf.model
    def spread():
        bf.define("y", bf.sample("x", bf.Normal(0, 1), shape=(4,)).sum())

    assert agrees(spread.given(x=[1, 1, 1, 1]).explain(y > 1, "x").score("x"), stats.norm.cdf(0.5))


@pytest.mark.parametrize("noisy", [False, True])
def test_twenty_suspects_and_twenty_witnesses(noisy):
    switches = [f"switch{at}" for at in range(20)]
    why = relays(20, noisy).given(dict.fromkeys(switches, 1)).explain(y > 14.5, bf.select("switch*"))
    assert len(why.witnesses) == 20 and why.exact != noisy

    def expected(sure, by_chance):
        """A lamp goes out if its switch is in the cause and it is not held."""
        law = np.convolve(stats.binom.pmf(range(21), sure, 0.5), stats.binom.pmf(range(21), by_chance, 0.25))
        lit = 20 - np.arange(41)
        return law @ (stats.norm.cdf(14.5 - lit) - stats.norm.cdf(-5.5) if noisy else lit < 14.5)

    assert agrees(why.total, expected(0, 20))
    assert agrees(why.score(*switches[:12]), expected(12, 0))
    assert agrees(why.score(switches[:9], held=["lamp0", "lamp1", "lamp2"]), stats.norm.cdf(0.5) if noisy else 1)
    for name in switches:
        assert agrees(why.involvement[name], expected(1, 19))
        assert agrees(why.contribution[name], expected(1, 19) - expected(0, 19))


def test_errors_of_sums_match_their_spread_over_seeds():
    found = [linear.given(y > 1).explain(y > 2, ["z", "x"], seed=seed, samples=4096) for seed in range(40)]
    for pick in (lambda why: why.total, lambda why: why.contribution["z"], lambda why: why.score("z", held="x")):
        spread = np.std([pick(why).value for why in found], ddof=1)
        assert 0.6 < spread / np.mean([pick(why).stderr for why in found]) < 1.4


def test_atol_holds_for_every_figure():
    why = linear.explain(y > 0, ["z", "x"], atol=5e-4)
    assert max(found.stderr for found in (*why.scores.values(), *why.contribution.values(), why.total)) < 5e-4


def test_draws_are_paired():
    why = linear.given(x=1).explain(y > 2, ["z", "x"], alternatives={"x": 0, "z": z - 2})
    draws = why.draw(500, "y", cause="x")
    np.testing.assert_allclose(draws["actual"] - draws["necessity"], 1)
    np.testing.assert_array_equal(draws["actual"], draws["sufficiency"])
    for held, drops in ((["x"], {2}), ({"x": False}, {4}), (None, {2, 4})):
        draws = why.draw(500, y, cause=["z"], held=held)
        assert set(np.round(draws["actual"] - draws["necessity"], 9)) == drops
    outcomes = why.draw(20_000, cause="z")
    assert np.mean(outcomes["sufficiency"] & ~outcomes["necessity"]) == pytest.approx(why.score(z).value, abs=0.012)


def test_a_loaded_network_is_explained_without_jax():
    script = f"""
import sys, butfor as bf
lawn = bf.load({str(LAWN)!r})
*causes, effect = lawn.variables
why = lawn.explain({{effect: lawn.states(effect)[0]}}, causes)
why.draw(5, effect)
assert why.exact and 0 < why.total < 1 and "jax" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_an_explanation_prints_and_exports_itself():
    why = rocks.given(suzy=1, billy=1).explain("shattered", ["suzy", "billy"])
    assert str(why).splitlines()[:3] == [
        "Why shattered?  (exact)",
        "  cause         score  involvement  contribution",
        "  suzy & billy  0.5",
    ]
    assert "suzy &amp; billy" in why._repr_html_()
    assert json.loads(json.dumps(why.to_dict()))["scores"][1] == {"cause": ["suzy"], "value": 0.25, "stderr": 0}
    assert why.to_pandas().loc["suzy", "contribution"] == 0.375


def test_pictures_show_the_scores_and_each_context(tmp_path):
    why = rocks.given(suzy=1, billy=1).explain("shattered", ["suzy", "billy"])
    scores, _ = why.plot(path=tmp_path / "scores.png").axes
    assert [bar.get_width() for bar in scores.patches] == [0.5, 0.25, 0]
    free, held = why.plot_worlds(cause="suzy", by="billy_hits", held={"suzy_hits": False}, count=50).axes
    assert held.get_title() == "billy_hits held"
    assert [[bar.get_height() for bar in axes.containers[1]] for axes in (free, held)] == [[0, 1], [1, 0]]


@bf.model
def aged():
    bf.sample("y", bf.Normal(bf.covariate("age") + bf.define("one", 1.0), 1))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: rocks.explain("shattered", []), "no suspects"),
        (lambda: rocks.explain("shattered", ["suzi"]), "Did you mean 'suzy'"),
        (lambda: rocks.explain("shatered", ["suzy"]), "Did you mean 'shattered'"),
        (lambda: rocks.explain("shattered", [bf.variable("suzy") == 1]), "not a variable"),
        (lambda: rocks.explain("shattered", "suzy", {"billy": 1}), "`witnesses` is a mapping"),
        (lambda: rocks.explain("shattered", "suzy", alternatives={"billy": 0}), "'billy' is not a suspect"),
        (lambda: rocks.explain("shattered", "suzy", alternatives={"suzy": 2}), "2 is not a state"),
        (lambda: rocks.explain("shattered", {"suzy": "yes"}), "'yes' is not a state"),
        (lambda: rocks.explain("shattered", "suzy", hold=1.5), "not a probability"),
        (lambda: rocks.explain("shattered", "suzy", include=0), "every cause empty"),
        (lambda: rocks.explain("shattered", "suzy").score("billy"), "'billy' is not a suspect"),
        (lambda: rocks.explain("shattered", "suzy").involvement["billy"], "'billy' is not a suspect"),
        (lambda: rocks.explain("shattered", "suzy").score("suzy", held=["billy"]), "'billy' is not a witness"),
        (lambda: rocks.explain("shattered", "suzy").score("suzy", held={"suzy_hits": 1}), "True or False"),
        (lambda: rocks.given(suzy=1, shattered=False).explain("shattered", "suzy"), "impossible"),
        (lambda: linear.explain(y > 0, "z", "x[5]", hold=0), "does not fit a shape"),
        (lambda: linear.explain(y, "x"), "not an event"),
        (lambda: linear.explain(y > np.zeros(2), "x"), "array of events"),
        (lambda: linear.explain(y > 0, "x", method="exact"), "no exact answer"),
        (lambda: aged.given(age=1).explain(y > 0, "age"), "'age' has no distribution"),
        (lambda: aged.given(age=1).explain(y > 0, "one"), "'one' has only one state"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(bf.ButforError, match=message):
        ask()

import json
import math
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import butfor as bf

ROOT = Path(__file__).parents[3]
x, y, z = bf.variables("x y z")


@bf.model
def rocks():
    suzy = bf.sample("suzy", bf.Bernoulli(0.5))
    billy = bf.sample("billy", bf.Bernoulli(0.5))
    suzy_hits = bf.define("suzy_hits", suzy == 1)
    billy_hits = bf.define("billy_hits", billy == 1 and not suzy_hits)
    bf.define("shattered", suzy_hits or billy_hits)


@bf.model
def vote(voters=5):
    votes = bf.sample("votes", bf.Bernoulli(0.5), shape=voters)
    bf.define("won", jnp.sum(votes) > voters // 2)


@bf.model
def ward():
    severity = bf.sample("severity", bf.Choice({"mild": 3, "severe": 1}))
    treated = bf.sample("treated", bf.Bernoulli(0.8 if severity == "severe" else 0.3))
    dose = bf.sample("dose", bf.LogNormal(0, 1)) if treated else 0.0
    bf.define("cured", dose > 1 or severity == "mild")


def pairs(found):
    return [(one.cause, one.witness) for one in found]


def test_preemption_needs_a_witness():
    found = rocks.given(suzy=1, billy=1).actual_causes("shattered")
    assert pairs(found) == [({"suzy": 1}, {"billy_hits": False}), ({"suzy_hits": True}, {"billy_hits": False})]
    assert dict(found.responsibility) == {"suzy": 0.5, "suzy_hits": 0.5, "billy": 0, "billy_hits": 0}
    assert found.responsibility[bf.variable("suzy")] == 0.5 and "sue" not in found.responsibility
    assert found[0].alternative == {"suzy": 0} and found[0].probability == 1 and found[-1:] == [found[1]]
    assert json.loads(json.dumps(found.to_dict()))["causes"][0]["witness"] == {"billy_hits": False}
    assert len(found.to_pandas()) == 2 and "billy_hits=False" in found._repr_html_()


def test_the_case_is_the_current_world():
    found = rocks.given(suzy=1, billy=1).do(suzy=0).actual_causes("shattered", suspects=["suzy", "billy"])
    assert pairs(found) == [({"billy": 1}, {})]
    assert pairs(rocks.do(suzy=1, billy=1).actual_causes("shattered", suspects="suzy"))[0][1] == {"billy_hits": False}


def test_a_policy_can_reverse_the_order_of_variables():
    model = rocks.do(suzy=1 - bf.variable("billy")).given(billy=0)
    found = model.actual_causes("shattered", suspects="billy")
    assert pairs(found) == [({"billy": 0}, {"billy_hits": False})]


def test_the_outcome_is_not_evidence():
    found = rocks.actual_causes("shattered", suspects=["suzy", "billy"])
    assert [(one.cause, one.probability.value) for one in found] == [({"suzy": 1}, 0.5), ({"billy": 1}, 0.25)]
    assert found.probability == 0.75 and "0.75" in found.notes[0]
    assert found.responsibility["suzy"].value == pytest.approx(0.25 + 0.25 / 2)


def test_each_element_of_a_finite_array_is_a_suspect():
    found = vote(7).given(votes=[1] * 6 + [0]).actual_causes("won")
    assert len(found) == math.comb(6, 3) and found[0].cause == {"votes[0]": 1, "votes[1]": 1, "votes[2]": 1}
    assert [share.value for share in found.responsibility.values()] == [1 / 3] * 6 + [0]
    blame = vote(3).given(won=True).actual_causes("won").responsibility["votes[0]"]
    assert blame.exact and blame.value == pytest.approx((1 + 1 + 0 + 1 / 2) / 4)


def test_a_count_of_an_array_is_finite_and_elements_can_be_named():
    @bf.model
    def tally():
        bf.define("won", bf.define("count", bf.sample("votes", bf.Bernoulli(0.5), shape=3).sum()) >= 2)

    assert tally.states("count") == (0, 1, 2, 3)
    case = tally.given(votes=[1, 1, 0])
    assert [one.cause for one in case.actual_causes("won")] == [{"votes[0]": 1}, {"votes[1]": 1}, {"count": 2}]
    found = case.actual_causes("won", suspects=bf.variable("votes")[1:])
    assert dict(found.responsibility) == {"votes[1]": 1, "votes[2]": 0}


def test_one_element_of_an_array_can_be_the_witness():
    @bf.model
    def switch():
        tracks = bf.define("z", jnp.array([1, 0]) + bf.sample("x", bf.Bernoulli(0.5)) * jnp.array([-1, 1]))
        bf.define("y", tracks.sum() > 0)

    assert pairs(switch.given(x=1).actual_causes(y, "x")) == [({"x": 1}, {"z[0]": 0})]
    assert not switch.given(x=1).actual_causes(y, "x", witnesses=z[1])


def test_paths_through_time_pass_causes_on():
    @bf.model
    def tank():
        rate = bf.define("z", 0.1 + bf.sample("x", bf.Bernoulli(0.5)))
        path = bf.ode("tank", lambda t, s: {"level": -rate * s["level"]}, initial={"level": 1.0}, times=[0.0, 1.0])
        bf.define("y", path["level"][-1] < 0.5)

    assert pairs(tank.given(x=1).actual_causes(y)) == [({"x": 1}, {}), ({"z": 1.1}, {})]
    with pytest.raises(bf.ButforError, match="continuous time"):
        tank.actual_causes(y, witnesses="tank.level")


def test_a_budget_ends_the_search_and_says_so():
    model = vote(7).given(votes=[1] * 7)
    whole = model.actual_causes("won")
    assert whole.worlds == 7 + 21 + 35 + 35 and model.actual_causes("won", budget=whole.worlds).complete
    cut = model.actual_causes("won", budget=70)
    assert not cut.complete and cut.worlds == 70 and pairs(cut) == pairs(whole)[:7]
    assert "incomplete" in str(cut) and "up to 3 variables" in str(cut) and "incomplete" in str(cut.responsibility)


def test_long_chains_cost_no_more_than_their_causes():
    @bf.model
    def fuses():
        ends = []
        for side in "ab":
            lit = bf.sample(f"{side}0", bf.Bernoulli(0.5)) == 1
            for step in range(1, 40):
                lit = bf.define(f"{side}{step}", lit)
            ends.append(lit)
        bf.define("y", any(ends))

    found = fuses.given(a0=1, b0=1).actual_causes(y)
    assert found.complete and len(found) == 40 * 40 and found.worlds < 4000


def test_labels_absent_variables_and_continuous_alternatives():
    found = ward.given(severity="severe", dose=2.0).actual_causes("cured", alternatives={"dose": [2.0, 3.0, 0.5]})
    assert {tuple(one.cause): one.alternative for one in found} == {
        ("treated",): {"treated": 0},
        ("dose",): {"dose": 0.5},
    }
    untreated = ward.given(severity="mild", treated=0).actual_causes("cured", alternatives={"dose": 0})
    assert [(one.cause, one.probability.value) for one in untreated] == [({"severity": "mild"}, 1)]
    # Severity alone fails if it brings a treatment (5/7) with a high dose (1/2); then `treated` must be held.
    share = untreated.responsibility["severity"]
    assert share.value == pytest.approx(1 - 5 / 14 / 2, abs=4 * share.stderr) and untreated.responsibility["dose"] == 0


def test_continuous_noise_is_sampled_with_errors():
    @bf.model
    def noisy():
        a = bf.sample("x", bf.Bernoulli(0.5))
        level = bf.sample("z", bf.Normal(a, 1))
        bf.define("y", level > 0.5)

    found = noisy.given(x=1, y=True).actual_causes(y, suspects="x", atol=0.003)
    share = found.responsibility["x"]
    assert 0 < share.stderr <= 0.003 and not found.exact
    assert share.value == pytest.approx(1 - norm.sf(0.5) / norm.sf(-0.5), abs=4 * share.stderr)
    assert pairs(noisy.given(x=1, z=1.2).actual_causes(y, suspects="x")) == [({"x": 1}, {})]
    assert not noisy.given(x=1, z=1.7).actual_causes(y, suspects="x")
    (level,) = noisy.given(x=1, y=True).actual_causes(y, suspects="z", alternatives={"z": 0})
    assert np.isnan(level.cause["z"]) and level.probability == 1


@pytest.mark.parametrize("laws", [2, 3])
def test_unordered_noise_agrees_with_the_counterfactual(laws):
    rows = [[0.5, 0.3, 0.2], [0.2, 0.3, 0.5], [0.1, 0.1, 0.8]][:laws]
    model = bf.from_tables(
        {
            "x": dict.fromkeys(range(laws), 1 / laws),
            "y": (["x"], {at: dict(zip("abc", row, strict=True)) for at, row in enumerate(rows)}),
        }
    ).given(x=0, y="b")
    found = model.actual_causes(y == "b")
    expected = model.prob((y.do(x=1) != "b") | (y.do(x=laws - 1) != "b"))
    share = found.responsibility["x"]
    assert found.exact == (laws == 2) and "Gumbel-max" in str(found)
    assert share.value == pytest.approx(expected.value, abs=1e-12 + 4 * (share.stderr + expected.stderr))


def test_states_widen_what_a_defined_variable_may_be():
    @bf.model
    def gauge(states=None):
        a = bf.sample("x", bf.Bernoulli(0.5))
        bf.define("y", bf.define("z", a + 1, states=states) < 3)

    assert not gauge.given(x=0).actual_causes(y)
    assert [one.alternative for one in gauge(states=[1, 2, 3]).given(x=0).actual_causes(y)] == [{"z": 3}]


@bf.model
def fragile():
    a = bf.sample("x", bf.Bernoulli(0.5))
    b = bf.define("z", 1 - a)
    bf.sample("y", bf.Bernoulli(0.7 * a + 0.7 * b))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: ward.actual_causes("cured"), "no finite list of values to try for 'dose'"),
        (lambda: rocks.given(suzy=0, billy=0).actual_causes("shattered"), "did not happen"),
        (lambda: rocks.actual_causes("shattered", suspects=["suzie"]), "Did you mean 'suzy'"),
        (lambda: rocks.actual_causes("shattered", witnesses="shattered"), "neither a suspect nor a witness"),
        (lambda: rocks.actual_causes("shattered", suspects={"suzy": 1}), "is a mapping"),
        (lambda: rocks.actual_causes("shattered", alternatives={"suzy": 2}), "not a state"),
        (lambda: rocks.actual_causes("shattered", suspects="suzy", alternatives={"billy": 0}), "not a suspect"),
        (lambda: ward.actual_causes("cured", alternatives={"dose": bf.Normal(0, 1)}), "is not a value"),
        (lambda: ward.actual_causes("cured", alternatives={"dose": 0}, method="exact"), "no exact answer"),
        (lambda: rocks.actual_causes(bf.variable("shattered").do(suzy=1)), "another world"),
        (lambda: rocks.actual_causes("shattered", budget=0), "budget=0"),
        (lambda: ward.actual_causes("severity", suspects=[]), "not an event"),
        (lambda: fragile.given(x=1, y=1).actual_causes(y == 1), r"1\.4.*meets this with z=1"),
        (lambda: rocks.actual_causes("shattered").responsibility["suzie"], "Did you mean 'suzy'"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(bf.ButforError, match=message):
        ask()


def test_the_picture_ranks_the_suspects():
    (axes,) = rocks.given(suzy=1, billy=1).actual_causes("shattered").plot().axes
    assert [label.get_text() for label in axes.get_yticklabels()][:2] == ["suzy", "suzy_hits"]
    assert [bar.get_width() for bar in axes.patches] == [0.5, 0.5, 0, 0]


def test_a_loaded_network_needs_no_jax():
    code = (
        "import sys, butfor as bf; model = bf.load(sys.argv[1]); last = model.variables[-1]; "
        "assert model.actual_causes({last: model.states(last)[0]}) and 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, ROOT / "tests" / "io" / "networks" / "files" / "lawn.bif"], check=True)

"""Why the epidemic overshot. The figures come from RK4 on 65,536 Sobol points, and are good to about 5e-4."""

import math

import numpy as np
import pytest
from modeling.dynamics.epidemic import epidemic

import butfor as bf
from butfor.core.terms.bundles import Bundle
from butfor.core.terms.term import leaves
from butfor.inference.planning import single

POLICIES = ["lockdown", "mask"]
EFFICIENCIES = ["lockdown_efficiency", "mask_efficiency"]
CONTEXTS = [[], EFFICIENCIES[:1], EFFICIENCIES[1:], EFFICIENCIES]
too_high = bf.variable("too_high")
both = epidemic.given(lockdown=1, mask=1)


@pytest.fixture(scope="module")
def why():
    return both.explain(too_high == 1, suspects=POLICIES, witnesses=EFFICIENCIES, hold=0.7)


def agrees(found, expected):
    return abs(found.value - expected) < 3 * math.hypot(found.stderr, 5e-4)


@pytest.mark.parametrize(
    ("cause", "score", "by_context"),
    [
        (["lockdown"], 0.3128, (0.1698, 0.7085, 0.7085, 0)),
        (["mask"], 0.0014, (0.0046, 0.0046, 0, 0)),
        (POLICIES, 0.2135, (0.7085, 0.0046, 0.7085, 0)),
    ],
)
def test_scores(why, cause, score, by_context):
    assert agrees(why.score(*cause), score) and why.score(*cause).stderr < 0.001
    for held, expected in zip(CONTEXTS, by_context, strict=True):
        assert agrees(why.score(*cause, held=held), expected)


def test_involvement_and_contribution(why):
    assert all(map(agrees, why.involvement.values(), (0.2632, 0.1074)))
    assert all(map(agrees, why.contribution.values(), (0.2625, -0.0490)))


def test_proposed_policies_with_no_evidence():
    why = epidemic.explain(
        too_high, dict.fromkeys(POLICIES, 1), EFFICIENCIES, alternatives=dict.fromkeys(POLICIES, 0), hold=0.7
    )
    assert agrees(why.total, 0.1299)


@pytest.mark.parametrize(("is_held", "mean", "chance"), [(False, 26.178, 0.8067), (True, 18.990, 0.0986)])
def test_the_necessity_world_of_the_lockdown(why, is_held, mean, chance):
    held = {"lockdown_efficiency": False, "mask_efficiency": is_held}
    overshoot = why.draw(2**15, "overshoot", cause=["lockdown"], held=held)["necessity"]
    assert (overshoot.mean(), np.mean(overshoot > 24)) == (
        pytest.approx(mean, abs=0.02),
        pytest.approx(chance, abs=0.002),
    )


def test_sixteen_scenarios_come_to_six_solves(monkeypatch):
    problems, means = [], single.means
    monkeypatch.setattr(single, "means", lambda problem, effort: problems.append(problem) or means(problem, effort))
    why = both.explain(too_high, POLICIES, EFFICIENCIES, samples=64)
    why.score("mask", held=EFFICIENCIES[:1])
    assert [len(leaves(problem.terms, Bundle)) for problem in problems] == [6]

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import butfor as bf


def test_codes_that_are_labels_are_checked_as_text_is():
    random = np.random.default_rng(0)
    plan, region = random.integers(14, size=(2, 900))
    plan = np.where(random.random(900) < 0.3 * (region % 2), 5, plan)
    frame = pd.DataFrame({"plan": plan, "region": region, "y": plan % 3 + region % 2 + random.normal(size=900)})
    graph, kinds = "{region plan} -> y", dict.fromkeys(["plan", "region"], "labelled")
    coded = bf.from_graph(graph, frame, kinds=kinds, quiet=True).effect("plan", "y", (3, 5))
    spelt = frame.assign(plan=frame.plan.map("p{:02}".format), region=frame.region.map("r{:02}".format))
    named = bf.from_graph(graph, spelt, quiet=True).effect("plan", "y", ("p03", "p05"))
    means = frame.groupby("plan").y.mean()
    assert coded.crude.value == pytest.approx(means[5] - means[3]) and not coded.crude.by_line
    assert coded.sensitivity.yardstick[1:] == pytest.approx(named.sensitivity.yardstick[1:])


@pytest.mark.slow
def test_a_confounder_of_a_thousand_labels_is_absorbed():
    random = np.random.default_rng(1)
    home = np.repeat(np.arange(1000), 3)
    wealth = random.normal(size=1000)[home]
    t, noise = (random.random(3000) < expit(wealth)).astype(int), random.normal(size=(2, 3000))
    frame = pd.DataFrame({"t": t, "y": t + wealth + noise[0], "w": wealth + noise[1]})
    analysis = bf.analyse(frame.assign(home=[f"h{one}" for one in home]), "home -> {t y w}; t -> y", "t", "y")
    facts, within = analysis.to_dict(), frame - frame.groupby(home).transform("mean")
    slope = within.t @ within.y / (within.t @ within.t)
    assert facts["regression"]["value"] == pytest.approx(slope)
    assert facts["weighting"]["method"] == "overlap weights" and facts["weighting"]["value"] == pytest.approx(slope)
    assert facts["balance"]["largest"][1] < 1e-3 < 0.5 < facts["balance"]["largest"][0]
    adjusted_r2 = 1 - (within.t @ within.t / 1999) / (frame.t.var() * 2999 / 2998)
    assert facts["sensitivity"]["yardstick"]["treatment"] == pytest.approx(adjusted_r2, abs=1e-3)
    assert analysis.checks.independences.passed and analysis.checks.mechanisms.passed

"""One problem over cells and parameters gives each row the likelihood that SciPy does."""

import numpy as np
import pytest
from scipy import special, stats

import butfor as bf
from butfor.core.terms.program import evaluate
from butfor.inference.posing.column_binding import bind
from butfor.inference.posing.parameters import learned
from butfor.inference.posing.row_groups import cells_of, groups
from butfor.inference.posing.story import Units
from butfor.inference.proposals.proposal import propose


def likelihoods(model, data, **parameters):
    """Each row's log likelihood, which must need no noise, and how many problems that took."""
    structure, rows = learned(model._structure, parameters), bind(model._structure, data)
    draw = {structure.leaves[name]: np.array([value]) for name, value in parameters.items()}
    logs, count = np.full(rows.count, -np.inf), 0
    for group in groups(structure, (Units(rows),), lambda scene: ((), ()), None, {}):
        count += 1
        if group.problem:
            log = propose(group.problem, boost=False).weight.log
            logs[group.positions] = evaluate([log], cells_of([log], rows, group.positions) | draw)[0]
    return logs, count


def test_continuous_and_discrete_columns_share_one_problem():
    @bf.model
    def clinic():
        slope, scale = bf.parameter("slope", bf.Normal(0, 1)), bf.parameter("scale", bf.HalfNormal(1))
        x = bf.covariate("x")
        treated = bf.sample("treated", bf.Bernoulli(logits=slope * x))
        level = bf.sample("level", bf.Choice({0.5: 1, 1.5: 3}))
        kind = bf.sample("kind", bf.Choice({"a": 1, "b": 1 + treated, "c": 2}))
        bf.sample("visits", bf.Poisson(2.0 if kind == "b" else level))
        bf.define("y", slope * treated + scale * bf.sample("u", bf.Normal(0, 1)))

    x, treated, y = np.array([0.3, -1, 2]), np.array([1, 0, 1]), np.array([0.2, 1, -3])
    data = {"x": x, "treated": treated, "level": [0.5, 1.5, 1.5], "kind": list("abc"), "visits": [0, 3, 1], "y": y}
    logs, count = likelihoods(clinic, data, slope=0.7, scale=1.3)
    expected = stats.bernoulli.logpmf(treated, special.expit(0.7 * x)) + np.log([1 / 4 / 5, 3 / 4 / 4, 3 / 4 * 2 / 5])
    expected += stats.poisson.logpmf([0, 3, 1], [0.5, 2, 1.5]) + stats.norm.logpdf(y, 0.7 * treated, 1.3)
    assert (logs, count) == (pytest.approx(expected), 1)


def test_a_hidden_finite_cause_is_summed_out_where_its_cell_is_empty():
    @bf.model
    def mixture():
        gap = bf.parameter("gap", bf.Normal(0, 1))
        bf.sample("y", bf.Normal(gap * bf.sample("z", bf.Bernoulli(0.3)), 1))

    logs, count = likelihoods(mixture, {"z": [1, None, None], "y": [1.0, 2.0, 0.0]}, gap=2.0)
    pdf = stats.norm.pdf
    assert np.exp(logs) == pytest.approx([0.3 * pdf(1), 0.3 * pdf(0) + 0.7 * pdf(2), 0.3 * pdf(2) + 0.7 * pdf(0)])
    assert count == 2


def test_censored_thresholded_and_rounded_columns_have_closed_forms():
    @bf.model
    def coarse():
        mean = bf.parameter("mean", bf.Normal(0, 1))
        bf.define("censored", max(bf.sample("a", bf.Normal(mean, 1)), 0.0))
        bf.define("passed", bf.sample("b", bf.Normal(mean, 1)) > 1)
        bf.define("rounded", round(bf.sample("c", bf.Normal(mean, 1))))

    law = stats.norm(0.5)
    censored, _ = likelihoods(coarse, {"censored": [0, 1.5, 2, -1]}, mean=0.5)
    assert np.exp(censored) == pytest.approx([law.cdf(0), law.pdf(1.5), law.pdf(2), 0])
    assert np.exp(likelihoods(coarse, {"passed": [1, 0]}, mean=0.5)[0]) == pytest.approx([law.sf(1), law.cdf(1)])
    rounded, count = likelihoods(coarse, {"rounded": [0, 1, 3]}, mean=0.5)
    assert (np.exp(rounded), count) == (pytest.approx(law.cdf([0.5, 1.5, 3.5]) - law.cdf([-0.5, 0.5, 2.5])), 1)


def test_arrays_may_have_gaps():
    @bf.model
    def repeated():
        rate = bf.parameter("rate", bf.Exponential(1))
        bf.sample("times", bf.Exponential(rate), shape=2)
        bf.sample("counts", bf.Poisson(rate), shape=2)

    data = {"times": [[1, 2], [None, 3], [-1, 1]], "counts": [[0, 4], [2, None], [1, 1]]}
    logs, _ = likelihoods(repeated, data, rate=2.0)
    time, count = stats.expon(scale=0.5).logpdf, stats.poisson(2).logpmf
    assert logs == pytest.approx([sum(time([1, 2]) + count([0, 4])), time(3) + count(2), -np.inf])

"""The quadrature oracle's own tests, and slices of the hard hunt. `python scripts/hard_hunt.py 0 1000` runs more."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import butfor as bf
from hunt.hard import judging
from hunt.hard.convolution import Sum
from hunt.hard.drafts import SHAPES
from hunt.hard.judging import Tally, solved, trial
from hunt.hard.laws import FAMILIES, Branch, Count, Flag, Law, evaluate, standard
from hunt.hard.models import Question, simulate
from hunt.hard.oracle import Case, Plus, Truth, truths
from hunt.hard.problems import KINDS, problem
from hunt.hard.quadrature import FINE

LARGER = Question("x > y", ("x - y",), is_event=True)
NORMAL, CAUCHY = standard("Normal"), standard("Cauchy")


def gamma(shape):
    return Law(standard("Gamma", shape), 0, 2.0)


def means(case, *questions):
    questions = [Question(one) if isinstance(one, str) else one for one in questions]
    return [truth.mean for truth in truths([case], questions)]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_familys_density_and_text_agree_with_scipy(name):
    law = Law(standard(name, *SHAPES.get(name, [])[:1]), 0, 2.5)
    x = np.array([2.5 * law.base.quantile(score) for score in (-3, 0.2, 4)])
    expected = law.base.scipy.pdf(x, *law.base.shape, scale=2.5)
    assert law.density({}, x) == pytest.approx(expected, rel=1e-10)
    assert np.exp(eval(str(law), {"bf": bf, "math": math}).log_prob(x)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("total", [1e-3, 9.0, 95.0])
@pytest.mark.parametrize("rest", [(2,), (1.5, 0.7), (0.7, 2, 3.5)])
def test_shares_of_a_gamma_sum_are_beta(rest, total):
    model = {"x": gamma(0.7), "y": gamma(3.5), "total": Plus("x + y", tuple(map(gamma, rest)))}
    found = means(Case(model, {"total": (total, total)}, ("x", "y"), stretch=1.5), "x", LARGER)
    assert found == pytest.approx([total * 0.7 / (4.2 + sum(rest)), stats.beta.sf(0.5, 0.7, 3.5)], rel=1e-5)


@pytest.mark.parametrize("ends", [(80, np.inf), (80, 80.5), (-np.inf, 0.01)])
def test_a_gamma_sum_in_a_range(ends):
    def chance(shape):
        return abs(np.diff((stats.gamma.sf if ends[0] > 0 else stats.gamma.cdf)(ends, shape, scale=2))[0])

    case = Case({"x": gamma(0.7), "y": gamma(3.5), "total": "x + y"}, {"total": ends}, ("x", "y"))
    expected = [1.4 * chance(5.2) / chance(4.2), stats.beta.sf(0.5, 0.7, 3.5)]
    assert means(case, "x", LARGER) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.parametrize("family", [("LogNormal", 1.5), ("Pareto", 2.5), ("StudentT", 3), ("Weibull", 0.6)])
def test_exchangeable_causes_share_a_far_total_equally(family, count):
    law = Law(standard(*family))
    total = law.base.quantile(7)
    model = {"x": law, "y": law, "total": Plus("x + y", (law,) * (count - 2))}
    found = means(Case(model, {"total": (total, total)}, ("x", "y")), "x", "y", LARGER)
    assert found == pytest.approx([total / count, total / count, 0.5], rel=1e-5)


def test_cauchy_variables_add_up_to_one():
    total, x = Sum(Law(CAUCHY, 1, 0.01), Law(CAUCHY, -3, 2), FINE), np.array([-1e6, -40, -2, 0.3, 17, 1e6])
    with np.errstate(all="ignore"):
        for kind in ("pdf", "cdf", "sf"):
            assert getattr(total, kind)(x) == pytest.approx(getattr(stats.cauchy, kind)(x, -2, 2.01), rel=1e-5)


def test_two_narrow_spikes_a_million_widths_apart():
    model = {"x": Law(CAUCHY, 0, 0.1), "reading": Law(CAUCHY, "x", 0.3)}
    assert means(Case(model, {"reading": (1e5, 1e5)}, ("x",)), "x") == pytest.approx([25_000], rel=1e-7)


@pytest.mark.parametrize("noise", [1e-3, 1.0, 30.0])
def test_a_normal_reading_of_a_normal_sum(noise):
    variance = 1 + 4 + noise**2
    reading = 8 * math.sqrt(variance)
    model = {"x": Law(NORMAL), "y": Law(NORMAL, 0, 2), "reading": Law(NORMAL, "x + y", noise)}
    questions = [Question("x"), LARGER, Question("reading", action=("x", 1.0))]
    x, larger, had = truths([Case(model, {"reading": (reading, reading)}, ("x", "y"))], questions)
    assert (x.mean, x.deviation) == pytest.approx((reading / variance, math.sqrt(1 - 1 / variance)), rel=1e-7)
    assert larger.mean == pytest.approx(special.ndtr(-3 * reading / variance / math.sqrt(5 - 9 / variance)), rel=1e-6)
    assert had.mean == pytest.approx(reading - x.mean + 1, rel=1e-7)


def test_a_thin_ring_is_uniform_in_its_angle():
    model = {"x": Law(NORMAL), "y": Law(NORMAL), "reading": Law(NORMAL, "x ** 2 + y ** 2", 0.01)}
    found = means(Case(model, {"reading": (50, 50)}, ("x", "y")), "x ** 2", LARGER)
    assert found == pytest.approx([(50 - 0.01**2 / 2) / 2, 0.5], rel=1e-7)


def test_a_count_of_a_gamma_rate_and_a_glitch():
    case = Case({"x": gamma(2), "count": Count("3 * x")}, {"count": (200, 200)}, ("x",))
    assert means(case, "x") == pytest.approx([202 / 3.5], rel=1e-8)
    sides = Law(NORMAL, 0, 10), Law(NORMAL, "x", 1)
    model = {"x": Law(NORMAL), "glitch": Flag(-20.0), "reading": Branch("glitch", None, *sides)}
    odds = math.exp(-20) * stats.norm.pdf(9, 0, 10) / stats.norm.pdf(9, 0, math.sqrt(2))
    found = means(Case(model, {"reading": (9, 9)}, ("x",)), "glitch", "x")
    assert found == pytest.approx([odds / (1 + odds), 4.5 / (1 + odds)], rel=1e-8)


@pytest.mark.parametrize(("index", "deviation"), [(1.5, math.inf), (2, math.inf), (3, 50 * math.sqrt(0.75))])
def test_an_infinite_variance_is_noticed(index, deviation):
    case = Case({"x": Law(standard("Pareto", index))}, {"x": (50, np.inf)}, ("x",))
    assert truths([case], [Question("x")])[0].deviation == pytest.approx(deviation, rel=1e-4)


def simulated(draft, question, count):
    """A mean and its error from the model as it is written, with a narrow window for each exact value."""
    world, weights = simulate(draft.model, count, wide=0.15)
    for name, (low, high) in draft.rows[0].items():
        law = draft.model[name]
        if low == high and isinstance(law, Flag | Count):
            weights = weights * law.density(world, low)
        elif low == high:
            distances = np.abs(world[name] - low)
            weights = weights * (distances <= np.quantile(distances, 0.003 ** (1 / len(draft.rows[0]))))
        else:
            weights = weights * ((world[name] > low) & (world[name] < high))
    if question.action:
        world = simulate(draft.model, count, question.action, wide=0.15)[0]
    values, weights = evaluate(question.quantity, world), weights / weights.sum()
    mean = weights @ values
    return mean, math.sqrt(weights**2 @ (values - mean) ** 2)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "readings"])
def test_the_oracles_cases_describe_the_model_as_it_is_written(kind):
    for seed in range(2):
        draft = problem(seed, kind, score=1.2)[1]
        for question, (truth, *_) in solved(draft):
            mean, error = simulated(draft, question, 100_000)
            assert abs(mean - truth.mean) < 5 * error + 0.05 * truth.deviation, (seed, question)


def test_the_order_of_integration_does_not_matter():
    compared = 0
    for seed in range(12):
        draft = problem(seed, "total")[1]
        (case,) = draft.cases(draft.rows[0])
        for question, (truth, *_) in solved(draft)[:2] * (len(case.axes) == 2):
            (other,) = truths([replace(case, axes=case.axes[::-1])], [question])
            assert abs(other.mean - truth.mean) <= truth.error + other.error + 1e-6 * truth.deviation, seed
            compared += 1
    assert compared > 10


def test_an_answer_is_scored_beyond_the_oracles_error():
    truth = Truth(10.0, 0.01, 1.0)
    assert judging.score(9.69, 0.1, truth) == pytest.approx(-3)
    assert judging.score(10.0100005, 0, truth) == 0
    assert judging.score(10.02, 0, truth) == abs(judging.score(math.nan, 0.1, truth)) == math.inf


def test_a_wrong_answer_is_caught_and_shown_as_a_script(monkeypatch, capsys):
    monkeypatch.setattr(bf.Model, "given", lambda model, *events: model)
    tally = Tally([trial(0, "conflict")])
    assert tally.beyond and not tally.passes
    judging.executed(next(one for one in tally.reports if "WRONG" in one), {"__name__": "shown"})
    assert capsys.readouterr().out


@pytest.mark.slow
def test_hard_problems_agree_with_quadrature():
    tally = Tally([trial(seed) for seed in range(25)])
    assert tally.questions > 85
    assert not tally.beyond and not tally.crashed and tally.refused <= 1, "\n".join(tally.reports)


@pytest.mark.slow
def test_errors_on_hard_problems_are_calibrated():
    tally = Tally([trial(seed) for seed in range(25, 175)])
    assert tally.dropped <= 3
    assert not tally.beyond and not tally.crashed and tally.refused < 0.02 * tally.questions, "\n".join(tally.reports)
    assert tally.within >= stats.binom.ppf(0.001, tally.answers, 0.95)

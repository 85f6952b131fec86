"""Evidence that collapses plain weights gets a right answer by default, or a refusal."""

import numpy as np
import pytest
from scipy import special, stats

import butfor as bf
from butfor.inference.sampling import smc

h = bf.variable("h")


def assert_right(answer, truth, deviation):
    assert abs(answer.value - truth) < 4 * answer.stderr
    assert answer.stderr <= 0.01 * deviation


def posterior(grid, logs):
    weights = special.softmax(logs)
    mean = (weights * grid).sum()
    return mean, (weights * (grid - mean) ** 2).sum() ** 0.5


@bf.model
def measured(error):
    bf.sample("y", bf.Normal(bf.sample("h", bf.Normal(0, 1)), error))


@pytest.mark.parametrize(("error", "seen"), [(1.0, 10 * 2**0.5), (0.1, 10.0), (1.0, -100.0), (1e-6, 0.3)])
def test_evidence_far_out_or_very_precise(error, seen):
    answer = measured(error).given(y=seen).mean(h, method="sample")
    assert_right(answer, seen / (1 + error**2), error / (1 + error**2) ** 0.5)


def test_forty_observations_of_a_hidden_chain():
    @bf.model
    def chain():
        state = 0.0
        for step in range(40):
            state = bf.sample(f"h{step}", bf.Normal(0.9 * state, 1))
            bf.sample(f"y{step}", bf.Normal(state, 1))

    random = np.random.default_rng(0)
    root = np.tril(0.9 ** np.subtract.outer(np.arange(40), np.arange(40)))
    seen = root @ random.normal(size=40) + random.normal(size=40)
    gain = root @ root.T @ np.linalg.inv(root @ root.T + np.eye(40))
    answer = chain.given({f"y{step}": value for step, value in enumerate(seen)}).mean("h20", method="sample")
    assert_right(answer, (gain @ seen)[20], gain[20, 20] ** 0.5)


def test_forty_groups_with_an_unknown_spread():
    @bf.model
    def groups():
        centre, spread = bf.sample("centre", bf.Normal(0, 5)), bf.sample("spread", bf.HalfNormal(3))
        bf.sample("y", bf.Normal(bf.sample("level", bf.Normal(centre, spread), shape=40), 0.5))

    seen = np.random.default_rng(1).normal(3, 2, 40)
    centre, spread = np.meshgrid(np.linspace(0, 6, 150), np.linspace(0.01, 6, 200))
    logs = stats.norm.logpdf(seen[:, None, None], centre, np.hypot(spread, 0.5)).sum(axis=0)
    logs += stats.norm.logpdf(centre, 0, 5) + stats.norm.logpdf(spread, 0, 3)
    assert_right(groups.given(y=seen).mean("spread"), *posterior(spread, logs))


def test_forty_hidden_labels_are_summed_out():
    @bf.model
    def mixture():
        h = bf.sample("h", bf.Normal(0, 3))
        bf.sample("y", bf.Normal(h + 4 * bf.sample("kind", bf.Bernoulli(0.3), shape=40), 1))

    random = np.random.default_rng(2)
    seen, grid = random.normal(1, 1, 40) + 4 * (random.random(40) < 0.3), np.linspace(-6, 8, 4001)
    densities = 0.7 * stats.norm.pdf(seen[:, None] - grid) + 0.3 * stats.norm.pdf(seen[:, None] - grid - 4)
    answer = mixture.given(y=seen).mean(h, method="sample")
    assert_right(answer, *posterior(grid, stats.norm.logpdf(grid, 0, 3) + np.log(densities).sum(axis=0)))


def test_a_long_finite_chain_is_sampled_through_its_forward_messages():
    @bf.model
    def weather():
        state = 0
        for day in range(60):
            state = bf.sample(f"h{day}", bf.Bernoulli(0.95 if state else 0.05))
            bf.sample(f"y{day}", bf.Bernoulli(0.9 if state else 0.2))

    story = weather.given({f"y{day}": day // 3 % 2 for day in range(60)})
    answer = story.prob("h30", method="sample")
    assert answer.method == "sample"
    assert abs(answer.value - story.prob("h30", method="exact").value) < 4 * answer.stderr


def test_two_distant_modes_get_their_weights():
    @bf.model
    def squared():
        bf.sample("y", bf.Normal(bf.sample("h", bf.Normal(0.1, 1)) ** 2, 0.1))

    grid = np.linspace(-11, 11, 200_001)
    logs = stats.norm.logpdf(grid, 0.1) + stats.norm.logpdf(100, grid**2, 0.1)
    answer = squared.given(y=100).prob(h > 0)
    assert abs(answer.value - posterior(grid > 0, logs)[0]) < 4 * answer.stderr < 0.03


def test_a_support_that_almost_no_unit_fits():
    @bf.model
    def window():
        h = bf.sample("h", bf.Normal(0, 10))
        bf.sample("y", bf.Uniform(h - 1, h + 1), shape=40)

    seen = np.random.default_rng(3).uniform(29, 31, 40)
    law = stats.truncnorm((seen.max() - 1) / 10, (seen.min() + 1) / 10, scale=10)
    assert_right(window.given(y=seen).mean(h, method="sample"), law.mean(), law.std())


def test_a_rare_event_that_cannot_be_solved_for():
    law = stats.truncnorm(10, np.inf)
    assert_right(measured(1.0).given(h * h > 100).mean(abs(h)), law.mean(), law.std())


def test_an_impossible_event_is_refused():
    with pytest.raises(bf.ButforError, match="impossible"):
        measured(1.0).given(h * h < -1).mean(h)


@pytest.mark.slow
def test_units_that_cannot_mix_give_no_number(monkeypatch):
    @bf.model
    def spiral():
        a, b = bf.sample("a", bf.Normal(0, 1)), bf.sample("b", bf.Normal(0, 1))
        bf.sample("y", bf.Normal(np.sin(b) - np.sin(3 * a), 1e-7))

    monkeypatch.setattr(smc, "EFFORTS", ((64, 6),))
    with pytest.raises(bf.ButforError, match="handful"):
        spiral.given(y=0).mean("a", method="sample")


def test_rare_sums_and_totals_of_counts():
    @bf.model
    def counts():
        first = bf.sample("first", bf.Poisson(3))
        bf.define("both", first + bf.sample("second", bf.Poisson(2)))
        bf.sample("kept", bf.Binomial(first, 0.5))

    assert_right(counts.given(both=30).mean("first"), 18, 7.2**0.5)
    assert_right(counts.given(kept=16).mean("first"), 17.5, 1.5**0.5)

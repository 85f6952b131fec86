"""Standard errors are honest, and the options that set them do what they say."""

import tracemalloc

import jax
import numpy as np
import pytest
from scipy import stats

import butfor as bf

x, y, z = bf.variables("x y z")


@bf.model
def ladder():
    z = bf.sample("z", bf.Normal(0, 1))
    x = bf.sample("x", bf.Normal(z, 1))
    bf.sample("y", bf.Normal(x + z, 1))


@pytest.mark.parametrize(
    ("ask", "truth"),
    [
        (lambda seed: ladder.given(x=1).mean(y, seed=seed, method="sample"), 1.5),
        (lambda seed: ladder.prob(y > 5, seed=seed, method="sample"), stats.norm.sf(5 / 6**0.5)),
        (lambda seed: ladder.given(y=7).mean(z, seed=seed, method="sample"), 7 / 3),
        (lambda seed: ladder.mean(y * y, seed=seed, samples=500, method="sample"), 6),
    ],
)
def test_about_95_percent_of_answers_are_within_two_errors(ask, truth):
    within = sum(abs((answer := ask(seed)).value - truth) < 2 * answer.stderr for seed in range(100))
    assert stats.binom.ppf(0.001, 100, 0.95) <= within


def test_the_default_error_is_a_hundredth_of_the_deviation():
    assert ladder.given(y=7).mean(z, method="sample").stderr <= 0.01 * (1 / 3) ** 0.5


@pytest.mark.slow
def test_atol_and_samples():
    assert ladder.prob(y > 1, atol=2e-4, method="sample").stderr <= 2e-4
    assert 100_000 <= ladder.mean(y, method="sample", samples=100_000).samples < 105_000
    with pytest.raises(bf.ButforError, match="out of reach"):
        ladder.prob(z > 1, atol=1e-15, method="sample")


def test_a_probability_with_no_hits_still_has_an_error():
    answer = ladder.prob(y > 100, method="sample")
    assert (answer.value, answer.stderr) == (0, 2 / answer.samples)


def test_a_large_offset_costs_no_digits():
    answer = ladder.given(y=1).mean(z + 1e9, method="sample")
    assert abs(answer.value - 1e9 - 1 / 3) < 4 * answer.stderr < 0.01


def test_a_rare_disaster_shows_in_the_mean():
    @bf.model
    def insurer():
        bf.sample("loss", bf.Normal(1e9 * bf.sample("flood", bf.Bernoulli(1e-7)), 1))

    assert insurer.mean("loss", method="sample").value == pytest.approx(100, rel=0.05)


def test_a_rare_condition_is_answered_as_well_as_a_common_one():
    table = ladder.table(x > 5, by=z > 5)
    tail = stats.truncnorm(5, np.inf)
    assert abs(table[True, True] - tail.expect(lambda z: stats.norm.sf(5 - z))) < 4 * table.stderr[1, 1] < 0.02


@pytest.mark.parametrize("seen", [0.0, 6.0, 25.0])
def test_draws_follow_the_posterior_and_are_nearly_all_distinct(seen):
    draws = ladder.given(y=seen).draw(3000, z, method="sample")["z"]
    assert stats.kstest(draws, stats.norm(seen / 3, (1 / 3) ** 0.5).cdf).pvalue > 0.001
    assert len(set(draws)) > 2800


def test_new_values_do_not_compile_again():
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: compiled.append(name))
    for seen, dose in [(0.5, 2.0), (1.0, 0.0), (0.0, 1.0), (2.0, 2.5)]:
        compiled.clear()
        answer = ladder.given(x=seen, y=2.5).do(x=dose).mean(y + z, samples=1_000_000, method="sample")
        assert abs(answer.value - (2.5 - seen + dose + 2.5 / 3)) < 5 * answer.stderr
        assert any("backend_compile" in name for name in compiled) == (seen == 0.5)


def test_a_long_run_with_a_law_that_jax_cannot_invert():
    @bf.model
    def waits():
        bf.sample("wait", bf.Gamma(bf.sample("shape", bf.Choice([2.5, 4.0])), 1e-3))

    answer = waits.mean("wait", method="sample", samples=1_000_000)
    assert abs(answer.value - 3250) < 4 * answer.stderr < 1


def test_memory_does_not_grow_with_the_samples():
    def peak(samples):
        tracemalloc.start()
        ladder.mean(y, method="sample", samples=samples)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    for samples in (10**6, 8 * 10**6):  # compiling has a peak of its own
        ladder.mean(y, method="sample", samples=samples)
    assert peak(8 * 10**6) < 2 * peak(10**6) + 2**20


def test_a_mean_whose_square_underflows_still_has_an_error():
    found = ladder.mean(1e-200 * z**2, method="sample")
    assert abs(found.value - 1e-200) < 4 * found.stderr < 1e-202

import numpy as np
import pytest
from scipy import stats

import butfor as bf
from butfor.learning.likelihood.wavelets import FromWavelets
from butfor.utils.backend import NUMPY
from tests.inference.state_space.grid_smoother import smoothed

COUNTS = np.array([[2, 1, 3, 4, np.nan, 2, 0, 1, 3, 2], [3, 5, 4, 2, 2, 3, 1, 2, np.nan, np.nan]])


def ward(prior):
    """Each patient stays another day by chance, others arrive, and some of them all are seen."""

    @bf.model
    def patients():
        arrivals = bf.parameter("arrivals", prior)

        def step(t, state):
            count = bf.sample("stay", bf.Binomial(state["count"], 0.5)) + bf.sample("come", bf.Poisson(arrivals))
            bf.sample("seen", bf.Binomial(count, 0.6))
            return {"count": count}

        bf.steps("p", step, initial={"count": 3}, length=10)

    return patients


def by_rows(arrivals):
    counts = np.arange(40)
    moves = stats.binom.pmf(counts, counts[:, None], 0.5) @ stats.poisson.pmf(counts - counts[:, None], arrivals)
    return [
        smoothed(1.0 * (counts == 3), lambda t: moves, stats.binom.pmf(row[:, None], counts, 0.6)) for row in COUNTS
    ]


@pytest.fixture(scope="module")
def fitted():
    return ward(bf.Gamma(4, 2)).fit({"p.seen": COUNTS}, draws=500)


def test_a_path_of_counts_is_fitted_as_on_a_grid(fitted):
    grid = np.arange(1, 80) / 16
    weights = stats.gamma.pdf(grid, 4, scale=0.5) * [np.exp(sum(row.log_evidence for row in by_rows(a))) for a in grid]
    mean = np.average(grid, weights=weights)
    spread, summary = np.sqrt(np.average((grid - mean) ** 2, weights=weights)), fitted.summary()
    error = spread / np.sqrt(summary["arrivals"]["ess_bulk"])
    assert summary.method == "PMMH"
    assert summary["arrivals"]["mean"] == pytest.approx(mean, abs=4 * error)
    assert summary["arrivals"]["sd"] == pytest.approx(spread, abs=4 * error)


@pytest.mark.slow
def test_such_a_fit_is_saved_and_scored(fitted, tmp_path):
    fitted.save(tmp_path / "fit.nc")
    draws = ward(bf.Gamma(4, 2)).with_posterior(tmp_path / "fit.nc").summary().draws
    assert np.array_equal(draws, fitted.summary().draws)
    few = ward(bf.Gamma(4, 2)).with_posterior({"arrivals": np.full((4, 32), 2.0)}, {"p.seen": COUNTS}).to_arviz()
    (logs,) = few.log_likelihood.data_vars.values()
    totals, rows = logs.values.sum(axis=2).ravel(), by_rows(2.0)
    expected = sum(row.log_evidence for row in rows) - totals.var() / 2
    assert totals.mean() == pytest.approx(expected, abs=4 * totals.std() / np.sqrt(128))
    paths = few.posterior["p.count"].values.reshape(128, 2, 11)
    errors = paths.mean(axis=0) - [row.chances @ np.arange(40) for row in rows]
    assert (np.abs(errors) <= 4.5 * paths.std(axis=0) / np.sqrt(128) + 1e-9).all()


def test_a_flat_prior_is_refused():
    with pytest.raises(bf.ButforError, match="needs a proper prior for 'arrivals'"):
        ward(bf.HalfFlat()).fit({"p.seen": COUNTS})


@pytest.mark.parametrize("length", [1, 2, 7, 50])
def test_wavelets_keep_standard_normal_noise_so(length):
    basis = FromWavelets().evaluate(NUMPY, np.eye(length))
    assert basis @ basis.T == pytest.approx(np.eye(length))

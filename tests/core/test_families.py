"""One table drives every family through the same checks against SciPy, on both backends."""

import functools
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from butfor.core import families as f
from butfor.utils.backend import NUMPY
from butfor.utils.backend.jit import JAX


def truncated_normal(low, high):
    """SciPy's own tails cancel beside a far bound, so integrate its density."""
    law = stats.truncnorm(low, high)
    start, stop = max(low, min(high, 0) - 12 / max(1, -high / 5)), min(high, max(low, 0) + 12)
    mass = np.vectorize(lambda a, b: integrate.fixed_quad(law.pdf, *np.clip([a, b], start, stop), n=100)[0])
    law.cdf, law.sf = lambda x: mass(-inf, x), lambda x: mass(x, inf)
    return law


# A family, its SciPy twin, valid arguments, and invalid ones.
TABLE = [
    (f.NORMAL, stats.norm, [()], []),
    (f.HALF_NORMAL, stats.halfnorm, [()], []),
    (f.CAUCHY, stats.cauchy, [()], []),
    (f.HALF_CAUCHY, stats.halfcauchy, [()], []),
    (f.LAPLACE, stats.laplace, [()], []),
    (f.LOGISTIC, stats.logistic, [()], []),
    (f.GUMBEL, stats.gumbel_r, [()], []),
    (f.UNIFORM, stats.uniform, [()], []),
    (f.EXPONENTIAL, stats.expon, [()], []),
    (f.WEIBULL, stats.weibull_min, [(0.3,), (1,), (40,)], [(0,), (nan,)]),
    (f.STUDENT_T, stats.t, [(0.5,), (1,), (4,), (1e4,), (inf,)], [(0,), (nan,)]),
    (f.GAMMA, stats.gamma, [(0.01,), (1,), (7.5,), (3e4,)], [(-1,), (inf,), (nan,)]),
    (f.BETA, stats.beta, [(0.01, 2), (0.5, 0.5), (2, 5), (1600, 1600), (0.3, 1e4)], [(0, 1), (1, nan)]),
    (
        f.TRUNCATED_NORMAL,
        truncated_normal,
        [(-1, 2), (0, inf), (-inf, inf), (10, inf), (50, 51), (-inf, -300), (-0.01, 0.02)],
        [(2, 1), (nan, 1)],
    ),
    (f.POISSON, stats.poisson, [(0,), (1e-3,), (3,), (2e4,)], [(-1,), (inf,), (nan,)]),
    (f.BINOMIAL, stats.binom, [(0, 0.3), (5, 0), (5, 1), (1, 0.3), (20, 0.9), (1e4, 0.4)], [(2.5, 0.5), (3, 1.5)]),
    (
        f.NEGATIVE_BINOMIAL,
        lambda concentration, rate: stats.nbinom(concentration, rate / (1 + rate)),
        [(0.01, 0.1), (1, 2), (5, 0.01), (2e3, 50)],
        [(0, 1), (1, 0), (nan, 1)],
    ),
    (f.GEOMETRIC, lambda p: stats.nbinom(1, p), [(1,), (0.3,), (1e-4,)], [(0,), (1.5,), (nan,)]),
    (
        f.BETA_BINOMIAL,
        lambda a, b, total: stats.betabinom(total, a, b),
        [(1, 2, 0), (0.01, 0.3, 8), (2, 5, 30), (300, 200, 30)],
        [(0, 1, 3), (1, 1, 2.5), (1, 1, 1e9)],
    ),
]
BULK = np.linspace(-4.1, 3.9, 30)
TAILS = np.array([-100, -45, -30, -20, -12, -6.5, -5, 5, 6.5, 12, 20, 30, 45, 100])
SIZE = 512

every_family = pytest.mark.parametrize("family, twin, valid, invalid", TABLE, ids=[row[0].name for row in TABLE])
hosted_families = pytest.mark.parametrize(
    "family, valid", [pytest.param(row[0], row[2], id=row[0].name) for row in TABLE if hasattr(row[0], "tabulate")]
)


@pytest.fixture(autouse=True)
def _as_callers_do():
    with np.errstate(all="ignore"), jax.enable_x64():
        yield


def on_numpy(function, *arrays):
    return function(NUMPY, *(np.atleast_1d(np.asarray(array, float)) for array in arrays))


def on_jax(function, *arrays):
    """Pads to one shape, so that each function compiles once."""
    arrays = np.broadcast_arrays(*(np.atleast_1d(np.asarray(array, float)) for array in arrays))
    result = compiled(function)(*(np.resize(array, SIZE) for array in arrays))
    return np.asarray(result)[: arrays[0].size]


@functools.cache
def compiled(function):
    family = getattr(function, "__self__", None)
    if getattr(family, "calls_python", False) and function.__name__ != "log_density":
        return functools.partial(on_numpy, function)
    return jax.jit(functools.partial(function, JAX))


both_backends = pytest.mark.parametrize("run", [on_numpy, on_jax])


@both_backends
@every_family
def test_agrees_with_scipy(run, family, twin, valid, invalid):
    for arguments in valid:
        law = twin(*arguments)
        x = run(family.quantile, BULK, *arguments)
        assert_allclose(x, law.ppf(special.ndtr(BULK)), rtol=1e-9, atol=1e-300)
        x = np.concatenate([x[np.abs(x) > 1e-300], [-2.5, -1, 0, 0.25, 1, 2.5, 7]])
        z = run(family.noise_at, x, *arguments)
        steps = np.floor(x) if family.discrete else x
        assert_allclose(special.ndtr(z), law.cdf(steps), rtol=1e-9, atol=1e-15)
        assert_allclose(special.ndtr(-z), law.sf(steps), rtol=1e-9, atol=1e-12)
        expected = law.logpmf(x) if family.discrete else law.logpdf(x)
        assert_allclose(run(family.log_density, x, *arguments), expected, rtol=1e-10, atol=1e-10)


@both_backends
@every_family
def test_noise_survives_a_round_trip(run, family, twin, valid, invalid):
    z = np.concatenate([BULK, TAILS])
    for arguments in valid:
        x = run(family.quantile, z, *arguments)
        if family.discrete:
            low, high = run(family.noise_at, x - 1, *arguments), run(family.noise_at, x, *arguments)
            assert np.all((low < z) & (z <= high))
            assert_array_equal(run(family.quantile, high, *arguments), x)
            assert_array_equal(run(family.quantile, np.nextafter(low, inf), *arguments), x)
        else:
            # Where floats are too coarse to give the noise back, the floats nearby must enclose it.
            finite = np.clip(x, -1e300, 1e300)
            margin = 4 * np.abs(np.spacing(finite)) + 1e-300
            low, high = (run(family.noise_at, near, *arguments) for near in (finite - margin, finite + margin))
            assert np.all((low <= z + 1e-9 * np.abs(z)) | (x < -1e300))
            assert np.all((high >= z - 1e-9 * np.abs(z)) | (x > 1e300))


@both_backends
@every_family
def test_infinite_and_invalid_inputs(run, family, twin, valid, invalid):
    for arguments in valid:
        assert_array_equal(run(family.noise_at, [-inf, inf, nan], *arguments), [-inf, inf, nan])
        assert_array_equal(run(family.log_density, [-inf, inf, nan], *arguments), [-inf, -inf, nan])
        bottom, middle, top, undefined = run(family.quantile, [-inf, 0, inf, nan], *arguments)
        assert family.support[0] <= bottom <= middle <= top <= family.support[1]
        assert np.isnan(undefined)
    for arguments in invalid:
        for method in (family.quantile, family.noise_at, family.log_density):
            assert np.isnan(run(method, [-1, 0.5, 2], *arguments)).all()


@hosted_families
def test_tables_agree_with_the_exact_quantile(family, valid):
    rng = np.random.default_rng(0)
    z = np.concatenate([rng.uniform(-7, 7, 2000), [-inf, inf, nan]])
    columns = np.array(valid, float).T
    mixed = on_numpy(family.quantile, z[:, None], *columns)
    for arguments, among_others in zip(valid, mixed.T, strict=True):
        exact = np.concatenate([on_numpy(family.quantile, part, *arguments) for part in np.array_split(z, 2)])
        for x in (among_others, on_numpy(family.quantile, z, *arguments)):
            assert_allclose(x, exact, rtol=0 if family.discrete else 2e-10, atol=1e-300)


@both_backends
def test_huge_poisson_rate(run):
    rate = 1e9
    counts = np.arange(rate - 4e5, rate - 15e4)
    log_masses = on_numpy(f.POISSON.log_density, counts, rate)
    assert_allclose(np.diff(log_masses), np.log(rate / counts[1:]), atol=1e-9)
    z = run(f.POISSON.noise_at, counts[-1], rate)
    assert_allclose(special.log_ndtr(z), special.logsumexp(log_masses), rtol=1e-9)
    assert run(f.POISSON.quantile, z - 1e-6, rate) == counts[-1]


@both_backends
def test_count_tails_beyond_underflow(run):
    upper = special.logsumexp(stats.poisson(1).logpmf(np.arange(501, 600)))
    assert_allclose(special.log_ndtr(-run(f.POISSON.noise_at, 500, 1)), upper, rtol=1e-12)
    lower = special.logsumexp(stats.binom(1e4, 0.4).logpmf(np.arange(1001)))
    assert_allclose(special.log_ndtr(run(f.BINOMIAL.noise_at, 1000, 1e4, 0.4)), lower, rtol=1e-12)


@both_backends
def test_narrow_truncation_is_uniform(run):
    low, high = 3, 3 + 1e-9
    x = run(f.TRUNCATED_NORMAL.quantile, BULK, low, high)
    assert_allclose(x, low + (high - low) * special.ndtr(BULK), rtol=0, atol=np.spacing(3.0))
    assert_allclose(run(f.TRUNCATED_NORMAL.log_density, x, low, high), -np.log(high - low), rtol=1e-9)


@both_backends
def test_log_normal_mass(run):
    for low in (-300, -36.01, -20.01, -3, -0.04, 0, 1, 8, 50):
        for high in low + np.array([1e-9, 1e-3, 0.03, 0.099, 0.11, 1]):
            relative, _ = integrate.fixed_quad(lambda t, low=low: np.exp(-t * (low + t / 2)), 0, high - low, n=100)
            expected = stats.norm.logpdf(low) + np.log(relative)
            assert_allclose(run(f.log_normal_mass, low, high), expected, rtol=1e-13)
    assert_allclose(run(f.log_normal_mass, -inf, TAILS), special.log_ndtr(TAILS), rtol=1e-12)
    assert_array_equal(run(f.log_normal_mass, [1, 2, inf, -inf], [1, 1, inf, inf]), [-inf, -inf, -inf, 0])


@both_backends
def test_noise_from_log_tails(run):
    z = np.concatenate([BULK, TAILS, [-inf, -1e5, -1414, -36, -35.9, 36.1, 1414, inf]])
    assert_allclose(run(f.noise_from_log_tails, special.log_ndtr(z), special.log_ndtr(-z)), z, rtol=2e-15)


def test_importing_loads_nothing_heavy():
    script = "import sys, butfor.core.families; assert not {'jax', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("family", [f.POISSON, f.BINOMIAL, f.NEGATIVE_BINOMIAL])
def test_counts_whose_laws_all_differ_lie_between_their_edges(family):
    random, size = np.random.default_rng(0), 20_000
    scale, chance = 10 ** random.uniform(-2, 2.5, size), random.choice([0, 1e-9, 0.02, 0.5, 0.97, 1 - 1e-9, 1], size)
    arguments = {"Poisson": [scale], "Binomial": [scale // 1, chance]}.get(family.name, [scale, chance + 0.01])
    z = 2 * random.standard_normal(size)
    with np.errstate(all="ignore"):
        counts = family.quantile(NUMPY, z, *arguments)
        low, high = (family.noise_at(NUMPY, counts - less, *arguments) for less in (1, 0))
        assert ((low < z) & (z <= high)).all()
        inner = np.isfinite(high)
        assert (family.quantile(NUMPY, high, *arguments) == counts)[inner].all()

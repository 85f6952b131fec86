"""Evidence that a continuous quantity has a value, against closed forms and quadrature."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import butfor as bf

x, y, z, u, s = bf.variables("x y z u s")
normal = stats.norm.pdf


def assert_agrees(answer, expected):
    error = np.abs(np.asarray(answer.value) - expected)
    assert np.all(error <= 5 * np.asarray(answer.stderr) + 1e-7 * np.abs(expected) + 1e-12), (answer, expected)


def posterior_mean(weight, low=-10, high=10):
    return integrate.quad(lambda t: t * weight(t), low, high)[0] / integrate.quad(weight, low, high)[0]


INVERTIBLE = {
    "exp": jnp.exp,
    "expm1": jnp.expm1,
    "log": jnp.log,
    "log1p": jnp.log1p,
    "sqrt": jnp.sqrt,
    "cbrt": jnp.cbrt,
    "logistic": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "atanh": jnp.arctanh,
    "sinh": jnp.sinh,
    "asinh": jnp.arcsinh,
    "atan": jnp.arctan,
    "erf": jax.scipy.special.erf,
    "softplus": jax.nn.softplus,
    "negative": lambda t: -t,
    "taken from": lambda t: 3 - t,
    "less": lambda t: t - 3,
    "times": lambda t: -3 * t,
    "over": lambda t: t / -3,
    "reciprocal": lambda t: 2 / t,
    "cube": lambda t: (t - 1) ** 3,
    "inverse cube": lambda t: (t - 1) ** -3,
    "square": lambda t: t**2,
    "fraction": lambda t: t**-1.5,
    "exponent": lambda t: 0.5**t,
    "log10": jnp.log10,
    "exp2": jnp.exp2,
    "twice": lambda t: t + 2 * t,
    "nested": lambda t: jnp.log1p(2 * jnp.exp(-t)),
}


@pytest.mark.parametrize("function", INVERTIBLE.values(), ids=INVERTIBLE)
def test_an_operation_is_undone_with_its_jacobian(function):
    @bf.model
    def chained():
        chosen = bf.sample("s", bf.Bernoulli(0.5))
        image = bf.define("z", function(bf.sample("x", bf.Beta(2, 3))))
        bf.define("y", image if chosen else bf.sample("u", bf.Normal(0, 5)))

    with jax.enable_x64(True):
        seen, slope = map(float, jax.value_and_grad(function)(0.3))
    density = stats.beta(2, 3).pdf(0.3) / abs(slope)
    assert_agrees(chained.given(y=seen).prob(s), density / (density + normal(seen, 0, 5)))
    assert_agrees(chained.given(z=seen).mean(x), 0.3)
    low, high = (0, 0.3) if slope > 0 else (0.3, 1)
    assert_agrees(chained.given(z < seen).mean(x, samples=1024), posterior_mean(stats.beta(2, 3).pdf, low, high))


@bf.model
def chain():
    cause = bf.sample("x", bf.Normal(0, 1))
    middle = bf.sample("y", bf.Normal(cause, 1))
    bf.sample("z", bf.Normal(middle + cause, 1))


def test_the_order_of_evidence_and_repeats_change_nothing():
    for events in itertools.permutations([y == 1, z + y == 3, z == 2, y == 1]):
        assert_agrees(chain.given(*events).mean(x, samples=1024), 2 / 3)


@pytest.mark.parametrize(
    "events", [(y == 1, y == 2), (y == 1, z == 2, y + z == 4), (y == 1, y > 2), (y > 2, y < 1), (y == np.inf,)]
)
def test_contradictions_are_impossible(events):
    with pytest.raises(bf.ButforError, match="impossible"):
        chain.given(*events).mean(x)


def test_evidence_in_several_worlds():
    # Under do(y=0), z is x plus its own noise: a second look at that sum, which fixes y.
    assert_agrees(chain.given(z == 3, z.do(y=0) == 1).mean(y), 2)
    assert_agrees(chain.given(z == 3, z.do(y=0) == 1).mean(x), 1)
    assert_agrees(chain.given(x=0, y=1).do(x=2).given(y=3).mean(z), 5)
    with pytest.raises(bf.ButforError, match="impossible"):
        chain.given(x=0, y=1).do(x=2).given(y=4).mean(z)


def test_inequalities_and_intervals():
    spread = np.sqrt(2)
    assert_agrees(chain.given(y > 14).mean(x), stats.truncnorm.mean(14 / spread, np.inf) / spread)
    assert_agrees(chain.given(y > 1, y <= 2).do(x=0).mean(y), stats.truncnorm.mean(1 / spread, 2 / spread) / spread)
    assert_agrees(chain.given(abs(y - 2) < 0.01).mean(x), stats.truncnorm.mean(1.99 / spread, 2.01 / spread) / spread)
    assert_agrees(chain.given((y < -1) | (y > 9), y != 0).mean(x), stats.truncnorm.mean(-np.inf, -1 / spread) / spread)


CENSORS = {
    "max": lambda t: max(t, 0),
    "clip": lambda t: jnp.clip(t, 0, 2),
    "min": lambda t: -min(-t, 0),
    "if": lambda t: t if t > 0 else 0.0,
    "relu": jax.nn.relu,
    "indicator": lambda t: (t > 0) * t,
}


@pytest.mark.parametrize("censor", CENSORS.values(), ids=CENSORS)
def test_censoring(censor):
    @bf.model
    def censored():
        bf.define("z", censor(bf.sample("y", bf.Normal(bf.sample("x", bf.Normal(0, 1)), 1))))

    assert_agrees(censored.given(z=1).mean(x), 0.5)
    assert_agrees(censored.given(z=1).do(x=0).mean(y), 0.5)
    assert_agrees(censored.given(z=0).mean(x, samples=1 << 16), -1 / np.sqrt(np.pi))
    with pytest.raises(bf.ButforError, match="impossible"):
        censored.given(z=-1).mean(x)


@pytest.mark.parametrize("chance", [0.3, 1e-9])
@pytest.mark.parametrize("method", ["auto", "sample"])
def test_a_point_mass_outranks_a_density(chance, method):
    @bf.model
    def spiked():
        spike = bf.sample("s", bf.Bernoulli(chance))
        size = bf.sample("x", bf.Normal(0, 1))
        bf.define("y", 0.0 if spike else size)
        bf.define("z", (1 - spike) * size)

    for variable in (y, z):
        assert_agrees(spiked.given(variable == 0).prob(s, method=method), 1)
        assert_agrees(spiked.given(variable == 0).mean(x**2, method=method), 1)
        assert_agrees(spiked.given(variable == 0.5).prob(s, method=method), 0)
        assert_agrees(spiked.given(variable == 0.5).mean(x, method=method), 0.5)


def test_a_point_mass_that_rests_on_a_far_continuous_tail():
    @bf.model
    def spiked():
        level = bf.sample("x", bf.Normal(0, 1))
        bf.define("y", 0.0 if level > 6 else bf.sample("u", bf.Normal(0, 1)))

    assert_agrees(spiked.given(y=0).mean(x), stats.truncnorm.mean(6, np.inf))


def test_a_product_and_a_ratio_of_continuous_causes():
    @bf.model
    def product():
        first, second = bf.sample("x", bf.LogNormal(0, 0.5)), bf.sample("u", bf.Normal(1, 1))
        bf.define("y", first * second)
        bf.define("z", second / first)

    prior = stats.lognorm(0.5).pdf
    assert_agrees(product.given(y=2).mean(x), posterior_mean(lambda t: prior(t) * normal(2 / t, 1) / t, 0))
    assert_agrees(product.given(z=2).mean(x), posterior_mean(lambda t: prior(t) * normal(2 * t, 1) * t, 0))
    assert_agrees(product.given(y=0).mean(x), posterior_mean(lambda t: prior(t) / t, 0))


def test_a_zero_comes_from_the_factor_that_can_be_zero():
    @bf.model
    def product():
        bf.define("y", bf.sample("u", bf.Normal(0, 1)) * bf.sample("x", bf.LogNormal(0, 0.5)))

    prior = stats.lognorm(0.5).pdf
    assert_agrees(product.given(y=0).mean(x), posterior_mean(lambda t: prior(t) / t, 0))


def test_evidence_on_a_variable_in_a_branch():
    @bf.model
    def branching():
        if bf.sample("s", bf.Bernoulli(0.3)):
            bf.sample("y", bf.Normal(1, 2))
            bf.sample("x", bf.Normal(5, 1))
        else:
            bf.sample("y", bf.Exponential(2))
            bf.sample("u", bf.Normal(7, 1))

    odds = 0.3 * normal(0.4, 1, 2), 0.7 * stats.expon.pdf(0.4, scale=0.5)
    assert_agrees(branching.given(y=0.4).prob(s), odds[0] / sum(odds))
    assert_agrees(branching.given(y=-1).prob(s), 1)
    assert_agrees(branching.given(x=4).prob(s), 1)
    case = branching.given(x=4, y=2).do(s=0)
    assert_agrees(case.mean(y), stats.expon.ppf(stats.norm.cdf(0.5), scale=0.5))
    assert_agrees(case.mean(u), 7)
    assert list(case.draw(10, y, u).unaligned) == ["u"]


@pytest.mark.parametrize("function", [jnp.sin, lambda t: t + jnp.exp(t), lambda t: abs(jnp.sin(t))])
def test_what_cannot_be_solved_is_refused_with_a_remedy(function):
    @bf.model
    def folded():
        bf.define("y", function(bf.sample("x", bf.Normal(0.5, 1))))

    with pytest.raises(bf.ButforError, match=r"(?s)y == 0.5.*interval"):
        folded.given(y=0.5).mean(x)


@pytest.mark.parametrize(
    ("law", "seen"),
    [
        (bf.Exponential(1), -1),
        (bf.Uniform(0, 1), 2),
        (bf.LogNormal(0, 1), 0),
        (bf.Poisson(2), 0.5),
        (bf.Poisson(0), 1),
        (bf.Bernoulli(1.0), 0),
        (bf.Gamma(2, 1), 0),
        (bf.Gamma(0.5, 1), 0),
        (bf.Beta(0.5, 0.5), 1),
        (bf.Dirichlet(np.ones(2)), [0.5, 0.7]),
    ],
)
def test_impossible_or_undefined_evidence_raises_even_when_irrelevant(law, seen):
    @bf.model
    def apart():
        bf.sample("s", bf.Bernoulli(0.5))
        bf.sample("y", law)

    with pytest.raises(bf.ButforError, match=r"impossible|infinite"):
        apart.given(y=seen).prob(s)


@pytest.mark.parametrize("method", ["exact", "sample"])
def test_infinite_densities_are_not_compared(method):
    @bf.model
    def edge():
        bf.sample("y", bf.Gamma(0.2 if bf.sample("s", bf.Bernoulli(0.5)) else 0.7, 1))

    with pytest.raises(bf.ButforError, match="infinite"):
        edge.given(y=0).prob(s, method=method)


def test_a_choice_among_equalities_is_refused_unless_it_has_mass():
    with pytest.raises(bf.ButforError, match="cannot be solved"):
        chain.given((y == 1) | (y == 3)).mean(x)
    assert_agrees(chain.given((y == 1) | (y == 3), y == 3).mean(x), 1.5)
    assert_agrees(chain.given((y == 1) | (x > 0)).mean(x), np.sqrt(2 / np.pi))


@pytest.mark.parametrize(("rounding", "low", "high"), [(round, 6.5, 7.5), (jnp.floor, 7, 8), (jnp.ceil, 6, 7)])
def test_a_rounded_reading_is_an_interval(rounding, low, high):
    @bf.model
    def gauge():
        bf.define("y", rounding(bf.sample("x", bf.Normal(0, 1))))

    assert_agrees(gauge.given(y=7).mean(x), stats.truncnorm.mean(low, high))


def test_a_value_picked_from_an_array_by_a_random_index():
    @bf.model
    def outcomes():
        potential = bf.sample("u", bf.Normal(np.array([0.0, 1, 2]), 1))
        bf.define("y", potential[bf.sample("s", bf.Choice(range(3)))])

    weights = normal(0.2, [0, 1, 2]) / normal(0.2, [0, 1, 2]).sum()
    assert_agrees(outcomes.given(y=0.2).prob(s == 0), weights[0])
    assert_agrees(outcomes.given(y=0.2).do(s=2).mean(y), weights[2] * 0.2 + (1 - weights[2]) * 2)


def test_the_most_point_masses_win_however_rare_they_are():
    @bf.model
    def relay():
        u = bf.sample("u", bf.Normal(0, 1))
        a, b, c = (bf.sample(name, bf.Normal(0, 1)) for name in "abc")
        bf.define("x", a if u > 4.5 else 0.0)
        bf.define("y", 0.0 if u > 4.5 else b)
        bf.define("z", 0.0 if u > 4.5 else c)

    found = relay.given(x=0, y=0, z=0).mean("u")
    assert found.value == pytest.approx(stats.norm.pdf(4.5) / stats.norm.sf(4.5), abs=4 * found.stderr)

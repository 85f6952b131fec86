"""Laws with no structural form, laws built outside a model, and changes of family or coupling."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import butfor as bf

x, y, z = bf.variables("x y z")


def assert_agrees(answer, expected):
    assert np.all(np.abs(answer.value - expected) <= 5 * np.asarray(answer.stderr) + 1e-7), (answer, expected)


class Doubled(dist.Distribution):
    arg_constraints = {"loc": dist.constraints.real}  # noqa: RUF012
    support = dist.constraints.real

    def __init__(self, loc):
        self.loc = loc
        super().__init__(jnp.shape(loc))

    def sample(self, key, sample_shape=()):
        return dist.Normal(2 * self.loc, 1).sample(key, sample_shape)

    def log_prob(self, value):
        return dist.Normal(2 * self.loc, 1).log_prob(value)


def mixture(a):
    return dist.MixtureGeneral(dist.Categorical(jnp.array([0.25, 0.75])), [dist.Normal(a, 1.0), dist.Normal(0.0, 2.0)])


def sticks(a):
    return dist.TransformedDistribution(
        dist.Normal(a, 1).expand([1]).to_event(1), dist.transforms.StickBreakingTransform()
    )


# The law of one argument, a value, its density as a function of that argument, and the mean when the argument is 1.
FORMLESS = {
    "Dirichlet": (
        lambda a: bf.Dirichlet(jnp.array([a, 3.0])),
        [0.3, 0.7],
        lambda a: stats.beta.pdf(0.3, a, 3),
        [0.25, 0.75],
    ),
    "Multinomial": (
        lambda a: bf.Multinomial(4, jnp.array([a, 3.0]) / (a + 3)),
        [3, 1],
        lambda a: stats.binom.pmf(3, 4, a / (a + 3)),
        [1, 3],
    ),
    "VonMises": (lambda a: dist.VonMises(0.0, a), 0.5, lambda a: stats.vonmises.pdf(0.5, a), 0),
    "ZeroInflatedPoisson": (lambda a: dist.ZeroInflatedPoisson(0.25, a), 0, lambda a: 0.25 + 0.75 * np.exp(-a), 0.75),
    "LKJ": (lambda a: dist.LKJ(2, a), [[1, 0.5], [0.5, 1]], lambda a: stats.beta.pdf(0.75, a, a), np.eye(2)),
    "Doubled": (Doubled, 0.5, lambda a: stats.norm.pdf(0.5, 2 * a), 2),
}


def with_parent(law):
    @bf.model
    def model():
        bf.define("z", bf.sample("y", law(1.0 + bf.sample("x", bf.Bernoulli(0.5)))) + bf.define("shift", 0.0))

    return model


@pytest.mark.parametrize("name", FORMLESS)
def test_any_law_serves_until_it_differs_between_worlds(name):
    law, seen, density, mean = FORMLESS[name]
    model = with_parent(law)
    assert_agrees(model.given(x=0).mean(y, samples=1024), mean)
    assert_agrees(model.given(y=seen).prob(x), density(2) / (density(1) + density(2)))
    assert_agrees(model.given(y=seen).do(shift=1).mean(z), np.add(seen, 1))
    assert_agrees(model.given(x=0, y=seen).do(x=0).mean(y), seen)
    for question in (lambda: model.given(x=0, y=seen).do(x=1).mean(y), lambda: model.mean(y.do(x=1) * y.do(x=0))):
        with pytest.raises(bf.ButforError, match=f"'y'.*{name}.*no structural form"):
            question()


def test_a_mixture_with_a_cdf_keeps_its_quantile():
    def cdf(value, a):
        return 0.25 * stats.norm.cdf(value, a) + 0.75 * stats.norm.cdf(value, 0, 2)

    assert cdf(with_parent(mixture).given(x=0, y=0.5).do(x=1).mean(y).value, 2) == pytest.approx(cdf(0.5, 1))


@pytest.mark.parametrize("wrap", [lambda law: law.expand([2]), lambda law: law.expand([2]).to_event(1)])
def test_expanding_keeps_the_structural_form(wrap):
    model = with_parent(lambda a: wrap(bf.Normal(0, a)))
    assert_agrees(model.given(x=0, y=[1, -30]).do(x=1).mean(y), [2, -60])
    assert_agrees(model.given(x == 0, y[0] == 1).do(x=1).mean(y), [2, 0])


def test_an_unknown_transform_has_its_density():
    model = with_parent(lambda a: dist.TransformedDistribution(bf.Normal(a, 1), dist.transforms.SoftplusTransform()))
    weights = stats.norm.pdf(np.log(np.expm1(0.5)), [1, 2])
    assert_agrees(model.given(y=0.5).prob(x), weights[1] / weights.sum())


def test_a_hurdle_keeps_its_part_and_its_quantile_in_that_part():
    model = with_parent(lambda a: dist.HurdleGamma(0.2 * a, 2.0, a))
    assert_agrees(model.given(x=1, y=3).do(x=0).mean(y), 6)
    assert_agrees(model.given(x=1, y=0).do(x=0).prob(y == 0), 0.5)


def test_the_elements_of_an_array_are_mixed_one_by_one():
    model = with_parent(lambda a: dist.HurdleGamma(0.2 * a, 2.0, a).expand([2]))
    weights = [0.2 * a * (1 - 0.2 * a) * stats.gamma.pdf(1, 2, scale=1 / a) for a in (1, 2)]
    assert_agrees(model.given(y=[0, 1]).prob(x), weights[1] / sum(weights))


class Shifted(dist.Normal):
    def __init__(self, shift):
        self.shift = shift  # which NumPyro's own tree would drop
        super().__init__()

    def sample(self, key, sample_shape=()):
        return super().sample(key, sample_shape) + self.shift

    def log_prob(self, value):
        return super().log_prob(value - self.shift)


def test_a_subclass_keeps_its_attributes_and_not_its_parents_cdf():
    assert_agrees(with_parent(Shifted).mean(y), 1.5)


class Unbounded(Doubled):
    support = None


def squared(base):
    return dist.TransformedDistribution(base, dist.transforms.PowerTransform(2.0))


REFUSED = {
    "LeftTruncatedDistribution.*a CDF": lambda a: dist.TruncatedDistribution(dist.SoftLaplace(0.0, a), low=35.0),
    "TwoSided.*high - low": lambda a: dist.TruncatedDistribution(dist.SoftLaplace(0.0, 1.0), low=30 * a, high=50.0),
    "Levy.*scale": lambda a: dist.Levy(0.0, a - 1.5),
    "HurdlePoisson.*chance of 0": lambda a: dist.HurdlePoisson(0.3, a - 1),
    "Delta.*log_density": lambda a: dist.Delta(36.0, log_density=a),
    "Unbounded.*support": Unbounded,
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_would_be_wrong_is_refused(message):
    with pytest.raises(bf.ButforError, match=message):
        with_parent(REFUSED[message]).given(y=36).mean(x)


@pytest.mark.parametrize("root", [0.3, 1.5, 6.0])
def test_the_square_of_a_signed_law_has_two_roots(root):
    weights = stats.norm.pdf(root, [1, 2]) + stats.norm.pdf(-root, [1, 2])
    model = with_parent(lambda a: squared(dist.Normal(a, 1.0)))
    assert_agrees(model.given(y=root**2).prob(x), weights[1] / weights.sum())


def test_the_square_of_a_positive_law_has_one_root():
    weights = stats.truncnorm.pdf(1.5, [-1, -2], np.inf, [1, 2])
    model = with_parent(lambda a: squared(dist.TruncatedNormal(a, 1.0, low=0.0)))
    assert_agrees(model.given(y=2.25).prob(x), weights[1] / weights.sum())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "mean"),
    [
        (lambda: dist.TruncatedDistribution(dist.Laplace(), high=-1.0), -2),
        (
            lambda: dist.MixtureGeneral(
                dist.Categorical(logits=jnp.zeros(2)), [dist.Uniform(0, 2), dist.Uniform(1, 5)]
            ),
            2,
        ),
    ],
)
def test_a_prior_covers_its_whole_range(prior, mean):
    model = bf.model(lambda: bf.sample("y", bf.Normal(bf.parameter("x", prior()), 1000)))
    assert_agrees(model.fit({"y": [0.0]}).mean(x), mean)


@bf.model
def plain():
    bf.sample("y", bf.Normal(bf.sample("x", bf.Normal(0, 1)), 1))


OUTSIDE = [
    (lambda: bf.Gamma(0.1, 0.3), stats.gamma(0.1, scale=1 / 0.3)),
    (lambda: bf.InverseGamma(5, 2), stats.invgamma(5, scale=2)),
    (lambda: bf.Pareto(2, 5), stats.pareto(5, scale=2)),
    (lambda: bf.LogUniform(0.1, 3), stats.loguniform(0.1, 3)),
    (lambda: bf.Normal(jnp.array(0.1), 2), stats.norm(0.1, 2)),
    (lambda: bf.TruncatedNormal(1, 2, low=0), stats.truncnorm(-0.5, np.inf, 1, 2)),
    (lambda: bf.Poisson(2.5), stats.poisson(2.5)),
    (lambda: bf.Binomial(6, 0.1), stats.binom(6, 0.1)),
]


@pytest.mark.parametrize(("law", "twin"), OUTSIDE)
def test_a_law_built_outside_a_model(law, twin):
    assert_agrees(plain.given(x=0, y=1).do(x=law()).mean(y), twin.mean() + 1)
    assert_agrees(plain.mean(bf.fresh(law()), method="sample"), twin.mean())


def test_a_typed_decimal_survives_single_precision():
    assert plain.prob(bf.fresh(bf.Bernoulli(jnp.array(0.1)))).value == pytest.approx(0.1, rel=1e-14)


@pytest.mark.parametrize(("law", "twin"), OUTSIDE)
def test_a_new_mechanism_of_another_family_keeps_the_quantile(law, twin):
    answer = plain.given(x=0, y=1.2).do(y=bf.mechanism(law)).mean(y)
    assert_agrees(answer, twin.ppf(stats.norm.cdf(1.2)))


def test_an_invalid_law_in_an_intervention_is_refused():
    with pytest.raises(bf.ButforError, match=r"'y'.*scale"):
        plain.do(y=bf.mechanism(lambda cause: bf.Normal(0, cause), x)).mean(y)


def test_labels_with_ordered_noise_follow_their_listed_order():
    @bf.model
    def graded():
        helped = bf.sample("x", bf.Bernoulli(0.5))
        bf.sample("y", bf.Choice(["low", "mid", "high"], [1, 1, 2] if helped else [2, 1, 1]), noise="ordered")

    table = graded.given(x=0, y="low").do(x=1).table(y)
    np.testing.assert_allclose([table[grade] for grade in ("low", "mid", "high")], [0.5, 0.5, 0], atol=1e-12)


def test_a_count_with_unordered_noise_follows_gumbel_max():
    @bf.model
    def counted():
        bf.sample("y", bf.Binomial(2, 0.8 if bf.sample("x", bf.Bernoulli(0.5)) else 0.5), noise="unordered")

    before, after = stats.binom.pmf([0, 1, 2], 2, [[0.5], [0.8]])
    stays = 1 / np.maximum(before / before[1], after / after[1]).sum() / before[1]
    assert_agrees(counted.given(x=0, y=1).do(x=1).prob(y == 1), stays)

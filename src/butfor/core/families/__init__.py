"""Scalar families of distributions, each as a structural equation in one standard normal noise."""

from butfor.core.families import beta_binomial, counts, elementary, finite, interpolated, reciprocal, truncated
from butfor.core.families.family import Family
from butfor.core.families.normal import log_normal_mass, noise_from_log_tails

NORMAL = elementary.Normal()
HALF_NORMAL = elementary.HalfNormal()
CAUCHY = elementary.Cauchy()
HALF_CAUCHY = elementary.HalfCauchy()
LAPLACE = elementary.Laplace()
LOGISTIC = elementary.Logistic()
GUMBEL = elementary.Gumbel()
UNIFORM = elementary.Uniform()
EXPONENTIAL = elementary.Exponential()
WEIBULL = elementary.Weibull()
TRUNCATED_NORMAL = truncated.TruncatedNormal()
STUDENT_T = interpolated.StudentT()
GAMMA = interpolated.Gamma()
INVERSE_GAMMA = reciprocal.InverseGamma()
BETA = interpolated.Beta()
BERNOULLI = finite.Bernoulli()
WHOLE_UNIFORM = finite.WholeUniform()
POISSON = counts.Poisson()
BINOMIAL = counts.Binomial()
NEGATIVE_BINOMIAL = counts.NegativeBinomial()
GEOMETRIC = counts.Geometric()
BETA_BINOMIAL = beta_binomial.BetaBinomial()

__all__ = [
    "BERNOULLI",
    "BETA",
    "BETA_BINOMIAL",
    "BINOMIAL",
    "CAUCHY",
    "EXPONENTIAL",
    "GAMMA",
    "GEOMETRIC",
    "GUMBEL",
    "HALF_CAUCHY",
    "HALF_NORMAL",
    "INVERSE_GAMMA",
    "LAPLACE",
    "LOGISTIC",
    "NEGATIVE_BINOMIAL",
    "NORMAL",
    "POISSON",
    "STUDENT_T",
    "TRUNCATED_NORMAL",
    "UNIFORM",
    "WEIBULL",
    "WHOLE_UNIFORM",
    "Family",
    "log_normal_mass",
    "noise_from_log_tails",
]

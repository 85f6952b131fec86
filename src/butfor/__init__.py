"""Causal probabilistic programming: what to expect, what would happen, and what would have happened.

Each public name is imported when it is first used, so that importing butfor loads nothing heavy.
"""

import importlib
from typing import Any

_HOMES = {
    "butfor.answers": ("Assignment", "Draws", "Estimate", "Summary", "Table"),
    "butfor.attribution": ("Attribution",),
    "butfor.bounds": ("Bounds", "Causation"),
    "butfor.capture.declarations": ("covariate", "define", "parameter", "sample", "scope"),
    "butfor.capture.external": ("external",),
    "butfor.causes": ("ActualCauses", "Cause"),
    "butfor.checking.checks": ("Checks",),
    "butfor.checking.effects": ("Effect",),
    "butfor.datafiles.reading": ("read_table",),
    "butfor.dynamics.ode": ("ode",),
    "butfor.dynamics.steps": ("steps",),
    "butfor.errors": ("ButforError",),
    "butfor.explaining.explanation": ("Explanation",),
    "butfor.fitting.reports": ("NotConverged",),
    "butfor.graphs": ("Estimand", "Graph", "NotIdentifiable"),
    "butfor.laws": ("Choice",),
    "butfor.models": ("Model", "from_graph", "from_tables", "load", "model"),
    "butfor.workers": ("using",),
    "butfor.report.analysis": ("Analysis", "analyse"),
    "butfor.worlds.expressions": ("Expr", "fresh", "where"),
    "butfor.worlds.symbols": ("mechanism", "select", "variable", "variables"),
    "butfor.worlds.timing": ("at", "between", "when"),
    "butfor.worlds.likelihoods": ("likelihood",),
    "numpyro.distributions": (
        "Bernoulli",
        "Beta",
        "BetaBinomial",
        "Binomial",
        "Categorical",
        "Cauchy",
        "Chi2",
        "Dirichlet",
        "DiscreteUniform",
        "Exponential",
        "Gamma",
        "GammaPoisson",
        "Geometric",
        "Gumbel",
        "HalfCauchy",
        "HalfNormal",
        "InverseGamma",
        "Laplace",
        "LogNormal",
        "LogUniform",
        "Logistic",
        "Multinomial",
        "MultivariateNormal",
        "NegativeBinomial2",
        "NegativeBinomialLogits",
        "NegativeBinomialProbs",
        "Normal",
        "OrderedLogistic",
        "Pareto",
        "Poisson",
        "StudentT",
        "TruncatedNormal",
        "Uniform",
        "Weibull",
    ),
    "numpyro.distributions.conjugate": ("NegativeBinomial",),
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'butfor' has no attribute {name!r}")
    try:
        value = getattr(importlib.import_module(_HOME_OF[name]), name)
        if _HOME_OF[name].startswith("numpyro."):
            value = importlib.import_module("butfor.laws.building").Constructor(value)
    except Exception as error:
        if broken := importlib.import_module("butfor.basics.installation").broken_installation(error):
            raise broken from error
        raise
    if _HOME_OF[name].startswith("butfor.") and not isinstance(value, type):
        value = importlib.import_module("butfor.basics.misuse").explained(value)
        value.__module__ = __name__  # where pickle will look for it
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__

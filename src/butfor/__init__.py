"""Causal probabilistic programming: what to expect, what would happen, and what would have happened.

Each public name is imported when it is first used, so that importing butfor loads nothing heavy.
"""

import importlib
from typing import Any

_HOMES = {
    "butfor.results": ("Assignment", "Comparison", "Draws", "Estimate", "Summary", "Table"),
    "butfor.analysis.root_causes": ("Attribution",),
    "butfor.analysis.bounds": ("Bounds", "Causation"),
    "butfor.modeling.capture.declarations": ("covariate", "define", "parameter", "sample", "scope"),
    "butfor.modeling.capture.external": ("external",),
    "butfor.analysis.actual_causes": ("ActualCauses", "Cause"),
    "butfor.analysis.checks.checks": ("Checks",),
    "butfor.analysis.effects.effect_result": ("Effect",),
    "butfor.io.tables.table_reader": ("read_table",),
    "butfor.modeling.dynamics.ode": ("ode",),
    "butfor.modeling.dynamics.steps": ("steps",),
    "butfor.utils.errors": ("ButforError",),
    "butfor.analysis.explanations.explanation": ("Explanation",),
    "butfor.learning.mcmc.fit_summary": ("NotConverged",),
    "butfor.graphs": ("Estimand", "Graph", "NotIdentifiable"),
    "butfor.core.distributions": ("Choice",),
    "butfor.core.distributions.flat": ("Flat", "HalfFlat"),
    "butfor.api.model": ("Model", "from_graph", "from_tables", "load", "model"),
    "butfor.api.model.comparing": ("compare",),
    "butfor.utils.workers": ("using",),
    "butfor.api.report.analysis": ("Analysis", "analyse"),
    "butfor.modeling.worlds.expressions": ("Expr", "fresh", "where"),
    "butfor.modeling.worlds.symbols": ("mechanism", "select", "variable", "variables"),
    "butfor.modeling.worlds.events": ("at", "between", "when"),
    "butfor.modeling.worlds.likelihood_evidence": ("likelihood",),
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
            value = importlib.import_module("butfor.core.distributions.constructors").Constructor(value)
    except Exception as error:
        if broken := importlib.import_module("butfor.utils.installation").broken_installation(error):
            raise broken from error
        raise
    if _HOME_OF[name].startswith("butfor.") and not isinstance(value, type):
        value = importlib.import_module("butfor.utils.misuse").explained(value)
        value.__module__ = __name__  # where pickle will look for it
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__

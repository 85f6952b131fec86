"""Distributions as structural equations. NumPyro, and with it JAX, is imported only when one of its own turns up."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from butfor.core.distributions.choice import Choice
from butfor.core.distributions.equation import Equation, Site, branch
from butfor.core.scm import Domain
from butfor.core.terms.term import Shape, Term

__all__ = ["Choice", "Equation", "Site", "branch", "domain_of", "equation", "is_distribution", "map_arguments"]


def is_distribution(value: object) -> bool:
    return isinstance(value, Choice) or any(
        base.__name__ == "Distribution" and base.__module__.startswith("numpyro.") for base in type(value).__mro__
    )


def map_arguments(function: Callable[[Any], Any], distribution: Any) -> Any:
    """The same distribution, with the function applied to each of its numerical arguments."""
    if isinstance(distribution, Choice):
        return distribution.with_weights([function(weight) for weight in distribution.weights])
    import jax

    from butfor.core.distributions.pytrees import Whole

    return jax.tree.map(function, Whole(distribution))


def domain_of(distribution: Any, shape: Shape | None = None) -> Domain:
    if isinstance(distribution, Choice):
        return distribution.domain(shape or ())
    from butfor.core.distributions import numpyro_adapter

    return numpyro_adapter.domain_of(distribution, shape)


def equation(distribution: Any, site: Site) -> Equation:
    """The structural equation of a distribution whose arguments are terms."""
    result = Equation(site)
    value: Term
    if isinstance(distribution, Choice):
        value = distribution.draw(result)
    else:
        from butfor.core.distributions import numpyro_adapter

        value = numpyro_adapter.draw(distribution, result)
    result.value = value
    return result

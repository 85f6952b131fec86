"""Laws with no structural form of their own here, used through NumPyro's `sample`, `log_prob` and `cdf`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from butfor import families
from butfor.backend import Array, Backend
from butfor.backend.devices import placed
from butfor.laws.equation import Equation
from butfor.terms.chance import Chance
from butfor.terms.jaxprs import traced
from butfor.terms.layout import align
from butfor.terms.opaque import map_units
from butfor.terms.term import FLOAT, Shape, Term

_BISECTIONS = 70


def draw(core: Any, equation: Equation) -> Term:
    _require_valid_arguments(core, equation)
    if type(core) is dist.Dirichlet:
        return Dirichlet()(equation.noise(), equation.if_valid(core.concentration))
    arguments, layout = jax.tree.flatten(core)
    by_quantile = not core.event_shape and not core.support.is_discrete and _has_cdf(layout, arguments)
    name, dtype = equation.clause.law, equation.site.domain.dtype
    op = Foreign(layout, name, equation.shape, len(core.event_shape), dtype, by_quantile)
    arguments = [equation.if_valid(term) if term.dtype == FLOAT else term for term in arguments]
    return op(equation.noise(None if by_quantile else ()), *arguments)


def _require_valid_arguments(law: Any, equation: Equation) -> None:
    for name, constraint in law.arg_constraints.items():
        value = law.__dict__.get(name)
        if isinstance(value, Term) and not constraints.is_dependent(constraint):
            equation.require(traced(constraint, value), name, value, f"in {constraint}")
    for part in law.__dict__.values():
        for inner in part if isinstance(part, list) else [part]:
            if isinstance(inner, dist.Distribution):
                _require_valid_arguments(inner, equation)


def _rebuild(layout: Any, arguments: Any) -> Any:
    law = jax.tree.unflatten(layout, arguments)
    law._validate_args = False  # the equation's own checks have done that
    return law


def _has_cdf(layout: Any, arguments: list[Term]) -> bool:
    def probe(*values: Array) -> Array:
        law = _rebuild(layout, values)
        return law.cdf(dist.biject_to(law.support)(jnp.zeros(law.batch_shape)))

    try:
        with placed():
            jax.eval_shape(probe, *[jax.ShapeDtypeStruct(term.shape, term.dtype) for term in arguments])
    except (NotImplementedError, ImportError):
        return False
    return True


@dataclass(frozen=True)
class Foreign(Chance):
    """A continuous scalar law with a CDF keeps its quantile. Any other uses its noise as a seed."""

    layout: Any
    name: str
    shape: Shape
    event_rank: int
    dtype: np.dtype
    ordered: bool

    @property
    def structural(self) -> bool:  # type: ignore[override]
        return self.ordered

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.dtype != FLOAT

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return self.shape, self.dtype

    def density_shape(self, value: Term, *arguments: Term) -> Shape:
        return self.shape[: len(self.shape) - self.event_rank]

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return map_units(backend, self._quantile if self.ordered else self._sample, (self, "draw"), *arrays)

    def log_density(self, backend: Backend, value: Array, *arguments: Array) -> Array:
        def one(value: Array, *values: Array) -> Array:
            law = _rebuild(self.layout, values)
            return jnp.where(law.support(value), law.log_prob(value.astype(self.dtype)), -np.inf)

        return map_units(backend, one, (self, "density"), value, *arguments)

    def noise_at(self, backend: Backend, value: Array, *arguments: Array) -> Array:
        def one(value: Array, *values: Array) -> Array:
            law = _rebuild(self.layout, values)
            inside = dist.biject_to(law.support)(jnp.zeros(self.shape))
            return jax.scipy.special.ndtri(jnp.where(law.support(value), law.cdf(value), 1.0 * (value > inside)))

        return map_units(backend, one, (self, "noise"), value, *arguments)

    def _sample(self, noise: Array, *values: Array) -> Array:
        law = _rebuild(self.layout, values).expand(self.shape[: len(self.shape) - self.event_rank])
        key = jax.random.wrap_key_data(jax.lax.bitcast_convert_type(noise, jnp.uint32), impl="threefry2x32")
        return law.sample(key).astype(self.dtype)

    def _quantile(self, noise: Array, *values: Array) -> Array:
        law = _rebuild(self.layout, values)
        onto_support, level = dist.biject_to(law.support), jax.scipy.special.ndtr(noise)

        def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            too_low = law.cdf(onto_support(jnp.sinh(middle))) < level
            return jnp.where(too_low, middle, ends[0]), jnp.where(too_low, ends[1], middle)

        # Bisecting the arcsinh spans every scale of floats in a fixed number of steps.
        _, high = jax.lax.fori_loop(0, _BISECTIONS, halve, (jnp.full(self.shape, -60.0), jnp.full(self.shape, 60.0)))
        return onto_support(jnp.sinh(high))


@dataclass(frozen=True)
class Dirichlet(Chance):
    """Normalised gammas. That is smooth in the noise, which SMC needs, but a value does not determine the noise."""

    name = "Dirichlet"
    calls_python = True
    discrete = ordered = structural = False

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[0].shape, FLOAT

    def density_shape(self, value: Term, *arguments: Term) -> Shape:
        return value.shape[:-1]

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        gammas = families.GAMMA.quantile(backend, *align(arrays[0], 1.0 * arrays[1])) + 1e-300
        return gammas / gammas.sum(axis=-1, keepdims=True)

    def log_density(self, backend: Backend, value: Array, *arguments: Array) -> Array:
        xp, special = backend.xp, backend.special
        value, concentration = align(value, 1.0 * arguments[0])
        density = xp.sum(special.xlogy(concentration - 1, value) - special.gammaln(concentration), axis=-1)
        on_simplex = xp.all(value >= 0, axis=-1) & (xp.abs(xp.sum(value, axis=-1) - 1) < 1e-6)
        return xp.where(on_simplex, density + special.gammaln(xp.sum(concentration, axis=-1)), -np.inf)

"""The JAX backend. Importing this module imports JAX.

Compiled programs never call back into Python: concurrent callbacks can fill XLA's threads and wait on each other for
ever. An operation that needs Python says so in `calls_python`, and its program runs on NumPy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import jax.scipy.special

from butfor.backend import Backend


class JaxBackend(Backend):
    """Builds one compiled program. Use it inside `jax.enable_x64`."""

    xp = jnp
    compiled = True
    special = jax.scipy.special


JAX = JaxBackend()


def jit(function: Callable[..., Any], cpu_options: Mapping[str, Any]) -> Any:
    """`jax.jit` with those of the options that apply: XLA refuses any that its version has dropped."""
    return jax.jit(function, compiler_options=_accepted(tuple(cpu_options.items())) or None)


@functools.cache
def _accepted(options: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    wanted = dict(options) if jax.default_backend() == "cpu" else {}
    trial = jax.jit(lambda value: value).lower(0.0)
    while wanted:
        try:
            trial.compile(wanted)
            break
        except jax.errors.JaxRuntimeError as error:
            known = {name: value for name, value in wanted.items() if name not in str(error)}
            wanted = known if known != wanted else {}
    return wanted

"""The JAX backend. Importing this module imports JAX.

Compiled programs never call back into Python: concurrent callbacks can fill XLA's threads and wait on each other for
ever. An operation that needs Python says so in `calls_python`, and its program runs on NumPy.
"""

from __future__ import annotations

import jax.numpy as jnp
import jax.scipy.special

from butfor.backend import Backend


class JaxBackend(Backend):
    """Builds one compiled program. Use it inside `jax.enable_x64`."""

    xp = jnp
    compiled = True
    special = jax.scipy.special


JAX = JaxBackend()

"""Compiles a short program that loops over small arrays, for the CPU as one kernel.

Before JAX 0.12, XLA dispatches each operation of all but the smallest loops by itself, which costs tens of times their
arithmetic. Its threshold can be raised only for the whole process, so the call is marked here as XLA would mark it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.flatten_util import ravel_pytree

from butfor.utils.backend import Array
from butfor.utils.backend.jit import Compiled

_IS_USED = jax.__version_info__ < (0, 11)  # all that Python 3.11 gets. In 0.11 a kernel cannot hold a scatter
_MOST_CELLS = 1 << 16  # of any array. With more, dispatch does not count and XLA's tuned kernels do
_MOST_EQUATIONS = 3000  # the time and memory to optimise one function grow far faster than its length
_LOOPS = {"scan", "while"}
# XLA calls its runtime for these, as it does for all of `jax.lax.linalg`, and a kernel cannot.
_IN_THE_RUNTIME = ("sort", "top_k", "approx_top_k", "fft", "conv_general_dilated", "rng_", "select_and_", "ragged_")
_OF_LAX = [one.name for one in vars(jax.lax).values() if isinstance(one, Primitive)]
_PLAIN = {"add_any", "stop_gradient", *_LOOPS, *(name for name in _OF_LAX if not name.startswith(_IN_THE_RUNTIME))}
_OPTIONS = {
    "xla_cpu_use_fusion_emitters": False,  # which turns scatters into loops
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # a kernel cannot share out its work
    "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",  # without which a chain of six sums takes gigabytes to compile
}


def gains_as_one_kernel(jaxpr: Any) -> bool:
    equations = list(_equations(jaxpr)) if _IS_USED else []
    names = {equation.primitive.name for equation in equations}
    sizes = [math.prod(atom.aval.shape) for equation in equations for atom in (*equation.invars, *equation.outvars)]
    return bool(names & _LOOPS) and names <= _PLAIN and len(equations) <= _MOST_EQUATIONS and max(sizes) <= _MOST_CELLS


def _equations(jaxpr: Any) -> Iterator[Any]:
    """The loops, and the operations at any depth."""
    for equation in jaxpr.eqns:
        held = [one for value in equation.params.values() for one in (value if type(value) is tuple else [value])]
        inner = [one for one in held if hasattr(one, "eqns")]
        if not inner or equation.primitive.name in _LOOPS:
            yield equation
        for one in inner:
            yield from _equations(one)


def plain_loops(function: Callable[..., Any]) -> Compiled:
    """Of a function that gives floats, and is known to call nothing of XLA's runtime."""
    return one_kernel(function, {}) if _IS_USED else Compiled(function)


def one_kernel(function: Callable[..., Any], cpu_options: Mapping[str, Any]) -> Compiled:
    """Of a function that gives floats."""

    def run(*arguments: Any) -> Any:
        arrays, layout = jax.tree.flatten(arguments)
        unravel = []

        def kernel(given: list[Array]) -> Array:
            rest = iter(given)
            values = [next(rest) if like.size else jnp.zeros(like.shape, like.dtype) for like in arrays]
            # XLA aborts on a kernel that does not use one of its arguments.
            used = [one.ravel()[0].astype(float) for one in given]
            flat, undo = ravel_pytree((function(*jax.tree.unflatten(layout, values)), used))
            unravel.append(undo)
            return flat

        flat = jax.jit(kernel)([array for array in arrays if array.size])
        return unravel[0](set_xla_metadata(flat, xla_cpu_small_call="true", inlineable="false"))[0]

    return Compiled(run, {**cpu_options, **_OPTIONS})

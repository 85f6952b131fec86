"""The JAX backend. Importing this module imports JAX.

Compiled programs never call back into Python: concurrent callbacks can fill XLA's threads and wait on each other for
ever. An operation that needs Python says so in `calls_python`, and runs on NumPy.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax.sharding import PartitionSpec

from butfor.utils.backend import Array, Backend
from butfor.utils.backend.devices import AXIS, Devices, Resident, host, mesh, placed
from butfor.utils.workers import aside

_ON_A_CPU = {
    # Those fusions add in an order that depends on the number of cores, and hold gigabytes when calls run at once.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_multi_thread_eigen": False,  # the calls already use every core
}
# For programs that use `Backend.once`. On a CPU, XLA would drop its barriers before it decides what to fuse.
KEEP_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}


class JaxBackend(Backend):
    """Builds one compiled program. Use it in a `Compiled` function."""

    xp = jnp
    compiled = True
    special = jax.scipy.special

    def __init__(self, differentiable: bool) -> None:
        self.differentiable = differentiable

    def once(self, array: Array) -> Array:
        return jax.lax.optimization_barrier(array)


JAX, FORWARD = JaxBackend(differentiable=True), JaxBackend(differentiable=False)


class Compiled:
    """`jax.jit` in 64 bits, from NumPy arrays and `Resident`s to NumPy arrays, on the host or on given devices.

    Several devices each take an equal part of every argument that has an axis in `in_axes`, and never communicate.
    Their results are joined along `out_axis`. `cpu_options` go to XLA only when it compiles for a CPU.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        cpu_options: Mapping[str, Any] | None = None,
        in_axes: Sequence[int | None] = (),
        out_axis: int = 0,
    ) -> None:
        self._function, self._cpu_options = function, tuple({**_ON_A_CPU, **(cpu_options or {})}.items())
        self._in_axes, self._out_axis = in_axes, out_axis
        self._jitted: dict[Devices, Any] = {}
        self._ready: set[Hashable] = set()
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any, devices: Devices = ()) -> Any:
        devices = devices or host()
        form = devices, *map(_form, arguments)
        if form in self._ready:
            return self._run(arguments, devices)
        return aside(self._run_first, form, arguments, devices)

    def _run_first(self, form: Hashable, arguments: Sequence[Any], devices: Devices) -> Any:
        """Threads that come meanwhile wait for this compilation, and do not each make their own."""
        with self._lock:
            if devices not in self._jitted:
                self._jitted[devices] = self._jit(devices)
            if form not in self._ready:
                result = self._run(arguments, devices)
                self._ready.add(form)
                return result
        return self._run(arguments, devices)

    def _run(self, arguments: Sequence[Any], devices: Devices) -> Any:
        with placed(devices):
            result = self._jitted[devices](*[a.on(devices) if type(a) is Resident else a for a in arguments])
        return jax.tree.map(np.asarray, result)

    def _jit(self, devices: Devices) -> Any:
        function = self._function
        if len(devices) > 1:
            inward, outward = tuple(map(_split_along, self._in_axes)), _split_along(self._out_axis)
            function = jax.shard_map(function, mesh=mesh(devices), in_specs=inward, out_specs=outward, check_vma=False)
        options = _accepted(self._cpu_options) if devices[0].platform == "cpu" else None
        return jax.jit(function, compiler_options=options or None)


def _form(argument: Any) -> Hashable:
    if type(argument) is Resident:
        return argument.shapes
    return tuple(map(_form, argument)) if isinstance(argument, list | tuple) else np.shape(argument)


def _split_along(axis: int | None) -> PartitionSpec:
    return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, AXIS)


@functools.cache
def _accepted(options: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    """Those that this version of XLA knows. It refuses any other, and has no list of them, so they are tried."""
    with placed():
        trial = jax.jit(lambda value: value).lower(0.0)

    def compiles(chosen: dict[str, Any]) -> bool:
        try:
            trial.compile(chosen)
        except jax.errors.JaxRuntimeError:
            return False
        return True

    if compiles(dict(options)):
        return dict(options)
    return {name: value for name, value in options if compiles({name: value})}

"""Which of JAX's devices a job runs on. Importing this module imports JAX, and starts no backend.

JAX reserves a GPU's memory when it first puts an array there. So all that butfor does in JAX is done under `placed`,
which means the host unless a large job names other devices.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Devices: TypeAlias = tuple[Any, ...]
AXIS = "devices"
_SHARE = 16  # of the memory for one call: several are under way at once, and their sizes are estimates
_MOST_CELLS, _CELLS_IF_UNKNOWN = 1 << 28, 1 << 22  # 2 GB, and 32 MB where a device does not report its memory


@functools.cache
def host() -> Devices:
    try:
        return (jax.local_devices(backend="cpu")[0],)
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        return (jax.local_devices()[0],)


def for_large_jobs() -> Devices:
    """All of JAX's local devices, or the one that the user has made its default."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if chosen is None or isinstance(chosen, str):
        return _Chosen(jax.local_devices(backend=chosen))
    return _Chosen([chosen])


class _Chosen(tuple[Any, ...]):
    """On another machine these stand for as many of its own devices as it has."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _at_most, (len(self),)


def _at_most(count: int) -> Devices:
    return _Chosen(for_large_jobs()[:count])


def is_wide(devices: Devices) -> bool:
    """Whether they want few large calls, where a CPU wants many that fit its caches."""
    return len(devices) > 1 or devices[0].platform != "cpu"


def room(devices: Devices) -> int:
    """How many numbers one call may hold on each device. It is a power of two, so that few shapes are compiled."""
    reports = [device.memory_stats() or {} for device in devices]
    if not all("bytes_limit" in report for report in reports):
        return _CELLS_IF_UNKNOWN
    # What is in use is left out of account: it varies from run to run, and answers must not.
    cells = min(report["bytes_limit"] for report in reports) // (8 * _SHARE)
    return min(1 << max(cells, 1).bit_length() - 1, _MOST_CELLS)


@contextlib.contextmanager
def placed(devices: Devices = ()) -> Iterator[None]:
    """In 64 bits, on the first of these devices or else on the host. Both settings are the calling thread's alone."""
    with jax.enable_x64(True), jax.default_device((devices or host())[0]):
        yield


def on_host() -> contextlib.AbstractContextManager[Any]:
    """The host at the caller's own precision, for code that may be inside the user's `jit`."""
    return jax.default_device(host()[0])


def mesh(devices: Devices) -> Mesh:
    return Mesh(np.array(devices), (AXIS,))


class Resident:
    """Arrays that many calls read. They are copied once to the devices that need them."""

    def __init__(self, arrays: Any) -> None:
        self.arrays = arrays
        self.shapes = tuple((np.shape(array), array.dtype) for array in jax.tree.leaves(arrays))
        self._copies: dict[Devices, Any] = {}

    def on(self, devices: Devices) -> Any:
        if devices not in self._copies:
            with placed(devices):
                replicated = NamedSharding(mesh(devices), PartitionSpec()) if len(devices) > 1 else None
                self._copies[devices] = jax.device_put(self.arrays, replicated)
        return self._copies[devices]

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, (self.arrays,)

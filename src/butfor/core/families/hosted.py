"""Families whose CDF runs on NumPy only. The quantile is tabulated for arguments that recur in a batch."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from butfor.core.families.family import Family
from butfor.utils.backend import Array, Backend

Table = Callable[[Array], Array]  # from noise to quantiles, with NaN where it has no answer

TABLE_REACH = 6.0  # tables cover the noise within this distance of zero
_WORTH_A_TABLE = 1024  # elements that share their arguments
_PROBES = 512  # elements sampled to find shared arguments, which spares sorting them all


@dataclass(frozen=True)
class HostedFamily(Family):
    """The abstract methods that take no backend get flat NumPy arrays of one length, with valid arguments."""

    calls_python = True

    @abstractmethod
    def valid(self, *arguments: Array) -> Array:
        """Where the arguments describe a distribution, on either backend."""

    @abstractmethod
    def exact_quantile(self, z: Array, *arguments: Array) -> Array: ...

    @abstractmethod
    def exact_noise(self, x: Array, *arguments: Array) -> Array: ...

    @abstractmethod
    def tabulate(self, *arguments: float) -> Table | None:
        """A fast quantile for one distribution, if there is one."""

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        return self._host_quantile(z, *arguments)

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return self._where_valid(self.exact_noise, x, *arguments)

    def _where_valid(self, function: Callable[..., Array], *arrays: Array) -> Array:
        first, *arguments = np.broadcast_arrays(*(np.asarray(array, np.float64) for array in arrays))
        valid = self.valid(*arguments) & ~np.isnan(first)
        result = np.full(first.shape, np.nan)
        if valid.any():
            result[valid] = function(first[valid], *(argument[valid] for argument in arguments))
        return result

    def _host_quantile(self, *arrays: Array) -> Array:
        shape = np.broadcast_shapes(*map(np.shape, arrays))
        z, *arguments = (np.broadcast_to(np.asarray(array, np.float64), shape).reshape(-1) for array in arrays)
        x = np.full(z.size, np.nan)
        varying = [index for index, array in enumerate(arrays[1:]) if np.size(array) > 1]
        for row in _common_rows(arguments, bool(varying)):
            if table := _table(self, row):
                matches = [arguments[index] == row[index] for index in varying]
                members = np.flatnonzero(np.all(matches, axis=0)) if matches else slice(None)
                x[members] = table(z[members])
        rest = np.flatnonzero(np.isnan(x))
        if rest.size:
            x[rest] = self._where_valid(self.exact_quantile, z[rest], *(argument[rest] for argument in arguments))
        return x.reshape(shape)


def _common_rows(arguments: list[Array], varying: bool) -> list[tuple[float, ...]]:
    """The combinations of arguments that look frequent enough to repay a table."""
    size = arguments[0].size
    if size < _WORTH_A_TABLE:
        return []
    if not varying:
        return [tuple(float(argument[0]) for argument in arguments)]
    # Golden-ratio steps do not fall in with the period of a broadcast argument.
    probes = (np.arange(_PROBES) * 0.6180339887498949 % 1 * size).astype(np.intp)
    counts = Counter(zip(*(argument[probes].tolist() for argument in arguments), strict=True))
    return [row for row, count in counts.items() if count >= max(3, _PROBES * _WORTH_A_TABLE / size)]


@lru_cache(maxsize=256)
def _table(family: HostedFamily, row: tuple[float, ...]) -> Table | None:
    return family.tabulate(*row) if family.valid(*np.array(row)) else None


def repeated(arguments: tuple[float, ...], size: int) -> list[Array]:
    return [np.full(size, argument) for argument in arguments]


def locate(z: Array, cells: int) -> tuple[Array, Array]:
    """The cell of an even grid over the tables' reach, counted from 1, and the position in it, from 0 to 1.

    Noise out of reach, and NaN, land in the cells 0 and `cells + 1`.
    """
    position = np.fmin(np.fmax(z * (cells / (2 * TABLE_REACH)) + (cells / 2 + 1), 0), cells + 1)
    cell = position.astype(np.intp)
    return cell, position - cell

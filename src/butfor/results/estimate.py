"""A number, or an array of numbers, with its Monte Carlo error."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from butfor.results.display import GAP, MOST_ROWS, Printable, Sheet, abridged, measured, provenance
from butfor.results.labels import element_name, plain
from butfor.utils.errors import ButforError

if TYPE_CHECKING:
    from os import PathLike

    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure


def _on_value(operation: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Estimate, other: Any) -> Any:
        other = other.value if isinstance(other, Estimate) else other
        return operation(other, self.value) if reflected else operation(self.value, other)

    return method


def _on_draws(operation: Callable[[Any, Any], Any], sign: str) -> Callable[[Any, Any], Any]:
    def method(self: Estimate, other: Any) -> Any:
        paired = self._paired(other, operation, sign)
        return _on_value(operation)(self, other) if paired is None else paired

    return method


class _NoSuchAttributeError(ButforError, AttributeError):
    """A refusal that `hasattr` and `inspect` take for a no."""


class Estimate(Printable):
    """A mean or a probability, with its Monte Carlo error.

    It stands in for its value in comparisons and arithmetic. The results are plain numbers: two answers may share
    their random numbers, so their errors cannot be combined afterwards. Two parts of one fitted answer are the
    exception: `effect["old"] - effect["young"]` has an interval, from their paired draws.

    Attributes
    ----------
    value : float or array
        An array for an array quantity, or for the rows of `units`.
    stderr : float or array
        The Monte Carlo standard error. It is not the spread of a posterior, which `interval` gives.
    sd : float or array
        For a fitted model, the posterior's standard deviation: the statistical error.
    draws : array
        For a fitted model, the value under each draw of the parameters, which lie along a first axis.
    method, exact, samples
        How it was found ("exact", "sample" or "smc"), whether that is "exact", and from how many samples.
    name : str
        What was asked.
    notes : tuple of str
        The sentences that are printed under it.
    times : array or None
        For a path, or an array that runs along one, the time of each entry.

    Examples
    --------
    >>> chance = bf.from_tables({"rain": {"yes": 0.25, "no": 0.75}}).prob({"rain": "yes"})
    >>> chance.value, chance.stderr, chance.exact, 1 - chance
    (0.25, 0.0, True, 0.75)
    """

    __slots__ = ("method", "name", "notes", "samples", "stderr", "times", "value")

    def __init__(
        self, value: Any, stderr: Any, *, method: str, name: str = "", samples: int = 0, notes: Iterable[str] = ()
    ) -> None:
        self.value: Any
        self.stderr: Any
        if isinstance(value, float) or np.ndim(value) == 0:
            self.value, self.stderr = float(value), float(stderr)
        else:
            self.value = np.asarray(value, dtype=float)
            self.stderr = np.full(self.value.shape, stderr, dtype=float)
        self.method = method
        self.name = name
        self.samples = int(samples)
        self.notes = tuple(notes)
        self.times: np.ndarray | None = None

    @property
    def exact(self) -> bool:
        return self.method == "exact"

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.value)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The central interval that a fitted model's posterior gives this mean, as (low, high)."""
        raise self._no_posterior("interval")

    @property
    def sd(self) -> Any:
        raise self._no_posterior("`sd`")

    @property
    def draws(self) -> np.ndarray:
        raise self._no_posterior("`draws`")

    def _no_posterior(self, what: str) -> ButforError:
        return (ButforError if what == "interval" else _NoSuchAttributeError)(
            f"{self.name or 'This estimate'} has no posterior behind it, so it has no {what}.",
            "Ask a model from `fit`. `.stderr` is the Monte Carlo error, and `draw` gives the unit's own spread.",
        )

    def _paired(self, other: Any, operation: Callable[[Any, Any], Any], sign: str) -> Estimate | None:
        """The result of arithmetic with another estimate, if their draws are paired."""
        return None

    def average(self) -> Estimate:
        """The mean over the rows of `units`."""
        raise ButforError(f"{self.name or 'This estimate'} has no rows to average over.", "Use it as it is.")

    def __float__(self) -> float:
        if self.shape:
            raise ButforError(
                f"{self.name or 'This estimate'} is an array of shape {self.shape}, not one number.",
                "Use .value for the array, or ask about one element, as in mean(x[0]).",
            )
        return self.value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.value, dtype=dtype, copy=copy)

    def __round__(self, digits: int | None = None) -> Any:
        return np.round(self.value, digits or 0) if self.shape else round(self.value, digits)

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        if self.shape:
            return np.array2string(self.value, formatter={"float_kind": lambda number: format(number, spec)})
        return format(self.value, spec)

    def __bool__(self) -> bool:
        return bool(float(self))

    def __neg__(self) -> Any:
        return -self.value

    def __abs__(self) -> Any:
        return abs(self.value)

    __eq__, __ne__ = _on_value(operator.eq), _on_value(operator.ne)
    __lt__, __le__ = _on_value(operator.lt), _on_value(operator.le)
    __gt__, __ge__ = _on_value(operator.gt), _on_value(operator.ge)
    __add__, __radd__ = _on_draws(operator.add, "+"), _on_value(operator.add, reflected=True)
    __sub__, __rsub__ = _on_draws(operator.sub, "-"), _on_value(operator.sub, reflected=True)
    __mul__, __rmul__ = _on_draws(operator.mul, "*"), _on_value(operator.mul, reflected=True)
    __truediv__, __rtruediv__ = _on_draws(operator.truediv, "/"), _on_value(operator.truediv, reflected=True)
    __pow__, __rpow__ = _on_value(operator.pow), _on_value(operator.pow, reflected=True)

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts, with None for NaN."""
        return {
            "kind": "estimate",
            "name": self.name,
            "value": plain(self.value),
            "stderr": plain(self.stderr),
            **how_answered(self),
        }

    def to_pandas(self) -> pd.DataFrame:
        """The columns `value` and `stderr`, with one row per element."""
        import pandas as pd

        if len(self.shape) > 1:
            index = pd.MultiIndex.from_product([range(length) for length in self.shape])
        else:
            index = pd.RangeIndex(self.shape[0]) if self.shape else pd.Index([self.name])
        return pd.DataFrame({"value": np.ravel(self.value), "stderr": np.ravel(self.stderr)}, index=index)

    def to_xarray(self) -> xr.DataArray:
        """The value, with its error as the coordinate `stderr`."""
        import xarray as xr

        dims = [f"dim_{axis}" for axis in range(len(self.shape))]
        return xr.DataArray(
            self.value, {"stderr": (dims, self.stderr)}, dims, name=self.name or None, attrs={"method": self.method}
        )

    def plot(self, *, reference: Any = None, path: str | PathLike[str] | None = None) -> Figure:
        """Draw the value with two standard errors either side, and a line at each `reference`. `path` saves it.

        A path is drawn over its times.
        """
        from butfor.results.plots.estimate_plot import plot_estimate
        from butfor.results.plots.reference_lines import References

        return plot_estimate(self, References(reference)).noting(self.notes).saved(path)

    def _sheet(self) -> Sheet:
        how = provenance(self.method, self.samples)
        if not self.shape:
            number = measured(self.value, self.stderr)
            return Sheet(f"{self.name} = {number}" if self.name else number, how, notes=self.notes)
        grid = [["element", "value"]]
        for at in abridged(self.value.size, MOST_ROWS):
            if at is None:
                grid.append([GAP, GAP])
            else:
                index = [int(part) for part in np.unravel_index(at, self.shape)]
                grid.append([element_name("", index), measured(self.value.item(at), self.stderr.item(at))])
        return Sheet(f"{self.name or 'Estimate'}, shape {self.shape}", how, grid, notes=self.notes)


def require_level(level: float) -> None:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ButforError(f"An interval cannot have the level {level!r}.", "Give a probability, such as 0.95.")


def measurement(estimate: Estimate) -> dict[str, float]:
    return {"value": estimate.value, "stderr": estimate.stderr}


def how_answered(answer: Any) -> dict[str, Any]:
    """The entries with which an answer's plain data end."""
    return {"exact": answer.exact, "method": answer.method, "samples": answer.samples, "notes": list(answer.notes)}

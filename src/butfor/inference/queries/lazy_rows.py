"""An answer for each row of a Dask frame, which is not computed until it is asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from butfor.inference.posing.partitions import Partitioned, each_partition, with_rows
from butfor.inference.posing.query import Query
from butfor.results.indexed import Indexed
from butfor.results.labels import distinct, spell
from butfor.results.rowwise import RowDraws
from butfor.utils.errors import ButforError

if TYPE_CHECKING:
    import pandas as pd


class LazyRows:
    """`to_dask()` is the answer as a Dask frame, `compute()` collects that, and `average()` reduces it in place."""

    def __init__(self, query: Query, ask: Callable[[Query], Any]) -> None:
        assert isinstance(query.units, Partitioned)
        self._query, self._units, self._ask = query, query.units, ask
        self._example = ask(with_rows(query, query.units.example))  # a faulty question fails on its own line
        self.name: str = getattr(self._example, "name", "draws")

    def to_dask(self, interval: float | None = None) -> Any:
        """The columns of the answer's `to_pandas`, under the frame's own index. Further index levels are columns."""
        import dask.dataframe

        if interval is not None and not isinstance(self._example, Indexed):
            raise ButforError("Only a mean, a probability or an effect has columns for its interval.", "Leave it out.")
        empty, frame = _as_frame(self._example, interval).iloc[:0], self._units.frame
        parts = each_partition(self._query, functools.partial(_framed, self._ask, interval, list(empty)), empty)
        divisions = frame.divisions if frame.known_divisions else None
        return dask.dataframe.from_delayed(parts, meta=empty, divisions=divisions, verify_meta=False)

    def compute(self, interval: float | None = None) -> pd.DataFrame:
        """All of `to_dask` in this process."""
        return self.to_dask(interval).compute(scheduler=self._units.client)

    to_pandas = compute

    def average(self) -> Any:
        """The mean over all rows, with its error. Only sums leave the workers."""
        if isinstance(self._example, RowDraws):
            raise ButforError("Draws have no `average`.", "Ask for a `mean`, or reduce the frame from `to_dask`.")
        found = self._ask(self._query)
        if isinstance(found, Indexed):
            found.name = f"average of {found.name}"
        return found

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._example, name):
            raise AttributeError(f"'LazyRows' object has no attribute {name!r}")
        raise ButforError(
            f"`{name}` needs the answer for every row, and those of a Dask frame have not been computed.",
            "Use `to_dask()`, `compute()` or `average()`.",
        )

    def __repr__(self) -> str:
        return f"{self.name}, for the rows of {self._units.frame.npartitions:,} partitions  (not yet computed)"


def _framed(ask: Callable[[Query], Any], interval: float | None, columns: list[str], query: Query) -> pd.DataFrame:
    frame = _as_frame(ask(query), interval)
    return frame.reindex(columns=columns) if "stderr" in columns else frame  # some partitions may have no interval


def _as_frame(answer: Any, interval: float | None) -> pd.DataFrame:
    """Dask wants an index of one level, and Parquet wants text for the names of columns."""
    frame = answer.to_pandas() if interval is None else answer.to_pandas(interval)
    names = [", ".join(map(spell, name if isinstance(name, tuple) else [name])) for name in frame.columns]
    frame = frame.set_axis(distinct(names), axis=1)
    if (levels := frame.index.nlevels) > 1:
        own = distinct(map(str, frame.index.names[1:]), reserved=list(frame.columns))
        frame = frame.reset_index(list(range(1, levels)), names=[frame.index.names[0], *own])
    return frame

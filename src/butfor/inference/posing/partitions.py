"""Rows that lie in the partitions of a Dask data frame. Each is bound and answered where it lies."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from butfor.core.data.columns import Rows
from butfor.core.scm import SCM
from butfor.inference.posing.column_binding import bind
from butfor.inference.posing.story import Units
from butfor.utils.errors import ButforError
from butfor.utils.workers import Parcel, current_client

if TYPE_CHECKING:
    from butfor.inference.posing.query import Query

Result = TypeVar("Result")
_MERGED_AT_ONCE = 16  # sums in one task, so that the tree of tasks is shallow


class Partitioned(Units):
    """`example` is the first row, which shows how the columns bind and what form an answer has."""

    frame: Any
    example: Rows

    def __init__(self, structure: SCM, frame: Any, allow_impossible: bool) -> None:
        client = current_client()
        for number in range(frame.npartitions):
            if len(first := frame.partitions[number].map_partitions(_first_row).compute(scheduler=client)):
                break
        example = bind(structure, first)
        notes = tuple(note for note in example.notes if any(repr(name) in note for name in example.unbound))
        used = [name for name in frame.columns if str(name) not in example.unbound]  # so that files are read in part
        example = replace(example, notes=notes)
        vars(self).update(frame=frame[used], example=example, allow_impossible=allow_impossible, _client=client)

    @property
    def rows(self) -> Rows:  # type: ignore[override]
        raise ButforError(
            "This question needs all the rows at once, and those of a Dask frame are never collected.",
            "Ask for a `mean`, a `prob`, an `effect`, a `draw`, or a `table` of variables with listed states; "
            "or pass `frame.compute()` to `units`.",
        )

    @property
    def client(self) -> Any:
        """The one in use, or else the one that was at `units`. With None, Dask picks its own scheduler."""
        earlier = vars(self).get("_client")
        return current_client() or (earlier if earlier and earlier.status == "running" else None)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_client": None}

    def __repr__(self) -> str:
        return f"units(a Dask frame of {', '.join(self.example.columns)})"

    __str__ = __repr__


def _first_row(frame: Any) -> Any:
    return frame.iloc[:1]


def with_rows(query: Query, rows: Rows) -> Query:
    """The query with these rows as its units."""
    story = [Units(rows, part.allow_impossible) if isinstance(part, Units) else part for part in query.story]
    return replace(query, story=tuple(story))


def each_partition(query: Query, ask: Callable[[Query], Result], if_empty: Result) -> list[Any]:
    """Dask's delayed answer for each partition. The model is one task of the graph, which they all read."""
    import dask

    units = query.units
    assert isinstance(units, Partitioned)
    posterior = query.posterior and replace(query.posterior, record=None, rows=None)
    template = replace(with_rows(query, units.example), posterior=posterior)
    parcel = Parcel.of(functools.partial(_answer, template, ask, if_empty))
    model = dask.delayed(parcel, name=f"butfor-model-{parcel.name}", traverse=False)
    call = dask.delayed(Parcel.__call__, name="butfor-rows")
    return [call(model, frame, number) for number, frame in enumerate(units.frame.to_delayed())]


def _answer(template: Query, ask: Callable[[Query], Result], if_empty: Result, frame: Any, number: int) -> Result:
    if not len(frame):
        return if_empty
    try:
        rows = bind(template.prior, frame)
        notes = (*template.batch.frame.notes, *rows.notes)
        return ask(with_rows(template, replace(rows, notes=notes, origin=number << 64)))
    except ButforError as error:  # labels can repeat from one partition to the next
        raise ButforError(f"In partition {number}: {error.problem}", error.remedy, error.place) from None


def reduced(query: Query, ask: Callable[[Query], Result], merge: Callable[[Result, Result], Result]) -> Any:
    """All partitions' answers merged in a fixed order, on the workers. None stands for an answer with no rows."""
    import dask

    assert isinstance(query.units, Partitioned)
    level = each_partition(query, ask, None)
    while len(level) > 1:
        groups = [level[at : at + _MERGED_AT_ONCE] for at in range(0, len(level), _MERGED_AT_ONCE)]
        level = [dask.delayed(_merged)(merge, group) for group in groups]
    return level[0].compute(scheduler=query.units.client)


def _merged(merge: Callable[[Result, Result], Result], found: Sequence[Result | None]) -> Result | None:
    present = [one for one in found if one is not None]
    return functools.reduce(merge, present) if present else None

"""What a benchmark is: one piece of work, the jobs that do it with each library, and its goals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Figure = Literal["first", "warm", "process", "memory"]
Job = Callable[..., None]  # takes a Clock and the row's arguments, in a process of its own


class Ratio(NamedTuple):
    """The best peer's figure is to be this many times butfor's."""

    figure: Figure
    least: float


class Limit(NamedTuple):
    """butfor's figure, in seconds or megabytes, is to stay under this."""

    figure: Figure
    most: float


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    job: Job
    arguments: tuple = ()
    peers: Mapping[str, Job] = field(default_factory=dict)  # a name in PEERS, and after a comma the way it is used
    goals: Sequence[Ratio | Limit] = ()
    prepare: Job | None = None  # writes the inputs into the folder where the jobs then run
    data: str | None = None  # a pattern for the file, in the folder of data, that the row needs
    tolerance: float | None = None  # how far the answers that two jobs record may be apart
    figure: Figure = "warm"  # what the column of ratios compares
    calls: int = 6  # the most, counting the first
    enough: float = 0.5  # seconds of warm calls, after which no more are made
    patience: float = 30  # seconds for butfor's process
    peer_patience: float = 30


class Average(NamedTuple):
    """A goal for the geometric mean of some rows' ratios."""

    name: str
    work: str
    rows: Sequence[str]
    goal: Ratio


class Suite(NamedTuple):
    title: str
    rows: Sequence[Row]
    averages: Sequence[Average] = ()


def sized(name: str, work: str, job: Job, small: Any, large: Any, **options: Any) -> list[Row]:
    """The same job on a small and on a large input. `work` is formatted with the size."""
    sizes = {"small": small, "large": large}
    return [Row(f"{name}.{word}", work.format(size), job, (size,), **options) for word, size in sizes.items()]

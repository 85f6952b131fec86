"""What `group=` does to a fit, and the search for groups among the unused columns when it is not given."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from butfor.graphs import Graph
from butfor.graphs.graph_writer import spelled
from butfor.io.tables.frames import Coded, Frame, cells
from butfor.learning.regression.design_effects import FEWEST_GROUPS, FEWEST_MIXED, Comparison, Partition
from butfor.learning.regression.groups import Groups, freedom_of
from butfor.learning.regression.kinds import TrainingSample
from butfor.utils.errors import ButforError, suggest

_FEW_VALUES = 4  # a cause with no more looks like a treatment
_MOST_COMPARISONS, _MOST_TIED = 8, 3  # of the effects that are guessed, as each costs a regression
_GLANCE = 2000  # cells; fractions that never repeat in so many are measurements
_NUMBER = re.compile(r"-?\d{1,15}(\.\d{1,15})?")
_INDEPENDENT = "If the rows are independent, give group=False (--no-group)."


class Grouping(NamedTuple):
    """`confounded` names the treatments that are compared within the groups."""

    groups: Groups | None = None
    confounded: Sequence[str] = ()
    notes: Sequence[str] = ()


def group_column(group: Any, frame: Frame) -> list[str]:
    """The column that the argument names, if any."""
    if group is None or group is False:
        return []
    if not isinstance(group, str):
        raise ButforError(f"group={group!r} is not the name of one column.", f"Name the groups' column. {_INDEPENDENT}")
    if (count := frame.spelt_as([group]).names.count(group)) != 1:
        problem = f"The data have {'several columns' if count else 'no column'} {group!r}, which `group` names."
        raise ButforError(problem, "Keep one of them." if count else suggest(group, frame.names, "columns"))
    return [group]


def with_group(graph: Graph, name: str, treatments: Sequence[str]) -> Graph:
    """The graph in which the groups' column causes these treatments and their effects. A root stays one."""
    reached = [one for one in graph.in_order({*treatments, *graph.descendants(treatments)}) if graph.parents(one)]
    return graph.replace(directed=list(dict.fromkeys([*graph.directed, *((name, one) for one in reached)])))


def grouping(
    graph: Graph, sample: TrainingSample, treatments: Sequence[str], frame: Frame, group: Any, unused: Sequence[str]
) -> Grouping:
    if group is False or (group is None and not unused):
        return Grouping()
    comparisons = list(_comparisons(graph, sample, treatments))
    return _found(graph, comparisons, frame, unused) if group is None else _named(graph, comparisons, frame, group)


def _named(graph: Graph, comparisons: list[tuple[Comparison, bool]], frame: Frame, name: str) -> Grouping:
    if name in graph.nodes and (graph.parents(name) or any(name == one.treatment for one, _ in comparisons)):
        raise ButforError(
            f"{name!r} makes the groups, so it cannot be a treatment or have causes in the graph.", "Name another."
        )
    partition = _partition(frame, name)
    if partition is None or partition.shared < FEWEST_GROUPS:
        raise ButforError(
            f"The column {name!r} does not part the rows into {FEWEST_GROUPS} or more groups of several rows.",
            "So few cannot show how groups vary. If each has several values of the treatment, draw it as a confounder.",
        )
    codes = partition.codes
    main = [one for one, is_main in comparisons if is_main]
    whole = [one for one in main or dict(comparisons) if one.is_constant(codes)]
    confounded = [] if whole else list(dict.fromkeys(one.treatment for one in main if one.is_treatment_alike(codes)))
    groups = _groups(partition, whole or main)
    if confounded:
        return Grouping(
            groups, confounded, [f"The groups of {name!r} differ in {confounded[0]!r}, so it is a confounder."]
        )
    return Grouping(groups, (), [f"Intervals allow for the {groups.count:,} groups of {name!r}."])


def _found(graph: Graph, comparisons: list[tuple[Comparison, bool]], frame: Frame, unused: Sequence[str]) -> Grouping:
    read = (_partition(frame, name, is_named=False) for name in unused if frame.names.count(name) == 1)
    whole, mixed = [], []
    for comparison, suspects in _suspects(graph, comparisons, filter(None, read)).items():
        for ratio, partition in comparison.clusters(suspects):
            if not comparison.is_constant(partition.codes):
                mixed.append((ratio, partition, comparison))
            elif _lone_value(partition, comparison) is None or partition.shared >= FEWEST_MIXED:
                whole.append((ratio, partition, comparison))
    if not whole and not mixed:
        return Grouping()
    widest = max(whole or mixed, key=lambda one: one[0])[1]
    ratio, partition, comparison = next(one for one in whole or mixed if one[1] is widest)  # the likeliest treatment
    name, treatment, outcome = partition.name, comparison.treatment, comparison.outcome
    if not whole:
        raise ButforError(
            f"Rows with the same {name!r}, a column that is not in the graph, are alike in both {treatment!r} and "
            f"{outcome!r} (design effect {ratio:.1f}). Taken as independent, they would give too narrow an interval, "
            "around an estimate that may be confounded.",
            f"If it was settled before {treatment!r}, give group={name!r} (--group {spelled(name)}), to compare rows "
            "within its groups. If it is an effect of the treatment, give group=False (--no-group).",
        )
    groups = _groups(partition, [comparison])
    note = (
        f"Rows with the same {name!r} have the same {treatment!r}, so intervals allow for its {groups.count:,} groups "
        f"(the design effect on {outcome!r} is {ratio:.1f}). {_INDEPENDENT}"
    )
    return Grouping(groups, (), [note])


def _suspects(
    graph: Graph, comparisons: list[tuple[Comparison, bool]], partitions: Iterator[Partition]
) -> dict[Comparison, list[Partition]]:
    """Only these are kept, since a wide table's partitions would fill the memory."""
    found: dict[Comparison, list[Partition]] = {one: [] for one, _ in comparisons}
    adjusted = {one for one, is_main in comparisons if is_main and graph.adjusts(one.treatment, one.outcome, one.given)}
    for partition in partitions:
        count = partition.shared
        for one in found if count >= FEWEST_GROUPS else ():
            is_possible = (one in adjusted and count >= FEWEST_MIXED) or one.is_constant(partition.codes)
            if is_possible and one.is_treatment_alike(partition.codes):
                found[one].append(partition)
    return found


def _comparisons(graph: Graph, sample: TrainingSample, named: Sequence[str]) -> Iterator[tuple[Comparison, bool]]:
    """The effects that may be asked for, each with whether its treatment was named or is one of a few likely ones."""

    def rank(name: str) -> tuple[bool, bool]:
        return bool(graph.parents(name)), len(sample.kinds[name].domain.states or range(99)) <= _FEW_VALUES

    pairs = [(one, outcome, True) for one in named for outcome in [*graph.in_order(graph.descendants(one))][::-1]]
    for outcome in () if named else (name for name in graph.nodes if not graph.children(name)):
        causes = sorted(graph.ancestors(outcome), key=rank, reverse=True)
        likeliest = [one for one in causes if rank(one) == rank(causes[0])]
        pairs += [(one, outcome, one in likeliest and len(likeliest) <= _MOST_TIED) for one in causes]
    for treatment, outcome, is_main in sorted(pairs, key=lambda pair: not pair[2])[:_MOST_COMPARISONS]:
        later = {treatment, *graph.descendants(treatment)}
        given = [name for name in graph.in_order(graph.ancestors(outcome)) if name not in later]
        if (comparison := Comparison(sample, treatment, outcome, given)).seen.any() and comparison.doses.any():
            yield comparison, is_main


def _groups(partition: Partition, comparisons: Sequence[Comparison]) -> Groups:
    name, codes = partition.name, partition.codes
    freedoms = [freedom_of(codes, np.ones(len(codes)))]
    for one in comparisons:
        if (row := _lone_value(partition, one)) is not None:
            raise ButforError(
                f"One value of {one.treatment!r}, that of {one.sample.rows.named(np.array([row]))}, occurs under only "
                f"one {name!r}. Its effect cannot be told from whatever else sets that group apart.",
                f"If that label only marks rows that are in no group, empty its cells. {_INDEPENDENT}",
            )
        freedoms.append(freedom_of(codes[one.rows], one.doses))
    return Groups(name, codes, min(freedoms))


def _lone_value(partition: Partition, comparison: Comparison) -> int | None:
    """A row of the only group that has some value of the treatment. A dose has its neighbours to compare."""
    values, kind = comparison.doses, comparison.sample.kinds[comparison.treatment]
    for value in np.unique(values) if kind.name in ("binary", "labelled") else ():
        if not np.ptp(partition.codes[rows := comparison.rows[values == value]]):
            return int(rows[0])
    return None


def _partition(frame: Frame, name: str, is_named: bool = True) -> Partition | None:
    """None if its cells are not single values or, unless it was named, are plainly measurements."""
    try:
        found = cells(frame.series(frame.names.index(name)))
    except (TypeError, ValueError, NotImplementedError):  # an unused column may hold anything
        return None
    if isinstance(found, Coded):
        is_blank = np.array([*(isinstance(item, str) and not item.strip() for item in found.items), True])
        numbers = np.where(is_blank[found.codes], np.nan, found.codes)
    else:
        numbers, head = found, found[:_GLANCE].astype(float)
        head = head[np.isfinite(head)]
        if found.ndim != 1 or (not is_named and (head % 1).any() and len(np.unique(head)) == len(head)):
            return None
    is_full, codes = np.isfinite(numbers), np.empty(len(numbers), int)
    values, codes[is_full] = np.unique(numbers[is_full], return_inverse=True)
    codes[~is_full] = len(values) + np.arange(np.count_nonzero(~is_full))
    if isinstance(found, Coded) and not found.ordered:
        written = _numbers_in([found.items[int(at)] for at in values]) if len(values) <= _GLANCE else None
        return Partition(name, codes, written, True) if len(values) else None
    return Partition(name, codes, values.astype(float), False) if len(values) else None


def _numbers_in(labels: list[Any]) -> np.ndarray | None:
    """The first in each, if they tell the labels apart as those of bands do."""
    found = [float(match[0]) for label in labels if (match := _NUMBER.search(str(label)))]
    return np.array(found) if len(set(found)) > 0.9 * len(found) and len(found) == len(labels) else None

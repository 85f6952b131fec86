"""What kind of variable each column holds."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from butfor.core.data.columns import Rows
from butfor.core.distributions.choice import finite_domain
from butfor.core.scm import SCM, Covariate, Domain, Variable, is_number
from butfor.core.terms.term import FLOAT, INT
from butfor.graphs.graph_writer import spelled
from butfor.inference.posing.column_binding import bind, number_of
from butfor.io.tables import sentinels
from butfor.io.tables.file_layout import TAGGED_MISSING, FileLayout, option
from butfor.io.tables.frames import Coded, Frame, cells, open_frame
from butfor.io.tables.strays import stray
from butfor.learning.regression.first_guesses import guessed
from butfor.utils.errors import ButforError, counted, listing, suggest
from butfor.utils.files import FileName
from butfor.utils.name_matching import respelled, tidy

_NUMERIC = ("continuous", "positive", "count")
KINDS = (*_NUMERIC, "binary", "ordered", "labelled")
_MOST_COMPARED = 300  # labels among which slips are sought, as every pair is compared
_LEAST_REPEATED = 0.1  # share of the rows whose label an earlier row has, below which it only names them
_MOST_LEVELS, _ROWS_PER_LEVEL = 10, 4  # of numbers that are taken as ordered
_TINY = 1e-70  # fourth powers of it and of its inverse are still finite
_LARGEST_COUNT = 10_000  # larger counts are as good as continuous
_LEAST_RATIO = 4  # of the largest to the smallest value, below which a logarithm is nearly a straight line


@dataclass(frozen=True)
class Kind:
    """One of `KINDS`, or "constant"."""

    name: str
    domain: Domain


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """The columns of a frame that are variables, each with its kind."""

    kinds: Mapping[str, Kind]
    rows: Rows

    def seen(self, name: str) -> np.ndarray:
        """For each row, whether its value is observed."""
        empty = self.rows.columns[name].empty
        return np.ones(self.rows.count, bool) if empty is None else ~empty

    def observed(self, name: str) -> np.ndarray:
        column = self.rows.columns[name]
        return column.values if column.empty is None else column.values[~column.empty]

    def filled(self, *names: str) -> dict[str, np.ndarray]:
        """Columns with first guesses for their missing values, which are enough for a pilot fit."""
        return {
            name: self.rows.columns[name].values if self.seen(name).all() else self._guessed[name] for name in names
        }

    @cached_property
    def _guessed(self) -> dict[str, np.ndarray]:
        return guessed(self.rows.columns, {name: kind.domain for name, kind in self.kinds.items()})

    def closeness(self, first: str, second: str) -> float:
        """Their absolute correlation in the rows that have both, rounded so that ties stay ties on every machine."""
        rows = self.seen(first) & self.seen(second)
        pair = [self.rows.columns[name].values[rows].astype(float) for name in (first, second)]
        if not rows.any() or not all(map(np.ptp, pair)):
            return 0.0
        return round(abs(float(np.corrcoef(pair)[0, 1])), 9)


def read_sample(data: Any, names: Sequence[str], kinds: Any = None, outcomes: Collection[str] = ()) -> TrainingSample:
    """The named columns. `kinds` overrides what some of them look like: a kind, or the ordered list of its labels.

    The `outcomes` cause nothing, so text in them that spells many numbers is no identifier.
    """
    asked = by_variable("kinds", kinds, names)
    frame = open_frame(data, _needed(names, kinds)).spelt_as(names)
    if frame.count < 2:
        raise ButforError("The data have fewer than two rows.", "Check any filter that made the frame.")
    expected = dict.fromkeys(outcomes, "continuous") | asked
    found = {name: _kind(name, *_distinct(frame, name, expected.get(name)), asked.get(name)) for name in names}
    # Read as sampled variables, which may have missing values.
    variables = [
        Variable(name, "sample", kind.domain, Covariate(name, (), kind.domain.dtype)()) for name, kind in found.items()
    ]
    return TrainingSample(found, bind(SCM("graph", variables), frame))


def read_columns(path: FileName, names: Sequence[str], kinds: Any, layout: FileLayout | None = None) -> Any:
    """The table in a file, in which only the named columns have to make sense."""
    from butfor.io.tables.table_reader import read

    return read(path, layout, _needed(names, kinds))


def _needed(names: Sequence[str], kinds: Any) -> dict[str, Any]:
    """What a file's reader is told of each column: its labels, or that it has none, or nothing."""
    asked = by_variable("kinds", kinds, names)
    listed = {name: kind for name, kind in asked.items() if isinstance(kind, list | tuple)}
    return {name: listed.get(name, () if asked.get(name) in _NUMERIC else None) for name in names}


def by_variable(argument: str, given: Any, names: Sequence[str]) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise ButforError(f"`{argument}` is not a mapping.", f'Write {argument}={{"name": ...}}.')
    spelt = respelled([str(name) for name in given or ()], names, plural=f"keys of `{argument}`")
    for name in spelt:
        if name not in names:
            raise ButforError(f"`{argument}` names {name!r}, which is no variable with a column.", suggest(name, names))
    return dict(zip(spelt, (given or {}).values(), strict=True))


def _distinct(frame: Frame, name: str, asked: Any) -> tuple[np.ndarray | list[Hashable], np.ndarray, bool | None]:
    """A column's values, how often each occurs, and whether they are ordered, if its type says."""
    if name not in frame.names:
        raise ButforError(f"The data have no column {name!r}.", suggest(name, frame.names, "columns"))
    if frame.names.count(name) > 1:
        raise ButforError(f"There are several columns called {name!r}.", "Keep one of them.")
    series = frame.series(frame.names.index(name))
    try:
        found = cells(series)
    except TypeError:  # lists cannot be hashed
        found = np.zeros((0, 0))
    if isinstance(found, Coded):
        if found.has_times and found.ordered is None:
            raise ButforError(f"The column {name!r} holds dates or times.", "Turn them into numbers, such as days.")
        return _distinct_items(name, found, asked)
    if found.ndim != 1:
        raise ButforError(f"The column {name!r} holds arrays.", "Give each element a column and a node of its own.")
    return *np.unique(found[np.isfinite(found)], return_counts=True), None


def _distinct_items(name: str, coded: Coded, asked: Any) -> tuple[np.ndarray | list[Hashable], np.ndarray, bool | None]:
    is_ordered = coded.ordered
    counts = np.bincount(coded.codes[coded.codes >= 0].astype(int), minlength=len(coded.items))
    kept = [
        at for at, item in enumerate(coded.items) if counts[at] and not (isinstance(item, str) and not item.strip())
    ]
    items, counts = [coded.items[at] for at in kept], counts[kept]
    parsed = [number_of(item) for item in items]
    words = [item for item, number in zip(items, parsed, strict=True) if number is None]
    if all(map(is_number, items)) or (not words and is_ordered is None and _is_measured(items, parsed, asked)):
        is_whole = all(isinstance(item, numbers.Integral) for item in items)
        values = np.array(items if is_whole else parsed, None if is_whole else float)
        distinct, places = np.unique(values[np.isfinite(values)], return_inverse=True)
        return distinct, np.bincount(places, counts[np.isfinite(values)]).astype(int), is_ordered
    if (
        words
        and is_ordered is None
        and asked != "labelled"
        and len(items) - len(words) > max(2 * _MOST_LEVELS, 4 * len(words))
    ):
        raise ButforError(
            f"The column {name!r} holds numbers, and also {listing(words, 3)}.",
            f"Leave those cells empty if they are missing. If all are labels, give {_asking(name, 'labelled')}.",
        )
    # Texts that look the same are one label, under its commonest spelling.
    usual: dict[Hashable, int] = {}
    for at in np.argsort(-counts, kind="stable").tolist():
        if (first := usual.setdefault(tidy(item) if isinstance(item := items[at], str) else item, at)) != at:
            counts[first] += counts[at]
    order = sorted(usual.values(), key=None if is_ordered else lambda at: str(items[at]))
    return [items[at] for at in order], counts[order], is_ordered


def _is_measured(items: Sequence[Hashable], parsed: Sequence[Any], asked: Any) -> bool:
    """Whether cells that spell numbers are no labels. Text is labels, as "1001" is, unless many have fractions."""
    if len(items) <= _MOST_LEVELS or asked == "labelled":
        return False
    return asked is not None or any(
        n % 1 > 0 or not isinstance(item, str) for item, n in zip(items, parsed, strict=True)
    )


def if_measured(name: str, labels: Sequence[Hashable]) -> str:
    """A further remedy, for labels that are text and spell numbers."""
    if not all(isinstance(label, str) and number_of(label) is not None for label in labels):
        return ""
    return f" If its text is a measurement, give {_asking(name, 'continuous')}."


def _asking(name: str, kind: str) -> str:
    return f"kinds={{{name!r}: {kind!r}}} (--kind {f'{name}={kind}'!r} on the command line)"


def _kind(name: str, values: Any, counts: np.ndarray, is_ordered: bool | None, asked: Any) -> Kind:
    if not len(values):
        raise ButforError(f"The column {name!r} is empty in every row.", f"Fill it, or mark {name!r} as latent.")
    if isinstance(values, np.ndarray) and not _TINY < (np.abs(values.astype(float)).max() or 1) < 1 / _TINY:
        raise ButforError(f"The column {name!r} has numbers too large or too small to square.", "Change its unit.")
    if isinstance(asked, list | tuple):
        return _listed(name, asked)
    if asked is not None and asked not in KINDS:
        raise ButforError(f"{asked!r}, given for {name!r}, is not a kind.", suggest(asked, KINDS, "kinds"))
    if asked and (problem := _objection(asked, values, is_ordered)):
        raise ButforError(f"The column {name!r} cannot be {asked}: {problem}.", _REMEDIES.get(asked, _ANOTHER))
    kind = asked or _guess(values, counts, is_ordered)
    if len(values) == 1:
        kind = "constant"
    if not asked and (doubt := _doubt(name, values, counts, is_ordered)):
        raise ButforError(doubt.problem, f"{doubt.remedy} If it is meant, give {_asking(name, kind)}.")
    if kind in _NUMERIC:
        return Kind(kind, Domain((), INT if kind == "count" else FLOAT))
    if len(values) > max(_MOST_COMPARED if asked else 2 * _MOST_LEVELS, (1 - _LEAST_REPEATED) * counts.sum()):
        raise ButforError(
            f"The column {name!r} has {len(values):,} different labels in {counts.sum():,} rows, like an identifier.",
            "Too few rows share a label to be compared. If it only names the rows, leave it out of the graph. If it "
            f"stands for causes that were not measured, mark it there as latent: {spelled(name)} [hidden]."
            + if_measured(name, values),
        )
    if isinstance(values, np.ndarray):
        is_whole = np.abs(values.astype(float)).max() < 2**53 and (values == np.rint(values.astype(float))).all()
        values = values.astype(int).tolist() if is_whole else values.tolist()
    return Kind(kind, replace(finite_domain(values, ()), ordered=kind != "labelled"))


def _doubt(name: str, values: Any, counts: np.ndarray, is_ordered: bool | None) -> ButforError | None:
    """An error, if some value looks like a code for a missing value or like a mistyped label."""
    if isinstance(values, np.ndarray):
        return sentinels.doubt(name, values, counts) if is_ordered is None else None
    texts = {label: int(count) for label, count in zip(values, counts, strict=True) if isinstance(label, str)}
    if not 1 < len(values) <= _MOST_COMPARED:
        return None
    tagged = [text for text in texts if text.startswith(".") and number_of(text) is None]
    if tagged and all(text.lower() in (".", *TAGGED_MISSING) for text in tagged):
        problem = f"The column {name!r} has {listing(tagged, 3)}, as Stata and SAS write a missing value."
        return ButforError(problem, f"Empty those cells, or read the file with {option('missing', tagged[0])}.")
    if pair := stray(texts):
        rare, usual = (f"{text!r} in {counted(texts[text], 'row')}" for text in pair)
        problem = f"The column {name!r} has {rare} and {usual}, which look like one label typed in two ways."
        return ButforError(problem, "Spell them alike.")
    return None


_ANOTHER = "Choose another kind, or leave it out of `kinds`."
_REMEDIES = {"ordered": 'List its labels from lowest to highest: kinds={"size": ["small", "medium", "large"]}.'}


def _listed(name: str, labels: Sequence[Any]) -> Kind:
    if not all(isinstance(label, Hashable) for label in labels) or not 2 <= len(set(labels)) == len(labels):
        raise ButforError(f"The labels given for {name!r} are not two or more different ones.", _REMEDIES["ordered"])
    domain = replace(finite_domain(labels, ()), ordered=True)
    if domain.states != tuple(labels):
        raise ButforError(f"The numbers given for {name!r} do not increase.", "List them from lowest to highest.")
    return Kind("binary" if len(labels) == 2 else "ordered", domain)


def _objection(kind: str, values: Any, is_ordered: bool | None) -> str:
    if kind in ("binary", "labelled"):
        return f"it has {len(values):,} different values" if kind == "binary" and len(values) > 2 else ""
    if not isinstance(values, np.ndarray):
        if kind == "ordered":
            return "" if is_ordered else "the order of its labels is not known"
        words = [value for value in values if number_of(value) is None]
        if words:
            return f"it has {words[0]!r}, which is not a number"
        values = np.sort([number_of(value) or 0.0 for value in values])
    if kind in ("positive", "count") and values[0] < 0:
        return f"it has {values[0].item()!r}"
    return "it has fractions" if kind == "count" and (values % 1).any() else ""


def _guess(values: Any, counts: np.ndarray, is_ordered: bool | None) -> str:
    if len(values) <= 2:
        return "binary"
    if is_ordered is not None or not isinstance(values, np.ndarray):
        return "ordered" if is_ordered else "labelled"
    values, shares = values.astype(float), counts / counts.sum()
    mean = shares @ values
    variance, skew = shares @ (values - mean) ** 2, shares @ (values - mean) ** 3
    # Ages and scores are whole numbers too. A count starts near zero, and thins out into a tail.
    is_count = not (values % 1).any() and 0 <= values[0] <= 1 and values[-1] <= _LARGEST_COUNT and values[1] <= 3
    is_count = is_count and (values[0] == 0 or shares[0] > 0.1)
    is_count = is_count and variance > 0.7 * mean and skew > 0.2 * variance**1.5 and shares[-1] < 0.03
    if len(values) <= min(_MOST_LEVELS, counts.sum() / _ROWS_PER_LEVEL):
        return "count" if is_count and len(values) > 4 and values[0] == 0 else "ordered"
    if is_count:
        return "count"
    if values[0] == 0:
        return "positive" if counts[0] >= max(3, 3 * counts[1:6].max()) else "continuous"
    return "positive" if 0 < _LEAST_RATIO * values[0] < values[-1] else "continuous"

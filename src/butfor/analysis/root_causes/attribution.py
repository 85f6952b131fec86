"""The answer: each variable's share in how far an outcome is from its usual value."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from butfor.results.display import GAP, MOST_ROWS, Printable, Sheet, abridged, measured, provenance
from butfor.results.estimate import how_answered
from butfor.results.indexed import Dimension, Indexed, span
from butfor.results.labels import plain
from butfor.results.spread import USUAL_LEVEL
from butfor.utils.errors import ButforError, counted, suggest

if TYPE_CHECKING:
    from os import PathLike

    import pandas as pd
    from matplotlib.figure import Figure

_MOST_SHOWN = 15  # shares that can be taken in at a glance; the rest are summed in one line
_ACTUAL, _USUAL, _TOTAL = -3, -2, -1


class Attribution(Printable):
    """The root causes of an outcome. `answer["x"]` is the Shapley value of the exogenous noise of x.

    Under `units` each estimate has an axis for the rows, and `row(label)` is one row's own answer.

    Attributes
    ----------
    names : tuple of str
        The variables that have a share, causes first.
    total : Estimate
        `actual - usual`, which the shares add up to.
    method, exact, samples, notes
        As for `Estimate`.

    Examples
    --------
    >>> @bf.model
    ... def line():
    ...     x = bf.sample("x", bf.Normal(0, 1))
    ...     bf.sample("y", bf.Normal(2 * x, 1))
    >>> why = line.attribute("y", {"x": 3, "y": 7})
    >>> why.ranking, round(why.total)
    (('x', 'y'), 7)
    """

    def __init__(
        self,
        outcome: str,
        names: tuple[str, ...],
        numbers: Indexed,
        one: Callable[[int], Attribution] | None = None,
        slow_intervals: bool = False,
    ) -> None:
        """The last axis of `numbers` has a share for each name, then the actual value, the usual one and the total."""
        self.outcome, self.names, self._numbers, self._one = outcome, names, numbers, one
        self._slow_intervals = slow_intervals
        self.method, self.exact = numbers.method, numbers.exact
        self.samples, self.notes = numbers.samples, numbers.notes

    def __reduce__(self) -> Any:
        return Attribution, (self.outcome, self.names, self._numbers)

    def _part(self, at: int | slice, name: str, numbers: Indexed | None = None) -> Indexed:
        whole = self._numbers if numbers is None else numbers

        found = Indexed(
            whole.value[..., at],
            whole.stderr[..., at],
            [*whole.axes, *[Dimension("variable", self.names)] * isinstance(at, slice)],
            spread=(lambda statistic, rows: whole._over_draws(statistic, rows)[..., at])
            if whole.has_posterior
            else None,
            average=(lambda: self._part(at, f"average {name}", self.average()._numbers)) if whole.has_rows else None,
            name=name,
            method=self.method,
            samples=self.samples,
            notes=self.notes,
        )
        found._origin = whole._origin
        return found

    @property
    def shares(self) -> Indexed:
        """All the shares, along a last axis that has the order of `names`: causes first."""
        return self._part(slice(len(self.names)), f"shares in {self.outcome}")

    @property
    def actual(self) -> Indexed:
        """The unit's outcome, or its mean given the row if that leaves it open."""
        return self._part(_ACTUAL, f"actual {self.outcome}")

    @property
    def usual(self) -> Indexed:
        """The outcome's mean with no evidence."""
        return self._part(_USUAL, f"usual {self.outcome}")

    @property
    def total(self) -> Indexed:
        return self._part(_TOTAL, f"actual minus usual {self.outcome}")

    def __getitem__(self, variable: object) -> Indexed:
        if (name := str(variable)) not in self.names:
            raise ButforError(
                f"{name!r} has no share: only ancestors of `{self.outcome}` that have noise of their own get one.",
                suggest(name, self.names, "variables with a share"),
            )
        return self._part(self.names.index(name), f"share of {name} in {self.outcome}")

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __contains__(self, variable: object) -> bool:
        return str(variable) in self.names

    def _order(self) -> np.ndarray:
        value = self._numbers.value
        return np.argsort(np.where(value[..., _TOTAL:] < 0, 1, -1) * value[..., :_ACTUAL], axis=-1, kind="stable")

    @property
    def ranking(self) -> Any:
        """The names, from the one that pushed the outcome furthest the way it went to the one that held it back most.

        Under `units` it is a list of those, with an empty one for an impossible row.
        """
        names = np.array(self.names, object)[self._order()]
        if not self._numbers.has_rows:
            return tuple(names)
        return [() if gap else tuple(row) for row, gap in zip(names, np.isnan(self.total.value), strict=True)]

    def row(self, label: Any) -> Attribution:
        """The answer for the row with this label in the frame's index."""
        if not self._numbers.has_rows:
            raise ButforError("This answer is about one unit, and has no rows.", "Use it as it is.")
        at = self._numbers.axes[0].find(label)
        return self._one(at) if self._one else Attribution(self.outcome, self.names, self._numbers[label,])

    def average(self) -> Attribution:
        """The mean over the rows of `units`: what sets those rows apart as a group."""
        numbers = self._numbers.average()
        assert isinstance(numbers, Indexed)
        return Attribution(self.outcome, self.names, numbers)

    def to_pandas(self, interval: float | None = None) -> pd.DataFrame:
        """`share` and `stderr` by variable, ranked, with a fitted model's interval as an `Estimate` has it.

        Under `units`: the shares, with the frame's own index and a column for each variable. `shares.to_pandas` has
        their errors and intervals.
        """
        import pandas as pd

        if not self._numbers.has_rows:
            level = False if interval is None and self._slow_intervals else interval
            return self.shares.to_pandas(level).rename(columns={"value": "share"}).iloc[self._order()]
        if interval is not None:
            raise ButforError("A frame of rows has no room for intervals.", "Use `.shares.to_pandas(interval=...)`.")
        return pd.DataFrame(self.shares.value, self._numbers.axes[0].to_pandas(), list(self.names))

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts. One row of a fitted model has its 95% intervals."""

        def numbers(estimate: Indexed) -> dict[str, Any]:
            found = {"value": plain(estimate.value), "stderr": plain(estimate.stderr)}
            return found | ({"interval": plain(estimate.interval())} if self._shows_intervals else {})

        rows = {"rows": plain(list(self._numbers.axes[0].labels))} if self._numbers.has_rows else {}
        return {
            "kind": "attribution",
            "outcome": self.outcome,
            **rows,
            **{part: numbers(getattr(self, part)) for part in ("actual", "usual", "total")},
            "shares": {name: numbers(self._part(at, name)) for at, name in enumerate(self.names)},
            "ranking": plain(self.ranking),
            **how_answered(self),
        }

    @property
    def _shows_intervals(self) -> bool:
        return self._numbers.has_posterior and not self._numbers.has_rows and not self._slow_intervals

    def _shown(self) -> tuple[list[int], list[int]]:
        """The largest shares in their rank, and the rest."""
        largest = set(np.argsort(-np.abs(self.shares.value), kind="stable")[:_MOST_SHOWN].tolist())
        order = self._order().tolist()
        return [at for at in order if at in largest], [at for at in order if at not in largest]

    def _comparison(self) -> str:
        actual, usual = (measured(part.value, part.stderr) for part in (self.actual, self.usual))
        return f"{actual}, usually {usual}"

    def plot(self, *, path: str | PathLike[str] | None = None) -> Figure:
        """Draw the largest shares as bars, with their intervals or errors. Under `units`, those of the average."""
        from butfor.results.plots.shares import plot_shares

        one = self.average() if self._numbers.has_rows else self
        title = f"{one.outcome}{', on average over the rows' * (one is not self)}"
        return plot_shares(one.shares, *one._shown(), title, one._comparison()).noting(self.notes).saved(path)

    def _sheet(self) -> Sheet:
        how = provenance(self.method, self.samples)
        if self._numbers.has_rows:
            return self._sheet_of_rows(how)
        (shown, rest), value, stderr = self._shown(), self._numbers.value, self._numbers.stderr
        ends = self._numbers.interval(USUAL_LEVEL) if self._shows_intervals else None

        def line(name: str, at: int) -> list[str]:
            return [name, _signed(value[at], stderr[at]), *([span(ends[0][at], ends[1][at])] if ends else [])]

        grid = [["noise of", "share", *["95% interval"] * bool(ends)], *(line(self.names[at], at) for at in shown)]
        if rest:
            grid.append([f"{len(rest):,} more", f"{value[rest].sum():+z.3g}", *[""] * bool(ends)])
        grid.append(line("in all", _TOTAL))
        return Sheet(f"Root causes of {self.outcome}: {self._comparison()}", how, grid, notes=self.notes)

    def _sheet_of_rows(self, how: str) -> Sheet:
        rows, value, stderr = self._numbers.axes[0], self._numbers.value, self._numbers.stderr
        leading = self._order()[:, :2]
        grid = [[rows.name, "actual", "usual", "first cause", "its share", "second cause", "its share"]]
        for row in abridged(len(value), MOST_ROWS):
            if row is None:
                grid.append([GAP] * len(grid[0]))
                continue
            cells = [measured(value[row, at], stderr[row, at]) for at in (_ACTUAL, _USUAL)]
            for at in leading[row]:
                cells += [self.names[at], _signed(value[row, at], stderr[row, at])]
            grid.append([rows.speller()(row), *(["nan"] * len(cells) if np.isnan(value[row, 0]) else cells)])
        grid = [line[: 3 + 2 * leading.shape[1]] for line in grid]
        title = f"Root causes of {self.outcome}, {counted(len(value), 'row')}"
        return Sheet(title, how, grid, notes=self.notes)


def _signed(value: float, stderr: float) -> str:
    text = measured(value, stderr)
    return text if text.startswith(("-", "(")) else f"{'+' if value else ' '}{text}"

"""The independences that a fitted model's graph implies, tested on its rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from butfor.analysis.checks.findings import LEVEL, MOST_SHOWN, Findings, p_text
from butfor.analysis.checks.generalized_covariance import Tester
from butfor.analysis.checks.training_data import Data, holm
from butfor.core.data.columns import MOST_REGRESSED
from butfor.graphs.graph_writer import spelled
from butfor.graphs.separation import Separators
from butfor.results.display import Sheet
from butfor.utils.errors import counted, listing

if TYPE_CHECKING:
    from os import PathLike

    from matplotlib.figure import Figure

_LEAST_STRENGTH = 0.03  # a partial correlation below this is within the error of the regressions behind it


@dataclass(frozen=True)
class IndependenceTest:
    """The claim that x says nothing of y once `given` is known. `p_value` is corrected for the number of claims."""

    x: str
    y: str
    given: tuple[str, ...]
    strength: float
    p_value: float
    rows: int

    @property
    def fails(self) -> bool:
        return self.p_value < LEVEL and self.strength >= _LEAST_STRENGTH

    @property
    def arrow(self) -> str:
        """An arrow that would account for a failure, and would make no cycle."""
        return f"{spelled(self.x)} -> {spelled(self.y)}"

    def __str__(self) -> str:
        condition = f" given {listing(self.given, 4)}" if self.given else ""
        return f"{self.x!r} and {self.y!r} are independent{condition}"

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "given": list(self.given), "fails": self.fails, "arrow": self.arrow, "text": str(self)}


class Independences(Findings[IndependenceTest]):
    """Every test, with the failures first and the strongest of those at the top."""

    kind = "independences"

    @property
    def verdict(self) -> str:
        total = counted(len(self), "independence")
        if not len(self):
            return "The graph implies no independence that these columns can test."
        if self.passed:
            return f"The data agree with the {total} that the graph implies."
        return f"The data contradict {len(self.failures):,} of {total} that the graph implies."

    def plot(self, *, path: str | PathLike[str] | None = None) -> Figure:
        """Draw the strongest dependences that the graph rules out."""
        from butfor.results.plots.check_plots import plot_strengths

        return plot_strengths([(test.arrow, test.strength, test.fails) for test in self], self.verdict).saved(path)

    def _sheet(self) -> Sheet:
        shown = self.failures[:MOST_SHOWN]
        grid = [[str(test), f"{test.strength:.2f}", p_text(test.p_value), test.arrow] for test in shown]
        header = ["the graph says", "partial correlation", "p", "perhaps missing"]
        advice = ["The arrow may point the other way, or stand for an unobserved common cause."] * bool(grid)
        how = "corrected for their number"
        return Sheet(self.verdict, how, [header, *grid] if grid else (), notes=[*advice, *self.notes])


def independences(data: Data) -> Independences:
    tester, tests, untested = Tester(data), [], 0
    for (name, given), others in _claims(data).items():
        testable = [other for other in others if data.is_scalar(other) and data.is_scalar(name)]
        results = tester.against(name, testable, given) if testable else ()
        found = [IndependenceTest(x, name, given, *one) for x, one in zip(testable, results, strict=True) if one]
        tests += found
        untested += len(others) - len(found)
    corrected = holm([test.p_value for test in tests]).tolist()
    tests = [replace(test, p_value=p_value) for test, p_value in zip(tests, corrected, strict=True)]
    notes = [f"Not tested, for arrays or too few complete rows: {counted(untested, 'independence')}."] * bool(untested)
    if tests and data.rows.count > MOST_REGRESSED:
        notes.append(f"Each test reads at most {MOST_REGRESSED:,} rows, chosen at random.")
    return Independences(sorted(tests, key=lambda test: (not test.fails, -test.strength)), notes)


def _claims(data: Data) -> dict[tuple[str, tuple[str, ...]], list[str]]:
    """One claim for each pair that can be separated, grouped by the later variable and what is given."""
    claims: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    order = [*data.free, *(name for name in data.graph.position if name not in data.free)]
    for name, pillow in data.graph.links.pillows(order).items():
        if name not in data.free and data.structure[name].role != "define":  # a formula has no noise to test
            earlier = [other for other in order[: order.index(name)] if data.structure[other].role != "define"]
            for other, given in _separations(data, name, earlier, pillow):
                claims.setdefault((name, tuple(data.graph.in_order(given))), []).append(other)
    return claims


def _separations(data: Data, name: str, earlier: Sequence[str], pillow: set[str]) -> Iterator[tuple[str, set[str]]]:
    links = data.graph.links
    for other in earlier:
        if other not in pillow:
            yield other, pillow
        elif other not in (*links.parents[name], *links.confounded[name]):
            if (given := Separators(data.graph, links, [other], [name], [], ()).nearest_y()) is not None:
                yield other, set(given)

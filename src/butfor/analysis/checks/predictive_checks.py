"""Posterior predictive checks (Gelman, Meng and Stern, 1996) of each column, given its causes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from butfor.analysis.checks import discrepancies
from butfor.analysis.checks.discrepancies import Discrepancy
from butfor.analysis.checks.findings import MOST_SHOWN, Findings, p_text
from butfor.analysis.checks.posterior_predictive import Replicator
from butfor.analysis.checks.regressors import ColumnBasis
from butfor.analysis.checks.training_data import Data, complete, holm
from butfor.core.data.columns import subsample
from butfor.results.display import Sheet
from butfor.utils.errors import ButforError, counted, listing, suggest

if TYPE_CHECKING:
    from os import PathLike

    from matplotlib.figure import Figure

_REPLICATES = 100  # enough for a statistic's mean and spread, from which its p-value comes
_LEAST_ROWS, _MOST_ROWS = 20, 4000  # fewer show nothing, and more show only misfits too small to report


@dataclass(frozen=True)
class MechanismCheck:
    """One variable's misfits, the worst of each aspect. `quantiles` holds the share of rows in each predicted tenth."""

    name: str
    rows: int
    discrepancies: tuple[Discrepancy, ...]
    quantiles: tuple[float, ...] = field(repr=False)

    @property
    def problems(self) -> list[Discrepancy]:
        return [one for one in self.discrepancies if one.fails]

    @property
    def fails(self) -> bool:
        return bool(self.problems)

    def __str__(self) -> str:
        return f"{self.name!r}: {'; '.join(one.text for one in self.problems) or 'no misfit found'}"

    def to_dict(self) -> dict[str, Any]:
        lists = {"discrepancies": [one.to_dict() for one in self.discrepancies], "quantiles": list(self.quantiles)}
        return {**vars(self), **lists, "fails": self.fails, "text": str(self)}


class Mechanisms(Findings[MechanismCheck]):
    """A check for each variable that has a distribution and a column. `mechanisms["y"]` picks one."""

    kind = "mechanisms"

    def __getitem__(self, name: object) -> MechanismCheck:
        found = {check.name: check for check in self}
        if str(name) not in found:
            raise ButforError(f"No mechanism of {str(name)!r} was checked.", suggest(str(name), found, "checked ones"))
        return found[str(name)]

    @property
    def verdict(self) -> str:
        if not len(self):
            return "No mechanism can be checked against these columns."
        if self.passed:
            return f"No misfit was found in {counted(len(self), 'mechanism')}."
        return f"The data differ from the predictions of {len(self.failures):,} of {counted(len(self), 'mechanism')}."

    def plot(self, *, path: str | PathLike[str] | None = None) -> Figure:
        """Draw where the rows fall among their predictions, misfits first. A mechanism that fits gives a flat line."""
        from butfor.results.plots.check_plots import plot_quantiles

        ranked = sorted(self, key=lambda check: not check.fails)
        return plot_quantiles([(one.name, one.quantiles, one.rows, one.fails) for one in ranked]).saved(path)

    def _sheet(self) -> Sheet:
        shown = self.failures[:MOST_SHOWN]
        grid = [[check.name, one.aspect, one.text, p_text(one.p_value)] for check in shown for one in check.problems]
        grid = [["variable", "aspect", "misfit", "p"], *grid] if grid else []
        return Sheet(self.verdict, "against replicates from the posterior", grid, notes=self.notes)


def mechanisms(data: Data, seed: int) -> Mechanisms:
    random, checks = np.random.default_rng(seed), []
    skipped: dict[str, list[str]] = {}
    for name in data.observed:
        if data.structure[name].role == "sample" and name not in data.free:
            found = _check(data, name, random)
            if isinstance(found, str):
                skipped.setdefault(found, []).append(name)
            else:
                checks.append(found)
    corrected = iter(holm([one.p_value for check in checks for one in check.discrepancies]).tolist())
    checks = [
        replace(check, discrepancies=_worst([replace(one, p_value=next(corrected)) for one in check.discrepancies]))
        for check in checks
    ]
    return Mechanisms(checks, [f"Not checked, {reason}: {listing(names)}." for reason, names in skipped.items()])


def _worst(found: Iterable[Discrepancy]) -> tuple[Discrepancy, ...]:
    aspects: dict[str, list[Discrepancy]] = {}
    for one in found:
        aspects.setdefault(one.aspect, []).append(one)
    return tuple(max(group, key=lambda one: (one.fails, one.observed - one.expected)) for group in aspects.values())


def _check(data: Data, name: str, random: np.random.Generator) -> MechanismCheck | str:
    """The check, or why there is none."""
    if not data.is_scalar(name):
        return "being arrays"
    if (replicator := Replicator.of(data, name)) is None:
        return "as they share a latent cause with another column"
    positions = subsample(complete(data.rows, [name, *replicator.inputs]), _MOST_ROWS)
    if len(positions) < _LEAST_ROWS:
        return f"with fewer than {_LEAST_ROWS} complete rows"
    if any(map(data.has_many_labels, replicator.inputs)):
        # A label's few rows lie nearer its posterior mean than new ones would, but no nearer to a draw.
        replicator = replicator.under_one_draw()
    replicates = replicator.replicates(data.rows, positions, _REPLICATES, random)
    if not np.isfinite(replicates).all():
        return "as their predictions are not all finite"
    lines = np.vstack([data.rows.columns[name].values[positions], replicates])
    places = discrepancies.quantiles(lines, random)
    if data.is_labelled(name) or len(np.unique(lines[:4])) <= 2:
        scores = discrepancies.indicators(lines)
        found = [discrepancies.reliability(scores)]
    else:
        scores = np.clip(lines, *np.quantile(lines[:2], [0.002, 0.998]))[None]
        found = [discrepancies.calibration(places), discrepancies.spread(lines)]
        found += [discrepancies.zeros(lines)] if (lines == 0).any() else []
    scalars = filter(data.is_scalar, replicator.inputs)
    columns = {other: data.rows.columns[other].values[positions] for other in scalars}
    parents = {other: (values, ColumnBasis(values, data.is_labelled(other), 5)) for other, values in columns.items()}
    found += discrepancies.curvatures(scores, parents)
    tenths = np.bincount((places[0] * 10).astype(int), minlength=10) / len(positions)
    return MechanismCheck(name, len(positions), tuple(found), tuple(tenths.tolist()))

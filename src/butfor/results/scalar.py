"""Labels and summary statistics for the draws of one scalar."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from butfor.results.labels import is_absent, spell

QUANTILES = (0.05, 0.5, 0.95)


class Scalar:
    """The draws of one scalar, and its labels in order where they are known."""

    def __init__(self, name: str, values: np.ndarray, labels: Sequence[Any]) -> None:
        self.name = name
        self.values = values
        self.labels = labels
        self.labelled = values.dtype.kind not in "biuf"

    def encoded(self) -> tuple[np.ndarray, list[Any]]:
        """Each draw's position among the labels (-1 where absent), and the labels: known ones, then others seen."""
        positions = {label: at for at, label in enumerate(self.labels)}
        codes = [-1 if is_absent(item) else positions.setdefault(item, len(positions)) for item in self.values.tolist()]
        return np.array(codes, dtype=int), list(positions)

    def summary(self) -> dict[str, str]:
        if self.labelled:
            codes, labels = self.encoded()
            present = codes[codes >= 0]
            counts = np.bincount(present)
            common = [at for at in np.argsort(-counts, kind="stable")[:3] if counts[at]]
            cells = {"most common": ", ".join(f"{spell(labels[at])} {counts[at] / len(codes):.1%}" for at in common)}
        else:
            present = self.values.astype(float)
            present = present[~np.isnan(present)]
            cells = _moments_and_quantiles(present) if present.size else {}
        if len(present) < len(self.values):
            cells["absent"] = f"{1 - len(present) / len(self.values):.1%}"
        return cells


def _moments_and_quantiles(numbers: np.ndarray) -> dict[str, str]:
    with np.errstate(invalid="ignore", over="ignore"):
        mean, spread = numbers.mean(), numbers.std()
    if spread <= 1e-12 * abs(mean):
        spread = 0.0  # rounding noise
    # Enough digits to tell the quantiles of 1000 ± 0.01 apart.
    digits = 3 + int(np.log10(max(abs(mean) / spread, 1))) if 0 < spread < np.inf else 6
    cells = {"mean": f"{mean:.{max(digits, 4)}g}", "sd": f"{spread:.3g}"}
    for level, quantile in zip(QUANTILES, np.quantile(numbers, QUANTILES, method="inverted_cdf"), strict=True):
        cells[f"{level:.0%}"] = f"{quantile:.{max(digits, 4)}g}"
    return cells

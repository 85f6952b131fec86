"""The picture of each suspect's responsibility."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from butfor.results.plots.picture import COLOURS, INK, MOST_TICKS, Picture, error_caption, literal, remark, tidy

if TYPE_CHECKING:
    from butfor.results.estimate import Estimate


def plot_responsibility(ranked: Sequence[tuple[str, Estimate]], outcome: str, how: str) -> Picture:
    shown = ranked[:MOST_TICKS]
    values, errors = [share.value for _, share in shown], [2 * share.stderr for _, share in shown]
    picture = Picture.sized(6.4, 1.3 + 0.3 * max(len(shown), 2))
    axes = tidy(picture.add_subplot())
    bars = axes.barh(range(len(shown)), values, xerr=errors if any(errors) else None, color=COLOURS[0], ecolor=INK)
    axes.bar_label(bars, [f"{value:.3g}" for value in values], padding=4, fontsize=9, color=INK)
    axes.set_yticks(range(len(shown)), [literal(name, 28) for name, _ in shown])
    axes.set(xlim=(0, 1.08), ylim=(max(len(shown), 1) - 0.4, -0.6), xlabel="responsibility")
    picture.suptitle(f"Responsibility for {literal(outcome, 44)}")
    left_out = f"; the first {len(shown)} of {len(ranked)} suspects" * (len(ranked) > len(shown))
    remark(axes, error_caption(how, errors) + left_out)
    return picture

"""The picture of each variable's share in an unusual outcome."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from butfor.results.display import provenance
from butfor.results.plots.picture import COLOURS, FAINT, INK, Picture, error_caption, literal, remark, tidy

if TYPE_CHECKING:
    from butfor.results.indexed import Indexed


def plot_shares(shares: Indexed, shown: Sequence[int], rest: Sequence[int], outcome: str, comparison: str) -> Picture:
    how = provenance(shares.method, shares.samples)
    if shares.has_posterior:
        (lows, highs), caption = shares.interval(), "95% intervals"
    else:
        lows, highs = shares.value - 2 * shares.stderr, shares.value + 2 * shares.stderr
        caption = error_caption(how, shares.stderr)
    names = [literal(shares.axes[0].labels[at], 28) for at in shown] + [f"{len(rest):,} more"] * bool(rest)
    values = [*shares.value[list(shown)], *[shares.value[list(rest)].sum()] * bool(rest)]
    colours = [COLOURS[1] if value > 0 else COLOURS[0] for value in values[: len(shown)]] + [COLOURS[-1]] * bool(rest)
    picture = Picture.sized(6.4, 1.5 + 0.3 * max(len(names), 2))
    axes = tidy(picture.add_subplot())
    axes.barh(range(len(names)), values, color=colours)
    axes.hlines(range(len(shown)), lows[list(shown)], highs[list(shown)], color=INK, linewidth=1.2)
    axes.axvline(0, color=FAINT, linewidth=0.8)
    ends = [*np.maximum(highs[list(shown)], 0), *[max(values[-1], 0)] * bool(rest)]
    for place, (value, end) in enumerate(zip(values, ends, strict=True)):
        axes.annotate(f"{value:+z.3g}", (end, place), (4, 0), textcoords="offset points", va="center", fontsize=9)
    axes.set_yticks(range(len(names)), names)
    axes.use_sticky_edges = False
    axes.margins(x=0.14)
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=f"share in the difference ({comparison})")
    picture.suptitle(f"Root causes of {literal(outcome, 52)}")
    remark(axes, caption)
    return picture

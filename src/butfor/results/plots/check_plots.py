"""The pictures of a fitted model's checks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from butfor.results.plots.picture import COLOURS, FAINT, Picture, literal, panel_grid, remark, tidy

_FINE, _FAILED = COLOURS[0], COLOURS[3]
_MOST_PANELS = 12  # three rows of four
_EXTREME = 1e-4  # chances beyond it are drawn at it


def plot_strengths(tests: Sequence[tuple[str, float, bool]], title: str) -> Picture:
    shown = tests[:_MOST_PANELS]
    picture = Picture.sized(6.8, 1.3 + 0.3 * max(len(shown), 2))
    axes = tidy(picture.add_subplot())
    strengths = [strength for _, strength, _ in shown]
    axes.barh(range(len(shown)), strengths, color=[_FAILED if fails else _FINE for *_, fails in shown])
    axes.set_yticks(range(len(shown)), [literal(arrow, 40) for arrow, *_ in shown])
    axes.set(xlim=(0, 1.05 * max([*strengths, 0.3])), ylim=(max(len(shown), 1) - 0.4, -0.6))
    axes.set(xlabel="partial correlation", ylabel="absent arrow")
    remark(axes, "red: more than chance" + f"; the first {len(shown)} of {len(tests):,}" * (len(tests) > len(shown)))
    picture.suptitle(title, fontsize=10)
    return picture


def plot_quantiles(checks: Sequence[tuple[str, Sequence[float], int, bool]]) -> Picture:
    shown = checks[:_MOST_PANELS]
    rows, columns = panel_grid(max(len(shown), 1), 4)
    picture = Picture.sized(max(2.3 * columns, 4.8), 0.9 + 1.8 * rows)
    for number, (name, shares, count, fails) in enumerate(shown, 1):
        axes, margin = tidy(picture.add_subplot(rows, columns, number)), 2 * np.sqrt(0.09 / count)
        axes.bar(np.arange(10) / 10, shares, 0.094, align="edge", color=_FAILED if fails else _FINE)
        axes.axhspan(0.1 - margin, 0.1 + margin, color=FAINT, alpha=0.3, linewidth=0)
        axes.set(xlim=(0, 1), ylim=(0, max(0.2, 1.05 * max(shares))), xticks=[0, 0.5, 1])
        axes.yaxis.set_major_formatter(_percent)
        axes.set_title(literal(name, 24), fontsize=10)
    picture.suptitle("Where the rows fall among their predictions", fontsize=11)
    picture.supxlabel("predicted quantile; a good fit stays near the band, and red marks a misfit", fontsize=8)
    return picture


def plot_chances(arms: Sequence[tuple[str, str, np.ndarray, np.ndarray, bool]]) -> Picture:
    shown = arms[:6]
    rows, columns = panel_grid(len(shown), 2)
    picture = Picture.sized(4.2 * columns, 0.5 + 2.8 * rows)
    for number, (value, population, *groups, is_poor) in enumerate(shown, 1):
        axes = tidy(picture.add_subplot(rows, columns, number))
        groups = [np.clip(chances, _EXTREME, 1 - _EXTREME) for chances in groups]
        both = np.concatenate(groups)
        low, high = (np.log(chance / (1 - chance)) for chance in (both.min(), both.max()))
        edges = 1 / (1 + np.exp(-np.linspace(low - 0.5, high + 0.5, 31)))
        for chances, label, colour in zip(groups, (population, f"rows with {value}"), COLOURS, strict=False):
            shares = np.histogram(chances, edges)[0] / max(len(chances), 1)
            axes.stairs(shares, edges, fill=True, alpha=0.55, color=colour, label=literal(label, 36))
        axes.set(xscale="logit", xlabel=f"chance of {literal(value, 36)}", ylabel="share of rows")
        ticks = [tick for tick in (0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999) if edges[0] <= tick <= edges[-1]]
        if len(ticks) < 3:
            ticks = [round(edge, 2 if 0.02 < edge < 0.98 else 4) for edge in edges[3::8].tolist()]
        axes.set_xticks(ticks, [f"{100 * tick:g}%" for tick in ticks])
        axes.minorticks_off()
        axes.yaxis.set_major_formatter(_percent)
        axes.margins(y=0.3)
        axes.legend(frameon=False, fontsize=8, loc="upper center")
        remark(axes, "poor overlap" if is_poor else "adequate overlap")
    picture.suptitle("Overlap", fontsize=11)
    return picture


def _percent(share: float, position: float) -> str:
    return f"{100 * share:g}%"

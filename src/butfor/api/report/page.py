"""The report as one HTML page."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import jinja2
from matplotlib.ticker import MaxNLocator

from butfor.analysis.checks.checks import Checks
from butfor.analysis.checks.findings import number, p_text, percent
from butfor.analysis.checks.overlap import Overlap
from butfor.api.report import pictures, wording
from butfor.api.report.wording import Facts
from butfor.graphs import Graph
from butfor.results.labels import spell


class Ruler:
    """Where values stand, in percent, on an axis that holds zero and every interval."""

    def __init__(self, spans: Iterable[Facts], scale: float) -> None:
        ends = [0.0, *(span[end] for span in spans for end in ("low", "high") if span[end] is not None)]
        margin = (max(ends) - min(ends)) / 14 or 1.0
        self.low, self.high = min(ends) - margin, max(ends) + margin
        ticks = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(self.low, self.high)
        self.ticks = [(self.at(tick), f"{tick * scale:z,.8g}") for tick in ticks if 3 < self.at(tick) < 97]

    def at(self, value: float) -> float:
        return round(100 * float(value - self.low) / (self.high - self.low), 2)


def render(facts: Facts, graph: Graph, overlap: Overlap | None, checks: Checks) -> str:
    scale = 100 if facts["question"]["is_chance"] else 1
    groups = [group for grouping in facts["subgroups"] for group in grouping["groups"]]
    shown, merged = pictures.condensed(graph, [facts["question"]["treatment"], *facts["question"]["outcomes"]])
    is_drawable = len(shown.nodes) + len(shown.directed) + len(shown.bidirected) <= pictures.MOST_DRAWN
    images = {
        "graph": pictures.image(shown.plot) if is_drawable else None,
        "overlap": pictures.image(overlap.plot) if overlap and overlap.given else None,
        "independences": None if checks.independences.passed else pictures.image(checks.independences.plot),
        "mechanisms": pictures.image(checks.mechanisms.plot) if len(checks.mechanisms) else None,
    }
    adjusted = _adjusted(facts)
    return _template().render(
        **facts,
        facts=facts,
        images=images,
        merged=merged,
        arrows=graph.to_arrows(),
        effect_ruler=Ruler(filter(None, map(facts.get, ["effect", "regression", "weighting", "crude"])), scale),
        subgroup_ruler=Ruler([facts["effect"], *groups], scale),
        placebo_ruler=Ruler(filter(None, [facts["effect"], facts["placebo"]]), scale),
        adjusted=adjusted,
        adjusted_ruler=Ruler(filter(None, [facts["effect"], adjusted]), scale),
    )


def _adjusted(facts: Facts) -> Facts | None:
    """The effect under an unobserved confounder as strong as the yardstick, where that has a bound."""
    bound = facts["sensitivity"] and facts["sensitivity"]["bound"]
    if not bound or not bound["interval"]:
        return None
    return {"value": bound["adjusted"], "low": bound["interval"][0], "high": bound["interval"][1]}


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("butfor.api.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: dict[str, Any] = {"number": number, "percent": percent, "p_text": p_text, "spell": spell}
    environment.filters.update(filters, count_text="{:,.0f}".format)
    return environment.get_template("report.html", globals={"say": wording})

"""One question put to a table and a graph, with everything that is needed to judge its answer."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from typing import Any, Literal, NamedTuple

import numpy as np

from butfor.api.report import description, methods, wording
from butfor.api.report.adjustment import Adjustment, column_names, require_one
from butfor.api.report.analysis_question import AnalysisQuestion, Subgrouping, pose
from butfor.api.report.consequences import consequences
from butfor.api.report.second_opinions import second_opinions
from butfor.api.report.study import ObservationalStudy
from butfor.learning.regression.from_graph import read_graph
from butfor.modeling.worlds.expressions import Expr, as_quantity, named
from butfor.results.indexed import Indexed
from butfor.results.labels import plain
from butfor.utils.files import FileName, as_path, replacing, require_writable

_WIDTH = 100  # characters: prose is hard to read across a wide terminal


class CredibleInterval(NamedTuple):
    """A posterior mean, its central interval, and the Monte Carlo error of the mean."""

    value: float
    low: float
    high: float
    stderr: float

    @classmethod
    def of(cls, answer: Indexed, level: float) -> list[CredibleInterval]:
        parts = map(np.ravel, (answer.value, *answer.interval(level), answer.stderr))
        return [cls(*map(float, numbers)) for numbers in zip(*parts, strict=True)]


def analyse(
    data: Any,
    graph: Any,
    treatment: str,
    outcome: str | Expr,
    *,
    adjust: str | Iterable[str] | None = None,
    group: str | Literal[False] | None = None,
    contrast: tuple[Any, Any] | None = None,
    by: str | Expr | Iterable[str | Expr] | None = None,
    on_treated: bool = False,
    among: Literal["treated", "overlap", "cutoff"] | None = None,
    kinds: Mapping[str, str | Sequence[Any]] | None = None,
    formulas: Mapping[str, str] | None = None,
    level: float = 0.95,
    seed: int = 0,
) -> Analysis:
    """Fit a graph to a table, and work out one average treatment effect with its subgroups and its checks.

    Parameters
    ----------
    data : frame, mapping or path
        The table, as for `from_graph`.
    graph, group, kinds, formulas, seed
        As for `from_graph`. The graph is None if `adjust` is given.
    treatment : str
        The column to change.
    outcome : str or Expr
        A column, or an event.
    adjust : str or list of str, optional
        In place of a graph: the confounders, which were all settled before the treatment. It may be empty.
    contrast : (from, to), optional
        The values to compare. By default, a binary treatment's two values, or a numeric one's quartiles.
    by : str, Expr or a list of them, optional
        Each splits the rows by itself, for conditional effects (CATE). By default, the first four direct causes of the
        outcome that the treatment does not affect.
    on_treated : bool
        Ask about the rows that had the contrast's second value: the effect on the treated (ATT).
    among : {"treated", "overlap", "cutoff"}, optional
        As for `effect`: whom to ask about where the arms do not overlap. "treated" is `on_treated`.
    level : float
        The probability of each credible interval.

    Returns
    -------
    Analysis

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> treated = random.random(200) < 0.5
    >>> frame = {"treated": treated, "days": random.normal(10 - 2 * treated, 0.5)}
    >>> round(bf.analyse(frame, "treated -> days", "treated", "days").effect)
    -2
    """
    require_one(graph, adjust)
    outcomes = list(named([as_quantity(outcome)]))
    drawn = (
        read_graph(graph)
        if adjust is None
        else Adjustment(treatment, [[one] for one in outcomes], [[one] for one in column_names(adjust)])
    )
    study = ObservationalStudy(data, drawn, [treatment, *outcomes], kinds, formulas, group=group)
    return Analysis(study, pose(study, treatment, outcome, contrast, by, on_treated, level, among), seed)


class Analysis:
    """One effect, with what is needed to judge it. Printing, `to_dict` and `report` give the same numbers.

    Attributes
    ----------
    model : Model
        The fitted model.
    effect : Effect
        The average treatment effect.
    means : Estimate
        The outcome's mean at each of the treatment's two values.
    subgroups : dict of Effect
        By split, the effect in each of its groups.
    checks : Checks
        Those of the graph and of the mechanisms.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> treated = random.random(200) < 0.5
    >>> frame = {"treated": treated, "days": random.normal(10 - 2 * treated, 0.5)}
    >>> bf.analyse(frame, "treated -> days", "treated", "days").means.value.round().tolist()
    [10.0, 8.0]
    """

    def __init__(self, study: ObservationalStudy, question: AnalysisQuestion, seed: int) -> None:
        self._study, self._question, self._seed = study, question, seed
        treatment, outcome = question.treatment, question.outcome
        self.model = study.fit([treatment], seed)
        splits = {one.name: one.expr for one in question.subgroupings}
        self.effect, self.means, parts = self.model._breakdown(
            treatment, outcome, question.contrast, [*splits.values()], seed, question.among
        )
        self.subgroups = dict(zip(splits, parts, strict=True))
        self.checks = self.model.check(seed=seed)
        self._facts = self._gathered()

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts, with None where a number does not exist."""
        return plain(self._facts)

    def to_html(self) -> str:
        """The report, as one page that needs no network and no scripts."""
        from butfor.api.report.page import render

        return render(self.to_dict(), self._study.graph, self.effect.overlap, self.checks)

    def report(self, path: FileName) -> None:
        """Save the report."""
        require_writable(target := as_path(path), [self._study.file] if self._study.file else [])
        page = self.to_html().encode(errors="replace")
        with replacing(target) as file:
            file.write(page)

    def __repr__(self) -> str:
        return "\n".join(
            textwrap.fill(line, _WIDTH, subsequent_indent=" " * (len(line) - len(line.lstrip()) + 2))
            for line in wording.brief(self.to_dict())
        )

    def _gathered(self) -> dict[str, Any]:
        study, question, effect = self._study, self._question, self.effect
        start, end = question.contrast
        companions = {"crude": effect.crude, "sensitivity": effect.sensitivity, "overlap": effect.overlap}
        cautions = [*study.graph_notes, effect.overlap and effect.overlap.verdict]
        notes = [note for note in effect.notes if note not in cautions]
        facts: dict[str, Any] = {
            "kind": "analysis",
            "question": {
                "treatment": question.treatment,
                "from": start,
                "to": end,
                "outcome": question.outcome_text,
                "outcomes": question.outcomes,
                "is_chance": question.is_chance,
                "on_treated": question.on_treated,
                "among": question.among,
                "level": question.level,
            },
            "effect": CredibleInterval.of(effect, question.level)[0]._asdict(),
            "means": [span._asdict() for span in CredibleInterval.of(self.means, question.level)],
            **{name: None if one is None else one.to_dict() for name, one in companions.items()},
            **second_opinions(effect, question, self._seed),
            "subgroups": [self._subgroups(one) for one in question.subgroupings],
            "checks": {name: getattr(self.checks, name).to_dict() for name in ("independences", "mechanisms")},
            "graph": description.arrows(study),
            "identification": description.identification(study.graph, question),
            "model": description.fitted(self.model, study.graph, question),
            "data": description.table(study, question, self.model.kinds),
            "notes": [*question.notes, *notes],
            "seed": self._seed,
            "version": metadata.version("butfor"),
        }
        facts = plain(facts)
        if effect.sensitivity:
            sentences = effect.sensitivity.worded(lambda size: wording.amount(size, facts), wording.unit(facts))
            facts["sensitivity"]["text"] = " ".join(sentences)
        facts |= {"failed_checks": consequences(facts, study.graph), "methods": methods.paragraph(facts)}
        words = {"answer": wording.answer, "cautions": wording.cautions, "assumptions": wording.assumptions}
        return {**facts, **{name: write(facts) for name, write in words.items()}}

    def _subgroups(self, grouping: Subgrouping) -> dict[str, Any]:
        answer, groups = self.subgroups[grouping.name], []
        for label, span in zip(answer.axes[0].labels, CredibleInterval.of(answer, self._question.level), strict=True):
            overlap = getattr(answer[label], "overlap", None)
            rows = sum(arm.rows for arm in overlap.arms) if overlap else None
            judged = {"rows_compared": rows, "poor_overlap": overlap.poor if overlap else None}
            groups.append({"text": grouping.text(label), **span._asdict(), **judged})
        return {"by": grouping.name, "groups": groups}

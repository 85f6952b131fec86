"""What the report sets beside the model's effect: two conventional estimates, the balance and the placebos."""

from __future__ import annotations

from typing import Any

from butfor.analysis.checks.balance import BALANCED, balance
from butfor.analysis.checks.conventional import CompleteCases
from butfor.analysis.checks.placebo import placebo
from butfor.analysis.checks.weighting import weighted
from butfor.api.report.analysis_question import AnalysisQuestion

_LEAST_IN_ARM = 2  # rows, which give it a variance
_HARMLESS = 0.25  # of the width of the effect's interval: a bias of one standard deviation


def second_opinions(effect: Any, question: AnalysisQuestion, seed: int) -> dict[str, Any]:
    """Each is None unless the effect comes from adjustment, and enough rows are complete."""
    found: dict[str, Any] = dict.fromkeys(("regression", "weighting", "balance", "placebo"))
    if question.among == "cutoff" or not effect._compared or effect._adjustment is None:
        return found
    treatment, codes, outcome, rows = effect._compared
    cases, level = CompleteCases(treatment, codes, outcome, rows, effect._adjustment), question.level
    if cases.rarer < _LEAST_IN_ARM or cases.doses.min() == cases.doses.max():
        return found
    estimate, weights = weighted(cases, question.on_treated, level) or (None, None)
    low, high = effect.interval()
    parts = {
        "regression": cases.slope("least squares", level),
        "weighting": estimate,
        "placebo": placebo(cases, question.outcome, _HARMLESS * (high - low), level, seed),
    }
    found |= {name: part and part._asdict() for name, part in parts.items()}
    for name in ("regression", "weighting"):
        if found[name]:
            found[name] |= {"by_line": cases.is_dose, "has_curves": name == "weighting" and cases.size > 1}
    if lines := list(balance(cases, weights)):
        worst = [max(sizes) for sizes in zip(*([abs(one) for one in line.differences] for line in lines), strict=True)]
        found["balance"] = {
            "measure": "correlation" if cases.is_dose else "standardised difference",
            "rows": int(cases.compared.sum()),
            "columns": [line._asdict() for line in lines],
            "largest": worst,
            "limit": BALANCED,
            "passed": None if weights is None else worst[1] <= BALANCED,
        }
    return found

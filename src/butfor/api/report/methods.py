"""A paragraph for the methods section of a paper, made from what was fitted."""

from __future__ import annotations

from collections.abc import Iterator

from butfor.api.report.wording import Facts, arm, in_full, level
from butfor.results.labels import spell

# What the default regression of a mean is made of, and what it gains when it alone adjusts for confounders.
_BASIS = "natural cubic splines and a search for interactions, thresholds and ridge functions, under a horseshoe prior"
_PROPENSITY = ", and with the propensity score as an unshrunk term, which makes the average effect doubly robust"
_WEIGHTS = {
    "inverse probability weights": "inverse probability of treatment weighting",
    "odds weights": "weighting by the odds of treatment",
    "overlap weights": "overlap weighting",
}


def paragraph(facts: Facts) -> str:
    parts = [_discontinuity] if facts["question"]["among"] == "cutoff" else [_identification, _model, _comparisons]
    sentences = [sentence for part in parts for sentence in part(facts)]
    return " ".join([_question(facts), *sentences, f"We used butfor {facts['version']}."])


def _question(facts: Facts) -> str:
    question = facts["question"]
    whom = {
        "treated": f" among the rows with {arm(facts, 'to')}",
        "overlap": " among the rows with overlap, by the trimming rule of Crump and others (2009)",
        "cutoff": " at the cutoff that decides it",
    }.get(question["among"], "")
    change = f"{question['treatment']} ({spell(question['to'])} versus {spell(question['from'])})"
    outcome = f"the probability of {question['outcome']}" if question["is_chance"] else question["outcome"]
    return f"We estimated the average effect of {change} on {outcome}{whom}, from {facts['data']['rows']:,} rows."


def _discontinuity(facts: Facts) -> Iterator[str]:
    groups = facts["model"]["groups"]
    clustered = f", clustered by {groups['name']}" if groups else ""
    yield (
        "We used a sharp regression discontinuity design: a bias-corrected local linear regression on each side, with "
        f"a triangular kernel and the bandwidth and robust {level(facts)} confidence interval of Calonico, Cattaneo "
        f"and Titiunik (2014){clustered}. It assumes that nothing else that affects the outcome jumps at the cutoff."
    )


def _identification(facts: Facts) -> Iterator[str]:
    route = facts["identification"]
    names = in_full(route["variables"])
    if route["by"] != "adjustment":
        how = f"the front-door criterion, through {names}" if names else "the do-calculus"
        yield f"Our causal graph allows for unmeasured confounding, and identifies the effect by {how}."
    elif names:
        source = " as our causal graph implies," * (not facts["graph"]["from_adjust"])
        yield f"We adjusted for {names},{source} and assumed that there was no other confounding."
    else:
        yield "We assumed that the treatment was not confounded, and adjusted for nothing."


def _model(facts: Facts) -> Iterator[str]:
    model, columns = facts["model"], facts["data"]["columns"]
    basis = _BASIS + _PROPENSITY * (len(model["simulated"]) == 1 and bool(facts["identification"]["variables"]))
    for name in model["simulated"]:
        terms = f"the terms {model['formulas'][name]}" if name in model["formulas"] else basis
        law = next(one["law"] for one in columns if one["name"] == name).partition(", by ")[0]
        if name == model["simulated"][0] or name in model["formulas"] or model["simulated"][0] in model["formulas"]:
            yield f"The model for {name} ({law}) was a Bayesian regression on its direct causes, with {terms}."
        else:
            yield f"So was that for {name} ({law})."
    if missing := [f"{one['name']} ({one['missing']:,})" for one in columns if one["missing"]]:
        yield (
            f"Missing values of {in_full(missing)} were assumed to be missing at random and were integrated out under "
            "the model, so no row was dropped."
        )
    yield (
        f"The effect was computed by g-computation (standardisation). We report its posterior mean and central "
        f"{level(facts)} credible interval, from {model['draws']:,} posterior draws, with a Bayesian "
        "bootstrap of the rows."
    )
    if groups := model["groups"]:
        clusters = f"the {groups['count']:,} clusters of {groups['name']}"
        yield (
            f"Rows were compared within {clusters}, and the intervals are conditional on them."
            if groups["is_adjusted"]
            else f"Intervals allow for {clusters}, by a leave-one-cluster-out (CR3) covariance and a t distribution on "
            f"{groups['freedom']:.3g} degrees of freedom."
        )


def _comparisons(facts: Facts) -> Iterator[str]:
    others = ["least squares with linear terms"] * bool(facts["regression"])
    if found := facts["weighting"]:
        terms = "splines" if found["has_curves"] else "linear terms"
        scores = f"{_WEIGHTS.get(found['method'])}, with propensity scores from a logistic regression on {terms}"
        others.append(f"entropy balancing of {terms}" if found["by_line"] else scores)
    if others:
        rows = max(one["rows"] for one in (facts["regression"], facts["weighting"]) if one)
        yield (
            f"For comparison we used {' and also '.join(others)}, on {rows:,} complete rows and with robust (sandwich) "
            "standard errors."
        )
    checked = [f"covariate balance by {facts['balance']['measure']}s"] if facts["balance"] else []
    checked += ["overlap by propensity scores"] * bool(facts["overlap"] and facts["overlap"]["given"])
    checked += ["the graph by tests of conditional independence"] * bool(facts["checks"]["independences"]["tests"])
    checked += ["the regressions by posterior predictive checks"] * bool(facts["checks"]["mechanisms"]["tests"])
    checked += (
        [f"residual confounding by {facts['placebo']['shuffles']} placebo treatments"] if facts["placebo"] else []
    )
    checked += ["unmeasured confounding by the robustness value of Cinelli and Hazlett (2020)"] * bool(
        facts["sensitivity"]
    )
    if checked:
        yield f"We assessed {in_full(checked)}."

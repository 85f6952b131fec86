"""For each check that failed: what was found, what that means for this answer, and what to do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from butfor.api.report.wording import Facts, amount, ends, imbalance, joined, unit
from butfor.graphs import Graph

_MOST_JUDGED = 12  # failed independences, as many as the page lists


class Consequence(NamedTuple):
    check: str
    finding: str
    meaning: str
    remedy: str
    affects_answer: bool


def consequences(facts: Facts, graph: Graph) -> list[dict[str, str | bool]]:
    found = [*_overlap(facts), *_independences(facts, graph), *_mechanisms(facts), *_placebo(facts), *_weighting(facts)]
    return [one._asdict() for one in found]


def _overlap(facts: Facts) -> Iterator[Consequence]:
    if facts["overlap"] and facts["overlap"]["poor"]:
        meaning = (
            "For those rows the data hold no comparison, so the answer may be further off than its interval says, in "
            "either direction. Weighting is unreliable there too."
        )
        remedy = "Ask about rows that have counterparts, with `among` (--among), or compare values that are closer."
        yield Consequence("overlap", facts["overlap"]["text"], meaning, remedy, True)


def _independences(facts: Facts, graph: Graph) -> Iterator[Consequence]:
    check = facts["checks"]["independences"]
    failed = [test for test in check["tests"] if test["fails"]]
    if not failed:
        return
    harmful = [test for test in failed[:_MOST_JUDGED] if _may_confound(facts, graph, test["x"], test["y"])]
    arrow = (harmful or failed)[0]["arrow"]
    simulated = facts["model"]["simulated"]
    # With no mediator, the effect is the adjustment itself. Otherwise every regression on the way must be complete.
    relied_on = {*simulated * (len(simulated) > 1)}
    is_relevant = bool(harmful) or any({test["x"], test["y"]} & relied_on for test in failed)
    meaning = "The same adjustment would hold with it, so the answer stands."
    if harmful:
        meaning = (
            "With it, or a hidden cause in its place, the effect is not identified as it was here, and may be biased."
        )
    elif is_relevant:
        meaning = (
            "The effect is worked out from regressions that leave it out, so the answer may move once it is drawn."
        )
    finding = f"{check['text']} An arrow such as {arrow} may be missing."
    yield Consequence("independences", finding, meaning, "Draw it if it is plausible, and run again.", is_relevant)


def _may_confound(facts: Facts, graph: Graph, first: str, second: str) -> bool:
    """Whether some link between the two would undo the adjustment."""
    route, question = facts["identification"], facts["question"]
    if route["by"] != "adjustment":
        return True
    linked = [graph.replace(bidirected=[*graph.bidirected, (first, second)])]
    for cause, effect in ((first, second), (second, first)):
        if cause not in graph.descendants([effect]):
            linked.append(graph.replace(directed=[*graph.directed, (cause, effect)]))
    outcomes = [name for name in question["outcomes"] if name not in route["variables"]]
    return not all(one.adjusts([question["treatment"]], outcomes, route["variables"]) for one in linked)


def _mechanisms(facts: Facts) -> Iterator[Consequence]:
    question, simulated = facts["question"], facts["model"]["simulated"]
    for test in (test for test in facts["checks"]["mechanisms"]["tests"] if test["fails"]):
        name, misfits = test["name"], [one for one in test["discrepancies"] if one["fails"]]
        finding = f"The model does not fit {name}: {'; '.join(one['text'] for one in misfits)}."
        kind = next(one["kind"] for one in facts["data"]["columns"] if one["name"] == name)
        is_in_mean = kind in ("binary", "labelled") or any(one["aspect"] == "curvature" for one in misfits)
        remedy, matters = f"Give {name} a formula with the missing term, or drop the one that it has.", True
        if name not in simulated:
            meaning = f"The effect is not worked out from the regression of {name}, so the answer stands."
            matters, remedy = False, "Nothing needs doing for this effect."
        elif is_in_mean:
            meaning = "Its mean is wrong for some rows, so the answer may be biased, and subgroups more so."
        elif question["outcome"] == name:
            meaning = (
                "That is a misfit in its shape, and not in its mean. An effect on the mean does not rest on the shape, "
                "so the answer stands, but chances and quantiles of it may be off."
            )
            matters, remedy = False, "To ask about a chance, make a column of the event and use that as the outcome."
        else:
            meaning = (
                f"The answer rests on the whole distribution of {name}, and not just its mean, so it may be biased."
            )
            remedy = "Make a column of the outcome itself, and draw its causes straight to it."
        yield Consequence("mechanisms", finding, meaning, remedy, matters)


def _placebo(facts: Facts) -> Iterator[Consequence]:
    if (found := facts["placebo"]) and not found["passed"]:
        size, outcomes = f"{amount(found['value'], facts, '+')}{unit(facts)}", joined(facts["question"]["outcomes"])
        finding = f"Placebo treatments, which can have no effect, are found to have one of {size} on average."
        meaning = (
            f"The regression of {outcomes} has not removed all the confounding by the measured columns, so the answer "
            "is probably biased that way, by about as much."
        )
        remedy = "Give it more curves and interactions, or drop its formula. Until then, prefer the weighted estimate."
        yield Consequence("placebo", finding, meaning, remedy, True)


def _weighting(facts: Facts) -> Iterator[Consequence]:
    balance, found, effect = facts["balance"], facts["weighting"], facts["effect"]
    if balance and balance["passed"] is False:
        names = [imbalance(one) for one in balance["columns"] if abs(one["differences"][1]) > balance["limit"]]
        finding = f"Weighting leaves a {balance['measure']} above {balance['limit']} in {joined(names)}."
        meaning = (
            "The weighted estimate is still somewhat confounded, so it is a weak check. The answer does not use those "
            "weights, but it leans more on its regression."
        )
        yield Consequence("balance", finding, meaning, "Look at the overlap, and ask about rows that have it.", False)
    elif found and (found["low"] > effect["high"] or found["high"] < effect["low"]):
        finding = (
            f"Weighting gives {amount(found['value'], facts, '+')}{unit(facts)} ({ends(found, facts)}), which is apart "
            "from the answer's interval."
        )
        causes = ["the regression or the weights miss something in how the columns confound"]
        causes += ["the graph lacks a path of the effect"] * (len(facts["model"]["simulated"]) > 1)
        causes += ["the effect of the dose is not a straight line"] * found["by_line"]
        causes += ["the effect is different where the arms overlap"] * (found["method"] == "overlap weights")
        causes += ["the complete rows are unlike the rest"] * any(one["missing"] for one in facts["data"]["columns"])
        meaning = f"The answer depends on the method, which its interval does not allow for: {', or '.join(causes)}."
        yield Consequence("weighting", finding, meaning, "Report both.", True)

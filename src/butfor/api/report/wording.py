"""An analysis in plain words. Every sentence is made from its `to_dict()`, so words and numbers always agree."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from butfor.results.labels import spell

Facts = Mapping[str, Any]
_MOST_NAMED = 12  # a longer list would swamp its sentence


def amount(value: float | None, facts: Facts, sign: str = "") -> str:
    """On the outcome's scale, to a small part of the width of the effect's interval. Chances are percentages."""
    if value is None:
        return "none"
    scale = 100 if facts["question"]["is_chance"] else 1
    width = (facts["effect"]["high"] - facts["effect"]["low"]) * scale or abs(value) or 1
    decimals = 1 - math.floor(math.log10(width / 4))
    if not -9 < decimals < 9:
        return f"{value * scale:{sign}z.3g}"
    return f"{round(value * scale, decimals):{sign}z,.{max(decimals, 0)}f}"


def ends(span: Facts, facts: Facts) -> str:
    return f"{amount(span['low'], facts)} to {amount(span['high'], facts)}"


def level(facts: Facts) -> str:
    return f"{100 * facts['question']['level']:.6g}%"


def unit(facts: Facts) -> str:
    return " points" if facts["question"]["is_chance"] else ""


def arm(facts: Facts, end: str) -> str:
    return f"{facts['question']['treatment']} = {spell(facts['question'][end])}"


def joined(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        return f"{', '.join(names[: _MOST_NAMED - 2])} and {len(names) - _MOST_NAMED + 2:,} more"
    return in_full(names)


def in_full(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def answer(facts: Facts) -> str:
    question, effect = facts["question"], facts["effect"]
    subject = f"the chance of {question['outcome']}" if question["is_chance"] else f"the mean of {question['outcome']}"
    points = " percentage points" if question["is_chance"] else ""
    change = f"{question['treatment']} from {spell(question['from'])} to {spell(question['to'])}"
    start = {
        "treated": f"Among the rows with {arm(facts, 'to')}, changing",
        "overlap": "Among the rows with overlap, changing",
        "cutoff": "At the cutoff, changing",
    }.get(question["among"], "Changing")
    interval = f"{level(facts)} interval {ends(effect, facts)}"
    if effect["low"] <= 0 <= effect["high"]:
        estimate = f"{amount(effect['value'], facts, '+')}{points}"
        return f"{start} {change} has no clear effect on {subject}: the estimate is {estimate} ({interval})."
    verb = "raises" if effect["value"] > 0 else "lowers"
    if effect["value"] < 0:
        interval = f"{level(facts)} interval {ends({'low': -effect['high'], 'high': -effect['low']}, facts)}"
    return f"{start} {change} {verb} {subject} by {amount(abs(effect['value']), facts)}{points} ({interval})."


def means(facts: Facts) -> str:
    question, mark = facts["question"], "%" * facts["question"]["is_chance"]
    before, after = (amount(mean["value"], facts) + mark for mean in facts["means"])
    whom = "those rows" if question["among"] else "every row"
    noun = "chance" if question["is_chance"] else "mean"
    return f"The {noun} would be {before} if {whom} had {arm(facts, 'from')}, and {after} with {arm(facts, 'to')}."


def crude(facts: Facts) -> str:
    if not (found := facts["crude"]):
        return "Too few rows have each value to give a crude difference."
    how = "read off a straight line and adjusted for nothing" if found["by_line"] else "adjusted for nothing"
    value = amount(found["value"], facts, "+")
    return f"The crude difference, {how}, is {value}{unit(facts)} (95% interval {ends(found, facts)})."


def conventional(facts: Facts) -> str:
    """The estimates by regression and by weighting, or why there are none."""
    if facts["question"]["among"] == "cutoff":
        return (
            "No row has a counterpart across the cutoff, so there is no estimate by plain regression or by weighting."
        )
    if facts["identification"]["by"] != "adjustment":
        return "No adjustment identifies this effect, so neither a plain regression nor weighting would estimate it."
    said = []
    for name, title in (("regression", "A plain regression"), ("weighting", "Weighting")):
        if found := facts[name]:
            how = f" ({found['method']})" * (name == "weighting") + ", along a straight line," * found["by_line"]
            said.append(f"{title}{how} gives {amount(found['value'], facts, '+')}{unit(facts)} ({ends(found, facts)}).")
        elif facts["identification"]["variables"] or name == "regression":
            said.append(f"{title} gives no estimate, as too few complete rows can be compared.")
    return " ".join(said)


def imbalance(line: Facts) -> str:
    """The name of a line of the balance table."""
    if line["labels"]:
        return f"{line['name']} (all {line['labels']:,} labels)"
    return line["name"] if line["label"] is None else f"{line['name']} = {spell(line['label'])}"


def balance(facts: Facts) -> str:
    found = facts["balance"]
    before, *after = found["largest"]
    where = "with the treatment" if found["measure"] == "correlation" else "between the arms"
    said = f"The largest {found['measure']} {where} is {before:.2f}"
    return f"{said} before weighting, and {after[0]:.2f} after it." if after else f"{said}."


def placebo(facts: Facts) -> str:
    if not (found := facts["placebo"]):
        return "There is no placebo check. It needs an effect that comes from adjustment, and enough complete rows."
    return (
        f"Placebo treatments have an effect of {amount(found['value'], facts, '+')}{unit(facts)} on average, where "
        f"there should be none ({level(facts)} of them: {ends(found, facts)})."
    )


def route(facts: Facts) -> str:
    found, treatment = facts["identification"], facts["question"]["treatment"]
    if facts["question"]["among"] == "cutoff":
        return "The rows just short of the cutoff are compared with those just beyond it (a regression discontinuity)."
    if found["by"] == "formula":
        return "No adjustment removes the unobserved confounding, but the do-calculus gives a formula for the effect."
    if found["by"] == "front door":
        names = joined(found["variables"])
        return f"An unobserved cause confounds {treatment}, so the effect is traced through {names} (the front door)."
    if not found["variables"]:
        return f"The graph has no common cause of {treatment} and the outcome, so nothing needs adjusting for."
    return f"The effect is adjusted for {joined(found['variables'])}."


def cautions(facts: Facts) -> list[str]:
    """What a reader must know before quoting the answer."""
    failed = [f"{one['finding']} {one['meaning']}" for one in facts["failed_checks"] if one["affects_answer"]]
    return [*facts["graph"]["notes"], *failed]


def assumptions(facts: Facts) -> list[dict[str, str]]:
    treatment, graph = facts["question"]["treatment"], facts["graph"]
    drawn = "beyond the unobserved ones that are drawn" if graph["hidden"] or graph["bidirected"] else "outside it"
    clusters = "Rows that come in clusters, which no column shows, make the interval too narrow."
    if groups := facts["model"]["groups"]:
        clusters = f"Rows with the same {groups['name']} may be alike, but its groups are independent."
    found = {
        "The graph is right": f"Every direct cause among these variables has its arrow, and no two of them share a "
        f"cause {drawn}, unless neither has an arrow into it. The data can contradict a graph, but never confirm it.",
        "Both values were possible": f"Every kind of row asked about could have had either {arm(facts, 'from')} or "
        f"{arm(facts, 'to')}. Where one of them never occurs, the answer is the model's extrapolation.",
        "Rows are separate units": f"One row's {treatment} does not change another row's outcome, and each value of "
        f"{treatment} means the same thing in every row. {clusters}",
        "The regressions are close enough": "Each variable is a regression on its direct causes, with the distribution "
        "that is listed with the data. The interval allows for doubt about those curves, and for none of these "
        "assumptions.",
    }
    if graph["from_adjust"]:
        found["The graph is right"] = (
            f"All that causes both {treatment} and the outcome is adjusted for, and nothing that is adjusted for is an "
            f"effect of {treatment}. The data cannot confirm this."
        )
    if facts["question"]["among"] == "cutoff":
        del found["Both values were possible"], found["The regressions are close enough"]
        found["Nothing else jumps at the cutoff"] = (
            f"Rows did not choose their side of it, and but for {treatment} the outcome's mean would be smooth there."
        )
    if missing := [f"{one['name']} ({one['missing']:,})" for one in facts["data"]["columns"] if one["missing"]]:
        found["Values are missing at random"] = (
            f"There are empty cells in {joined(missing)}. No row is dropped. Whether a cell is empty may depend on the "
            "row's other columns, but not on the value that is missing."
        )
    return [{"claim": claim, "text": text} for claim, text in found.items()]


def brief(facts: Facts) -> Iterator[str]:
    """The lines for a terminal."""
    yield facts["answer"]
    yield from (f"Caution: {caution}" for caution in facts["cautions"])
    yield ""
    missing = sum(column["missing"] for column in facts["data"]["columns"])
    lines = [means(facts), crude(facts), route(facts), conventional(facts)]
    lines += [placebo(facts)] if facts["placebo"] and facts["placebo"]["passed"] else []
    lines += [facts["sensitivity"]["text"]] if facts["sensitivity"] else []
    lines += [facts["overlap"]["text"]] if facts["overlap"] and not facts["overlap"]["poor"] else []
    lines += [check["text"] for check in facts["checks"].values() if check["passed"]]
    lines += [f"{one['finding']} {one['meaning']}" for one in facts["failed_checks"] if not one["affects_answer"]]
    lines.append(
        f"Rows: {facts['data']['rows']:,}." + f" Empty cells, taken as missing at random: {missing:,}." * bool(missing)
    )
    kinds: dict[str, list[str]] = {}
    for column in facts["data"]["columns"]:
        kinds.setdefault(column["kind"], []).append(column["name"])
    lines.append(f"Columns: {'; '.join(f'{joined(names)} ({kind})' for kind, names in kinds.items())}.")
    yield from (f"  {line}" for line in lines)
    groups = [group for grouping in facts["subgroups"] for group in grouping["groups"] if group["value"] is not None]
    if groups:
        yield from ("", f"The effect in subgroups{', in percentage points' * facts['question']['is_chance']}:")
        width = max(len(group["text"]) for group in groups)
    for group in groups:
        estimate = f"{amount(group['value'], facts, '+')} ({ends(group, facts)})"
        yield f"  {group['text']:<{width}}  {estimate}{', with poor overlap' * bool(group['poor_overlap'])}"
    if found := facts["balance"]:
        yield from (
            "",
            f"Balance, as {found['measure']}s before{' and after' * (found['passed'] is not None)} weighting:",
        )
        worst = sorted(found["columns"], key=lambda line: -max(map(abs, line["differences"])))[:_MOST_NAMED]
        width = max(len(imbalance(line)) for line in worst)
        for line in worst:
            yield f"  {imbalance(line):<{width}}  {'  '.join(f'{one:+z.2f}' for one in line['differences'])}"
        if more := len(found["columns"]) - len(worst):
            yield f"  and {more:,} smaller ones"
    yield from ("", f"Methods: {facts['methods']}")
    yield from (f"Note: {note}" for note in facts["notes"])

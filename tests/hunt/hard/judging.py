"""Puts a seed's questions to butfor, and compares its answers with the oracle's."""

import math
import time
from dataclasses import dataclass, field

import numpy as np

import butfor as bf
from hunt.hard import oracle
from hunt.hard.models import source
from hunt.hard.problems import problem
from hunt.judging import ERRORS, IMPORTS, executed

QUESTIONS = 4
DRAWS = 2000
SHOWN = 4  # standard errors, beyond which an answer is printed
UNSOUGHT = 1e-30  # the manual says that a loss is not looked for if it is rarer than this
RAREST = 1e-4  # a probability nearer than this to 0 or 1 is too easy to get right


@dataclass
class Outcome:
    """What came of one question."""

    seconds: float = 0.0
    status: str = "answered"  # or refused, or crashed
    method: str = ""
    scores: list = field(default_factory=list)  # for each row, its distance from the truth in standard errors
    report: str = ""  # a script that shows a doubtful answer


@dataclass
class Trial:
    """What came of one problem. It has no outcomes if the oracle was not sure enough of it."""

    seed: int
    kind: str
    oracle_seconds: float
    outcomes: list


def is_worth_asking(question, truths):
    if not all(1e-9 * abs(truth.mean) < truth.deviation < math.inf for truth in truths):
        return False
    if question.kinks and any(0 < truth.mean**2 < UNSOUGHT * truth.deviation**2 for truth in truths):
        return False
    return not question.is_event or any(RAREST < truth.mean < 1 - RAREST for truth in truths)


def solved(draft):
    """The questions to ask, each with a truth for each row; none if the oracle's two resolutions disagree."""
    rows = [oracle.truths(draft.cases(facts), draft.questions) for facts in draft.rows]
    found = [pair for pair in zip(draft.questions, zip(*rows, strict=True), strict=True) if is_worth_asking(*pair)]
    found = found[:QUESTIONS]
    is_sure = all(truth.error <= oracle.AGREEMENT * truth.deviation for _, truths in found for truth in truths)
    return found if is_sure else []


def story(draft):
    if draft.has_rows:
        return f"model.units({ ({name: [row[name][0] for row in draft.rows] for name in draft.rows[0]}) })"
    events = []
    for name, (low, high) in draft.rows[0].items():
        if low == high:
            events.append(f"{name} == {low}")
        else:
            events += [f"{name} > {low}"] * (low > -math.inf) + [f"{name} < {high}"] * (high < math.inf)
    return f"model.given({', '.join(events)})" if events else "model"


def call(draft, question, truths):
    """The way of asking, and its text."""
    rng, quantity = draft.rng, question.quantity
    way, chance = "prob" if question.is_event else "mean", rng.random()
    is_common = all(0.02 < truth.mean < 0.98 for truth in truths)
    if question.is_event and chance < 0.15:
        way = "table"
    elif chance > 0.93 and (is_common if question.is_event else not question.kinks):
        way, quantity = "draw", f"{DRAWS}, {{'a': {quantity}}}"
    action = ".do({}={})".format(*question.action) if question.action else ""
    return way, f"{story(draft)}{action}.{way}({quantity}, seed={rng.randrange(1000)})"


def estimates(way, answer, truths):
    """The value and its standard error, for each row."""
    if way == "draw":  # a sample that lacks the tail understates its own spread
        numbers = np.reshape(answer["a"], (-1, DRAWS)).astype(float)
        spread = np.maximum(numbers.std(axis=1), [truth.deviation for truth in truths])
        return numbers.mean(axis=1), spread / math.sqrt(DRAWS)
    if way == "table":  # sampling may miss a rare value
        is_true = np.array([bool(label) for label in answer.labels[-1]])
        return np.ravel(answer.values @ is_true), np.ravel(np.max(answer.stderr, axis=-1))
    return np.ravel(answer.value), np.ravel(answer.stderr)


def score(value, stderr, truth):
    """How many standard errors a value lies beyond what the oracle's own error allows."""
    gap = value - truth.mean
    excess = abs(gap) - truth.error - (1e-7 * abs(truth.mean) if stderr == 0 else 0)
    if excess <= 0:
        return 0.0
    return math.copysign(excess / stderr if stderr > 0 and math.isfinite(excess + stderr) else math.inf, gap)


def ask(title, script, names, way, text, truths):
    outcome, start = Outcome(), time.perf_counter()
    try:
        answer = executed(f"answer = {text}\n", names)["answer"]
        values, errors = estimates(way, answer, truths)
    except Exception as error:
        outcome.status = "refused" if isinstance(error, bf.ButforError) else "crashed"
        label, details = outcome.status.upper(), [" ".join(repr(error).split())]
        details += [f"truth {truth.mean:.9g}" for truth in truths]
    else:
        outcome.method = "draw" if way == "draw" else answer.method
        outcome.scores = [score(*one) for one in zip(values, errors, truths, strict=True)]
        worst = max(map(abs, outcome.scores))
        label = "WRONG" if worst > ERRORS else "DOUBTFUL" if worst > SHOWN else ""
        details = [
            f"truth {truth.mean:.9g} ± {truth.error:.1g} (sd {truth.deviation:.3g}), "
            f"answer {value:.9g} ± {error:.2g}, z = {z:.1f}, by {answer.method}"
            for truth, value, error, z in zip(truths, values, errors, outcome.scores, strict=True)
        ]
    outcome.seconds = time.perf_counter() - start
    if label:
        outcome.report = "".join(f"# {line}\n" for line in [f"{label}: {title}", *details]) + f"{script}print({text})\n"
    return outcome


def trial(seed, kind=None):
    start = time.perf_counter()
    kind, draft = problem(seed, kind)
    questions = solved(draft)
    found = Trial(seed, kind, time.perf_counter() - start, [])
    script = IMPORTS + source(draft.model)
    names = executed(script, {"__name__": "hunted"})
    for question, truths in questions:
        title = f"seed {seed}, {kind}, {draft.score:.1f} sd out"
        found.outcomes.append(ask(title, script, names, *call(draft, question, truths), truths))
    return found


class Tally:
    """The sums of some trials. Each row of a question about several units is an answer of its own."""

    def __init__(self, trials):
        outcomes = [outcome for one in trials for outcome in one.outcomes]
        sizes = np.abs([z for outcome in outcomes for z in outcome.scores])
        self.problems, self.dropped = len(trials), sum(not one.outcomes for one in trials)
        self.questions, self.answers = len(outcomes), len(sizes)
        self.within, self.beyond = int((sizes <= 2).sum()), int((sizes > ERRORS).sum())
        self.exact = sum(len(outcome.scores) for outcome in outcomes if outcome.method == "exact")
        self.refused, self.crashed = (sum(one.status == word for one in outcomes) for word in ("refused", "crashed"))
        self.seconds = [outcome.seconds for outcome in outcomes]
        self.reports = [outcome.report for outcome in outcomes if outcome.report]

    @property
    def passes(self):
        is_calibrated = self.within >= 0.95 * self.answers and not self.beyond
        return is_calibrated and not self.crashed and self.refused < 0.02 * self.questions

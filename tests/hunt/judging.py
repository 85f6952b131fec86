"""Puts the questions of one seed to butfor and to the interpreter, and compares their answers."""

import linecache
import random
import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

import butfor as bf
from hunt import oracle
from hunt.expressions import ABSENT
from hunt.programs import Program
from hunt.stories import OPENING, Story, interpreted

FAMILIES = ["finite", "gaussian"] * 4 + ["finite", "general"]
ERRORS = 6  # standard errors, beyond which an answer is wrong
DRAWS = 2000
LIMITS = {"an equality with no solvable cause": "cannot be solved for a continuous cause"}
IMPORTS = "import math\nimport numpy as np\nimport butfor as bf\n"
RENAMED = {"la": "zebra", "lb": "yak", "lc": "ant"}


@dataclass
class Tally:
    counts: Counter = field(default_factory=Counter)
    faults: list = field(default_factory=list)  # each is a script that shows one


def executed(source, names):
    """Run text so that butfor can find its source, as it does a notebook's."""
    file = f"<hunt {hash(source)}>"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    names = dict(names)
    exec(compile(source, file, "exec"), names)
    return names


def read(source):
    names = executed(IMPORTS + source + OPENING, {"__name__": "hunted"})
    return names | {"model": bf.model(names["program"])}


def renamed(text):
    """With other names and labels, whose alphabetical order is reversed."""
    text = re.sub(r"\bv(\d)\b", lambda found: f"w{9 - int(found[1])}", text)
    return re.sub(r"'(l[abc])'", lambda found: repr(RENAMED[found[1]]), text)


def hunt(seed, stories, tally):
    """Tell some stories of the seed's program."""
    rng, family = random.Random(seed), FAMILIES[seed % len(FAMILIES)]
    program = Program(rng, family)
    names, library = interpreted(program), read(program.source)
    twin = read(renamed(program.source)) if seed % 4 == 0 else None
    tally.counts[f"programs, {family}"] += 1
    for number in range(max(stories // 8, 1) if family == "general" else stories):
        rng = random.Random(f"{seed} {number}")
        try:
            Trial(f"seed {seed}, story {number}", Story(rng, program, names), library, twin, tally).run()
        except oracle.TooHardError:
            tally.counts["stories too large for the interpreter"] += 1


class Trial:
    def __init__(self, title, story, library, twin, tally):
        self.title, self.story, self.library, self.twin, self.tally = title, story, library, twin, tally
        self.rng = story.rng
        (first, self.first), (second, self.second) = story.asked(), story.asked()
        self.is_joint = "real" not in (self.first.type, self.second.type) and story.family != "general"
        self.lines = f"a = {first}\n" + f"b = {second}\n" * self.is_joint
        quantities = [story.run(text) for text in [first, second][: 1 + self.is_joint]]
        self.rows = oracle.outcomes(story.told, quantities, story.family == "general")
        self.lines += f"story = {story.text}\n"

    def run(self):
        rng, counts = self.rng, self.tally.counts
        counts["stories"] += 1
        is_possible = [all(row) for row in self.rows]
        values = [one.values for row in self.rows if all(row) for found in row for one in found]
        if not self.story.has_units and not is_possible[0]:
            return self.refusal("story.draw(1, {'a': a})", "impossible")
        if any(one[0] is ABSENT for one in values):
            return self.refusal(f"story.prob(a == {self.first.states[0]!r})", "has no value")
        if any(ABSENT in one for one in values):
            return self.refusal("story.table(a, b)", "has no value")
        if not values:
            return None
        for question, function in self.means(values):
            options = f", seed={rng.randrange(99)}" + self.sampling(1 / 3)
            self.compare(f"story.{question}{options})", [(lambda found: found, function)])
        if self.is_joint:
            self.tables(sorted(set(values), key=repr))
        if rng.random() < 0.25 and all(is_possible):
            self.draws(self.means(values)[0][1])
        if rng.random() < 0.7:
            name, event = self.story.causal_law()
            self.compare(f"story.prob({event})", [(lambda found: found, lambda *_: 1.0)], name)
        return None

    def sampling(self, chance):
        """Options that now and then ask for samples. Rows and draws take so many by default that most get fewer."""
        is_costly = (self.story.has_units or self.story.is_fitted) and self.rng.random() < 0.8
        return ", method='sample'" * (self.rng.random() < chance) + ", samples=2048" * is_costly

    def means(self, values):
        if self.first.type in ("label", "flag"):
            state = self.rng.choice(self.first.states)
            return [(f"prob(a == {state!r}", lambda a, *_: a == state)]
        level = round(oracle.mean(self.rng.choice(values)[0]), 1) + 0.013
        found = [
            ("mean(a", lambda a, *_: oracle.mean(a)),
            (f"prob(a > {level}", lambda a, *_: oracle.above(a, level)),
            ("mean(a * a", lambda a, *_: oracle.square(a)),
        ]
        return self.rng.sample(found, 2 if self.story.has_units or self.story.is_fitted else 3)

    def tables(self, pairs):
        options = self.sampling(1 / 5)
        has_rows = self.story.has_units

        def cell(pair):
            def reading(table):
                if not all(state in labels for state, labels in zip(pair, table.labels, strict=True)):
                    return Reading(0.0, 1e-3 * (not table.exact), table.method)  # sampling may miss a rare value
                at = tuple(list(labels).index(state) for state, labels in zip(pair, table.labels, strict=True))
                at = (slice(None),) * has_rows + at
                return Reading(table.values[at], table.stderr[at], table.method)

            return reading, lambda *values: values == pair

        self.compare(f"story.table(a, b{options})", list(map(cell, pairs[:12])), "table")

    def draws(self, function):
        def reading(draws):
            numbers = np.vectorize(function, [float])(draws["a"].astype(object))
            error = (numbers.std(axis=-1) + 2 * (1 + np.ptp(numbers)) / DRAWS**0.5) / DRAWS**0.5
            return Reading(numbers.mean(axis=-1), error * (1 if draws.method == "exact" else 1.5), "draw")

        self.compare(f"story.draw({DRAWS}, {{'a': a}})", [(reading, function)], "draw")

    def ask(self, question, library=None, change=str):
        return executed(change(f"{self.lines}answer = {question}\n"), library or self.library)["answer"]

    def fault(self, kind, question, detail):
        self.tally.counts[kind] += 1
        script = (
            f"{IMPORTS}{self.story.program.source}\nmodel = bf.model(program)\n{OPENING}{self.lines}print({question})"
        )
        self.tally.faults.append(f"# {kind}: {self.title}: {' '.join(str(detail).split())}\n{script}\n")

    def refusal(self, question, reason):
        self.tally.counts["cases"] += 1
        try:
            self.fault("WRONG", question, f"{self.ask(question)}, but it is {reason}")
        except bf.ButforError as error:
            if re.search("impossible|has no value", str(error)):  # where no unit is left, both are true
                self.tally.counts["refused rightly"] += 1
            else:
                self.refused(question, error)
        except Exception as error:
            self.fault("CRASHED", question, repr(error))

    def refused(self, question, error):
        if limit := next((name for name, words in LIMITS.items() if words in str(error)), None):
            self.tally.counts[f"refused at a stated limit: {limit}"] += 1
        else:
            self.fault("REFUSED", question, error)

    def compare(self, question, readings, kind="mean or prob"):
        counts = self.tally.counts
        counts["cases"] += 1
        try:
            answer = self.ask(question)
        except bf.ButforError as error:
            return self.refused(question, error)
        except Exception as error:
            return self.fault("CRASHED", question, repr(error))
        for reading, function in readings:
            found = reading(answer)
            expected, own_error = np.transpose([oracle.expectation(row, function) for row in self.rows])
            gap, error = np.abs(found.value - expected), np.hypot(found.stderr, own_error)
            agrees = gap <= ERRORS * error + 1e-7 * (1 + np.abs(expected))
            agrees |= np.isnan(expected) & np.isnan(found.value)
            if not agrees.all():
                return self.fault("WRONG", question, f"{found.value} ± {found.stderr} for {expected} ± {own_error}")
            is_sampled = np.ravel(found.stderr) > 1e-9
            if kind == "mean or prob" and is_sampled.any() and not own_error.any():
                counts[f"answers by {found.method}"] += int(is_sampled.sum())
                counts[f"answers by {found.method} within two errors"] += int((is_sampled & (gap <= 2 * error)).sum())
        counts[f"agreed: {kind}"] += 1
        if self.twin and kind == "mean or prob":
            self.compare_renamed(question, answer)
        return None

    def compare_renamed(self, question, answer):
        self.tally.counts["cases"] += 1
        other = self.ask(question, self.twin, renamed)
        error = ERRORS * np.hypot(answer.stderr, other.stderr) + 1e-9
        if np.allclose(answer.value, other.value, atol=np.nan_to_num(error), equal_nan=True):
            self.tally.counts["agreed: renaming"] += 1
        else:
            self.fault("WRONG", question, f"{answer.value}, and {other.value} under other names")


@dataclass
class Reading:
    value: object
    stderr: object
    method: str

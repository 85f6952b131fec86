"""Explanations of random finite models, against a brute force over every unit, set and alternative."""

import functools
import itertools
import math
import random

import pytest
from hunt import oracle
from hunt.expressions import ABSENT
from hunt.interpreter import BF
from hunt.judging import read
from hunt.noise import Point
from hunt.programs import Program
from hunt.stories import interpreted

import butfor as bf
from butfor.analysis.explanations import scenarios

INCLUDE, HOLD = 0.4, 0.7


def subsets(items, chance):
    for members in itertools.product((False, True), repeat=len(items)):
        yield tuple(itertools.compress(items, members)), math.prod(chance if one else 1 - chance for one in members)


class Case:
    def __init__(self, seed):
        rng = random.Random(seed)
        program = Program(rng, "finite", ["drawn", "drawn", "defined", "branch"])
        self.model, self.told = read(program.source)["model"], interpreted(program)["model"]
        *causes, self.effect = program.variables.values()
        if rng.random() < 0.3:
            done = rng.choice(causes)
            self.model, self.told = (one.do({done.name: done.states[0]}) for one in (self.model, self.told))
        unit = Point({}, lambda key: rng.random())
        values = {name: self.told.value(BF.variable(name), unit) for name in program.variables}
        if seen := {name: value for name, value in values.items() if value is not ABSENT and rng.random() < 0.4}:
            self.model, self.told = self.model.given(seen), self.told.given(seen)
        self.state = values[self.effect.name]
        self.suspects = {one.name: one for one in rng.sample(causes, 2)}
        self.witnesses = [one.name for one in rng.sample(causes, rng.randint(0, 2))]
        self.proposed = {name: one.states[0] for name, one in self.suspects.items()} if rng.random() < 0.3 else {}
        # The interpreter does not know which states parents can give a defined variable, or branches a drawn one.
        unknown = {name: one for name, one in self.suspects.items() if one.is_mixed or not one.law}
        self.given = {name: rng.choice(one.states) for name, one in unknown.items()}

    def explain(self, **options):
        return self.model.explain(
            bf.variable(self.effect.name) == self.state,
            self.proposed or list(self.suspects),
            self.witnesses,
            alternatives=self.given,
            include=INCLUDE,
            hold=HOLD,
            **options,
        )

    def occurs(self, settings, keeping):
        """The outcome with some variables set, and others kept as they were wherever they were reached."""
        event = (BF.variable(self.effect.name) == self.state).do({n: BF.variable(n).do() for n in keeping}, settings)
        return event.exists & event

    def chance_of_alternative(self, name, state):
        count, actual = len(self.suspects[name].states), BF.variable(name)
        if name in self.given:
            return state == self.given[name]
        if self.proposed:
            return (state != self.proposed[name]) / (count - 1)
        return BF.where(actual.exists, (actual != state) * (1 / (count - 1)), 1 / count)

    def in_context(self, cause, held):
        kept = [name for name in held if name not in cause]
        if self.proposed:
            holds = self.occurs({name: self.proposed[name] for name in cause}, kept)
        else:
            holds = self.occurs({}, kept + list(cause))
        total = 0.0
        for states in itertools.product(*[self.suspects[name].states for name in cause]):
            settings = dict(zip(cause, states, strict=True))
            chance = math.prod(self.chance_of_alternative(*setting) for setting in settings.items())
            if chance:
                (found,) = oracle.outcomes(self.told, [chance * (holds & ~self.occurs(settings, kept))])
                total += oracle.expectation(found, float)[0]
        return total

    def comparisons(self, why):
        in_context = functools.cache(self.in_context)
        causes, contexts = dict(subsets(self.suspects, INCLUDE)), dict(subsets(self.witnesses, HOLD))
        scores = {cause: sum(in_context(cause, held) * contexts[held] for held in contexts) for cause in causes}
        yield why.total, sum(scores[cause] * causes[cause] for cause in causes)
        for cause in causes:
            yield why.score(*cause), scores[cause]
            yield from ((why.score(*cause, held=held), in_context(cause, held)) for held in contexts)
        for name in self.suspects:
            inside = sum(scores[cause] * causes[cause] for cause in causes if name in cause) / INCLUDE
            outside = sum(scores[cause] * causes[cause] for cause in causes if name not in cause) / (1 - INCLUDE)
            yield why.involvement[name], inside
            yield why.contribution[name], inside - outside


def check(case, **options):
    for found, expected in case.comparisons(case.explain(**options)):
        assert found.value == pytest.approx(expected, abs=1e-9 + 5 * found.stderr), found.name


@pytest.mark.parametrize("seed", range(16))
def test_scores_agree_with_brute_force(seed):
    check(Case(seed))


@pytest.mark.parametrize("seed", range(16, 22))
def test_sampled_scores_agree_with_brute_force(seed):
    check(Case(seed), method="sample")


@pytest.mark.parametrize("seed", range(22, 34))
def test_sets_left_to_chance_agree_with_brute_force(seed, monkeypatch):
    monkeypatch.setattr(scenarios, "MOST_LISTED", 0)
    monkeypatch.setattr(scenarios, "MOST_LISTED_SUSPECTS", 0 if seed % 4 else 6)
    check(Case(seed), method="sample" if seed % 2 else "auto")

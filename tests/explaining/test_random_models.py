"""Explanations of random finite models, against a brute force over every unit, set and alternative."""

import functools
import itertools
import math
import random

import numpy as np
import pytest
from exact.brute_force import World, all_noise, random_model, random_nodes

import butfor as bf
from butfor.explaining import scenarios

INCLUDE, HOLD = 0.4, 0.7


def subsets(items, chance):
    for members in itertools.product((False, True), repeat=len(items)):
        yield tuple(itertools.compress(items, members)), math.prod(chance if one else 1 - chance for one in members)


class Case:
    def __init__(self, seed):
        rng = random.Random(seed)
        nodes = random_nodes(rng)
        self.noise = {name: grid[: len(grid) // 8] for name, grid in all_noise(nodes).items()}  # no fresh coins
        self.model, self.actual = random_model(nodes), World(self.noise, {})
        *causes, self.effect = self.nodes = [node for node in nodes if node.kind != "pair"]
        if rng.random() < 0.3:
            done = rng.choice(causes)
            self.model = self.model.do({done.name: done.states[0]})
            self.actual = self.actual.after({done.name: lambda world: np.zeros(len(self.noise["coins"]), int)})
        unit = rng.randrange(len(self.noise["coins"]))
        self.kept = np.ones(len(self.noise["coins"]), bool)
        for node in self.nodes:
            if rng.random() < 0.4 and self.actual.exists(node)[unit]:
                self.model = self.model.given({node.name: node.states[self.actual.value(node)[unit]]})
                self.kept &= self.actual.exists(node) & (self.actual.value(node) == self.actual.value(node)[unit])
        self.state = self.actual.value(self.effect)[unit]
        self.suspects = {node.name: node for node in rng.sample(causes, min(len(causes), 2))}
        self.witnesses = {node.name: node for node in rng.sample(causes, min(len(causes), rng.randint(0, 2)))}
        self.proposed = {name: rng.randrange(2) for name in self.suspects} if rng.random() < 0.3 else {}
        # A defined variable's states are those that its parents can give it, which this brute force does not know.
        self.given = {name: rng.randrange(3) for name, node in self.suspects.items() if node.kind == "defined"}

    def explain(self, **options):
        proposed = {name: self.suspects[name].states[at] for name, at in self.proposed.items()}
        return self.model.explain(
            bf.variable(self.effect.name) == self.effect.states[self.state],
            proposed or list(self.suspects),
            list(self.witnesses),
            alternatives=self.given,
            include=INCLUDE,
            hold=HOLD,
            **options,
        )

    def occurs(self, settings, keeping):
        """The outcome with some nodes set to positions, and others kept as they were wherever they were reached."""
        changes = {name: lambda world, at=at: np.full(len(self.kept), at) for name, at in settings.items()}
        for node in keeping:
            changes[node.name] = lambda world, node=node: np.where(
                self.actual.exists(node), self.actual.value(node), self.actual.mechanism(node)(world)
            )
        world = self.actual.after(changes)
        return world.exists(self.effect) & (world.value(self.effect) == self.state)

    def chance_of_alternative(self, name, position):
        node = self.suspects[name]
        if name in self.given:
            return position == self.given[name]
        if self.proposed:
            return (position != self.proposed[name]) / (len(node.states) - 1)
        other = (self.actual.value(node) != position) / (len(node.states) - 1)
        return np.where(self.actual.exists(node), other, 1 / len(node.states))

    def in_context(self, cause, held):
        kept = [self.witnesses[name] for name in held if name not in cause]
        if self.proposed:
            holds = self.occurs({name: self.proposed[name] for name in cause}, kept)
        else:
            holds = self.occurs({}, kept + [self.suspects[name] for name in cause])
        total = 0.0
        for positions in itertools.product(*[range(len(self.suspects[name].states)) for name in cause]):
            settings = dict(zip(cause, positions, strict=True))
            chance = math.prod(self.chance_of_alternative(*setting) for setting in settings.items())
            total += np.mean((chance * (holds & ~self.occurs(settings, kept)))[self.kept])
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


@pytest.mark.parametrize("seed", range(40))
def test_scores_agree_with_brute_force(seed):
    check(Case(seed))


@pytest.mark.parametrize("seed", range(40, 52))
def test_sampled_scores_agree_with_brute_force(seed):
    check(Case(seed), method="sample")


@pytest.mark.parametrize("seed", range(52, 72))
def test_sets_left_to_chance_agree_with_brute_force(seed, monkeypatch):
    monkeypatch.setattr(scenarios, "MOST_LISTED", 0)
    monkeypatch.setattr(scenarios, "MOST_LISTED_SUSPECTS", 0 if seed % 4 else 6)
    check(Case(seed), method="sample" if seed % 2 else "auto")

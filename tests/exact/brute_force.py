"""Random finite models and stories, each told twice: to butfor, and to a brute force over the noise.

Chances are quarters, so four quantiles stand for all ordered noise. Unordered weights are 0 or 1, so the six orders
in which three states can finish stand for all Gumbel noise.
"""

import itertools
import random
from dataclasses import dataclass

import numpy as np

import butfor as bf

STATES = {
    "bernoulli": (0, 1),
    "binomial": (0, 1, 2),
    "numbers": (5, -1, 2),
    "labels": ("b", "c", "a"),
    "categorical": (0, 1, 2),
    "defined": (0, 1, 2),
    "pair": (0, 1),
}
FINISHES = np.array(list(itertools.permutations(range(3))))
COINS = 3  # fresh draws in one story


@dataclass
class Node:
    name: str
    kind: str
    parents: list
    table: object
    guard: tuple | None  # an earlier node, and the state in which this one is reached

    @property
    def states(self):
        return STATES[self.kind]

    @property
    def seen_as(self):
        """What its children can read: of a pair, the sum."""
        return (0, 1, 2) if self.kind == "pair" else self.states


def random_table(rng, kind, parents):
    if parents:
        return {state: random_table(rng, kind, parents[1:]) for state in parents[0].seen_as}
    if kind in ("bernoulli", "pair"):
        return rng.choice([0.0, 0.25, 0.5, 0.5, 0.75, 1.0])
    if kind == "binomial":
        return rng.choice([0.0, 0.5, 0.5, 1.0])
    if kind == "defined":
        return rng.randrange(3)
    if kind == "numbers":
        return np.bincount(rng.choices(range(3), k=4), minlength=3) / 4
    allowed = np.isin(range(3), rng.sample(range(3), rng.choice([1, 2, 2, 3])))
    return allowed / allowed.sum()


def random_nodes(rng):
    nodes = []
    for number in range(rng.randint(3, 5)):
        kinds = [kind for kind in STATES if kind != "pair" or all(node.kind != "pair" for node in nodes)]
        kind = rng.choice(kinds)
        parents = rng.sample(nodes, min(len(nodes), rng.choice([1, 1, 2])))
        decider = rng.choice(nodes) if nodes and rng.random() < 0.25 else None
        guard = decider and (decider, rng.choice(decider.seen_as))
        nodes.append(Node(f"v{number}", kind, parents, random_table(rng, kind, parents), guard))
    return nodes


def law_of(kind, row):
    if kind in ("bernoulli", "pair"):
        return bf.Bernoulli(row)
    if kind == "binomial":
        return bf.Binomial(2, row)
    return bf.Categorical(row) if kind == "categorical" else bf.Choice(STATES[kind], weights=row)


def declare(node, values):
    row = node.table
    for parent in node.parents:
        row = row[values[parent.name]]
    if node.kind == "defined":
        return bf.define(node.name, row)
    if node.kind == "pair":
        return bf.sample(node.name, law_of("pair", row), shape=(2,)).sum()
    return bf.sample(node.name, law_of(node.kind, row))


@bf.model
def random_model(nodes):
    values = {}
    for node in nodes:
        if node.guard is None or values[node.guard[0].name] == node.guard[1]:
            value = declare(node, values)
        else:
            value = node.seen_as[0]
        values[node.name] = value


class CycleError(Exception):
    pass


class World:
    """Every unit's position in each node's states. `changes` maps names to functions of the world."""

    def __init__(self, noise, changes):
        self.noise, self.changes, self.known = noise, changes, {}

    def exists(self, node):
        if node.guard is None:
            return np.ones(len(self.noise["coins"]), bool)
        return self.seen(node.guard[0]) == node.guard[0].seen_as.index(node.guard[1])

    def value(self, node):
        if node.name not in self.known:
            self.known[node.name] = None
            self.exists(node)
            self.known[node.name] = self.mechanism(node)(self)
        if self.known[node.name] is None:
            raise CycleError
        return self.known[node.name]

    def seen(self, node):
        value = self.value(node)
        return np.where(self.exists(node), value.sum(axis=1) if node.kind == "pair" else value, 0)

    def mechanism(self, node):
        return self.changes.get(node.name) or (lambda world: world.drawn(node, node.parents, node.table))

    def drawn(self, node, parents, table):
        noise, inputs = self.noise[node.name], [self.seen(parent) for parent in parents]
        result = np.zeros(noise.shape, int)
        for positions in itertools.product(*[range(len(parent.seen_as)) for parent in parents]):
            row, units = table, np.ones(len(noise), bool)
            for parent, position, found in zip(parents, positions, inputs, strict=True):
                row, units = row[parent.seen_as[position]], units & (found == position)
            result[units] = outcome(node.kind, row, noise[units])
        return result

    def after(self, changes):
        return World(self.noise, self.changes | changes)


def outcome(kind, row, noise):
    if kind == "defined":
        return row
    if kind in ("labels", "categorical"):
        return np.where(row > 0, FINISHES[noise], 9).argmin(axis=1)
    quantile = (noise + 0.5) / 4
    if kind in ("bernoulli", "pair"):
        return quantile > 1 - row
    chances = np.array([(1 - row) ** 2, 2 * row * (1 - row), row**2]) if kind == "binomial" else row
    order = np.argsort(STATES[kind])
    return order[np.searchsorted(np.cumsum(chances[order]), quantile)]


def all_noise(nodes):
    sizes = {"labels": 6, "categorical": 6, "defined": 1, "pair": 16}
    coins, *grids = np.indices([2**COINS, *[sizes.get(node.kind, 4) for node in nodes]]).reshape(len(nodes) + 1, -1)
    pairs = zip(nodes, grids, strict=True)
    noise = {node.name: np.stack(divmod(grid, 4), axis=1) if node.kind == "pair" else grid for node, grid in pairs}
    return noise | {"coins": coins}


class Story:
    """A random story. `model` is butfor's telling; `kept` marks the units that fit the evidence."""

    def __init__(self, rng, nodes, model, noise):
        self.rng, self.nodes, self.model, self.noise = rng, nodes, model, noise
        self.current = self.actual = World(noise, {})
        self.kept = np.ones(len(noise["coins"]), bool)
        self.coins_used, self.slip = 0, None
        self.plain = [node for node in nodes if node.guard is None and node.kind != "pair"]
        for _ in range(rng.randint(0, 4)):
            if rng.random() < 0.5:
                settings, self.current = self.step(self.current)
                self.model = self.model.do(settings)
            else:
                self.observe()

    def coin(self):
        self.coins_used += 1
        return (self.noise["coins"] >> (self.coins_used - 1)) % 2 == 1

    def observe(self):
        expr, states, positions, exists = self.quantity()
        likely = positions[self.kept & exists]
        position = self.rng.choice(likely) if len(likely) and self.rng.random() < 0.95 else 0
        if self.rng.random() < 0.7:
            self.model, holds = self.model.given(expr == states[position]), positions == position
        else:
            self.model, holds = self.model.given(expr != states[position]), positions != position
        self.kept, self.actual = self.kept & exists & holds, self.current

    def quantity(self):
        """An expression, its states, each unit's position in them, and whether the unit has it."""
        node, world, chance = self.rng.choice(self.nodes), self.current, self.rng.random()
        element = self.rng.randrange(2)
        expr = bf.variable(node.name)[element] if node.kind == "pair" else bf.variable(node.name)
        if chance < 0.15:
            expr, world = expr.actual, self.actual
        elif chance < 0.5:
            for _ in range(self.rng.choice([1, 1, 2])):
                settings, world = self.step(world)
                expr = expr.do(settings)
        positions = world.value(node)[:, element] if node.kind == "pair" else world.value(node)
        return expr, node.states, positions, world.exists(node)

    def step(self, start):
        settings, changes = {}, {}
        for node in self.rng.sample(self.nodes, self.rng.choice([1, 1, 2])):
            target, settings_value, changes[node.name] = self.intervention(node, start)
            settings[target] = settings_value
        world = start.after(changes)
        for node in self.nodes:  # finds any cycle
            world.value(node)
        return settings, world

    def intervention(self, node, start):
        rng, symbol, previous = self.rng, bf.variable(node.name), start.mechanism(node)
        first, second = rng.sample(range(len(node.states)), 2)
        state, other_state = node.states[first], node.states[second]
        shape = self.noise[node.name].shape
        others = [other for other in self.plain if other is not node]
        kind = rng.choice(["set", "set", "hold", "nested", "own", "policy", "randomise", "slip", "mechanism"])

        def choose(test, yes, no):
            return np.broadcast_to(np.where(test.reshape(-1, *[1] * (len(shape) - 1)), yes, no), shape)

        if kind in ("hold", "nested"):
            settings, source = self.step(start) if kind == "nested" and rng.random() < 0.8 else (None, self.actual)
            value = symbol.do(settings) if settings else symbol.actual
            if node.guard is None:
                return symbol, value, lambda world: source.value(node)
            return symbol, value, lambda world: choose(source.exists(node), source.value(node), previous(world))
        if node.kind == "pair" and kind in ("own", "randomise"):
            return symbol[second], state, lambda world: np.where(np.arange(2) == second, first, previous(world))
        if kind == "own":
            value = bf.where(symbol == other_state, state, symbol)
            return symbol, value, lambda world: np.where(previous(world) == second, first, previous(world))
        if kind == "policy" and others:
            read = rng.choice(others)
            value = bf.where(bf.variable(read.name) == read.states[1], state, other_state)
            return symbol, value, lambda world: choose(world.value(read) == 1, first, second)
        if kind == "randomise" and self.coins_used < COINS:
            heads = self.coin()
            return symbol, bf.Choice([state, other_state]), lambda world: choose(heads, first, second)
        if kind == "slip" and (self.slip or self.coins_used < COINS):
            slip, slipped = self.slip = self.slip or (bf.fresh(bf.Choice([0, 1])), self.coin())
            return symbol, bf.where(slip == 1, state, symbol), lambda world: choose(slipped, first, previous(world))
        if kind == "mechanism" and others and node.kind != "defined":
            read = rng.choice(others)
            table = random_table(rng, node.kind, [read])
            value = bf.mechanism(lambda parent: law_of(node.kind, table[parent]), read.name)
            return symbol, value, lambda world: world.drawn(node, [read], table)
        return symbol, state, lambda world: np.full(shape, first)


@dataclass
class Case:
    model: object
    exprs: list
    states: list
    joint: np.ndarray | None  # None where the evidence is impossible

    def cells(self):
        for place in np.ndindex(self.joint.shape):
            yield tuple(states[at] for states, at in zip(self.states, place, strict=True)), self.joint[place]


def cases(seed, count):
    """Questions about one random model. Stories with a cycle are left out."""
    rng = random.Random(seed)
    nodes = random_nodes(rng)
    model, noise = random_model(nodes), all_noise(nodes)
    while count:
        try:
            story = Story(rng, nodes, model, noise)
            exprs, states, positions, exists = zip(*[story.quantity() for _ in range(2)], strict=True)
        except CycleError:
            continue
        kept, told = story.kept & exists[0] & exists[1], story.model
        if not (exists[0] & exists[1]).all():
            if any(".actual" in str(expr) for expr in exprs):
                continue  # more evidence would move the actual world
            told = told.given(exprs[0].exists, exprs[1].exists)
        counts = np.zeros([len(own) for own in states])
        np.add.at(counts, (positions[0][kept], positions[1][kept]), 1)
        count -= 1
        yield Case(told, list(exprs), list(states), counts / counts.sum() if kept.any() else None)

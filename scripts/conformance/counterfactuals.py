"""Counterfactuals on published networks: they must be exact, and agree with the sampler and with batches of rows."""

import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import butfor as bf
from butfor.io.networks import read_network

NETWORKS = ("alarm", "hepar2", "win95pts")
QUESTIONS = 8
STANDARD_ERRORS = 5


def check(data: Path) -> Iterator[tuple[str, bool]]:
    for name in NETWORKS:
        path = data / "networks" / f"{name}.bif"
        model, rng = bf.load(path), random.Random(name)
        ancestors: dict[str, set[str]] = {}
        for node in read_network(path):
            ancestors[node.name] = set(node.parents).union(*[ancestors[parent] for parent in node.parents])
        units = model.draw(QUESTIONS)
        for number in range(QUESTIONS):
            effect = rng.choice([variable for variable in model.variables if len(ancestors[variable]) >= 3])
            cause = rng.choice(sorted(ancestors[effect]))
            seen = {variable: units[variable][number] for variable in (cause, effect, *rng.sample(model.variables, 4))}
            otherwise = {cause: rng.choice([state for state in model.states(cause) if state != seen[cause]])}
            story = model.given(seen).do(otherwise)
            exact, sampled = story.table(effect), story.table(effect, method="sample", seed=number)
            is_close = (np.abs(exact.values - sampled.values) <= STANDARD_ERRORS * sampled.stderr + 1e-9).all()
            title = f"{name}: {effect}, had {cause} been {otherwise[cause]}"
            yield title, exact.exact and not sampled.exact and bool(is_close)
            rows = model.units([seen, seen | {effect: None}]).do(otherwise).table(effect)
            gapped = model.given({v: state for v, state in seen.items() if v != effect}).do(otherwise).table(effect)
            yield f"{title}, by rows", rows.exact and np.allclose(rows.values, [exact.values, gapped.values])

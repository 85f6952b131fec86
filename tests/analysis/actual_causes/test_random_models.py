"""Random models of tables, against Halpern's definition applied literally."""

import itertools
import math
from collections import defaultdict

import numpy as np
import pytest

import butfor as bf


def random_tables(rng, count, noisy):
    """Each variable's parents and chances. Only `noisy` of those with parents are not functions of them."""
    tables, with_noise = {}, rng.permutation(np.arange(2, count))[:noisy]
    for at in range(count):
        names = list(tables)
        parents = [] if at < 2 else sorted(rng.choice(names, min(at, rng.integers(2, 4)), replace=False).tolist())
        size = 3 if rng.random() < 0.25 else 2
        shape = [tables[parent][1].shape[-1] for parent in parents]
        chances = np.eye(size)[rng.integers(size, size=shape)]
        if at < 2 or at in with_noise:
            chances = (2 * chances + np.eye(size)[rng.integers(size, size=shape)] + 1) / (3 + size)
        tables[f"v{at}"] = parents, chances
    return tables


def as_model(tables):
    def rows(chances):
        return {key: dict(enumerate(chances[key].tolist())) for key in np.ndindex(chances.shape[:-1])}

    return bf.from_tables(
        {
            name: (parents, rows(chances)) if parents else rows(chances)[()]
            for name, (parents, chances) in tables.items()
        }
    )


def solve(tables, noise, forced):
    values = {}
    for name, (parents, chances) in tables.items():
        row = chances[tuple(values[parent] for parent in parents)]
        values[name] = forced.get(name, sum(noise[name] > cut for cut in itertools.accumulate(row[:-1].tolist())))
    return values


def contexts(tables):
    stretches = []
    for _, chances in tables.values():
        edges = np.unique(np.append(chances.cumsum(axis=-1), 0).round(12))
        stretches.append([((low + high) / 2, high - low) for low, high in itertools.pairwise(edges)])
    for chosen in itertools.product(*stretches):
        yield dict(zip(tables, (point for point, _ in chosen), strict=True)), math.prod(mass for _, mass in chosen)


def subsets(names):
    return [chosen for size in range(len(names) + 1) for chosen in itertools.combinations(names, size)]


def by_definition(tables, noise, target, suspects, witnesses):
    """The size of the smallest witness of each minimal cause."""
    actual, found = solve(tables, noise, {}), {}
    for cause in subsets(suspects)[1:]:
        if any(set(smaller) < set(cause) for smaller in found):
            continue
        others = [[state for state in range(tables[name][1].shape[-1]) if state != actual[name]] for name in cause]
        for held in subsets([name for name in witnesses if name not in cause]):
            worlds = (dict(zip(cause, other, strict=True)) for other in itertools.product(*others))
            kept = {name: actual[name] for name in held}
            if any(solve(tables, noise, world | kept)[target] != actual[target] for world in worlds):
                found[cause] = len(held)
                break
    return {tuple((name, actual[name]) for name in cause): size for cause, size in found.items()}


def shares_of(causes, suspects):
    def share(name):
        return max((1 / (len(cause) + held) for cause, held in causes.items() if name in dict(cause)), default=0)

    return np.array([share(name) for name in suspects])


@pytest.mark.parametrize("seed", range(60))
def test_a_determined_case_has_the_causes_of_the_definition(seed):
    rng = np.random.default_rng(seed)
    tables = random_tables(rng, 8, noisy=0)
    *names, target = tables
    noise = dict(zip(tables, rng.random(len(tables)), strict=True))
    actual = solve(tables, noise, {})
    suspects, witnesses = ([name for name in names if seed % 3 or rng.random() < 0.7] for _ in range(2))
    model = as_model(tables).given(v0=actual["v0"], v1=actual["v1"])
    found = model.actual_causes({target: actual[target]}, suspects=suspects, witnesses=witnesses)
    expected = by_definition(tables, noise, target, suspects, witnesses)
    assert found.complete and found.exact
    assert {tuple(sorted(one.cause.items())): len(one.witness) for one in found} == expected
    assert [found.responsibility[name].value for name in suspects] == pytest.approx(shares_of(expected, suspects))
    for one in found:
        assert solve(tables, noise, one.alternative | one.witness)[target] != actual[target]


@pytest.mark.parametrize("seed", range(20))
def test_an_undetermined_case_has_their_probabilities(seed):
    rng = np.random.default_rng([seed, 1])
    tables = random_tables(rng, 5, noisy=2)
    *names, target = tables
    unit = solve(tables, dict(zip(tables, rng.random(len(tables)), strict=True)), {})
    seen = {name: value for name, value in unit.items() if rng.random() < 0.5}
    chances, shares, total = defaultdict(float), np.zeros(len(names)), 0.0
    for noise, mass in contexts(tables):
        actual = solve(tables, noise, {})
        total += mass * (seen.items() <= actual.items())
        if seen.items() <= actual.items() and actual[target] == unit[target]:
            causes = by_definition(tables, noise, target, names, names)
            shares += mass * shares_of(causes, names)
            for cause in causes:
                chances[cause] += mass
    for method in ("exact", "sample"):
        found = as_model(tables).given(seen).actual_causes({target: unit[target]}, method=method)
        assert found.complete and found.exact == (method == "exact")
        by_cause = {tuple(sorted(one.cause.items())): one.probability for one in found}
        assert by_cause.keys() == chances.keys() if found.exact else by_cause.keys() <= chances.keys()
        pairs = [(estimate, chances[cause]) for cause, estimate in by_cause.items()]
        for estimate, expected in [*pairs, *zip(map(found.responsibility.get, names), shares, strict=True)]:
            assert estimate.value == pytest.approx(expected / total, abs=1e-10 + 4.5 * estimate.stderr)

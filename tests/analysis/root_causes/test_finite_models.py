"""Random finite models, against Shapley's formula over a full list of the noise.

Chances are quarters, so four quantiles stand for ordered noise. The weights of labels are 0 or 1, so the six orders in
which three labels can finish stand for Gumbel noise.
"""

import itertools
import math

import numpy as np
import pytest

import butfor as bf

LABELS = ("b", "c", "a")
FINISHES = np.array(list(itertools.permutations(range(3))))


def random_network(random, count):
    """The tables, and each variable's state for every value of all the noises."""
    kinds = random.choice(["bit", "number", "label"], count)
    noises = np.indices([6 if kind == "label" else 4 for kind in kinds])
    tables, states, grids = {}, {}, {}
    for number, kind in enumerate(kinds):
        name, own = f"v{number}", {"bit": (0, 1), "number": (-1, 2, 5), "label": LABELS}[kind]
        parents = [other for other in tables if random.random() < 0.6][-3:]
        grids[name], rows = np.zeros(noises[0].shape, int), {}
        for positions in itertools.product(*(range(len(states[parent])) for parent in parents)):
            if kind == "label":
                weights = random.permutation([1, random.random() < 0.7, random.random() < 0.5])
                by_noise = np.where(weights > 0, FINISHES, 9).argmin(axis=1)
            else:
                by_noise = np.sort(random.integers(len(own), size=4))
                weights = np.bincount(by_noise, minlength=len(own))
            key = tuple(states[parent][at] for parent, at in zip(parents, positions, strict=True))
            rows[key] = dict(zip(own, weights / weights.sum(), strict=True))
            here = np.ones(noises[0].shape, bool)
            for parent, at in zip(parents, positions, strict=True):
                here &= grids[parent] == at
            grids[name][here] = by_noise[noises[number]][here]
        tables[name], states[name] = (parents, rows) if parents else rows[()], own
    return bf.from_tables(tables), states, grids


def shapley(payoff, weight):
    """The shares of a payoff over the grid of noise, for a unit that is spread over that grid by its weight."""
    count = payoff.ndim

    def worth(kept):
        return (weight * payoff.mean(axis=tuple(set(range(count)) - set(kept)), keepdims=True)).sum()

    shares = np.zeros(count)
    for size in range(count):
        for kept in itertools.combinations(range(count), size):
            for player in set(range(count)) - set(kept):
                shares[player] += (worth((*kept, player)) - worth(kept)) / (count * math.comb(count - 1, size))
    return shares


def case(seed):
    random = np.random.default_rng(seed)
    model, states, grids = random_network(random, 5)
    outcome = str(random.choice(["v3", "v4"]))
    unit = tuple(random.integers(grids[outcome].shape))
    seen = [name for name in states if random.random() < 0.7] or [outcome]
    weight = np.all([grids[name] == grids[name][unit] for name in seen], axis=0)
    weight, grid = weight / weight.sum(), grids[outcome]
    if states[outcome] == LABELS:
        expected = sum(shapley(1.0 * (grid == label), weight * (grid == label)) for label in range(3))
    else:
        expected = shapley(np.array(states[outcome], float)[grid], weight)
    row = {name: states[name][grids[name][unit]] for name in seen}
    return model, outcome, row, dict(zip(states, expected, strict=True))


@pytest.mark.parametrize("seed", range(40))
def test_exact_shares_are_shapleys(seed):
    model, outcome, row, expected = case(seed)
    for why in (model.attribute(outcome, row), model.given(row).attribute(outcome, method="exact")):
        assert why.exact
        assert {name: why[name].value if name in why else 0 for name in expected} == pytest.approx(expected, abs=1e-10)
        assert why.shares.value.sum() == pytest.approx(why.total.value, abs=1e-10)


@pytest.mark.parametrize("most_listed", [8, 0])
def test_sampled_shares_are_within_their_errors(most_listed, monkeypatch):
    monkeypatch.setattr("butfor.analysis.root_causes.shapley_values.MOST_LISTED", most_listed)
    scores = []
    for seed in range(most_listed * 3, most_listed * 3 + 24):
        model, outcome, row, expected = case(seed)
        why = model.attribute(outcome, row, method="sample", seed=seed, samples=2048)
        gaps = why.shares.value - [expected[name] for name in why]
        assert (np.abs(gaps) <= 4.5 * why.shares.stderr + 1e-10).all(), seed
        scores += [gap / error for gap, error in zip(gaps, why.shares.stderr, strict=True) if abs(gap) > 1e-10]
    assert len(scores) > 40 and np.mean(np.abs(scores) < 2) > 0.88 and np.std(scores) > 0.6


def test_a_hundred_players_are_exact():
    """One of n fuses is enough. With k blown, the unblown each cost a known integral, and symmetry gives the rest."""
    count, blown, chance = 100, 3, 0.01

    @bf.model
    def circuit():
        dark = False
        for number in range(count):
            dark = bf.define(f"dark{number}", dark | (bf.sample(f"fuse{number}", bf.Bernoulli(chance)) == 1))

    why = circuit.attribute(f"dark{count - 1}", {f"fuse{number}": int(number < blown) for number in range(count)})
    kept = np.polynomial.Polynomial([0, 1])
    others = ((1 - kept) * (1 - chance)) ** blown * (1 - chance + chance * kept) ** (count - blown - 1)
    unblown = -chance * others.integ()(1)
    assert why.exact and why.usual.value == pytest.approx(1 - (1 - chance) ** count)
    assert why.shares.value[blown:] == pytest.approx(unblown, rel=1e-8)
    assert why.shares.value[:blown] == pytest.approx(((1 - chance) ** count - (count - blown) * unblown) / blown)


def test_each_row_has_the_answer_that_it_has_alone():
    model, outcome, _, _ = case(3)
    frame = model.draw(12, seed=1).to_pandas().astype(object)
    frame.iloc[::3, 1] = None
    why = model.units(frame).attribute(outcome)
    alone = [model.attribute(outcome, frame.iloc[[row]]).shares.value for row in range(12)]
    assert why.exact and why.shares.value == pytest.approx(np.array(alone))
    assert why.average().shares.value == pytest.approx(np.mean(alone, axis=0))

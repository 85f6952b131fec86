"""Both engines against a brute force over the noise. BUTFOR_TEST_MODELS asks for more models than the quick few."""

import os
import random

import numpy as np
import pytest
from exact.brute_force import cases, random_model, random_nodes

import butfor as bf

MODELS = int(os.environ.get("BUTFOR_TEST_MODELS", 10))
NO_UNITS = "impossible|has no value"  # where no unit has a variable, both are true


def assert_table(table, case):
    found = dict(table.items())
    errors = dict(zip(found, table.stderr.ravel(), strict=True))
    for key, chance in case.cells():
        assert found.get(key, 0.0) == pytest.approx(chance, abs=1e-9 + 6 * errors.get(key, 0.0)), repr(case.model)


def contrast(case):
    """A difference between worlds, and its mean."""
    (first, second), (own, other) = case.exprs, case.states
    expr = bf.where(first == own[0], 3, 0) - bf.where(second == other[1], 1, 0)
    return expr, 3 * case.joint[0].sum() - case.joint[:, 1].sum()


@pytest.mark.parametrize("seed", range(MODELS))
def test_exact_answers_match_the_brute_force(seed):
    for case in cases(seed, 15):
        if case.joint is None:
            with pytest.raises(bf.ButforError, match=NO_UNITS):
                case.model.table(*case.exprs)
            continue
        try:
            table = case.model.table(*case.exprs, method="exact")
        except bf.ButforError as error:
            assert "copies, with no closed form" in str(error)
            continue
        assert_table(table, case)
        expr, expected = contrast(case)
        assert case.model.mean(expr, method="exact").value == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(1000, 1000 + MODELS // 3))
def test_sampled_answers_and_draws_match_the_brute_force(seed):
    count = 4000
    for case in cases(seed, 3):
        if case.joint is None:
            with pytest.raises(bf.ButforError, match=NO_UNITS):
                case.model.table(*case.exprs, method="sample")
            continue
        assert_table(case.model.table(*case.exprs, method="sample"), case)
        expr, expected = contrast(case)
        mean = case.model.mean(expr, method="sample")
        assert mean.value == pytest.approx(expected, abs=1e-9 + 6 * mean.stderr)
        chance = case.model.prob(case.exprs[0] == case.states[0][1], method="sample")
        assert chance.value == pytest.approx(case.joint[1].sum(), abs=1e-9 + 6 * chance.stderr)
        for method in ("auto", "sample"):
            draws = case.model.draw(count, dict(zip("ab", case.exprs, strict=True)), method=method)
            for (a, b), chance in case.cells():
                share = np.mean((draws["a"] == a) & (draws["b"] == b))
                assert share == pytest.approx(chance, abs=6 * np.sqrt(chance * (1 - chance) / count))


@pytest.mark.parametrize("seed", range(2000, 2000 + MODELS // 2))
def test_causal_laws(seed):
    rng = random.Random(seed)
    nodes = random_nodes(rng)
    while len(plain := [node for node in nodes if node.guard is None and node.kind != "pair"]) < 3:
        nodes = random_nodes(rng)
    model = random_model(nodes)
    first, second, last = plain[0], plain[1], plain[-1]
    y, one, two = bf.variable(last.name), {first.name: first.states[1]}, {second.name: second.states[0]}
    assert model.prob(y.do() == y).value == 1
    assert model.prob(y.do(one).do(two) == y.do(one, two)).value == 1
    assert model.prob(y.do({first.name: first.states[0]}).do(one) == y.do(one)).value == 1
    assert model.do(one).do(two).table(y).values == pytest.approx(model.table(y.do(two, one)).values)
    consistent = (bf.variable(second.name) != second.states[0]) | (y.do(two) == y)
    assert model.prob(consistent).value == pytest.approx(1)
    assert model.prob(y.do({second.name: bf.variable(second.name).actual}) == y).value == 1

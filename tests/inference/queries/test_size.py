"""Large models and expressions, which must need neither deep recursion nor quadratic work."""

import sys

import numpy as np
import pytest
from scipy import stats

import butfor as bf


def coin(name, chance):
    return bf.sample(name, bf.Bernoulli(chance))


@bf.model
def chain(length):
    bit = coin("x0", 0.5)
    for number in range(1, length):
        bit = coin(f"x{number}", 0.0001 + 0.9998 * bit)


@bf.model
def hub(children):
    centre = coin("centre", 0.5)
    for number in range(children):
        coin(f"x{number}", 0.4 + 0.2 * centre)


@bf.model
def bits(count):
    bf.define("total", sum(coin(f"x{number}", 0.3) for number in range(count)))


def calls(ask):
    """A measure of work that, unlike time, does not depend on what else the machine is doing."""
    count = 0

    def profile(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(profile)
    try:
        ask()
    finally:
        sys.setprofile(None)
    return count


def test_a_chain_of_five_thousand():
    rows = {"on": {"on": 0.9999, "off": 0.0001}, "off": {"on": 0.0001, "off": 0.9999}}
    tables = {"x0": {"on": 0.5, "off": 0.5}} | {f"x{n + 1}": ([f"x{n}"], rows) for n in range(4999)}
    found = bf.from_tables(tables).given(x0="on").prob({"x4999": "on"})
    assert found.value == pytest.approx((1 + 0.9998**4999) / 2)


def test_a_hub_with_a_thousand_children():
    seen = {f"x{number}": int(number < 501) for number in range(1000)}
    assert hub(1000).given(seen).prob("centre").value == pytest.approx(2.25 / 3.25)


def test_a_sum_of_three_hundred_bits():
    assert bits(300).table("total").values == pytest.approx(stats.binom.pmf(np.arange(301), 300, 0.3), abs=1e-12)
    assert bits(300).given(total=100).do(x0=1).mean("total").value == pytest.approx(100 + 2 / 3)


@pytest.mark.parametrize(
    ("model", "ask"),
    [
        (chain, lambda model, names: model.given({"x0": 1, names[-1]: 1}).do(x0=0).prob(names[-1])),
        (chain, lambda model, names: model.do(x0=1).mean(sum(map(bf.variable, names)))),
        (chain, lambda model, names: model.draw(10)),
        (chain, lambda model, names: model.do(x0=1).graph),
        (hub, lambda model, names: model.given(dict.fromkeys(names[1:], 1)).do(centre=0).prob("x0")),
        (bits, lambda model, names: model.given(total=10).prob("x0")),
    ],
)
def test_work_grows_in_step_with_the_model(model, ask):
    def work(size):
        names = model(size).variables
        return calls(lambda: ask(model(size), names))

    work(15)
    assert work(120) < 6 * work(30)


def test_deep_and_shared_expressions():
    x = bf.variable("x0")
    product = doubled = x
    for _ in range(3000):
        product = product * x
    for _ in range(60):
        doubled = doubled + doubled
    assert chain(2).mean(product).value == pytest.approx(0.5)
    assert chain(2).do(x1=doubled).mean("x1").value == pytest.approx(2**59)

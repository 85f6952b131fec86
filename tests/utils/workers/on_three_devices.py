"""Run by `test_devices.py`."""

import jax
import numpy as np
import pytest

import butfor as bf
from butfor.inference.execution import grid
from butfor.utils.backend.jit import Compiled

calls = []  # for each compiled call, how many devices it had and how many numbers came back
run = Compiled._run


def noted(self, arguments, devices):
    result = run(self, arguments, devices)
    calls.append((len(devices), sum(array.size for array in jax.tree.leaves(result))))
    return result


Compiled._run = noted


@bf.model
def pair():
    x = bf.sample("x", bf.Normal(0, 1))
    bf.sample("y", bf.Normal(x**3, 1))


@bf.model
def decay():
    rate = bf.sample("rate", bf.Beta(2, 1))
    path = bf.ode("decay", lambda t, s: {"x": -rate * s["x"]}, initial={"x": 1.0}, times=[0.0, 1.0])
    bf.define("left", path["x"][1])


def on_one_and_three(ask):
    with jax.default_device(jax.devices()[0]):
        expected = ask()
    calls.clear()
    found = ask()
    assert {count for count, _ in calls} == {3}
    assert max(size for _, size in calls) < 5000  # sums, and not samples
    assert found.value == pytest.approx(expected.value, rel=1e-12)
    assert found.stderr == pytest.approx(expected.stderr, rel=1e-6)


on_one_and_three(lambda: pair.given(y=1.0).mean("x", samples=1_000_000))
grid.COMPILE_FROM = 0
on_one_and_three(lambda: pair.units({"y": np.linspace(-1, 1, 5)}).mean("x", samples=16384))

# The Beta's quantile is the host's, and the solve is still the devices'.
calls.clear()
left = decay.mean("left", samples=8192)
assert {count for count, _ in calls} == {3}
assert left.value == pytest.approx(2 - 4 / np.e, abs=5 * left.stderr + 1e-6)
print("done")

"""Convolutions, against NumPy's and XLA's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import butfor as bf
from butfor.core.scm import Reference
from butfor.core.terms.program import lay_out
from butfor.core.terms.term import leaves
from butfor.utils.backend.jit import JAX


def of_two_arrays(function, first, second):
    def model():
        a, b = bf.sample("a", bf.Normal(0, 1), shape=first), bf.sample("b", bf.Normal(0, 1), shape=second)
        bf.define("y", function(a, b))

    return bf.model(model)


def strided(a, b):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(a, b, (2, 1), [(1, 2), (0, -1)], (1, 2), (2, 1), layout, feature_group_count=2)


def repeated(a, b):
    return jax.lax.fori_loop(0, 2, lambda _, x: jnp.convolve(x, b, "same"), a)


CASES = [
    (np.convolve, 5, 3),
    (lambda a, b: np.correlate(a, b, "same"), 6, 4),
    (strided, (2, 5, 4, 4), (2, 3, 2, 6)),
    (repeated, 5, 3),
]


@pytest.mark.parametrize(("function", "first", "second"), CASES)
def test_each_unit_has_its_own_kernel(function, first, second):
    draws = of_two_arrays(function, first, second).draw(3)
    with jax.enable_x64(True):
        for a, b, y in zip(draws["a"], draws["b"], draws["y"], strict=True):
            assert y == pytest.approx(np.asarray(function(a, b)))


@pytest.mark.parametrize(("function", "first", "second"), CASES)
def test_a_batch_is_never_one_convolution_with_a_group_for_each_unit(function, first, second):
    """XLA's time for that grows with the square of the batch."""
    term = of_two_arrays(function, first, second)._structure["y"].mechanism
    inputs = leaves([term], Reference)
    program, constants = lay_out([term], inputs)
    with jax.enable_x64(True):
        batch = [np.zeros((50, *one.shape)) for one in inputs]
        text = str(jax.make_jaxpr(lambda *arrays: program.run(JAX, arrays, constants))(*batch))
    assert text.count("feature_group_count=") == text.count("feature_group_count=1\n")

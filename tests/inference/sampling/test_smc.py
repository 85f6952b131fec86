import numpy as np
import pytest
from inference.sampling.truths import agrees

import butfor as bf


@pytest.mark.parametrize("size", [2, 24])  # without gradients, and with them
def test_correlated_causes_of_precise_readings(size, by_smc):
    @bf.model
    def schools():
        bf.sample("y", bf.Normal(bf.sample("effects", bf.Normal(bf.sample("x", bf.Normal(0, 3)), 1), shape=size), 0.3))

    seen, precision = np.linspace(0, 4, size), 1 / 9 + size / 1.09
    found = schools.given(y=seen).mean("x", method="sample")
    assert found.method == "smc" and agrees(found, seen.sum() / 1.09 / precision, 0.02 * precision**-0.5)

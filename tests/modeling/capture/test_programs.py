"""Captured programs agree with plain Python."""

import pytest
from modeling.capture.programs import compare


@pytest.mark.parametrize("seed", [*range(60), 126, 142])
def test_a_random_program_means_what_python_means(seed, tmp_path):
    assert compare(seed, tmp_path) > 0


@pytest.mark.parametrize("seed", range(60, 64))
def test_a_random_program_means_the_same_when_compiled(seed, tmp_path):
    assert compare(seed, tmp_path, method="sample") > 0

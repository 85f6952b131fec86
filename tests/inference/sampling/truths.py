import numpy as np


def agrees(found, truth, most):
    """Within four errors, and the error is at `most` so large: small enough to tell it from a wrong answer."""
    value, stderr = np.asarray(found.value), np.asarray(found.stderr)
    assert np.all(np.abs(value - truth) <= 4 * stderr + 1e-6 * np.abs(truth)), f"{value} ± {stderr}, for {truth}"
    assert np.all(stderr <= most), f"{value} ± {stderr}"
    return True

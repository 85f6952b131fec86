"""Random linear models with normal noise, where every counterfactual has a closed form."""

import numpy as np
import pytest

import butfor as bf


def random_equations(rng):
    size = int(rng.integers(3, 8))
    slopes = np.tril(rng.choice([0, 0, 1, -1, 0.5, -0.75, 1.25], (size, size)), -1)
    is_defined = (rng.random(size) < 0.3) & slopes.any(axis=1)
    return slopes, rng.normal(size=size).round(2), np.where(is_defined, 0, rng.uniform(0.5, 2, size).round(2))


def model_of(slopes, intercepts, scales):
    def linear():
        values = []
        for at, (row, intercept, scale) in enumerate(zip(slopes, intercepts, scales, strict=True)):
            mean = intercept + sum(slope * value for slope, value in zip(row, values, strict=False) if slope)
            values.append(bf.sample(f"v{at}", bf.Normal(mean, scale)) if scale else bf.define(f"v{at}", mean))

    return bf.model(linear)


def solve(slopes, intercepts, scales):
    """The variables as `offsets + loadings @ noise`."""
    total = np.linalg.inv(np.eye(len(slopes)) - slopes)
    return total @ intercepts, total * scales


def check_story(seed):
    rng = np.random.default_rng(seed)
    slopes, intercepts, scales = random_equations(rng)
    model, size = model_of(slopes.copy(), intercepts.copy(), scales.copy()), len(slopes)
    names = [bf.variable(f"v{at}") for at in range(size)]
    noise, seen = rng.normal(size=size), [np.zeros(size)]
    for _ in range(rng.integers(1, 4)):
        offsets, loadings = solve(slopes, intercepts, scales)
        for _ in range(rng.integers(1, 3)):
            first, second = rng.choice(size, 2, replace=False)
            factor = rng.choice([0, 0, 1, -2])
            row = loadings[first] + factor * loadings[second]
            quantity = names[first] + factor * names[second] if factor else names[first]
            model = model.given(quantity == offsets[first] + factor * offsets[second] + row @ noise)
            seen.append(row.round(13))  # causes that cancel leave no information
        target, amount = rng.integers(size), round(rng.normal(), 2)
        if rng.random() < 0.5:
            model = model.do({f"v{target}": names[target] + amount})
            intercepts[target] += amount
        else:
            model = model.do({f"v{target}": amount})
            slopes[target], intercepts[target], scales[target] = 0, amount, 0
    offsets, loadings = solve(slopes, intercepts, scales)
    known = np.linalg.pinv(seen, 1e-10) @ seen
    asked = rng.integers(size)
    mean = offsets[asked] + loadings[asked] @ known @ noise
    variance = loadings[asked] @ (np.eye(size) - known) @ loadings[asked]
    for quantity, expected in [(names[asked], mean), ((names[asked] - mean) ** 2, variance)]:
        answer = model.mean(quantity, samples=4096)
        assert abs(answer.value - expected) <= 5 * answer.stderr + 1e-8, (model, answer, expected)


@pytest.mark.parametrize("seed", range(40))
def test_random_stories(seed):
    check_story(seed)

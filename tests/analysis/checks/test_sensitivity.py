import json

import numpy as np
import pytest
from scipy.special import expit

import butfor as bf
from butfor.analysis.checks.confounder_bounds import Benchmark, EffectInterval

COUNT = 20_000


def effect_of(slope, frame, contrast=(0, 1), **options):
    """The effect of d on y in a written model whose draws centre on `slope`. The other columns are adjusted for."""
    others = {name: sorted(set(cells)) if cells.dtype.kind == "U" else None for name, cells in frame.items()}
    del others["d"], others["y"]

    @bf.model
    def written():
        mean = bf.parameter("slope", bf.Normal(0, 1)) * bf.covariate("d")
        for name, states in others.items():
            mean = mean + (bf.covariate(name, states=states) == states[0] if states else bf.covariate(name))
        bf.sample("y", bf.Normal(mean, 1))

    draws = {"slope": slope + np.linspace(-0.02, 0.02, 21)[None]}
    return written.with_posterior(draws, frame).effect("d", "y", contrast, **options)


def least_squares(d, y, *others):
    return np.linalg.lstsq(np.column_stack([d, np.ones(len(d)), *others]), y)[0][0]


def test_the_darfur_example_comes_out_as_in_sensemakr():
    # PySensemakr's output for the benchmark `female`.
    effect = EffectInterval(0.09731582, (0.05166327, 0.14296836))
    female = Benchmark(0.00908107, 0.10903392, unit=0.02325654 * 783**0.5)
    bound = female.bound(effect)
    assert (bound.treatment, bound.outcome, bound.adjusted) == pytest.approx((0.00916429, 0.12464092, 0.07522027), 1e-5)
    assert bound.interval == pytest.approx((0.03228297, 0.11815758), abs=5e-5)  # it spends one degree of freedom
    assert female.implied(3) == pytest.approx((0.02749286, 0.37405047, effect.value - 0.03039602), 1e-5)
    assert female.implied(bound.multiple)[2] == pytest.approx(effect.value)
    mirrored = female.bound(EffectInterval(-effect.value, (-0.14296836, -0.05166327)))
    assert (mirrored.adjusted, *mirrored.interval) == pytest.approx(-np.array([bound.adjusted, *bound.interval[::-1]]))


def test_a_twin_that_could_explain_all_the_outcome_keeps_an_interval():
    bound = Benchmark(0.01, 0.8, unit=2.0).bound(EffectInterval(1.0, (0.7, 1.3)))
    assert bound.outcome == 1 and bound.bias == pytest.approx(2 * np.sqrt(1 / 98))
    shares = np.linspace(0, 1, 10_001)
    ends = 1 - bound.bias * np.sqrt(shares) - 0.3 * np.sqrt((1 - shares) / (1 - bound.treatment))
    assert bound.interval[0] == pytest.approx(ends.min()) and bound.interval[0] < bound.adjusted < bound.interval[1]


def labelled(count):
    def draw(random):
        codes = random.integers(count, size=COUNT)
        return {"x": np.char.add("site ", codes.astype(str))}, 1.4 * np.sin(2.0 * codes + 1)

    return draw


def numeric(curve):
    return lambda random: ({"x": (x := random.normal(size=COUNT))}, curve(x))


def interacting(random):
    x, w = random.normal(size=(2, COUNT))
    return {"x": x, "w": w}, x * w


SHAPES = {
    "line": numeric(lambda x: x),
    "bowl": numeric(lambda x: x * x / 1.5),
    "wave": numeric(lambda x: 1.4 * np.cos(2 * x)),
    "few labels": labelled(4),
    "many labels": labelled(70),
    "product": interacting,
}


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_the_bound_is_the_bias_that_a_planted_twin_causes(shape, is_binary):
    random = np.random.default_rng(1)
    (columns, seen), (_, latent) = shape(random), shape(random)
    push = 0.8 * (seen + latent)
    d = (random.random(COUNT) < expit(push - push.mean())) * 1.0 if is_binary else push + random.normal(size=COUNT)
    y = seen + latent + random.normal(size=COUNT)
    bias = least_squares(d, y, seen) - least_squares(d, y, seen, latent)
    found = effect_of(bias / 2, {**columns, "d": d, "y": y}).sensitivity
    assert found.yardstick.bias == pytest.approx(bias, rel=0.1)  # its standard error is about 3%
    assert found.bound.adjusted == pytest.approx(found.effect - found.yardstick.bias)
    assert "is enough to erase" in found.verdict and found.bound.multiple < 1


@pytest.fixture(scope="module")
def normals():
    return np.random.default_rng(2).normal(size=(5, COUNT))


def test_the_bound_follows_the_contrast_and_the_sign(normals):
    x, latent, noise, error, _ = normals
    d = x + latent + noise
    frame = {"x": x, "d": d, "y": error - 2 * d - x - latent}
    for contrast in ((0, 1), (-1, 2), (2, -1)):
        found, step = effect_of(-2.5, frame, contrast).sensitivity, contrast[1] - contrast[0]
        assert (found.bound.treatment, found.bound.outcome) == pytest.approx((1 / 2, 1 / 3), abs=0.04)
        assert found.bound.adjusted == pytest.approx(-2 * step, rel=0.025)
        assert "not enough" in found.verdict and "would hold zero" not in found.verdict


def test_a_lost_interval_is_said_though_the_estimate_stands(normals):
    x, latent, noise, error, _ = normals
    frame = {"x": x, "d": x + latent + noise, "y": x + latent + error}
    bias = effect_of(1, frame).sensitivity.yardstick.bias
    assert "the interval would hold zero" in effect_of(bias + 0.005, frame).sensitivity.verdict


def test_the_yardstick_is_the_column_whose_twin_does_most_harm(normals):
    # By its own two partial R², w would seem the worse: 0.08 and 0.46 against 0.45 and 0.04.
    x, w, noise, error, _ = normals
    d = 0.9 * x + 0.3 * w + noise
    found = effect_of(1, {"w": w, "x": x, "d": d, "y": d + 0.28 * x + 0.97 * w + error}).sensitivity
    assert found.yardstick.name == "x" and found.yardstick.treatment == pytest.approx(0.81 / 1.81, abs=0.02)


@pytest.mark.slow
def test_a_subgroup_has_its_own_bound(normals):
    x, latent, noise, error, coin = normals
    group = (coin > 0) * 1
    frame = {"x": x, "group": group, "d": x + latent + noise, "y": (1 + 2 * group) * (x + latent) + error}
    effect = effect_of(1, frame, by="group")
    assert [effect[one].sensitivity.bound.bias for one in (0, 1)] == pytest.approx([0.5, 1.5], rel=0.15)


def test_columns_that_stand_in_for_each_other_are_also_taken_together(normals):
    x, latent, noise, error, blur = normals
    frame = {"x": x, "copy": x + blur / 20, "d": x + latent + noise, "y": x + latent + error}
    found = effect_of(0.3, frame).sensitivity
    assert found.bound.bias < 0.02 and found.joint_bound.bias == pytest.approx(0.5, abs=0.05)
    assert "together could erase it" in found.verdict


def test_a_column_that_explains_most_of_the_treatment_has_no_bound(normals):
    x, _, noise, error, _ = normals
    d = 2 * x + noise
    effect = effect_of(1, {"x": x, "d": d, "y": d + x + error})
    found = effect.sensitivity
    assert found.yardstick.bias == np.inf and found.bound.adjusted is None and found.bound.multiple < 1 / 4
    assert "no bound for a confounder as strong as x" in found.verdict and "not enough" not in found.verdict
    saved = json.loads(json.dumps(effect.to_dict(), allow_nan=False))["sensitivity"]
    assert saved["yardstick"]["bias"] is None and saved["bound"]["multiple"] == found.bound.multiple


def test_labels_that_explain_nothing_gain_no_strength_from_their_number():
    random = np.random.default_rng(3)
    x, noise, error = random.normal(size=(3, 600))
    site = np.char.add("site ", random.integers(100, size=600).astype(str))
    d = 0.3 * x + noise
    found = effect_of(1, {"site": site, "x": x, "d": d, "y": d + 0.4 * x + error}).sensitivity
    assert found.yardstick.name == "x"

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import butfor as bf


def trial(seed, schools=12, size=30):
    """Whole schools get a course that does nothing."""
    random = np.random.default_rng(seed)
    school = np.repeat(np.arange(schools), size)
    course, budget = random.permutation(np.arange(schools) % 2), random.normal(size=schools)
    score = (random.normal(0, 0.8, schools) + budget / 3)[school] + random.normal(size=len(school))
    return pd.DataFrame({"school": 300 + school, "course": course[school], "budget": budget[school], "score": score})


def wards(seed, count=25, size=40):
    """A ward's hidden acuity raises both the use of a drug and the stay. The drug adds 1."""
    random = np.random.default_rng(seed)
    ward = np.repeat(np.arange(count), size)
    acuity = random.normal(size=count)[ward]
    drug = random.random(len(ward)) < expit(acuity)
    return pd.DataFrame({"ward": ward, "drug": drug, "stay": drug + 1.5 * acuity + random.normal(size=len(ward))})


def fit(graph, frame, **options):
    return bf.from_graph(graph, frame, quiet=True, **options)


@pytest.mark.parametrize("spell", [int, "school {}".format])
def test_an_unused_column_of_clusters_gives_the_interval_of_their_means(spell, tmp_path):
    frame = trial(0)[["school", "course", "score"]]
    means = frame.groupby(["course", "school"]).score.mean()
    low, high = stats.ttest_ind(means[1], means[0]).confidence_interval()
    fitted = fit("course -> score", frame.assign(school=frame.school.map(spell)))
    fitted.save(tmp_path / "fit.nc")
    effect, reopened = (model.effect("course", "score") for model in (fitted, bf.load(tmp_path / "fit.nc")))
    # CR3 on 11 degrees of freedom is 3.6% wider than the t interval on 10.
    assert (effect.crude.low, effect.crude.high) == pytest.approx((low, high), abs=0.02 * (high - low))
    assert effect.interval() == pytest.approx((low, high), abs=0.1 * (high - low))
    assert "12 groups" in effect.notes[0] and "'school'" in effect.notes[0]
    assert (reopened.crude, reopened.notes, reopened.interval()) == (effect.crude, effect.notes, effect.interval())


def test_rows_can_be_declared_independent():
    frame = trial(0)
    declared, bare = fit("course -> score", frame, group=False), fit("course -> score", frame[["course", "score"]])
    assert declared.effect("course", "score").interval() == bare.effect("course", "score").interval()


def test_groups_that_confound_are_refused_until_they_are_named():
    with pytest.raises(bf.ButforError, match=r"(?s)same 'ward'.*group='ward'.*group=False"):
        fit("drug -> stay", frame := wards(0))
    effect = fit("drug -> stay", frame, group="ward").effect("drug", "stay")
    within = (frame - frame.groupby("ward").transform("mean")).astype(float)
    assert effect.value == pytest.approx(within.drug @ within.stay / (within.drug @ within.drug), abs=0.05)
    assert effect.crude.value > 1.7


def test_columns_that_are_not_clusters_change_nothing():
    random = np.random.default_rng(0)
    age, noise = random.integers(20, 80, 1500), random.normal(size=(4, 1500))
    drug = random.random(1500) < expit((age - 50) / 12)
    level = np.round(3 * drug + 3 * noise[0])
    stay = level / 2 + age / 10 + noise[1]
    used = {"age": age, "drug": drug, "stay": stay}
    unused = {
        "arm": np.where(drug, "A", "B"),
        "days": stay.round(),
        "tenth": pd.qcut(stay, 10).astype(str),
        "bill": [f"band {value:.0f}" for value in stay + noise[2]],
        "pills": np.round(4 * drug + noise[3]),
        "level": level,
        "born": 2020 - age,
        "decade": [f"{value // 5}" + "x" for value in age],
        "site": random.integers(30, size=1500),
        "lists": [[1]] * 1500,
        "empty": [None] * 1500,
    }
    wide, narrow = (fit("age -> {drug stay}; drug -> stay", frame) for frame in (used | unused, used))
    assert not wide.kinds.notes
    assert wide.effect("drug", "stay").interval() == narrow.effect("drug", "stay").interval()


@pytest.mark.parametrize(
    ("group", "changes", "message"),
    [
        ("schol", {}, "Did you mean 'school'"),
        (True, {}, "not the name of one column"),
        ("score", {}, "cannot be a treatment or have causes"),
        ("school", {"school": lambda frame: frame.school % 3}, "4 or more groups"),
        ("school", {"course": lambda frame: frame.school == 303}, "under only one 'school'"),
    ],
)
def test_groups_that_cannot_serve_are_refused(group, changes, message):
    with pytest.raises(bf.ButforError, match=message):
        fit("course -> score", trial(0).assign(**changes), group=group)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("graph", "outcome"), [("course -> passed", "passed"), ("budget -> {course score}; course -> score", "score")]
)
def test_intervals_cover_with_few_clusters(graph, outcome):
    frames = [trial(seed).assign(passed=lambda frame: frame.score > 0) for seed in range(40)]
    low, high = np.array([fit(graph, frame).effect("course", outcome).interval() for frame in frames]).T
    assert np.sum((low < 0) & (high > 0)) >= stats.binom.ppf(0.01, 40, 0.95)
    assert np.median(high - low) < 1.5 * 2 * 2.2 * np.std((low + high) / 2)

"""A quick slice of the hunt. `python scripts/hunt.py 0 1000` runs more."""

import itertools
import math

import pytest

import butfor as bf
from hunt.judging import Tally, hunt
from hunt.noise import TRIANGLE, wedges


def test_random_programs_agree_with_the_interpreter():
    tally = Tally()
    for seed in range(12):
        hunt(seed, 6, tally)
    assert not tally.faults, tally.faults[0]
    counts = tally.counts
    kinds = ("mean or prob", "table", "draw", "renaming", "consistency", "composition", "non-descendants")
    assert all(counts[f"agreed: {kind}"] >= 5 for kind in kinds)
    sampled, within = counts["answers by sample"], counts["answers by sample within two errors"]
    assert sampled > 30 and within >= 0.95 * sampled - 3 * math.sqrt(0.05 * 0.95 * sampled)


def test_a_wrong_answer_is_caught(monkeypatch):
    monkeypatch.setattr(bf.Model, "given", lambda model, *events: model)
    tally = Tally()
    hunt(2, 12, tally)
    assert tally.counts["WRONG"]


@pytest.mark.parametrize("weights", [*itertools.permutations((0.5, 0.3, 0.2))])
def test_the_interpreters_race_gives_each_state_its_chance(weights):
    assert [share for _, _, share in wedges(TRIANGLE, weights)] == pytest.approx(weights)

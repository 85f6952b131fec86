"""Totals that are gathered tile by tile, against the same sums of all the samples at once."""

import numpy as np
import pytest

from butfor.core.terms.term import CHANCE
from butfor.inference.execution.tiles import Tile
from butfor.inference.proposals.weighing import Weighing
from butfor.inference.sampling.accumulators import Counts, Layout, Moments

DRAWS, POINTS = 64, 256


def filled(totals, values, logs, orders):
    rows, digest = values.shape[1], totals.digest(Weighing(1, has_orders=True))
    for start in range(0, DRAWS, 16):  # each a round of its own
        part, tile = np.s_[start : start + 16], Tile(slice(0, 16), slice(0, rows), (0,))
        with np.errstate(all="ignore"):
            found = digest([values[part], np.zeros(values[part].shape, bool), logs[part], orders[part]], tile)
        totals.add([(tile, found)], np.arange(rows), np.arange(start, start + 16) // 2, POINTS)
    return totals.estimates


def test_replicates_count_by_their_evidence_and_draws_count_alike():
    random = np.random.default_rng(0)
    values = 1e9 + random.normal(size=(DRAWS, 3, POINTS)) + np.arange(DRAWS)[:, None, None] % 2
    logs = random.normal(-900, 0.5, values.shape) + 2 * (np.arange(DRAWS)[:, None, None] % 2)
    weights, small = np.exp(logs + 900), values - 1e9
    pooled, apart = (
        filled(Moments(np.zeros(1, bool), CHANCE, Layout(3, 32, is_pooled)), values, logs, np.ones(values.shape))
        for is_pooled in (True, False)
    )
    assert pooled.value[:, 0] - 1e9 == pytest.approx(np.average(small, (0, 2), weights), abs=2e-4)
    assert apart.value[:, 0] - 1e9 == pytest.approx(np.average(small, 2, weights).mean(axis=0), abs=3e-3)
    assert apart.spread[:, 0] == pytest.approx(np.sqrt(1.25), rel=0.03)


def test_a_late_point_mass_outranks_all_the_densities_before_it():
    values, logs, orders = np.zeros((DRAWS, 1, POINTS), int), np.zeros((DRAWS, 1, POINTS)), np.ones((DRAWS, 1, POINTS))
    values[32:, :, :4], logs[32:, :, :4], orders[32:, :, :4] = [1, 1, 1, 2], -50.0, 0
    assert filled(Moments(np.zeros(1, bool), CHANCE, Layout(1, 32, True)), values, logs, orders).value == pytest.approx(
        1.25
    )
    counts = Counts(Layout(1, 32, True))
    chances = filled(counts, values, logs, orders).value[0]
    assert dict(zip(counts.columns, chances, strict=True)) == pytest.approx({(0,): 0, (1,): 0.75, (2,): 0.25})

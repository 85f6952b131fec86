"""Natural effects that a graph does not identify, and the interventional ones against closed forms."""

import itertools

import numpy as np
import pytest

import butfor as bf
from butfor.analysis.effects.mediation import require_no_witness

y, m = bf.variables("y m")


@bf.model
def ward():
    base, t = bf.sample("base", bf.Bernoulli(0.5)), bf.sample("t", bf.Bernoulli(0.5))
    w = bf.sample("w", bf.Bernoulli(0.1 + 0.3 * t + 0.4 * base))
    m = bf.sample("m", bf.Bernoulli(0.1 + 0.2 * t + 0.6 * w))
    bf.sample("y", bf.Bernoulli(0.1 + 0.1 * t + 0.7 * w * m))


def test_interventional_effects_draw_the_mediator_from_like_units():
    def mean(t, source):
        w, lent = (0.1 + 0.3 * one + 0.4 * np.array([0, 1]) for one in (t, source))
        return np.mean(0.1 + 0.1 * t + 0.7 * w * (0.1 + 0.2 * source + 0.6 * lent))

    (first, crossed, last), found = itertools.starmap(mean, [(0, 0), (1, 0), (1, 1)]), {}
    for scale in ("difference", "ratio"):
        found[scale] = ward.effect("t", "y", through="m", mediation="interventional", scale=scale).value
    assert found["difference"] == pytest.approx(
        [0.1 + 0.7 * (0.6 * 0.9 - 0.3 * 0.7), crossed - first, last - crossed, last - first]
    )
    assert found["ratio"][1:] == pytest.approx([crossed / first, last / crossed, last / first])


@pytest.mark.parametrize(
    ("arrows", "mediators", "witnesses"),
    [
        ("t -> w -> {m, y}; m -> y", ["m"], {"w"}),
        ("t -> w -> {m, y}; m -> y", ["w"], None),
        ("t -> w -> {m, y}; m -> y", ["w", "m"], None),
        ("t -> w -> m -> y; t -> y", ["m"], None),
        ("t -> {m, y}; w -> {m, y}; m -> y", ["m"], None),
        ("t -> a -> w -> {m, y}; m -> y", ["a", "m"], None),
        ("t -> {a, w}; a -> w -> {m, y}; m -> y", ["a", "m"], {"w"}),
        ("t -> w -> {m, y}", ["m"], None),
    ],
)
def test_recanting_witnesses(arrows, mediators, witnesses):
    try:
        found = require_no_witness(bf.Graph(arrows), ["t"], mediators, ["y"], {"t", *mediators})
    except bf.NotIdentifiable as error:
        found = set(error.affected)
    assert found == witnesses


@pytest.mark.slow
def test_a_fit_refuses_the_natural_effects_however_they_are_asked_and_finds_the_interventional_ones():
    frame = ward.draw(6000).to_pandas()
    fitted = bf.from_graph("{base, t} -> w -> {m, y}; t -> {m, y}; m -> y", frame, treatment="t", quiet=True)
    for ask in (lambda: fitted.effect("t", "y", through="m"), lambda: fitted.do(t=1, m=m.do(t=0)).mean(y)):
        with pytest.raises(bf.NotIdentifiable, match='mediation="interventional"'):
            ask()
    found, truth = (one.effect("t", "y", through="m", mediation="interventional") for one in (fitted, ward))
    assert (np.abs(found.value - truth.value) < 3.5 * found.sd).all() and found.sd.max() < 0.02

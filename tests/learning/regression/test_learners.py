"""A learner that the library does not have, through fitting, imputation, questions and storage."""

import numpy as np
import pytest

import butfor as bf
from butfor.core import families
from butfor.core.terms.layout import same_batch
from butfor.learning.regression import learners
from butfor.learning.regression.conditionals import Additive, Mean
from butfor.learning.regression.equations import FittedEquation
from butfor.learning.regression.features import Basis, Feature
from butfor.learning.regression.learner_interface import Learner
from butfor.utils.backend import NUMPY

NOISE = 0.5


class Leaves(Basis):
    """An indicator for each leaf of a tree that splits both of its inputs at one half."""

    features = tuple(Feature(f"leaf {number}") for number in range(4))

    def evaluate(self, backend, *arrays):
        first, second = same_batch(backend, *arrays)
        return np.eye(4)[2 * (first > 0.5) + (second > 0.5)]

    def to_data(self):
        return {"type": "tree"}


class KnownNoise(Additive, stored_as="known noise"):
    def prior(self, key):
        return "Flat", families.HALF_NORMAL if key == "scale" else families.NORMAL


class Tree(Learner):
    """The mean in each leaf has a flat prior, and so a normal posterior."""

    stored_as, basis = "tree", Leaves()

    @classmethod
    def accepts(cls, fitter, name):
        return name == "y"

    def learn(self, columns, used, chains):
        self.chains = chains
        self.refresh(columns, used)

    def refresh(self, columns, used):
        leaves = self.basis.evaluate(NUMPY, *(columns[name][used] for name in self.inputs))
        self.counts = leaves.sum(axis=0)
        self.means = columns[self.name][used] @ leaves / self.counts

    def sample(self, count):
        means = self.random.normal(self.means, NOISE / np.sqrt(self.counts), (self.chains, count, 4))
        return {"mean": means, "scale": np.full((self.chains, count), NOISE)}

    def equation(self):
        conditional = KnownNoise(Mean(), families.NORMAL)
        return FittedEquation(self.name, self.domain, self.inputs, self.basis, conditional, "a tree")

    def stored_basis(self, data):
        return self.basis


@pytest.mark.parametrize("missing", [0, 0.1])
def test_a_new_learner_gives_the_true_effect_and_is_stored(missing, monkeypatch, tmp_path):
    monkeypatch.setattr(learners, "LEARNERS", [Tree, *learners.LEARNERS])
    random = np.random.default_rng(0)
    x = random.random(2000)
    t = random.random(2000) < 0.2 + 0.6 * x
    y = 3 * (x > 0.5) + t * (1 + 2 * (x > 0.5)) + random.normal(0, NOISE, 2000)
    frame = {"x": x, "t": np.where(random.random(2000) < missing, np.nan, t), "y": y}
    fitted = bf.from_graph("x -> t; {x, t} -> y", frame, quiet=True)
    assert (fitted.kinds["y"].law, fitted.kinds["t"].law) == ("a tree", "logistic")
    assert "y.mean[4] ~ Flat" in str(fitted) and fitted.check().mechanisms["y"].problems == []
    effect = fitted.effect("t", "y")
    error = NOISE * np.sqrt(1 / (0.35 * 0.65 * 2000 * (1 - missing)))  # each half of x has arms of 35% and 65%
    assert effect.value == pytest.approx(1 + 2 * np.mean(x > 0.5), abs=3 * error)
    fitted.save(tmp_path / "fit.nc")
    assert bf.load(tmp_path / "fit.nc").effect("t", "y").interval() == pytest.approx(effect.interval())

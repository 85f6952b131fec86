"""An engine that is only listed serves every route."""

import numpy as np
import pytest

import butfor as bf
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.program import evaluate
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.planning.engines import ENGINES


class Quadrature:
    """Gauss-Hermite, for the mean of a smooth function of one noise."""

    def may_take(self, problem):
        return len(noises(problem.terms)) == 1 and not problem.evidence

    def mean(self, problem, budget, in_parts):
        if not self.may_take(problem):
            raise NotFiniteError("it has more than one noise")
        points, weights = np.polynomial.hermite_e.hermegauss(40)
        (values,) = evaluate(problem.outputs, {noises(problem.terms)[0]: points})
        return np.average(values, axis=0, weights=weights)

    def table(self, problem, budget):
        raise NotFiniteError("it has no tables")


@bf.model
def wave():
    bf.define("y", np.cos(bf.covariate("c") * bf.sample("x", bf.Normal(0, 1))))
    bf.define("z", np.cos(bf.sample("u", bf.Normal(0, 1), shape=2)).prod() * np.cos(bf.sample("v", bf.Normal(0, 1))))


@pytest.fixture
def listed():
    ENGINES.append(Quadrature())
    yield
    ENGINES.pop()


def test_it_answers_for_one_unit_for_rows_and_for_effects(listed):
    truth = np.exp(-np.array([1, 4]) / 2)
    answers = [wave.given(c=1).mean("y"), wave.units({"c": [1.0, 2.0]}).mean("y"), wave.effect("c", "y", (1, 2))]
    for found, expected in zip(answers, [truth[0], truth, truth[1] - truth[0]], strict=True):
        assert found.exact and found.value == pytest.approx(expected, rel=1e-9)


def test_what_it_declines_is_sampled(listed):
    found = wave.mean("z")
    assert found.method == "sample" and found.value == pytest.approx(np.exp(-1.5), abs=4 * found.stderr)

"""A question has one answer, whether it is asked singly, as a row, as an element of an array or under a posterior."""

import random

import jax.numpy as jnp
import numpy as np
import pytest

import butfor as bf

SLOPE, LENGTH, ELEMENT = 0.6, 3, 1
# Each takes a signal between -1 and 1, and works on every element of it alone.
FINITE = {
    "Bernoulli": lambda signal: bf.Bernoulli(0.5 + 0.4 * signal),
    "Binomial": lambda signal: bf.Binomial(3, 0.5 + 0.4 * signal),
}
DISTRIBUTIONS = FINITE | {
    "Poisson": lambda signal: bf.Poisson(2 + signal),
    "Normal": lambda signal: bf.Normal(2 * signal, 1),
    "LogNormal": lambda signal: bf.LogNormal(signal, 0.5),
    "Logistic": lambda signal: bf.Logistic(signal, 1 + 0.5 * signal),
    "Exponential": lambda signal: bf.Exponential(1.5 + signal),
}
LINKS = [lambda x: x - 1, lambda x: jnp.where(x > 0.5, 1.0, -1.0), lambda x: jnp.sin(x)]


class Case:
    """A random program of four variables, with evidence on some of them, an intervention and a quantity."""

    def __init__(self, seed):
        rng = random.Random(seed)
        families = list(FINITE if seed % 3 == 0 else DISTRIBUTIONS)
        self.names = list("abcd")
        self.families = {name: rng.choice(families) for name in self.names}
        self.parents = {
            name: [(parent, rng.choice(LINKS), rng.uniform(-2, 2)) for parent in self.names[:at] if rng.random() < 0.8]
            for at, name in enumerate(self.names)
        }
        self.single, self.array = bf.model(self.program)(()), bf.model(self.program)((LENGTH,))
        units = self.single.do(slope=SLOPE).draw(LENGTH, *self.names, seed=seed)
        self.rows = {name: units[name].astype(float) for name in rng.sample(self.names, rng.randint(1, 2))}
        self.settings = {rng.choice(self.names[:3]): 1} if rng.random() < 0.8 else {}
        outcome = bf.variable(self.names[-1] if self.settings else rng.choice(self.names))
        self.quantity = rng.choice([outcome, outcome > 0.5, outcome - outcome.actual, outcome * bf.variable("a")])

    def program(self, shape):
        slope, values = bf.parameter("slope", bf.Normal(0, 1)), {}
        for name in self.names:
            signal = sum((weight * link(values[parent]) for parent, link, weight in self.parents[name]), 0.3)
            distribution = DISTRIBUTIONS[self.families[name]](jnp.tanh(slope * signal))
            values[name] = bf.sample(name, distribution, shape=shape)

    def routes(self):
        """The model that each route asks, and where in its answer the unit is."""
        known, fitted = self.single.do(slope=SLOPE), self.single.with_posterior({"slope": [[SLOPE]]})
        cells = {name: column[ELEMENT] for name, column in self.rows.items()}
        elements = {name: np.where(np.arange(LENGTH) == ELEMENT, column, np.nan) for name, column in self.rows.items()}
        return {
            "singly": (known.given(cells), ()),
            "as a row": (known.units(self.rows), ELEMENT),
            "as an element": (self.array.do(slope=SLOPE).given(elements), ELEMENT),
            "under a posterior": (fitted.given(cells), ()),
            "as a row under a posterior": (fitted.units(self.rows), ELEMENT),
        }


SEEDS = [*range(9), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(9, 60))]


def assert_agree(answers):
    value, error = answers.pop("singly")
    for route, (other, own_error) in answers.items():
        assert other == pytest.approx(value, abs=5 * np.hypot(error, own_error) + 1e-9), route


@pytest.mark.parametrize("seed", SEEDS)
def test_every_route_gives_the_same_mean(seed):
    case, answers = Case(seed), {}
    for route, (model, at) in case.routes().items():
        found = model.do(case.settings).mean(case.quantity)
        answers[route] = np.array(found.value)[at], np.array(found.stderr)[at]
    assert_agree(answers)


@pytest.mark.parametrize("seed", SEEDS)
def test_tables_and_draws_agree_with_the_probability_on_every_route(seed):
    case, count = Case(seed), 2000
    event, answers = bf.variable("d") > 0.5, {}
    for route, (model, at) in case.routes().items():
        model, own = model.do(case.settings), event[ELEMENT] if route == "as an element" else event
        at = () if route == "as an element" else at
        chance, table = model.prob(own), model.table(own)
        answers[route] = np.array(chance.value)[at], np.array(chance.stderr)[at]
        answers[f"a table {route}"] = table.values[at][1], table.stderr[at][1]
        answers[f"draws {route}"] = model.draw(count, {"event": own})["event"][at].mean(), 0.5 / count**0.5
    assert_agree(answers)

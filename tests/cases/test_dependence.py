"""Forks, pipes, colliders and selection, exactly."""

import numpy as np
import pytest

import butfor as bf

x, y, popularity = bf.variables("x y popularity")


def coin(name, chance):
    return bf.sample(name, bf.Bernoulli(chance))


def bell(name, grid, centre, spread):
    return bf.sample(name, bf.Choice(grid, weights=lambda point: np.e ** (-0.5 * ((point - centre) / spread) ** 2)))


@bf.model
def fork():
    z = coin("z", 0.5)
    coin("a", [0.9, 0.5][z])
    coin("b", [0.4, 0.1][z])


@bf.model
def pipe():
    z = coin("z", [0.9, 0.5][coin("a", 0.5)])
    coin("b", [0.4, 0.1][z])
    coin("c", [0.05, 0.95][z])


@bf.model
def collider():
    a, b = coin("a", 0.5), coin("b", 0.5)
    coin("z", 0.1 if a or b else 0.2)


@bf.model
def grid_fork():
    r = coin("r", 0.5)
    for name in "wt":
        bell(name, np.linspace(-3, 3, 11), 2 * r - 1, 0.5)


@bf.model
def restaurants(points):
    food, location = (bell(name, np.linspace(-2, 2, points), 0, 0.4) for name in ("food", "location"))
    bell("popularity", np.linspace(-4, 4, points), food + location, 0.4)


@bf.model
def digits():
    bf.sample("x", bf.Choice(range(10)))
    bf.sample("y", bf.Choice(range(10)))


@pytest.mark.parametrize(
    ("model", "by", "expected"),
    [
        (fork, ["b"], [0.66, 0.82]),
        (fork, ["z", "b"], [0.9, 0.9, 0.5, 0.5]),
        (pipe, ["b"], [25 / 54, 25 / 38]),
        (pipe, ["z", "b"], [5 / 6, 5 / 6, 5 / 14, 5 / 14]),
        (pipe, ["b", "c"], [0.759259, 0.364198, 0.819149, 0.396552]),
        (collider, ["z", "b"], [9 / 17, 1 / 2, 1 / 3, 1 / 2]),
    ],
)
def test_chance_of_a_under_each_condition(model, by, expected):
    table = model.table("a", by=by)
    assert table.exact
    assert table.values[1].ravel() == pytest.approx(expected, abs=5e-7)


def test_joint_of_a_forks_tines():
    assert fork.table("a", "b").values.ravel() == pytest.approx([0.255, 0.045, 0.495, 0.205])


def test_a_common_cause_explains_all_correlation():
    assert grid_fork.table("w", "t").correlation() == pytest.approx(0.799999, abs=5e-7)
    assert grid_fork.table("w", "t", by="r").correlation() == pytest.approx([0, 0], abs=1e-12)


@pytest.mark.parametrize(
    ("points", "cut", "expected"),
    [(11, 1, -0.467562), (101, 1, -0.393181), (301, 1, -0.392600), (11, 0.1, -0.389692), (11, 1.9, -0.488159)],
)
def test_selection_makes_food_and_location_rivals(points, cut, expected):
    table = restaurants(points).given(popularity > cut).table("food", "location")
    assert table.exact
    assert table.correlation() == pytest.approx(expected, abs=5e-7)


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (x + y == 9, -1),
        (x == y, 1),
        (x - y < 2, 0.461024),
        ((x + y >= 9) & (x + y <= 11), -0.952764),
        (abs(x - y) == 3, 0.28),
        ((x - y) % 10 == 3, -3 / 11),
        (x % 2 == y % 2, 1 / 33),
        (x % 5 == y % 5, 8 / 33),
        (x % 2 == y % 3, -0.014167),
    ],
    ids=str,
)
def test_correlation_of_two_digits_given_an_event(event, expected):
    table = digits.given(event).table(x, y)
    assert table.exact
    assert table.correlation() == pytest.approx(expected, abs=5e-7)

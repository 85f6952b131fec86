"""Nested questions whose event, variable or table is picked by a random value."""

import copy

import pytest

import butfor as bf

z, a, b = bf.variables("z a b")


@bf.model
def friend():
    z = bf.sample("z", bf.Bernoulli(0.5))
    bf.sample("a", bf.Bernoulli([0.9, 0.5][z]))
    bf.sample("b", bf.Bernoulli([0.4, 0.1][z]))
    bf.define("mood", ["calm", "cross"][z])


ANSWERS = {
    "event": (lambda s: friend.given(b == 1 if s else b == 0).prob(a), [0.66, 0.82]),
    "intervention": (lambda s: friend.do({"z": 1} if s else {"a": 0}).prob(a), [0, 0.5]),
    "name": (lambda s: friend.mean("a" if s else "b"), [0.25, 0.7]),
    "symbol": (lambda s: friend.prob(bf.variable("a" if s else "b") == 0), [0.75, 0.3]),
    "marginal": (lambda s: friend.given(b=s).table(z, a).marginal("a")[1], [0.66, 0.82]),
    "marginal by": (lambda s: friend.do(z=s).table("mood", a, by=b).marginal(a)[0, 1], [0.1, 0.5]),
    "turned": (lambda s: friend.given(b=s).table(z, a).marginal(a, z)[1, 0], [0.36, 0.72]),
    "likeliest label": (lambda s: friend.given(b=s).table("mood").most_probable() == "cross", [1, 0]),
    "likeliest cell": (lambda s: friend.do(z=s).table(a, b).most_probable()[0], [1, 0]),
    "weights": (lambda s: bf.sample("pick", bf.Choice([1, 0], friend.given(b=s).table(a))), [0.66, 0.82]),
}


@pytest.mark.parametrize(("ask", "expected"), ANSWERS.values(), ids=ANSWERS)
def test_a_question(ask, expected):
    observer = bf.model(lambda: bf.define("y", ask(bf.sample("s", bf.Bernoulli(0.5)))))
    assert [observer.given(s=s).mean("y").value for s in (0, 1)] == pytest.approx(expected)


class Walker:
    def __init__(self, prior):
        self.prior = prior

    @bf.model
    def meets(self, depth=0):
        def weight(bar):
            return self.prior[bar] * (self.meets(depth - 1).prob({"bar": bar}) if depth else 1)

        bf.sample("bar", bf.Choice([0, 1], weight))


def test_a_method_is_a_model_of_its_instance():
    walker = Walker([0.55, 0.45])
    assert walker.meets is walker.meets
    assert walker.meets(30).mean("bar").value == pytest.approx(0.45**31 / (0.55**31 + 0.45**31))
    other = copy.copy(walker)
    other.prior = [0.1, 0.9]
    assert other.meets.mean("bar").value == pytest.approx(0.9)
    assert walker.meets.mean("bar").value == pytest.approx(0.45)

"""A law means the same however its arguments are typed, inside a model or out."""

from fractions import Fraction

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import butfor as bf

x = bf.variable("x")
MEANS = {
    "list": (lambda: bf.Categorical([0.2, 0.8]), 0.8),
    "tuple": (lambda: bf.Categorical(probs=(0.2, 0.8)), 0.8),
    "series": (lambda: bf.Categorical(pd.Series([0.2, 0.8])), 0.8),
    "fraction": (lambda: bf.Bernoulli(Fraction(1, 3)), 1 / 3),
    "fractions": (lambda: bf.Categorical([Fraction(1, 3), Fraction(2, 3)]), 2 / 3),
    "never": (lambda: bf.Categorical(logits=[0, -np.inf, 0]), 1),
    "cutpoints": (lambda: bf.OrderedLogistic(0, (-1, 1)), 1),
    "weights by label": (lambda: bf.Choice([1, 2], pd.Series({2: 3, 1: 1})), 1.75),
    "two columns": (lambda: bf.Choice(pd.Series([0, 1], [1, 0]), pd.Series([1, 3], [1, 0])), 0.75),
    "weights in order": (lambda: bf.Choice([1, 0], pd.Series([1, 3])), 0.25),
    "column of values": (lambda: bf.Choice(pd.Series([1, 1, 4], [7, 8, 9])), 2),
}


def drawing(make):
    return bf.model(lambda: bf.sample("x", make()))


@pytest.mark.parametrize(("make", "mean"), MEANS.values(), ids=MEANS)
def test_arguments(make, mean):
    assert drawing(make).mean(x).value == pytest.approx(mean)
    assert drawing(lambda: bf.Normal(0, 1)).do(x=make()).mean(x).value == pytest.approx(mean)


def test_tuples_are_arrays_unless_they_are_shapes():
    pair = drawing(lambda: dist.MultivariateNormal((0, 1), ((1, 0.5), (0.5, 1))))
    assert pair.given(x[0] == 2).do(x[1].to(0)).mean(x).value == pytest.approx([2, 0])
    assert drawing(lambda: dist.Binomial(range(1, 3), (0.5, 0.25))).mean(x).value == pytest.approx([0.5, 0.5])
    assert drawing(lambda: dist.ZeroSumNormal(1, (3,))).draw(2)["x"].shape == (2, 3)


def test_a_table_gives_weights_by_label():
    coin = drawing(lambda: bf.Choice({1: 1, 2: 9}))
    assert bf.Choice([2, 1], coin.table(x)).weights == pytest.approx([0.9, 0.1])
    assert drawing(lambda: bf.Choice([2, 1], coin.table(x))).mean(x).value == pytest.approx(1.9)


def test_counts_are_not_mistaken_for_values():
    with pytest.raises(bf.ButforError, match="to_dict"):
        bf.Choice(pd.Series([5, 5, 6]).value_counts())


@pytest.mark.parametrize("make", [lambda: bf.Normal(0, -1), lambda: bf.LogNormal(0, -1), lambda: bf.Bernoulli(1.5)])
def test_an_invalid_law_outside_a_model_names_its_line(make):
    with pytest.raises(bf.ButforError, match="It must be") as caught:
        make()
    assert caught.value.place.line == make.__code__.co_firstlineno


def test_an_invalid_law_that_is_never_drawn_is_refused():
    with pytest.raises(bf.ButforError, match="Beta gets an invalid"):
        bf.model(lambda: bf.define("x", bf.Beta(-1, 2).mean)).mean(x)
    with pytest.raises(ValueError, match="invalid"):
        dist.Beta(-1, 2)  # NumPyro's own checks are on again


def test_the_names_stand_in_for_the_classes():
    class Mine(bf.Normal):
        pass

    assert type(bf.Normal(0, 1)) is dist.Normal
    assert isinstance(Mine(0, 1), bf.Normal)
    assert not isinstance(bf.Cauchy(0, 1), bf.Normal)

"""What a question needs before it has a meaning, and what its answer says it assumes."""

import numpy as np
import pytest

import butfor as bf

x, y, z, age = bf.variables("x y z age")


@bf.model
def ward():
    slope = bf.parameter("slope", bf.Normal(0, 1))
    years = bf.covariate("age")
    treated = bf.sample("x", bf.Bernoulli(0.5))
    bf.sample("y", bf.Normal(years + slope * treated, 1))


def test_a_covariate_comes_from_given_or_do():
    fixed = ward.do(slope=2)
    assert fixed.given(y=41, x=0, age=40).do(x=1).mean(y).value == pytest.approx(43)
    assert fixed.given(y=41, x=0).given(age=40).do(age=age + 5).mean(y).value == pytest.approx(46)
    assert fixed.do(age=40).given(y=41, x=0).do(age=10).mean(y).value == pytest.approx(11)


def test_a_covariate_that_is_needed_must_be_supplied():
    fixed = ward.do(slope=2)
    for model in (fixed, fixed.given(age > 3), fixed.given(y=1, x=0).do(age=40)):
        with pytest.raises(bf.ButforError, match="covariate 'age' has no value"):
            model.mean(y)
    assert fixed.prob(x).value == 0.5


def test_a_covariate_has_one_value():
    with pytest.raises(bf.ButforError, match="impossible"):
        ward.do(slope=2).given(age=40).given(age=41).mean(y)


@pytest.mark.parametrize("evidence", [{"slope": 1}, {"y": 41, "age": 40}])
def test_evidence_cannot_move_a_parameter(evidence):
    with pytest.raises(bf.ButforError, match=r"(?s)parameter 'slope'.*fit"):
        ward.given(evidence).prob(x)


def test_evidence_that_leaves_parameters_alone_is_taken():
    answer = ward.given(age=40, x=1).mean(y)
    assert abs(answer.value - 40) <= 5 * answer.stderr


@bf.model
def coupled():
    treated = bf.sample("x", bf.Bernoulli(0.5))
    bf.sample("y", bf.Poisson(2 + treated))
    bf.sample("z", bf.Choice({"a": 1 + treated, "b": 1, "c": 1}))
    bf.sample("level", bf.Normal(treated, 1))


def test_an_answer_names_the_couplings_that_it_rests_on():
    (note,) = coupled.given(x=0, y=1).do(x=1).mean(y).notes
    assert "'y' keep their quantile" in note
    (note,) = coupled.given(x=0, y=1, z="b").do(x=1).prob(z == "a").notes
    assert "'z' follow Gumbel-max" in note
    assert coupled.prob(y.do(x=1) > y.do(x=0)).notes


def test_an_answer_that_rests_on_none_has_no_note():
    assert not coupled.mean(y.do(x=1) - y.do(x=0)).notes
    assert not coupled.given(x=0).do(x=1).mean(y).notes
    assert not coupled.given(x=0, y=1, level=0).do(x=1).mean("level").notes
    assert not coupled.given(x=1, y=1).do(x=1).mean(y).notes


def test_a_long_array_with_gaps_keeps_its_coupling():
    @bf.model
    def flips():
        bf.sample("y", bf.Bernoulli(0.6 if bf.sample("x", bf.Bernoulli(0.5)) else 0.2), shape=(300,))

    answer = flips.given(x=0, y=np.r_[np.nan, 1, np.zeros(298)]).do(x=1).mean(y[:3], samples=1024)
    assert np.all(np.abs(answer.value - [0.6, 1, 0.5]) <= 5 * answer.stderr + 1e-12)
    assert "'y' keep their quantile" in answer.notes[0]

"""Marginals, explanations, actual causes and bounds, of fitted models, of rows and of paths."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import butfor as bf

AIMS = (0.3, 0.9)
POSTERIOR = {"aim": [[0.3, 0.9, 0.9, 0.3, 0.9, 0.3, 0.3, 0.9] * 64]}  # whose runs of draws all have one mean
shattered, cured = bf.variables("shattered cured")


@bf.model
def rocks():
    aim = bf.parameter("aim", bf.Uniform(0, 1))
    suzy, billy = bf.sample("suzy", bf.Bernoulli(0.5)), bf.sample("billy", bf.Bernoulli(0.5))
    suzy_hits = bf.sample("suzy_hits", bf.Bernoulli(aim * suzy))
    billy_hits = bf.sample("billy_hits", bf.Bernoulli(0.5 * (billy and not suzy_hits)))
    bf.define("shattered", int(suzy_hits or billy_hits))


def near(estimate, expected):
    return estimate.value == pytest.approx(expected, abs=1e-9 + 5 * np.max(estimate.stderr))


def test_marginals_of_a_fitted_model_are_normalised_within_each_draw():
    found = rocks.with_posterior(POSTERIOR).given(suzy=1, billy=1, shattered=1).marginals()
    assert found["suzy_hits"][1] == pytest.approx(np.mean([aim / (aim + (1 - aim) / 2) for aim in AIMS]))
    assert list(found) == ["suzy", "billy", "suzy_hits", "billy_hits", "shattered"]


def test_a_graphs_model_has_marginals_and_causes_unless_causes_are_hidden():
    frame = pd.DataFrame({"taken": [0] * 30 + [1] * 10, "cured": [0, 0, 1] * 10 + [1, 1, 1, 1, 0] * 2})
    assert bf.from_graph("taken -> cured", frame).marginals()["taken"][1] == pytest.approx(0.25)
    with pytest.raises(bf.ButforError, match="unobserved confounders"):
        bf.from_graph("taken -> cured; taken <-> cured", frame).actual_causes(cured == 1)


def test_marginals_of_rows():
    found = rocks.do(aim=0.6).units({"suzy": [1, 1, 0], "shattered": [1, None, 0]}).marginals("suzy_hits")
    assert found["suzy_hits"][1].value == pytest.approx([0.6 / 0.7, 0.6, 0])


def test_actual_causes_of_a_fitted_model_average_over_the_draws():
    seen = rocks.with_posterior(POSTERIOR).given(suzy=1, billy=1, shattered=1)
    found = seen.actual_causes(shattered == 1, suspects=["suzy", "billy"])
    by_suzy = np.array([aim / (aim + (1 - aim) / 2) for aim in AIMS])
    chances = {next(iter(one.cause)): one.probability for one in found}
    assert near(chances["suzy"], by_suzy.mean()) and near(chances["billy"], 1 - by_suzy.mean())
    # Half the time Billy would have hit in her place, and must be held.
    assert near(found.responsibility["suzy"], 0.75 * by_suzy.mean())
    assert 0.001 < chances["suzy"].stderr < 0.01


def test_the_error_of_actual_causes_includes_that_of_the_chains():
    stuck = rocks.with_posterior({"aim": [[0.05] * 256 + [0.95] * 256]}).given(suzy=1, billy=0)
    assert stuck.actual_causes(shattered == 1, suspects="suzy")[0].probability.stderr > 0.45 / 32**0.5


def test_actual_causes_that_no_parameter_bears_on_are_exact():
    seen = rocks.with_posterior(POSTERIOR).do(suzy_hits=0).given(billy=1, shattered=1)
    found = seen.actual_causes(shattered == 1, suspects="billy")
    assert found.exact and [one.cause for one in found] == [{"billy": 1}]
    with pytest.raises(bf.ButforError, match="impossible"):
        seen.given(billy_hits=0).actual_causes(shattered == 1, suspects="billy")


def test_actual_causes_of_each_row():
    cells = {"suzy": [1, 0, 0, 0], "billy": [1, 1, 0, 0], "shattered": [1, 1, None, 1]}
    frame, model = pd.DataFrame(cells, index=list("abcd")), rocks.do(aim=0.6)
    found = model.units(frame, impossible="nan").actual_causes(shattered == 1, suspects=["suzy", "billy"])
    expected = [[0.75 * 0.75, 0.25], [0, 1], [0, 0], [np.nan, np.nan]]
    assert found.to_pandas()[["suzy", "billy"]].values == pytest.approx(np.array(expected), nan_ok=True)
    assert [one.cause for one in found["b"]] == [{"billy": 1}] and not found["c"] and found["d"] is None
    assert "did not happen" in str(found) and json.dumps(found.to_dict())
    with pytest.raises(bf.ButforError, match="impossible in row 'd'"):
        model.units(frame).actual_causes(shattered == 1)
    fitted = rocks.with_posterior(POSTERIOR).units(frame.head(2)).actual_causes(shattered == 1, suspects="billy")
    assert near(fitted["a"].responsibility["billy"], np.mean([1 - aim / (aim + (1 - aim) / 2) for aim in AIMS]))


def test_explaining_a_fitted_model_and_its_rows():
    fitted, expected = rocks.with_posterior(POSTERIOR), np.mean([0.5 * aim / (aim + (1 - aim) / 2) for aim in AIMS])
    why = fitted.given(suzy=1, billy=1, shattered=1).explain(shattered == 1, ["suzy"], witnesses=[])
    assert near(why.score("suzy"), expected)
    rows = fitted.units({"suzy": [1, 1], "billy": [1, 0], "shattered": [1, 1]})
    first, second = whys = rows.explain(shattered == 1, ["suzy"], witnesses=[])
    assert near(first.score("suzy"), expected) and near(second.score("suzy"), 1)
    assert not second.draw(50, cause="suzy")["necessity"].any() and "suzy 1" in str(whys)


@bf.model
def pill():
    aim = bf.parameter("aim", bf.Uniform(0, 1))
    taken = bf.sample("taken", bf.Bernoulli(0.5))
    bf.sample("cured", bf.Bernoulli(aim if taken else 0.4))


def frechet(aim):
    """The least and greatest chance that one who was cured with the pill would not have been without it."""
    return max(aim - 0.4, 0) / aim, min(aim, 0.6) / aim


def test_bounds_of_a_fitted_model_average_over_the_draws():
    fitted, ends = pill.with_posterior(POSTERIOR), np.array([frechet(aim) for aim in AIMS])
    low, high = fitted.given(taken=1, cured=1).do(taken=0).bounds(cured == 0, samples=4)
    assert [low.value, high.value] == pytest.approx(ends[0])  # every 128th draw is the first again
    found = pill.with_posterior({"aim": [AIMS * 2]}).causation("taken", cured == 1).necessity
    assert [found.low.value, found.high.value] == pytest.approx(ends.mean(axis=0))
    assert found.low.interval(0.99) == pytest.approx(ends[:, 0]) and found.low.stderr > 0


def test_bounds_and_causes_draw_covariates_from_the_training_rows():
    @bf.model
    def dosed():
        aim = bf.parameter("aim", bf.Uniform(0, 1)) * bf.covariate("dose")
        bf.sample("cured", bf.Bernoulli(aim if bf.sample("taken", bf.Bernoulli(0.5)) else 0.4))

    seen = dosed.with_posterior({"aim": [[0.9] * 2]}, data={"dose": [1, 1, 1 / 3]}).given(taken=1, cured=1)
    expected = np.average([frechet(0.9), frechet(0.3)], axis=0, weights=[1.8, 0.3])
    assert [end.value for end in seen.do(taken=0).bounds(cured == 0)] == pytest.approx(expected)
    found = seen.actual_causes(cured == 1, suspects="taken")[0].probability
    assert found.value == pytest.approx(expected[0], abs=0.02)


def test_bounds_of_each_row():
    rows = pill.do(aim=0.9).units({"taken": [1, 0, 1], "cured": [1, 1, 1]})
    found = rows.do(taken=0).bounds(cured == 0)
    assert found.to_pandas()[["low", "high"]].values == pytest.approx(np.array([frechet(0.9), (0, 0), frechet(0.9)]))
    assert rows.causation("taken", cured == 1)[0].necessity.high.value == pytest.approx(frechet(0.9)[1])


def test_bounds_refuse_to_hold_a_parameter_that_should_move():
    @bf.model
    def nested():
        centre = bf.parameter("centre", bf.Normal(0, 1))
        bf.sample("cured", bf.Bernoulli(logits=bf.parameter("own", bf.Normal(centre, 1))))

    with pytest.raises(bf.ButforError, match="prior reads"):
        nested.with_posterior({"centre": [[0.0, 1.0]], "own": [[0.5, 1.0]]}).bounds(cured.do(centre=3) > cured)


def fire(state, spark):
    """A spark starts a fire unless the guard is up, and a fire or a spark puts the guard up."""
    return {"fire": state["fire"] or (spark == 1 and not state["guard"]), "guard": state["fire"] or spark == 1}


@bf.model
def stepped():
    def step(t, state):
        return fire(state, bf.sample("spark", bf.Bernoulli(0.5)))

    bf.define("burnt", bf.steps("m", step, initial={"fire": False, "guard": False}, length=3)["fire"][3])


def causes_by_hand(sparks, suspects):
    def burns(settings):
        state, values = {"fire": False, "guard": False}, {}
        for t in range(4):
            state = {key: settings.get(f"m.{key}[{t}]", value) for key, value in state.items()}
            values |= {f"m.{key}[{t}]": value for key, value in state.items()}
            if t < 3:
                values[f"m.spark[{t}]"] = settings.get(f"m.spark[{t}]", sparks[t])
                state = fire(state, values[f"m.spark[{t}]"])
        return values

    def subsets(names):
        return (set(part) for size in range(len(names) + 1) for part in itertools.combinations(names, size))

    actual, found = burns({}), {}
    witnesses = [name for name in actual if "guard" in name]
    for cause in subsets([name for name in actual if name.startswith(suspects)]):
        flipped = {name: not actual[name] for name in cause}
        sizes = [
            len(held) for held in subsets(witnesses) if not burns({n: actual[n] for n in held} | flipped)["m.fire[3]"]
        ]
        if sizes and not any(smaller <= cause for smaller in found):
            found[frozenset(cause)] = min(sizes)
    return found


@pytest.mark.parametrize("sparks", [(1, 1, 1), (0, 1, 1), (1, 0, 1)])
@pytest.mark.parametrize("suspects", [("m.spark",), ("m.spark", "m.guard"), ("m.fire",)])
def test_the_steps_of_a_path_are_suspects_and_witnesses(sparks, suspects):
    found = stepped.given({"m.spark": list(sparks)}).actual_causes("burnt", list(suspects), ["m.guard"])
    assert {frozenset(one.cause): len(one.witness) for one in found} == causes_by_hand(sparks, suspects)

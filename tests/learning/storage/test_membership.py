"""Draws that do not belong to a model are refused, and those that do are not."""

import numpy as np
import numpyro.distributions as dist
import pytest
from learning.storage.stored import GRAPH, rows

import butfor as bf

FRAME = {"x": np.linspace(1, 3, 30), "y": 2 * np.linspace(1, 3, 30) + np.cos(np.arange(30))}


@bf.model
def curve(power=1, width=5, price=None):
    slope = bf.parameter("slope", bf.Normal(0, width))
    y = bf.sample("y", bf.Normal(slope * bf.covariate("x") ** power, 1))
    if price:
        bf.define("cost", price * y)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    curve.fit(FRAME).save(path := tmp_path_factory.mktemp("fits") / "curve.nc")
    return path


@pytest.mark.parametrize(("change", "words"), [({"power": 2}, "likelihood"), ({"width": 0.2}, "prior of 'slope'")])
def test_a_function_that_has_changed_since_the_fit_is_refused(saved, change, words):
    with pytest.raises(bf.ButforError, match=words):
        curve(**change).with_posterior(saved)
    with pytest.raises(bf.ButforError, match=words):
        curve(**change).with_posterior(curve.with_posterior(saved).to_arviz())


def test_a_fit_under_a_setting_keeps_its_world(tmp_path):
    fitted = curve.do(x=2).fit({"y": FRAME["y"]})
    fitted.save(path := tmp_path / "set.nc")
    assert curve.with_posterior(path).check().to_dict() == fitted.check().to_dict()
    with pytest.raises(bf.ButforError, match="likelihood"):
        curve(power=2).with_posterior(path)


def test_a_fit_under_any_other_intervention_must_be_opened_under_it():
    doubled = curve.do(x=bf.variable("x") * 2)
    tree = doubled.fit(FRAME).to_arviz()
    assert doubled.with_posterior(tree).mean("slope").value == pytest.approx(float(tree.posterior["slope"].mean()))
    with pytest.raises(bf.ButforError, match="fitted under do"):
        curve.with_posterior(tree)


def test_a_function_may_gain_variables_and_interventions(saved):
    x, y = FRAME.values()
    found = curve(price=3).do(x=1).with_posterior(saved).mean("cost")
    assert found.value == pytest.approx(3 * (x @ y) / (x @ x + 1 / 25), abs=4 * found.stderr)


def test_bare_draws_can_be_carried_to_another_function(saved):
    draws = curve.with_posterior(saved).to_arviz().posterior
    assert curve(power=2).with_posterior(draws).do(x=2).mean("y").value == pytest.approx(
        4 * float(draws["slope"].mean())
    )


@pytest.mark.parametrize(
    ("prior", "inside", "outside"),
    [
        (bf.HalfNormal(1), 0.5, -0.5),
        (bf.Uniform(2, 3), 2.5, 3.5),
        (bf.LogNormal(0, 1), 1e-9, -1.0),
        (bf.Beta(0.1, 0.1), 0.0, 1.5),
        (bf.TruncatedNormal(0, 1, high=1), -9.0, 2.0),
        (bf.Poisson(2), 7, -1),
        (bf.Choice([1, 5]), 5, 3),
        (dist.Dirichlet(np.ones(3)), [0.2, 0.3, 0.5], [0.5, 0.5, 0.5]),
        (dist.LKJCholesky(2), [[1, 0], [0.6, 0.8]], [[1, 0.6], [0, 0.8]]),
    ],
)
def test_draws_that_a_prior_rules_out_are_refused(prior, inside, outside):
    model = bf.model(lambda: bf.parameter("p", prior))
    assert model.with_posterior({"p": [[inside] * 3]}).mean("p").value == pytest.approx(np.array(inside))
    with pytest.raises(bf.ButforError, match="prior of 'p' rules out 2 draws"):
        model.with_posterior({"p": [[inside, outside, outside]]})


def test_a_prior_may_depend_on_another_parameter():
    model = bf.model(lambda: bf.parameter("low", bf.Uniform(0, bf.parameter("top", bf.HalfNormal(5)))))
    assert model.with_posterior({"top": [[1.0, 4.0]], "low": [[0.5, 3.5]]}).mean("low").value == 2
    with pytest.raises(bf.ButforError, match="rules out 1 draw of it"):
        model.with_posterior({"top": [[1.0, 4.0]], "low": [[3.5, 0.5]]})


@pytest.mark.parametrize("route", ["marked", "unmarked", "bare"])
@pytest.mark.parametrize("other", ["units", "shuffled", "formula", "arrows"])
def test_draws_of_another_graphs_fit_are_refused(route, other):
    frame, formulas, graph = rows(), {"days": "site + treated * age"}, GRAPH
    tree = bf.from_graph(graph, frame, formulas=formulas, quiet=True).to_arviz()
    if route != "marked":
        del tree.posterior.attrs["butfor_format_version"]
    match other:
        case "units":
            frame["days"] *= 24
        case "shuffled":
            frame["age"] = frame["age"].values[::-1]
        case "formula":
            formulas = {"days": "site + treated * I(age**2)"}
        case "arrows":
            graph = "age -> treated -> days; {age, site} -> days"
    with pytest.raises(bf.ButforError):
        bf.from_graph(graph, frame, formulas=formulas, quiet=True).with_posterior(
            tree.posterior if route == "bare" else tree
        )


def test_draws_under_another_seed_belong():
    first, second = (bf.from_graph(GRAPH, rows(), seed=seed, quiet=True) for seed in (0, 1))
    for source in (first.to_arviz(), first.to_arviz().posterior):
        assert second.with_posterior(source).effect("treated", "days") == first.effect("treated", "days")

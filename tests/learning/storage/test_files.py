"""A stored fit gives the answers that it gave before, in this release and in every later one."""

import enum
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from learning.storage.stored import FILES, GRAPH, coded_rows, rows, varied_rows, ward

import butfor as bf


def effect(model, treatment="treated", outcome="days", *contrast):
    found = model.effect(treatment, outcome, *contrast)
    return [found.value, *found.interval()]


def reopened(model, folder, **options):
    model.save(folder / "fit.nc")
    return bf.load(folder / "fit.nc", **options)


@pytest.fixture(scope="module")
def of_graph():
    return bf.from_graph(GRAPH, rows(), quiet=True)


def test_the_unmarked_file_of_a_function_opens():
    # The effect is minus the potency, whose draws are in the file.
    fitted = ward.with_posterior(FILES / "unmarked_function.nc")
    draws = -xr.load_datatree(FILES / "unmarked_function.nc").posterior["potency"].values
    assert effect(fitted) == pytest.approx([draws.mean(), *np.quantile(draws, [0.025, 0.975])])
    assert fitted.to_arviz().observed_data["days"].values == pytest.approx(rows().days, nan_ok=True)


def test_the_unmarked_file_of_a_graph_opens_with_the_interval_of_its_fit(of_graph):
    # As the fit that wrote it gave them. The file has 200 of its draws, whose quantiles have an error of 0.08.
    assert effect(of_graph.with_posterior(FILES / "unmarked_graph.nc")) == pytest.approx([-2.29, -3.1, -1.49], abs=0.24)
    with pytest.raises(bf.ButforError, match="with_posterior"):
        bf.load(FILES / "unmarked_graph.nc")


@pytest.mark.slow
def test_an_unmarked_file_keeps_terms_that_no_fit_would_choose_now(tmp_path):
    frame = coded_rows()
    fitted = bf.from_graph("{x, z, code, treated} -> cost", frame, treatment="treated", quiet=True)
    fitted.with_posterior(FILES / "unmarked_codes.nc").save(tmp_path / "fit.nc")
    found = bf.load(tmp_path / "fit.nc").units(frame.drop(columns="cost").head(3)).do(treated=1).mean("cost")
    assert found.value == pytest.approx([0.64262678, 1.00173145, 2.64970374])  # as version 0.1 gave them


@pytest.mark.parametrize(("name", "expected"), json.loads((FILES / "answers.json").read_text()).items())
def test_files_of_version_1_give_the_answers_that_they_gave_when_saved(name, expected):
    fitted = ward.with_posterior(FILES / name) if "function" in name else bf.load(FILES / name)
    for outcome, numbers in expected.items():
        mean = fitted.units(rows()[["age", "site"]].head(1)).do(treated=1).mean(outcome)
        assert [mean.value[0], *np.ravel(mean.interval())] == pytest.approx(numbers, rel=1e-3)


def test_a_file_of_version_2_gives_the_answers_that_it_gave_when_saved():
    unit = bf.load(FILES / "version_2_graph.nc").units(varied_rows()[["x", "z", "store"]].head(1)).do(treated=1)
    found = [unit.mean("days"), unit.prob(bf.variable("days") > 3), unit.prob(bf.variable("visits") == 0)]
    assert [one.value[0] for one in found] == pytest.approx([5.287341, 0.996434, 0.397348], rel=1e-5)


def every_kind(count=400):
    random = np.random.default_rng(1)
    x, code, t = random.normal(size=count), random.integers(12, size=count), random.integers(2, size=count)
    frame = pd.DataFrame({"x/y": x, "code": code + 20, "t": t == 1, "row": random.choice(["a", "b/c", "é"], count)})
    frame["uneven"] = x + t + 3 * (code % 2) + np.exp(x) * random.standard_t(4, count)
    frame["amount"] = np.exp(x + t + 0.5 * random.normal(size=count))
    frame["spent"] = frame.amount * (random.random(count) < 0.6)
    frame["visits"] = random.negative_binomial(2, 2 / (2 + np.exp(0.5 * x + t)))
    frame["band"] = pd.cut(x + t + random.normal(size=count), [-9, 0, 1, 9])
    frame["word"] = np.where(x + random.normal(size=count) > t, "up", random.choice(["down", "level"], count))
    frame["fixed"] = 1.5
    return frame


def test_every_kind_of_mechanism_comes_back_whole(tmp_path):
    frame = every_kind()
    fitted = bf.from_graph(
        '{"x/y", code, t, row} -> {uneven, amount, spent, visits, band, word, fixed}', frame, quiet=True
    )
    again = reopened(fitted, tmp_path)
    assert (str(again), str(again.kinds), again.graph) == (str(fitted), str(fitted.kinds), fitted.graph)
    assert str(again.summary()) == str(fitted.summary())
    first, second = (model.units(frame.head(20)).do(t=True).draw(3, *frame) for model in (fitted, again))
    pd.testing.assert_frame_equal(first.to_pandas(), second.to_pandas())
    xr.testing.assert_equal(again.to_arviz(), fitted.to_arviz())


def test_missing_values_and_latent_causes_come_back_whole(tmp_path):
    random = np.random.default_rng(2)
    u, z, noises = random.normal(size=300), random.normal(size=300), random.normal(size=(3, 300))
    t = (u + z + noises[0] > 0).astype(int)
    frame = pd.DataFrame({"z": np.where(random.random(300) < 0.1, np.nan, z), "t": t, "m": t + noises[1]})
    frame["y"] = frame.m + u + noises[2]
    fitted = bf.from_graph("z -> t -> m -> y; t <-> y", frame, quiet=True, seed=3)
    assert effect(reopened(fitted, tmp_path), "t", "y") == effect(fitted, "t", "y")


def test_a_graphs_fit_is_opened_without_fitting_and_can_be_saved_again(of_graph, tmp_path, monkeypatch):
    monkeypatch.delattr("butfor.learning.regression.fitter.Fitter.fit")
    again = reopened(reopened(of_graph, tmp_path), tmp_path)
    assert again.effect("treated", "days").to_dict() == of_graph.effect("treated", "days").to_dict()
    assert again.check().to_dict() == of_graph.check().to_dict()


def test_a_graphs_interval_is_the_same_by_every_route(of_graph, tmp_path):
    tree = of_graph.to_arviz()
    tree.to_netcdf(tmp_path / "tree.nc")
    draws = {name: array.values for name, array in tree.posterior.items()}
    for source in (tree, tree.posterior, draws, tmp_path / "tree.nc"):
        assert effect(of_graph.with_posterior(source)) == effect(of_graph)
    assert effect(bf.load(tmp_path / "tree.nc")) == effect(of_graph)


def test_labels_of_the_users_own_class_come_back_as_their_names(tmp_path):
    site = enum.Enum("Site", ["north", "south"])
    fitted = bf.from_graph(GRAPH, frame := rows().assign(site=rows().site.map(site.__getitem__)), quiet=True)
    again = reopened(fitted, tmp_path)
    assert again.do(site="south").mean("days") == fitted.do(site=site.south).mean("days")
    first, second = (model.units(frame).do(treated=1).mean("days").value for model in (fitted, again))
    assert second == pytest.approx(first)


def test_a_functions_fit_remembers_how_its_rows_were_gathered(tmp_path):
    frame, is_set = rows(), np.arange(60) < 10
    unfitted = ward.do(share=0.5)
    fitted = unfitted.fit(
        frame, intervened={"treated": is_set}, experiments=[(frame[frame.treated == 1], {"treated": 1})]
    )
    fitted.save(tmp_path / "fit.nc")
    again = unfitted.with_posterior(tmp_path / "fit.nc")
    assert str(again.summary()) == str(fitted.summary())
    assert again.effect("treated", "days").to_dict() == fitted.effect("treated", "days").to_dict()
    assert again.check().to_dict() == fitted.check().to_dict()


@pytest.mark.parametrize(
    "formula",
    ["C(site, contr.sum) * treated + bs(age, df=4)", "days ~ C(site, Treatment('south')) + treated * poly(age, 2)",
     "site + Q('treated'):np.where(age > 0, age**2, -np.pi) + scale(`age`)", ". + I(np.log(abs(age) + 1))"],
)  # fmt: skip
def test_a_plain_formula_needs_no_trust(formula, tmp_path):
    fitted = bf.from_graph(GRAPH, rows(), formulas={"days": formula}, quiet=True)
    assert effect(reopened(fitted, tmp_path)) == effect(fitted)


@pytest.mark.parametrize(
    "term",
    [
        "I(open('ran', 'w'))",
        "I(np.save('ran', age))",
        "I(age.to_csv('ran'))",
        "{(lambda: age)()}",
        "I([a for a in age])",
        "I(age.__class__)",
        "I(np.lib.npyio.os)",
        "center(age, _state={})",
        'center(age, "it\'s")',
        "I(f'{age}')",
        "a | b",
    ],
)
def test_a_formula_that_could_run_code_is_not_run(term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tree = bf.from_graph(GRAPH, rows(), formulas={"days": "site + treated + age"}, quiet=True).to_arviz()
    manifest = json.loads(tree.posterior.attrs["butfor_manifest"])
    manifest["model"]["formulas"]["days"] += f" + {term}"
    tree.posterior.attrs["butfor_manifest"] = json.dumps(manifest)
    tree.to_netcdf("fit.nc")
    with pytest.raises(bf.ButforError, match="trust=True"):
        bf.load("fit.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["fit.nc"]


def test_a_trusted_formula_is_run(tmp_path):
    fitted = bf.from_graph(GRAPH, rows(), formulas={"days": "site + treated * I(age.clip(-1, 1))"}, quiet=True)
    assert (
        effect(reopened(fitted, tmp_path, trust=True))
        == effect(fitted)
        == effect(fitted.with_posterior(tmp_path / "fit.nc"))
    )


def test_what_cannot_be_saved_is_refused_and_leaves_the_file_alone(of_graph, tmp_path):
    (path := tmp_path / "fit.nc").write_text("earlier")
    for model, file, words in [
        (of_graph.do(treated=1), path, "came after the fit"),
        (of_graph.units(rows()), path, "came after the fit"),
        (of_graph.with_posterior(of_graph.to_arviz(), rows().head(9)), path, "other rows"),
        (ward, path, "needs a fitted model"),
        (of_graph, tmp_path / "fit.bif", "fit.nc"),
        (of_graph, tmp_path / "nowhere" / "fit.nc", "Cannot write"),
    ]:
        with pytest.raises(bf.ButforError, match=words):
            model.save(file)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_files_that_cannot_be_opened_are_refused(of_graph, tmp_path):
    of_graph.save(tmp_path / "fit.nc")
    whole = (tmp_path / "fit.nc").read_bytes()
    (tmp_path / "cut.nc").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "pickled.nc").write_bytes(pickle.dumps([1]))
    tree = xr.load_datatree(tmp_path / "fit.nc")
    tree.drop_nodes("observed_data").to_netcdf(tmp_path / "edited.nc")
    tree.posterior.attrs["butfor_format_version"] = 99
    tree.to_netcdf(tmp_path / "later.nc")
    cases = {
        "cut": "not be read",
        "pickled": "not be read",
        "absent": "not be read",
        "edited": "edited",
        "later": "Upgrade",
    }
    for name, words in cases.items():
        with pytest.raises(bf.ButforError, match=words):
            bf.load(tmp_path / f"{name}.nc")


def test_arviz_opens_a_saved_fit(of_graph, tmp_path):
    arviz = pytest.importorskip("arviz")
    of_graph.save(tmp_path / "fit.nc")
    means = arviz.summary(arviz.from_netcdf(tmp_path / "fit.nc"), round_to="none")["mean"]
    assert means.values == pytest.approx(of_graph.summary().columns["mean"])

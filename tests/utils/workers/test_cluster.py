"""One local cluster of processes, which must give the answers that this process gives."""

import linecache
import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin, get_task_stream

import butfor as bf
from butfor.core.terms import ops
from butfor.core.terms.noise_terms import noise
from butfor.utils.workers import current_client

y = bf.variable("y")


@pytest.fixture(scope="module")
def client():
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    settings = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": scheduler}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **settings) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def cell():
    """Models whose source only this process has, as in a notebook."""
    text, name = (Path(__file__).parent / "notebook.txt").read_text(), "<cell 1>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    space = {"__name__": "__main__"}
    exec(compile(text, name, "exec"), space)
    return SimpleNamespace(**space)


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    return pd.DataFrame({"x": random.normal(size=60), "y": random.random(60) < 0.5}, index=range(100, 160))


@pytest.fixture(scope="module")
def fitted(cell, rows):
    return cell.line.with_posterior({"slope": np.random.default_rng(1).normal(1, 0.2, (2, 64))}, rows)


def assert_same_on(client, ask):
    expected = ask()
    with bf.using(client), get_task_stream(client) as stream:
        found = ask()
    np.testing.assert_array_equal(found, expected)
    tasks = [task["key"] for task in stream.data]
    assert len([key for key in tasks if "model" not in key]) >= 2
    return tasks


def test_a_notebooks_model_is_sent_once(client, cell):
    tasks = assert_same_on(client, lambda: cell.clinic(1.0).given(y > 0).draw(20_000, y)[y])
    assert len([key for key in tasks if "model" in key]) == 1


def test_loops_primitives_and_nested_questions_travel_and_stay_compiled(client, cell):
    def compilations():
        from butfor.core.terms import opaque
        from butfor.modeling.dynamics import scan, solve

        return [module._compiled.cache_info().misses for module in (scan, solve, opaque)]

    assert_same_on(client, lambda: cell.mixed.mean(y, samples=4096).value)
    before = client.run(compilations)
    assert_same_on(client, lambda: cell.mixed.mean(y, samples=4096, seed=1).value)
    assert client.run(compilations) == before


def test_a_small_exact_question_stays_here(client):
    network = bf.from_tables({"rain": {"yes": 0.2, "no": 0.8}})
    with bf.using(client), get_task_stream(client) as stream:
        assert network.table("rain")["yes"] == pytest.approx(0.2)
    assert not stream.data


def test_rows_of_a_fitted_model_travel(client, fitted, rows):
    assert_same_on(client, lambda: fitted.units(rows).mean("hidden", samples=16384).value)
    assert_same_on(client, lambda: fitted.units(rows).draw(40, "hidden")["hidden"])


def test_chains_travel(client, rows):
    @bf.model
    def centre():
        bf.sample("x", bf.Normal(bf.parameter("mean", bf.Normal(0, 1)), 1))

    assert_same_on(client, lambda: centre.fit(rows, chains=2, draws=500).to_arviz()["posterior"]["mean"].values)


def test_models_pickle_read_or_unread(client, cell, fitted):
    def ask(data):
        clinic, fitted = pickle.loads(data)
        return clinic(3.0).mean("y").value, fitted.do(x=1).mean("hidden").value

    data = cloudpickle.dumps((cell.clinic, fitted))
    assert client.submit(ask, data).result() == (cell.clinic(3.0).mean(y).value, fitted.do(x=1).mean("hidden").value)


def test_a_long_chain_of_terms_comes_back_as_itself():
    term = noise("x", (), 0)
    for _ in range(3000):
        term = ops.sin(term)
    assert pickle.loads(pickle.dumps([term, term.args[0]])) == [term, term.args[0]]


def test_refusals_come_back_as_they_are(client, cell):
    with pytest.raises(bf.ButforError) as here:
        cell.faulty.mean(y, samples=400_000)
    with bf.using(client), pytest.raises(bf.ButforError) as there:
        cell.faulty.mean(y, samples=400_000)
    assert str(there.value) == str(here.value)
    with bf.using(client), pytest.raises(bf.ButforError, match=r"cannot be sent.*lock"):
        cell.locked.mean(y)


def test_using_is_scoped_and_takes_only_a_client(client):
    with bf.using(client):
        with bf.using(None):
            assert current_client() is None
        assert current_client() is client
    assert current_client() is None
    with pytest.raises(bf.ButforError, match="Dask client"), bf.using(client.cluster):
        pass


def test_a_dask_frame_gives_what_its_rows_give(client, fitted, rows):
    frame = dd.from_pandas(rows.assign(unused="text"), npartitions=4)
    frame, kept = frame.map_partitions(lambda part: part.loc[115:]), rows.loc[115:]  # the first partition is empty
    expected = fitted.units(kept[["x"]]).mean("hidden")
    with bf.using(client):
        lazy = fitted.units(frame.drop(columns="y")).mean("hidden")
        pd.testing.assert_frame_equal(lazy.compute(interval=0.9), expected.to_pandas(0.9))
        found, whole = lazy.average(), expected.average()
        assert [found.value, found.stderr, *found.interval()] == pytest.approx(
            [whole.value, whole.stderr, *whole.interval()]
        )
        table = fitted.units(frame).do(x=2).table("y", samples=512).average()
    expected = fitted.units(kept).do(x=2).table("y", samples=512).average()
    assert table[1] == pytest.approx(expected[1], abs=5 * np.hypot(table.stderr[1], expected.stderr[1]))


@pytest.mark.slow
def test_partitions_share_the_parameters_draws_and_not_the_noise(fitted):
    frame = dd.from_pandas(pd.DataFrame({"x": [1.0, 1.0]}), npartitions=2)
    found = fitted.units(frame).draw(50, "slope", "hidden").to_dask().compute(scheduler="synchronous")
    first, second = found.loc[0], found.loc[1]
    assert first["draw"].tolist() == list(range(50))
    assert (first["slope"].to_numpy() == second["slope"].to_numpy()).all()
    assert (first["hidden"].to_numpy() != second["hidden"].to_numpy()).all()


def test_a_dask_frames_faults_name_their_rows_and_it_is_never_collected(client, fitted, rows):
    frame = dd.from_pandas(rows.assign(x=rows["x"].where(rows.index != 142))[["x"]], npartitions=3)
    with bf.using(client):
        lazy = fitted.units(frame).mean("hidden")
        with pytest.raises(bf.ButforError, match=r"partition 2.*'x' is empty in row 142"):
            lazy.average()
    with pytest.raises(bf.ButforError, match="not been computed"):
        lazy.value  # noqa: B018
    with pytest.raises(bf.ButforError, match="never collected"):
        fitted.units(frame).explain(y == 1, suspects=["x"])


@pytest.mark.slow
def test_four_workers_agree_with_one_even_if_one_is_killed(client, tmp_path):
    mark = tmp_path / "killed"

    class Fuse(WorkerPlugin):
        finished = 0

        def transition(self, key, start, finish, **_):
            self.finished += (start, finish) == ("executing", "memory")
            if self.finished > 2 and finish == "executing" and not mark.exists():
                mark.touch()
                os._exit(1)

    def ask():
        return bf.from_tables({"rain": {"yes": 0.2, "no": 0.8}}).table("rain", method="sample", samples=800_000).values

    assert_same_on(client, ask)
    client.cluster.scale(4)
    client.wait_for_workers(4)
    client.register_plugin(Fuse())
    assert_same_on(client, ask)
    assert mark.exists()

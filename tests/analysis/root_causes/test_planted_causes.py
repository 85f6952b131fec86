"""A model made from a graph and healthy rows finds the fault that was planted in another row."""

import numpy as np
import pandas as pd
import pytest

import butfor as bf

GRAPH = "{load, heat, region} -> queue -> delay; load -> mode -> delay; clock -> log"


def service(count, seed, fault=None):
    random = np.random.default_rng(seed)
    size = 1.0 if fault is None else 0.3

    def noise(name):
        return size * random.normal(size=count) + 5 * (name == fault)

    load = 0.6 * noise("load")
    heat = 0.8 * load * (fault != "load") + 0.6 * noise("heat")
    region = np.where((random.random(count) < 0.1 * (fault is None)) | (fault == "region"), "far", "near")
    queue = np.logaddexp(0, 2 * load) + heat + 4 * (region == "far") + 0.6 * noise("queue")
    mode = random.choice(["fast", "usual", "safe"], count, p=[0, 0, 1] if fault == "mode" else [0.5, 0.4, 0.1])
    mode = mode if fault in (None, "mode") else np.full(count, "usual")
    delay = queue + 0.1 * queue**2 + 6 * (mode == "safe") + 0.6 * noise("delay")
    columns = {"load": load, "heat": heat, "region": region, "queue": queue, "mode": mode, "delay": delay}
    return pd.DataFrame(columns | {"clock": heat + noise("clock"), "log": noise("log")})


@pytest.fixture(scope="module")
def fitted():
    return bf.from_graph(GRAPH, service(600, 0))


@pytest.mark.parametrize("fault", ["load", "heat", "region", "queue", "mode", "delay"])
def test_the_planted_cause_is_ranked_first(fitted, fault):
    why = fitted.units(service(3, 1, fault)).attribute("delay", samples=512)
    assert set(why) == {"load", "heat", "region", "queue", "mode", "delay"}
    assert [names[0] for names in why.ranking] == [fault] * 3
    assert why.shares.value.sum(axis=1) == pytest.approx(service(3, 1, fault).delay - why.usual.value)


def test_a_root_with_gaps_passes_no_share_to_the_roots_that_it_is_correlated_with():
    rows = service(600, 0)
    rows.loc[::9, "heat"] = np.nan
    fitted = bf.from_graph("{load, heat, region} -> queue; clock -> log", rows)
    why = fitted.attribute("queue", service(1, 1, "heat"), samples=1024)
    assert set(why) == {"load", "heat", "region", "queue"}
    low, high = why["heat"].interval(0.999)
    assert low < service(1, 1, "heat").heat[0] - rows.heat.mean() < high

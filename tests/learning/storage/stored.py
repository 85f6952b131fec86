"""The models and rows behind the files in `files/`. Those files are never written again: a new format adds its own."""

from pathlib import Path

import numpy as np
import pandas as pd

import butfor as bf

FILES = Path(__file__).parent / "files"
GRAPH = "{age, site} -> treated -> days; {age, site} -> days"


@bf.model
def ward():
    stays = bf.parameter("stays", bf.Normal(10, 5), shape=2)
    potency = bf.parameter("potency", bf.Normal(0, 3))
    site = bf.covariate("site", states=["north", "south"])
    treated = bf.sample("treated", bf.Bernoulli(bf.parameter("share", bf.Beta(1, 1))))
    bf.sample("days", bf.Normal(stays[site] - potency * treated, bf.parameter("noise", bf.HalfNormal(5))))


def rows():
    """Treatment's effect grows with age, so its average depends on having drawn these rows."""
    random = np.random.RandomState(0)  # whose stream never changes
    age, site, treated = random.normal(size=60), random.choice(["north", "south"], 60), random.randint(2, size=60)
    days = 10 + (site == "south") - treated * (2 + 3 * age) + 0.3 * random.normal(size=60)
    return pd.DataFrame({"age": age, "site": site, "treated": treated, "days": np.where(np.arange(60), days, np.nan)})


def coded_rows():
    """Version 0.1 read these codes as numbers, and gave the cost a log link, steps in them and a curved interaction."""
    random = np.random.RandomState(0)
    (x, z), code, treated = random.normal(size=(2, 600)), random.randint(1, 21, 600), random.randint(2, size=600)
    logs = 0.4 * treated + 0.5 * random.normal(size=21)[code] + 0.3 * np.abs(x) * z + 0.2 * random.normal(size=600)
    return pd.DataFrame({"x": x, "z": z, "code": code.astype(str), "treated": treated, "cost": np.exp(logs)})


VARIED = "{x, z} -> treated -> days; {x, z, store} -> days; {x, treated} -> visits"


def varied_rows():
    """They call for a ridge function, a step, effects of many labels, and shapes of an amount and of a count."""
    random = np.random.RandomState(0)
    (x, z), store = random.normal(size=(2, 500)), random.randint(40, size=500)
    treated = (random.rand(500) < 0.3 + 0.4 * (x > 0)).astype(int)
    days = 4 * (x + z > 0.5) + 0.3 * random.normal(size=40)[store] + treated * random.exponential(size=500)
    visits = random.poisson(3 + 2 * treated) * (random.rand(500) < 0.7)
    return pd.DataFrame(
        {"x": x, "z": z, "store": [f"s{at}" for at in store], "treated": treated, "days": days, "visits": visits}
    )

"""Simulated rows whose names and labels would do harm if they were not kept as text. The drug adds 2 to the score."""

import numpy as np
import pandas as pd

import butfor as bf

TREATMENT, OUTCOME, WARD = "<b>drug", "$score_$ & co", "=ward</style>"
WARDS = ["<script>document.title=1</script>", "@east $\\frac$ 東"]
GRAPH = bf.Graph(directed=[(c, e) for c in ("age", WARD) for e in (TREATMENT, OUTCOME)] + [(TREATMENT, OUTCOME)])


def rows(count=400):
    random = np.random.default_rng(0)
    age, ward = random.normal(50, 10, count).round(1), random.choice(WARDS, count)
    treated = random.logistic(size=count) < (age - 50) / 15
    score = 2 * treated + (age - 60) / 5 + (ward == WARDS[0]) + random.normal(size=count)
    columns = {"age": age, WARD: ward, TREATMENT: np.where(treated, "drug", "placebo"), OUTCOME: score.round(3)}
    return pd.DataFrame({"id": [f"{number:04}" for number in range(count)], **columns})

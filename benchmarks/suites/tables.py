"""From a table and a graph to an effect: published tables beside pathmc and DoWhy-GCM, and a large one."""

import json

import numpy as np

from benchmarks.inputs import confounded, is_the_effect, study
from benchmarks.rows import Ratio, Row, Suite

NUMBERS = ["age", "smokeintensity", "smokeyrs", "wt71"]
LEVELS = ["sex", "race", "education", "exercise", "active"]
IHDP = [f"x{number}" for number in range(1, 26)]
INTERVAL = "effect {value:.2f} ({low:.2f} to {high:.2f})"


def write_nhefs(clock):
    from causaldata import nhefs

    nhefs.load_pandas().data.to_csv("table.csv", index=False)


def analysed(clock, columns, treatment, outcome):
    question = ["--graph", confounded(columns, treatment, outcome), "--treatment", treatment, "--outcome", outcome]
    effect = json.loads(clock.command("analyse", "table.csv", *question, "--report", "report.html", "--json"))["effect"]
    clock.record(note=INTERVAL.format(**effect))
    return effect["value"]


def nhefs_with_butfor(clock):
    for _ in clock:
        assert abs(analysed(clock, LEVELS + NUMBERS, "qsmk", "wt82_71") - 3.5) < 0.3


def nhefs_with_pathmc(clock):
    """Only the effect, from the quadratic model of *What If* on the complete rows, with its quick start's draws."""
    import pandas as pd
    import pathmc

    for _ in clock:
        with clock:
            rows = pd.read_csv("table.csv").dropna(subset="wt82_71")
            terms = pd.get_dummies(rows[LEVELS].astype(int).astype("category"), drop_first=True, dtype=float)
            for name in NUMBERS:
                terms[name] = (rows[name] - rows[name].mean()) / rows[name].std()
                terms[f"{name}_squared"] = terms[name] ** 2
            equation = f"wt82_71 ~ qsmk + qsmk:smokeintensity + {' + '.join(terms)}"
            model = pathmc.model(equation, data=terms.assign(qsmk=rows.qsmk.astype(float), wt82_71=rows.wt82_71))
            quiet = {"compute_log_likelihood": False, "progressbar": False}
            model.fit(draws=1000, chains=2, nuts_sampler="nutpie", random_seed=0, **quiet)
            effect = model.ate("wt82_71", "qsmk")
            value, (low, high) = float(effect.mean()), effect.hdi(prob=0.95)
        assert abs(value - 3.5) < 0.3
        clock.record(note=INTERVAL.format(value=value, low=float(low), high=float(high)))


def each_effect(clock, estimate, most_error):
    import pandas as pd

    frame = pd.read_csv(clock.data)
    for _ in clock:
        with clock:
            effects = estimate(frame[[*IHDP, "treatment", "y_factual"]])
        error = np.sqrt(np.mean((effects - (frame.mu1 - frame.mu0)) ** 2))
        assert error < most_error, error
        clock.record(note=f"error of a row's effect {error:.2f}")


def ihdp_with_butfor(clock):
    import butfor as bf

    def estimate(rows):
        model = bf.from_graph(confounded(IHDP, "treatment", "y_factual"), rows, quiet=True)
        return model.units(rows).effect("treatment", "y_factual").value

    each_effect(clock, estimate, most_error=0.86)  # that of one effect for all


def ihdp_with_dowhy(clock):
    import networkx as nx
    from dowhy import gcm

    def estimate(rows):
        arrows = [(cause, effect) for cause in IHDP for effect in ("treatment", "y_factual")]
        model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([*arrows, ("treatment", "y_factual")]))
        gcm.auto.assign_causal_mechanisms(model, rows)
        gcm.fit(model, rows)
        worlds = [{"treatment": lambda _, arm=arm: arm} for arm in (0, 1)]
        untreated, treated = (gcm.counterfactual_samples(model, world, observed_data=rows) for world in worlds)
        return (treated.y_factual - untreated.y_factual).to_numpy()

    gcm.config.disable_progress_bars()
    gcm.util.general.set_random_seed(0)
    each_effect(clock, estimate, most_error=2)


def acic_effects(clock, estimate):
    """`estimate` gives the effect on the treated and each row's. The table has steps in both of its equations."""
    import pandas as pd

    table, covariates = pd.read_csv(clock.data), pd.read_csv(clock.data.parents[1] / "x.csv.gz")
    truth = table.mu1 - table.mu0
    for _ in clock:
        with clock:
            treated, effects = estimate(covariates, table.z, table.y)
        errors = (treated - truth[table.z == 1].mean()) / table.y.std(), np.sqrt(np.mean((effects - truth) ** 2))
        assert abs(errors[0]) < 0.06 and errors[1] < truth.std(), errors
        clock.record(note="error on the treated {:.3f} sd, and of a row's effect {:.2f}".format(*errors))


def acic_with_butfor(clock):
    import butfor as bf

    def estimate(covariates, z, y):
        rows = covariates.assign(z=z, y=y)
        model = bf.from_graph(confounded(covariates, "z", "y"), rows, quiet=True)
        return model.effect("z", "y", among="treated").value, model.units(rows).effect("z", "y").value

    acic_effects(clock, estimate)


def acic_with_stochtree(clock):
    import pandas as pd
    from stochtree import BCFModel

    def estimate(covariates, z, y):
        model = BCFModel()
        model.sample(pd.get_dummies(covariates).to_numpy(float), z.to_numpy(float), y.to_numpy(), num_mcmc=500)
        effects = model.tau_hat_train.reshape(len(y), -1).mean(axis=1)
        return effects[z == 1].mean(), effects

    acic_effects(clock, estimate)


def write_study(clock, rows, columns):
    study(clock.random, rows, columns).to_csv("table.csv", index=False)


def header():
    with open("table.csv") as file:
        return file.readline().strip().split(",")


def analysing(clock, rows, columns):
    for _ in clock:
        assert is_the_effect(analysed(clock, header(), "t", "y"), rows)


ONCE = {"calls": 1, "figure": "process"}
SUITE = Suite(
    "From a table",
    [
        Row(
            "tables.nhefs",
            "`butfor analyse` on NHEFS, with its checks and report; pathmc gives only the effect",
            nhefs_with_butfor,
            peers={"pathmc": nhefs_with_pathmc, "pathmc, with its compiled code cached": nhefs_with_pathmc},
            goals=[Ratio("process", 1)],
            prepare=write_nhefs,
            peer_patience=45,
            **ONCE,
        ),
        Row(
            "tables.ihdp",
            "`from_graph` and each row's effect on IHDP",
            ihdp_with_butfor,
            peers={"DoWhy": ihdp_with_dowhy},
            data="ihdp_1.csv",
            **ONCE,
        ),
        Row(
            "tables.acic",
            "`from_graph` on an ACIC table of 4,802 rows, the effect on the treated, and each row's",
            acic_with_butfor,
            peers={"stochtree, BCF with 500 draws": acic_with_stochtree},
            goals=[Ratio("first", 5)],
            data="tables/65.csv.gz",
            calls=1,
            figure="first",
            peer_patience=90,
        ),
        Row(
            "tables.large",
            "`butfor analyse` on 100,000 rows of 50 columns, with its report",
            analysing,
            (100_000, 50),
            prepare=write_study,
            patience=90,
            **ONCE,
        ),
    ],
)

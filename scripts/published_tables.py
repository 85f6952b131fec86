"""The errors of `from_graph` on the two published benchmarks of treatment effects, with default settings.

python scripts/published_tables.py FOLDER [acic] [ihdp] [--every 1]

FOLDER holds acic2016/ (x.csv.gz, settings.csv, tables/NN.csv.gz) and ihdp/ (x.csv.gz, outcomes.csv.gz).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import butfor as bf


def fitted(covariates, treatment, outcome):
    rows = covariates.assign(t=treatment, y=outcome)
    return bf.from_graph(f"{{{' '.join(covariates)}}} -> {{t y}}; t -> y", rows, quiet=True), rows


def size(errors):
    return np.sqrt(np.mean(np.square(errors)))


def acic(folder, every):
    """The truth is the treated rows' own mean effect, as in the competition. Errors are in the outcome's sd."""
    covariates, found = pd.read_csv(folder / "x.csv.gz"), []
    for setting in pd.read_csv(folder / "settings.csv")[::every].itertuples():
        table = pd.read_csv(folder / "tables" / f"{setting.setting:02}.csv.gz")
        model, rows = fitted(covariates, table.z, table.y)
        treated = model.units(rows[rows.t == 1]).effect("t", "y").average()
        (low, high), error = treated.interval(), (treated.value - setting.satt) / setting.sd_y
        of_rows = size(model.units(rows).effect("t", "y").value - (table.mu1 - table.mu0))
        found.append((error, low < setting.satt < high, of_rows, setting.same_as_competition))
        print(f"table {setting.setting}: on the treated {error:.4f}, covered {found[-1][1]}, of a row {of_rows:.3f}")
    errors, covered, of_rows, are_same = map(np.array, zip(*found, strict=True))
    print(f"ACIC: on the treated {size(errors):.4f}, and {size(errors[are_same]):.4f} in the competition's tables;")
    print(f"covered {covered.mean():.1%}; mean error of a row's effect {of_rows.mean():.3f}")


def ihdp(folder, every):
    """Held-out rows come with their covariates alone."""
    everyone, errors = pd.read_csv(folder / "x.csv.gz"), []
    for _, table in list(pd.read_csv(folder / "outcomes.csv.gz").groupby("replication"))[::every]:
        table, covariates = table.set_index("row").sort_index(), everyone.drop(columns="t")
        is_held = table.test.astype(bool)
        model, _ = fitted(covariates[~is_held], everyone.t[~is_held], table.y[~is_held])
        errors.append(size(model.units(covariates[is_held]).effect("t", "y").value - (table.mu1 - table.mu0)[is_held]))
    print(f"IHDP: mean error of a held-out row's effect {np.mean(errors):.3f}, at most {max(errors):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", default=["acic", "ihdp"])
    parser.add_argument("--every", type=int, default=1, help="take every so many tables")
    options = parser.parse_args()
    for name in options.sets:
        run, folder = {"acic": (acic, "acic2016"), "ihdp": (ihdp, "ihdp")}[name]
        run(options.folder / folder, options.every)


if __name__ == "__main__":
    main()

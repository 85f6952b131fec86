"""Every row, by subject. A module imports only NumPy at its top, as the peers import it too."""

import importlib

SUBJECTS = (
    *("explain", "causes", "exact", "agents", "fit", "posteriordb", "units", "tables", "attribution", "graphs"),
    *("dynamics", "diffusions", "kalman", "hidden_markov", "volatility", "sampling", "finite", "data", "commands"),
)


def every_suite():
    return [importlib.import_module(f"{__name__}.{subject}").SUITE for subject in SUBJECTS]

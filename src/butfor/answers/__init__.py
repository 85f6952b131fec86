"""What questions return. Importing this loads NumPy only; pandas, xarray and Matplotlib load when they are used."""

from butfor.answers.assignment import Assignment
from butfor.answers.draws import Draws
from butfor.answers.estimate import Estimate
from butfor.answers.summary import Summary
from butfor.answers.table import Table

__all__ = ["Assignment", "Draws", "Estimate", "Summary", "Table"]

"""Root causes: one unit's outcome, split among the noises of its ancestors by Shapley values.

`game` says who the players are and what a coalition is worth. `finite` puts the game to the exact engine, `sampled`
plays it on draws of the unit's noise, and `spread` repeats that under each draw of the parameters.
"""

from butfor.analysis.root_causes.attribute import attribute
from butfor.analysis.root_causes.attribution import Attribution

__all__ = ["Attribution", "attribute"]

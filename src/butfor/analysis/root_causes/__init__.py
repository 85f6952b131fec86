"""Root causes: one unit's outcome, split among the noises of its ancestors by Shapley values.

The game is that of Budhathoki, Minorics, Blöbaum and Janzing (2022), on the outcome's own scale.

`game` says who the players are and what a coalition is worth. `exact_shares` puts the game to the exact engine, and
`sampled_shares` plays it on draws of the unit's noise.
"""

from butfor.analysis.root_causes.attribute import attribute
from butfor.analysis.root_causes.attribution import Attribution

__all__ = ["Attribution", "attribute"]

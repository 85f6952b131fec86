"""The range of a counterfactual over all the ways in which a unit's responses could be coupled.

`responses` finds the variables whose coupling matters. With finite parents, `cells` tabulates the question over their
copies and `programs` optimises it. `pairs` has a closed form for two copies of a variable with two states.
"""

from butfor.bounds.answer import Bounds, Causation
from butfor.bounds.question import bounds, causation

__all__ = ["Bounds", "Causation", "bounds", "causation"]

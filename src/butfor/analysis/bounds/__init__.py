"""The range of a counterfactual over all the ways in which a unit's responses could be coupled.

`responses` finds the variables whose coupling matters. With finite parents, `cells` tabulates the question over their
copies and `programs` optimises it. `pairs` has a closed form for two copies of a variable with two states.
"""

from butfor.analysis.bounds.bound_question import bounds, causation
from butfor.analysis.bounds.ranges import Bounds, Causation

__all__ = ["Bounds", "Causation", "bounds", "causation"]

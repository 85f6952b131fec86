"""Partial identification: the range of a counterfactual over all couplings of a unit's potential outcomes.

`response_functions` finds the variables whose coupling matters. With finite parents, `cells` tabulates the question
over their copies and `linear_programs` optimises it. `frechet` has a closed form for two copies of a binary variable.
"""

from butfor.analysis.bounds.bound_question import bounds, causation
from butfor.analysis.bounds.ranges import Bounds, Causation

__all__ = ["Bounds", "Causation", "bounds", "causation"]

"""Abduction, the first step of a counterfactual (Pearl, 2009): what the evidence says about the exogenous noise."""

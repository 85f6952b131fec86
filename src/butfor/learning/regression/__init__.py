"""From a table and a graph to a fitted structure: one Bayesian regression for each variable that has parents."""

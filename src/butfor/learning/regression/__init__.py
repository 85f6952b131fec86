"""From a table and a graph to a fitted structural causal model: a Bayesian regression for each mechanism."""

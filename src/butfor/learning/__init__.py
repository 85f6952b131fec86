"""From data to a posterior: MCMC for a written model, regressions for a graph, and stored fits."""

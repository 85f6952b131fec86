"""Reading and writing users' files: tables, and Bayesian networks."""

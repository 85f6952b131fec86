"""Learning a model's parameters from rows of data."""

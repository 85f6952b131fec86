"""A problem as a weighted program of noise, ready to be sampled."""

"""Random problems that are hard to sample, and quadrature to check their answers against."""

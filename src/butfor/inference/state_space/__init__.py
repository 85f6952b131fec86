"""Engines for a hidden path, each linear in its length. Importing this package's modules imports JAX."""

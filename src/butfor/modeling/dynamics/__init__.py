"""Processes in time: differential equations and discrete steps. Importing this package's modules imports JAX."""

"""Causal probabilistic programming."""

"""Causal graphs: what can be known from the structure alone."""

from butfor.graphs.graph import Graph

__all__ = ["Graph"]

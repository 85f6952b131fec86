"""Causal graphs: what can be known from the structure alone."""

from butfor.graphs.estimand import Estimand
from butfor.graphs.graph import Graph
from butfor.graphs.identification import NotIdentifiable

__all__ = ["Estimand", "Graph", "NotIdentifiable"]

"""Bayesian networks as plain tables: read from files, built in code, and saved."""

from butfor.networks.node import Node
from butfor.networks.reading import read_network

__all__ = ["Node", "read_network"]

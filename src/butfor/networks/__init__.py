"""Bayesian networks as plain tables: read from files, built in code, and saved."""

from butfor.networks.node import Node
from butfor.networks.reading import read_network
from butfor.networks.tables import nodes_from_tables
from butfor.networks.writing import write_network

__all__ = ["Node", "nodes_from_tables", "read_network", "write_network"]

"""Bayesian networks as plain tables: read from files, built in code, and saved."""

from butfor.io.networks.from_tables import nodes_from_tables
from butfor.io.networks.network_reader import read_network
from butfor.io.networks.network_writer import write_network
from butfor.io.networks.node import NetworkNode

__all__ = ["NetworkNode", "nodes_from_tables", "read_network", "write_network"]

"""Chooses the reader for a file."""

from __future__ import annotations

import os
from pathlib import Path

from butfor.networks.bif import read_bif
from butfor.networks.checking import checked_nodes
from butfor.networks.node import Node
from butfor.networks.source import Source


def read_network(path: str | os.PathLike[str]) -> tuple[Node, ...]:
    """The nodes of a network file, gzipped or not, with parents before their children."""
    return checked_nodes(read_bif(Source(Path(path))))

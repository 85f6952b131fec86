"""Chooses the reader for a file."""

from __future__ import annotations

import os
import re
from pathlib import Path

from butfor.io.networks.bif import read_bif
from butfor.io.networks.draft import Draft
from butfor.io.networks.hugin import read_hugin
from butfor.io.networks.netica import read_netica
from butfor.io.networks.network_source import XMLBIF_SUFFIXES, NetworkSource
from butfor.io.networks.node import NetworkNode
from butfor.io.networks.validation import checked_nodes
from butfor.io.networks.xdsl import read_xdsl
from butfor.io.networks.xml_elements import parse_xml
from butfor.io.networks.xmlbif import read_xmlbif
from butfor.utils.errors import ButforError
from butfor.utils.files import as_path, format_suffix

_READERS_BY_SUFFIX = {
    ".bif": read_bif,
    ".net": read_hugin,
    ".hugin": read_hugin,
    ".dne": read_netica,
    ".dnet": read_netica,
}
_READERS_BY_ROOT = {"bif": read_xmlbif, "smile": read_xdsl}
_XML_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+<")
_FORMATS = "The formats are BIF (.bif), XMLBIF (.xmlbif, .bifxml, .xml), Hugin (.net), GeNIe (.xdsl) and Netica (.dne)."


def read_network(path: str | os.PathLike[str]) -> tuple[NetworkNode, ...]:
    """The nodes of a BIF, XMLBIF, Hugin, GeNIe or Netica file, gzipped or not, with parents before children."""
    return checked_nodes(_draft(as_path(path)))


def _draft(path: Path) -> Draft:
    source, suffix = NetworkSource(path), format_suffix(path)
    # Weka, for one, saves XMLBIF under the suffix .bif.
    if suffix in (*XMLBIF_SUFFIXES, ".xdsl") or _XML_START.match(source.data):
        root = parse_xml(source)
        if root.tag not in _READERS_BY_ROOT:
            raise ButforError(f"This XML is not a network: its root is <{root.tag}>.", _FORMATS, root.place)
        return _READERS_BY_ROOT[root.tag](root)
    if suffix not in _READERS_BY_SUFFIX:
        raise ButforError(f"The suffix of {source.name!r} names no network format.", _FORMATS)
    return _READERS_BY_SUFFIX[suffix](source)

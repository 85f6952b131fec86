"""Saves a network as BIF or XMLBIF."""

from __future__ import annotations

import enum
import html
import io
import itertools
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from butfor.io.networks import network_limits
from butfor.io.networks.draft import Draft, DraftTable, DraftVariable, Numbers
from butfor.io.networks.network_source import XMLBIF_SUFFIXES
from butfor.io.networks.node import NetworkNode
from butfor.io.networks.validation import checked_nodes
from butfor.utils.errors import ButforError
from butfor.utils.files import as_path, format_suffix, replacing

_MOST_BIF_ROWS = network_limits.MAX_PARTS // 2
_UNFIT_FOR_XML = re.compile(r"^\s|\s$|[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
# Quotes would let BIF hold more, but other programs' readers drop them.
_UNFIT_FOR_BIF_STATE = re.compile(r'[,;{}()"]|//|/\*')
_UNFIT_FOR_BIF_VARIABLE = re.compile(rf"{_UNFIT_FOR_BIF_STATE.pattern}|[\s|]")


def write_network(nodes: Iterable[NetworkNode], path: str | os.PathLike[str]) -> None:
    """Saves BIF or XMLBIF, as the suffix says, and gzips it if .gz follows. States are saved as text."""
    target = as_path(path)
    suffix = format_suffix(target)
    if suffix != ".bif" and suffix not in XMLBIF_SUFFIXES:
        remedy = "End it with .bif for BIF, or with .xmlbif, .bifxml or .xml for XMLBIF; .gz may follow."
        raise ButforError(f"The suffix of {str(target)!r} names no format that can be saved.", remedy)
    nodes = _with_text_states(nodes)
    for node in nodes:
        _check_names(node, is_bif=suffix == ".bif")
    if suffix == ".bif" and (rows := sum(node.table.size // len(node.states) for node in nodes)) > _MOST_BIF_ROWS:
        raise ButforError(f"A BIF file of {rows:,} rows is too large to load again.", "Save it as .xmlbif.")
    with replacing(target) as file:
        _write_lines(file, _bif_lines(nodes) if suffix == ".bif" else _xmlbif_lines(nodes))


def _with_text_states(nodes: Iterable[NetworkNode]) -> tuple[NetworkNode, ...]:
    """Checked as a reader would check them, since distinct labels such as 1 and "1" can have the same text."""
    draft = Draft()
    for node in nodes:
        draft.variables.append(DraftVariable(node.name, tuple(map(_text, node.states)), node.place))
        numbers = Numbers(np.asarray(node.table, dtype=np.float64).ravel())
        draft.tables.append(DraftTable(node.name, node.parents, node.place, whole=[numbers]))
    return checked_nodes(draft)


def _text(state: Hashable) -> str:
    return str(state.name if isinstance(state, enum.Enum) else state)


def _check_names(node: NetworkNode, is_bif: bool) -> None:
    names = [(node.name, f"the name {node.name!r}", _UNFIT_FOR_BIF_VARIABLE)]
    names += [(str(state), f"the state {state!r} of {node.name!r}", _UNFIT_FOR_BIF_STATE) for state in node.states]
    for name, description, unfit_for_bif in names:
        if _UNFIT_FOR_XML.search(name):
            remedy = "Rename it, without control characters or spaces at its ends."
            raise ButforError(f"A network file cannot hold {description}.", remedy, node.place)
        if is_bif and (unfit := unfit_for_bif.search(name)):
            remedy = "Save as XMLBIF, with the suffix .xmlbif, or rename it."
            raise ButforError(f"BIF cannot hold {description}, because of its {unfit[0]!r}.", remedy, node.place)


def _bif_lines(nodes: Sequence[NetworkNode]) -> Iterator[str]:
    states = {node.name: [str(state) for state in node.states] for node in nodes}
    yield "network unnamed {\n}"
    for name, labels in states.items():
        yield f"variable {name} {{\n  type discrete [ {len(labels)} ] {{ {', '.join(labels)} }};\n}}"
    for node in nodes:
        yield f"probability ( {node.name}{' | ' if node.parents else ''}{', '.join(node.parents)} ) {{"
        conditions = itertools.product(*(states[parent] for parent in node.parents))
        for condition, row in zip(conditions, _rows(node, ", "), strict=True):
            yield f"  ({', '.join(condition)}) {row};" if condition else f"  table {row};"
        yield "}"


def _xmlbif_lines(nodes: Sequence[NetworkNode]) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<BIF VERSION="0.3">\n<NETWORK>\n<NAME>unnamed</NAME>'
    for node in nodes:
        yield '<VARIABLE TYPE="nature">'
        yield _element("NAME", node.name)
        yield from (_element("OUTCOME", state) for state in node.states)
        yield "</VARIABLE>"
    for node in nodes:
        yield "<DEFINITION>"
        yield _element("FOR", node.name)
        yield from (_element("GIVEN", parent) for parent in node.parents)
        yield "  <TABLE>"
        yield from (f"    {row}" for row in _rows(node, " "))
        yield "  </TABLE>\n</DEFINITION>"
    yield "</NETWORK>\n</BIF>"


def _element(tag: str, text: object) -> str:
    return f"  <{tag}>{html.escape(str(text), quote=False)}</{tag}>"


def _rows(node: NetworkNode, separator: str) -> Iterator[str]:
    """`repr` gives the shortest text that reads back as the same float."""
    return (separator.join(map(repr, row.tolist())) for row in node.table.reshape(-1, len(node.states)))


def _write_lines(file: io.BufferedIOBase, lines: Iterable[str]) -> None:
    size = 0
    for line in lines:
        size += file.write(f"{line}\n".encode())
        if size > network_limits.MAX_FILE_BYTES:
            problem = (
                f"The file would be over the limit of {network_limits.MAX_FILE_BYTES:,} bytes, and could not be loaded."
            )
            raise ButforError(problem, "Save a smaller network, or use XMLBIF, which does not label every row.")

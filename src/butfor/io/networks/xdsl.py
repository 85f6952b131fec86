"""Reads GeNIe's XDSL. Variables and states go by their ids, not by their display names."""

from __future__ import annotations

import re

from butfor.io.networks.draft import Draft, DraftTable, DraftVariable, certainties, unsupported
from butfor.io.networks.xml_elements import Element
from butfor.utils.errors import ButforError

_NOISY_KINDS = ("noisymax", "noisyadder")
_AGRUM = re.compile(rb"(?:py)?agrum\b\s*+(?:(\d{1,9})\.(\d{1,9}))?", re.IGNORECASE)
_SIGNED_COMMENT = re.compile(rb"<!-- This network was created by (.*)")
_HEADER_BYTES = 1000  # the comment that names the writer stands at the top of the file
_LAST_KNOWN_AGRUM = (3, 3)


def read_xdsl(root: Element) -> Draft:
    if dynamics := root.all("dynamic"):
        raise unsupported("This is a dynamic network", dynamics[0].place, "Unroll it in GeNIe, and save the result.")
    draft = Draft(place=root.place)
    agrum = _agrum_version(root)
    for element in root.one("nodes").children:
        variable = _variable(element)
        if element.tag == "cpt":
            numbers = element.one("probabilities").numbers()
        else:
            results = element.one("resultingstates")
            positions = {str(state): position for position, state in enumerate(variable.states)}
            numbers = certainties(results.text().split(), positions, variable, results.source, results.line)
        parents = tuple(name for listed in element.all("parents") for name in listed.text().split())
        if agrum and len(parents) > 1:
            if agrum > _LAST_KNOWN_AGRUM:
                raise ButforError(
                    f"The order of the rows of {variable.name!r} is not known: aGrUM {agrum[0]}.{agrum[1]} wrote "
                    "this file, and its earlier versions do not keep GeNIe's order.",
                    "Save the network from aGrUM as .bifxml or .net.",
                    element.place,
                )
            parents = parents[::-1]  # aGrUM's first parent varies fastest, where GeNIe's last does
        draft.variables.append(variable)
        draft.tables.append(DraftTable(variable.name, parents, element.place, whole=[numbers]))
    return draft


def _variable(element: Element) -> DraftVariable:
    name = element.attributes.get("id", "")
    if element.tag not in ("cpt", "deterministic"):
        remedy = "Change its type to Chance - General in GeNIe." if element.tag in _NOISY_KINDS else ""
        raise unsupported(f"{name!r} is a node of the kind <{element.tag}>", element.place, remedy)
    element.allow_only({"state", "parents", "property", "probabilities" if element.tag == "cpt" else "resultingstates"})
    return DraftVariable(name, tuple(state.attributes.get("id", "") for state in element.all("state")), element.place)


def _agrum_version(root: Element) -> tuple[int, ...] | None:
    """The major and minor version of aGrUM, if it wrote the file. It signs the extensions, and a comment on top."""
    genies = [genie for extensions in root.all("extensions") for genie in extensions.all("genie")]
    writer = genies[0].attributes.get("app", "").encode() if genies else b""
    comment = _SIGNED_COMMENT.search(root.source.data, 0, _HEADER_BYTES)
    signature = _AGRUM.match(writer or (comment[1] if comment else b""))
    return tuple(int(number or 0) for number in signature.groups()) if signature else None

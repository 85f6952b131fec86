"""Reads XMLBIF 0.3, and the older 0.2."""

from __future__ import annotations

from butfor.io.networks.draft import Draft, DraftTable, DraftVariable, Row, unsupported
from butfor.io.networks.xml_elements import Element


def read_xmlbif(root: Element) -> Draft:
    network = root.one("network")
    root.allow_only({"network"})
    network.allow_only({"name", "property", "variable", "definition", "probability"})
    variables = [_variable(element) for element in network.all("variable")]
    return Draft(variables, [_table(element) for element in network.all("definition", "probability")], network.place)


def _variable(element: Element) -> DraftVariable:
    element.allow_only({"name", "type", "outcome", "value", "property", "observed"})  # the last is saved evidence
    name = element.one("name").text()
    for kind in (element.attributes.get("type", "nature"), *(each.text() for each in element.all("type"))):
        if kind.lower() not in ("nature", "chance", "discrete"):
            raise unsupported(f"{name!r} is a {kind} node", element.place)
    return DraftVariable(name, tuple(state.text() for state in element.all("outcome", "value")), element.place)


def _table(element: Element) -> DraftTable:
    element.allow_only({"for", "given", "table", "entry", "default", "property"})
    return DraftTable(
        element.one("for").text(),
        tuple(parent.text() for parent in element.all("given")),
        element.place,
        rows=[_row(row) for row in element.all("entry", "default")],
        whole=[table.numbers() for table in element.all("table")],
        # Version 0.3 renamed <PROBABILITY> to <DEFINITION> when it changed the order of the numbers.
        child_slowest=element.tag == "probability",
    )


def _row(element: Element) -> Row:
    element.allow_only({"value", "table"} if element.tag == "entry" else {"table"})
    labels = tuple(label.text() for label in element.all("value")) if element.tag == "entry" else None
    return Row(labels, element.one("table").numbers())

"""`butfor graph` and `butfor identify`: what follows from the structure alone."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import butfor as bf
from butfor.api.cli.models import open_model
from butfor.api.cli.options import Json
from butfor.api.cli.output import reporting, tell
from butfor.api.cli.syntax import parse_effect
from butfor.api.cli.tables import with_layout
from butfor.io.tables.file_layout import FileLayout
from butfor.utils.errors import ButforError

_GRAPH_SUFFIXES = (".txt", ".dot", ".gv", ".dag", ".dagitty")
_ARROWS = ("->", "<-", "→", "←", "↔", "{")


class Format(StrEnum):
    arrows = "arrows"
    dot = "dot"
    dagitty = "dagitty"
    json = "json"
    cpdag = "cpdag"
    independences = "independences"


Source = Annotated[str, typer.Argument(help='Arrows such as "z -> x -> y", a dagitty or DOT file, or a model.')]
Hide = Annotated[list[str] | None, typer.Option(help='Variables that are not measured, such as "u, v".')]


def graph(
    source: Source,
    do: Annotated[list[str] | None, typer.Option(help="Variables to set, which cuts the edges into them.")] = None,
    hide: Hide = None,
    form: Annotated[Format, typer.Option("--format", "-f", help="What to print.")] = Format.arrows,
    plot: Annotated[Path | None, typer.Option(help="Also save a drawing in this file.")] = None,
) -> None:
    """Print, convert or draw a causal graph."""
    with reporting():
        found = open_graph(source, hide)
        found = found.do(_names(found, do))
        text = _written(found, form)
        if plot:
            (found.cpdag() if form is Format.cpdag else found).plot(plot)
    typer.echo(text.rstrip("\n"))


@with_layout
def identify(
    source: Source,
    question: Annotated[str, typer.Argument(help='Such as "P(y | do(x))" or "P(y | do(x), z)".')],
    hide: Hide = None,
    data: Annotated[Path | None, typer.Option(help="Evaluate the formula on this table.")] = None,
    weights: Annotated[str | None, typer.Option(help="The column of --data that counts each row.")] = None,
    latex: Annotated[bool, typer.Option("--latex", help="Print the formula as LaTeX.")] = False,
    as_json: Json = False,
    *,
    layout: FileLayout,
) -> None:
    """Find a formula for an effect in terms of what is observed, or show why there is none."""
    with reporting():
        if weights is not None and data is None:
            raise ButforError("--weights names a column of --data.", "Give --data too.")
        if layout != FileLayout() and data is None:
            raise ButforError("There is no table for these options to describe.", "Give --data too.")
        estimand = open_graph(source, hide).identify(*parse_effect(question))
        table = None
        if data is not None:
            from butfor.io.tables.table_reader import read

            frame = read(data, layout, dict.fromkeys([*estimand.variables, *([weights] if weights else [])]))
            tell(frame.attrs["notes"])
            table = estimand.evaluate(frame, weights=weights)
    if as_json:
        fields = {"formula": estimand.formula, "latex": estimand.latex, "variables": list(estimand.variables)}
        typer.echo(json.dumps({"question": question, **fields, "table": None if table is None else table.to_dict()}))
    else:
        typer.echo(estimand.latex if latex else str(estimand))
        if table is not None:
            typer.echo(str(table))


def open_graph(source: str, hide: list[str] | None) -> "bf.Graph":
    if source.lower().endswith(_GRAPH_SUFFIXES) and not _has_arrows(source):
        found = bf.Graph.read(source)
    else:
        found = bf.Graph(source if _has_arrows(source) else open_model(source))
    return bf.Graph(found, hidden=_names(found, hide))


def _has_arrows(source: str) -> bool:
    return any(arrow in source for arrow in _ARROWS)


def _names(found: "bf.Graph", parts: list[str] | None) -> list[str]:
    """Names separated by commas, unless a variable's own name has one."""
    groups = ([part] if part in found.nodes else part.split(",") for part in parts or ())
    return [name if name in found.nodes else name.strip() for group in groups for name in group]


def _written(found: "bf.Graph", form: Format) -> str:
    match form:
        case Format.dot:
            return found.to_dot()
        case Format.dagitty:
            return found.to_dagitty()
        case Format.json:
            return json.dumps(found.to_dict())
        case Format.cpdag:
            return str(found.cpdag())
        case Format.independences:
            return "\n".join(map(str, found.independences()))
    return found.to_arrows()

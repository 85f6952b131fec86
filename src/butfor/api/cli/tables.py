"""The options that say how a table was saved, which every command that reads one shares."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from butfor.api.cli.output import reporting
from butfor.io.tables.file_layout import FileLayout

DataArgument = Annotated[Path, typer.Argument(help="A CSV, Excel, Parquet, Stata, SPSS or SAS file.")]

_OPTIONS = {
    "sheet": (str | None, "The workbook's sheet, by name or by number from 1."),
    "header": (int | None, "The line of the table that holds the columns' names."),
    "first_row": (int | None, "The line of the table's first row of data, below any units or questions."),
    "delimiter": (str | None, "What separates the table's cells; worked out by default."),
    "decimal": (str | None, 'The decimal mark, "." or ",", where the table leaves it in doubt.'),
    "encoding": (str | None, "The table's encoding, if it is not UTF-8."),
    "labels": (list[str] | None, "A column to keep as the text that it holds. Can be repeated."),
    "codes": (list[str] | None, "A column to keep as numbers, in spite of its value labels. Can be repeated."),
    "missing": (
        list[str] | None,
        'Another mark of a missing value: -999, or "mood=99" for one column. Can be repeated.',
    ),
}


def _mark(text: str) -> str | tuple[str, str]:
    """`mood=99` names a column, and `<=0.5` does not."""
    name, _, mark = text.rpartition("=")
    return (name, mark.strip()) if re.search(r"\w", name) else text


def with_layout(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one option for each field of its parameter `layout`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: value for name in _OPTIONS if (value := arguments.pop(name)) is not None}
        if given.get("delimiter") in ("tab", r"\t"):
            given["delimiter"] = "\t"
        if "missing" in given:
            given["missing"] = [_mark(text) for text in given["missing"]]
        with reporting():
            layout = FileLayout(**given)
        command(**arguments, layout=layout)

    signature = inspect.signature(command)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "layout"]
    for field in dataclasses.fields(FileLayout):
        kind, text = _OPTIONS[field.name]
        annotation: Any = Annotated[kind, typer.Option(help=text)]
        parameters.append(
            inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )
    run.__dict__["__signature__"] = signature.replace(parameters=parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run

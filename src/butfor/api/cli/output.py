"""What a subcommand writes: its answer, and to standard error its notes and refusals."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import typer

from butfor.api.cli.syntax import QUESTION
from butfor.utils.errors import ButforError
from butfor.utils.installation import broken_installation

_CONTEXT = 60  # characters on each side of a fault, so that the caret under it stays on a terminal's line


@contextmanager
def reporting() -> Iterator[None]:
    """Turn a refusal into a message and exit status 1, and keep what a model prints out of the answer."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        # A model's file may itself import a broken dependency, and is not to blame for that.
        refusal = broken_installation(error) or broken_installation(error.__cause__ or error) or error
        if not isinstance(refusal, ButforError):
            raise
        typer.echo(f"error: {describe(refusal)}", err=True)
        raise typer.Exit(1) from None


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        typer.echo(f"note: {note}", err=True)


def describe(error: ButforError) -> str:
    """The error's text; for a fault in the question, with a caret under it."""
    place = error.place
    if place is None or place.file != QUESTION or place.text is None or place.column is None:
        return str(error)
    start, end = max(place.column - 1 - _CONTEXT, 0), place.column + _CONTEXT
    before = ("..." if start else "") + place.text[start : place.column - 1]
    after = place.text[place.column - 1 : end] + ("..." if end < len(place.text) else "")
    lines = [error.problem, f"  at column {place.column}:", f"    {before}{after}", f"    {' ' * len(before)}^"]
    return "\n".join([*lines, f"  {error.remedy}"] if error.remedy else lines)


def show_answer(answer: Any, as_json: bool, **asked: str) -> None:
    typer.echo(json.dumps({**asked, **answer.to_dict()}, allow_nan=False) if as_json else str(answer))

"""`butfor ask`: answer one question."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from butfor.cli.meaning import answer
from butfor.cli.models import ModelArgument, open_model
from butfor.cli.reporting import reporting
from butfor.cli.syntax import parse


class Method(StrEnum):
    auto = "auto"
    exact = "exact"
    sample = "sample"


def ask(
    model: ModelArgument,
    question: Annotated[str, typer.Argument(help='Such as "P(lung | do(smoke=no), xray=yes)" or "E(y | x > 1)".')],
    as_json: Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")] = False,
    seed: Annotated[int | None, typer.Option(min=0, help="Seed for sampling; fixed by default.")] = None,
    samples: Annotated[int | None, typer.Option(min=1, help="How many samples to take.")] = None,
    atol: Annotated[float | None, typer.Option(help="Sample until the standard error is below this.")] = None,
    method: Annotated[Method, typer.Option(help="How to answer.")] = Method.auto,
) -> None:
    """Answer a question about a model.

    The terms after the bar are a story, read left to right: evidence before do(...) makes a counterfactual.
    """
    options = {"seed": seed, "samples": samples, "atol": atol, "method": method.value}
    with reporting():
        parsed = parse(question)
        result = answer(open_model(model), parsed, **{name: v for name, v in options.items() if v is not None})
    typer.echo(json.dumps({"question": question, **result.to_dict()}, allow_nan=False) if as_json else str(result))

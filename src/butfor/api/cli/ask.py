"""`butfor ask`: answer one question."""

from typing import Annotated

import typer

from butfor.api.cli.models import ModelArgument, open_model
from butfor.api.cli.options import Atol, Json, Method, MethodOption, Samples, Seed, stated
from butfor.api.cli.output import reporting, show_answer
from butfor.api.cli.syntax import parse


def ask(
    model: ModelArgument,
    question: Annotated[str, typer.Argument(help='Such as "P(lung | do(smoke=no), xray=yes)" or "E(y | x > 1)".')],
    as_json: Json = False,
    seed: Seed = None,
    samples: Samples = None,
    atol: Atol = None,
    method: MethodOption = Method.auto,
) -> None:
    """Answer a question about a model.

    The terms after the bar are a story, read left to right: evidence before do(...) makes a counterfactual.
    """
    from butfor.api.cli.meaning import answer  # which loads NumPy, as --help need not

    options = stated(seed=seed, samples=samples, atol=atol, method=method.value)
    with reporting():
        parsed = parse(question)
        result = answer(open_model(model), parsed, **options)
    show_answer(result, as_json, question=question)

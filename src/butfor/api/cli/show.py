"""`butfor show`: print a model."""

import typer

from butfor.api.cli.models import ModelArgument, open_model
from butfor.api.cli.output import reporting


def show(model: ModelArgument) -> None:
    """Print a model's structural equations."""
    with reporting():
        text = str(open_model(model))
    typer.echo(text)

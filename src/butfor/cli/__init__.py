"""The `butfor` command. Each subcommand is one module."""

import typer

from butfor.cli.ask import ask
from butfor.cli.graphs import graph, identify
from butfor.cli.show import show
from butfor.cli.why import why

app = typer.Typer(
    help="Ask causal questions of a Bayesian network file or a model written in Python.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(ask)
app.command()(why)
app.command()(show)
app.command()(graph)
app.command()(identify)


def main() -> None:
    app(prog_name="butfor")

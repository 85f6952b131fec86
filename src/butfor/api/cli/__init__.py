"""The `butfor` command. Each subcommand is one module."""

import io
import os
import sys

import typer

from butfor.api.cli.ask import ask
from butfor.api.cli.graphs import graph, identify
from butfor.api.cli.show import show
from butfor.api.cli.studies import analyse, whatif
from butfor.api.cli.why import why

_INTERRUPTED = 130  # the shell's code for Ctrl-C
app = typer.Typer(
    help="Ask causal questions of a table with its graph, a Bayesian network file, or a model written in Python.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(analyse)
app.command()(whatif)
app.command()(ask)
app.command()(why)
app.command()(show)
app.command()(graph)
app.command()(identify)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label that the terminal cannot show must not cost the answer
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="butfor")
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:  # Python would wait for threads that are inside XLA
            sys.stderr.flush()
            os._exit(_INTERRUPTED)
        raise

"""The options that every question takes."""

from enum import StrEnum
from typing import Annotated, Any

import typer


class Method(StrEnum):
    auto = "auto"
    exact = "exact"
    sample = "sample"


Json = Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")]
Seed = Annotated[int | None, typer.Option(min=0, help="Seed for sampling; fixed by default.")]
Samples = Annotated[int | None, typer.Option(min=1, help="How many samples to take.")]
Atol = Annotated[float | None, typer.Option(help="Sample until the standard error is below this.")]
MethodOption = Annotated[Method, typer.Option(help="How to answer.")]


def stated(**options: Any) -> dict[str, Any]:
    """The options that were given. The rest keep the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}

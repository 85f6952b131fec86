"""`butfor why`: explain one outcome."""

from pathlib import Path
from typing import Annotated, Any

import typer

import butfor as bf
from butfor.api.cli.models import ModelArgument, open_model
from butfor.api.cli.options import Atol, Json, Method, MethodOption, Samples, Seed, stated
from butfor.api.cli.output import reporting, show_answer
from butfor.api.cli.syntax import parse
from butfor.utils.errors import ButforError

Listed = list[str] | None


def why(
    model: ModelArgument,
    outcome: Annotated[str, typer.Argument(help='The outcome and its story, such as "lung=yes | smoke=yes".')],
    suspects: Annotated[Listed, typer.Option("--suspects", "-s", help='Such as "x, z", or "x=1, z=0".')] = None,
    witnesses: Annotated[Listed, typer.Option("--witnesses", "-w", help='What may be held; "" for none.')] = None,
    alternatives: Annotated[Listed, typer.Option("--alternatives", "-a", help='Such as "x=0, z=z-2".')] = None,
    include: Annotated[float | None, typer.Option(help="Chance that a suspect is in the cause (0.5).")] = None,
    hold: Annotated[float | None, typer.Option(help="Chance that a witness is held (0.5).")] = None,
    actual_causes: Annotated[bool, typer.Option("--actual-causes", help="List the minimal causes instead.")] = False,
    budget: Annotated[int | None, typer.Option(min=1, help="Most worlds that --actual-causes may try.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Also save a picture in this file.")] = None,
    as_json: Json = False,
    seed: Seed = None,
    samples: Samples = None,
    atol: Atol = None,
    method: MethodOption = Method.auto,
) -> None:
    """Score the suspects of an outcome by how necessary and sufficient they were.

    The terms after the bar are a story, as in `ask`. The outcome itself is not taken as evidence.
    """
    from butfor.api.cli.meaning import read_case

    with reporting():
        for name in stated(include=include, hold=hold) if actual_causes else stated(budget=budget):
            raise ButforError(
                f"--{name} has no meaning {'with' if actual_causes else 'without'} --actual-causes.", "Leave it out."
            )
        if suspects is None and not actual_causes:
            raise ButforError("There are no suspects.", 'Name them with --suspects "x, z", or use --actual-causes.')
        case = parse(outcome, "case")
        told, event = read_case(open_model(model), case)
        options = stated(
            suspects=_variables(told, suspects),
            witnesses=_variables(told, witnesses),
            alternatives=_variables(told, alternatives),
            **stated(include=include, hold=hold, budget=budget, seed=seed, samples=samples, atol=atol),
        )
        if not isinstance(options.get("alternatives", {}), dict):
            raise ButforError("The alternatives have no values.", 'Write --alternatives "x=0, z=1".')
        if isinstance(options.get("witnesses"), dict) or (actual_causes and isinstance(options.get("suspects"), dict)):
            raise ButforError("Only an explanation's suspects can be given values.", "Put evidence after the bar.")
        ask: Any = told.actual_causes if actual_causes else told.explain
        result = ask(event, method=method.value, **options)
        if plot:
            result.plot(path=plot)
    show_answer(result, as_json, question=outcome)


def _variables(model: "bf.Model", parts: Listed) -> list[Any] | dict[Any, Any] | None:
    from butfor.api.cli.meaning import read_variables

    if parts is None:
        return None
    text = ", ".join(part for part in parts if part.strip())
    return read_variables(model, parse(text, "case")) if text else []

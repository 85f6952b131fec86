"""`butfor analyse` and `butfor whatif`: from a table and a graph to an answer."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from butfor.api.cli.graphs import Hide, open_graph
from butfor.api.cli.meaning import names_in, read_claim, read_step, read_value
from butfor.api.cli.options import Json
from butfor.api.cli.output import reporting, show_answer, tell
from butfor.api.cli.tables import DataArgument, with_layout
from butfor.io.tables.file_layout import FileLayout
from butfor.utils.errors import ButforError, listing
from butfor.utils.files import as_path, require_writable

if TYPE_CHECKING:
    from butfor.api.report.adjustment import Adjustment
    from butfor.api.report.study import ObservationalStudy
    from butfor.graphs import Graph

Repeated = list[str] | None
_GRAPH = typer.Option("--graph", "-g", help='A file of arrows, dagitty or DOT, or "x -> y".')
Group = Annotated[str | None, typer.Option(help="The column whose values are clusters of rows, such as clinics.")]
NoGroup = Annotated[bool, typer.Option("--no-group", help="Take the rows as independent, and look for no clusters.")]
Kinds = Annotated[Repeated, typer.Option("--kind", help='Such as "visits=count", or labels in order: "size=s,m,l".')]
Formulas = Annotated[Repeated, typer.Option("--formula", help='Such as "y ~ x * age + I(age**2)". Can be repeated.')]
Level = Annotated[float, typer.Option(help="The probability of each interval.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed for sampling.")]


@with_layout
def analyse(
    data: DataArgument,
    treatment: Annotated[str, typer.Option("--treatment", "-t", help="The column to change.")],
    outcome: Annotated[str, typer.Option("--outcome", "-o", help='A column, or an event such as "grade=A".')],
    graph: Annotated[str | None, _GRAPH] = None,
    adjust: Annotated[
        Repeated, typer.Option(help='In place of a graph, the confounders: "age, sex"; "" for none.')
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Also save a report in this HTML file.")] = None,
    as_json: Json = False,
    start: Annotated[str | None, typer.Option("--from", help="The treatment's value to compare against.")] = None,
    end: Annotated[str | None, typer.Option("--to", help="The treatment's value whose effect is wanted.")] = None,
    on_treated: Annotated[bool, typer.Option("--on-treated", help="Ask only about the rows that had it.")] = False,
    quantile: Annotated[list[float] | None, typer.Option(help="Print the effect on this quantile instead.")] = None,
    among: Annotated[str | None, typer.Option(help="Whom to ask about: treated, overlap or cutoff.")] = None,
    by: Annotated[Repeated, typer.Option(help='Subgroups, such as sex or "age > 50"; "" for none.')] = None,
    group: Group = None,
    no_group: NoGroup = False,
    kinds: Kinds = None,
    formulas: Formulas = None,
    hide: Hide = None,
    level: Level = 0.95,
    seed: Seed = 0,
    *,
    layout: FileLayout,
) -> None:
    """Estimate the effect of a treatment from a table and a graph or its confounders, and check what it rests on."""
    with reporting():
        if report is not None:
            if report.suffix.lower() not in (".html", ".htm"):
                raise ButforError(
                    f"The report is a web page, and {str(report)!r} is not named as one.", "End it with .html."
                )
            require_writable(as_path(report), [as_path(one) for one in (data, graph) if one])
        if (start is None) != (end is None):
            raise ButforError("A contrast has two ends.", "Give both --from and --to.")
        drawn = _drawn(graph, hide, adjust, treatment, outcome)
        study = _open_study(data, drawn, [treatment], _group(group, no_group), kinds, formulas, layout)
        from butfor.api.report.analysis import Analysis
        from butfor.api.report.analysis_question import pose

        contrast = None if start is None else tuple(read_value(study, treatment, text or "") for text in (start, end))
        groups = None if by is None else [read_claim(study, text) for text in by if text.strip()]
        question = pose(study, treatment, read_claim(study, outcome), contrast, groups, on_treated, level, among)
        if quantile:
            answer: Any = _quantile_effects(study, question, quantile, groups or [], seed, report)
        else:
            answer = Analysis(study, question, seed)
        if report is not None:
            answer.report(report)
    show_answer(answer, as_json)
    if report is not None:
        typer.echo(f"The report is in {report}", err=True)


@with_layout
def whatif(
    data: DataArgument,
    graph: Annotated[str, _GRAPH],
    do: Annotated[list[str], typer.Option(help='What to suppose, such as "qsmk=0" or "dose=2*dose, diet=none".')],
    output: Annotated[Path, typer.Option(help="The .csv or .parquet file to write.")],
    outcomes: Annotated[Repeated, typer.Option("--outcome", "-o", help="By default, all that would change.")] = None,
    group: Group = None,
    no_group: NoGroup = False,
    kinds: Kinds = None,
    formulas: Formulas = None,
    hide: Hide = None,
    level: Level = 0.95,
    seed: Seed = 0,
    *,
    layout: FileLayout,
) -> None:
    """Write the table again, with what each row would have had if something had been otherwise."""
    with reporting():
        from butfor.io.tables.table_writer import require_format, write_table

        require_format(output := as_path(output))
        require_writable(output, [as_path(data), as_path(graph)])
        study = _open_study(
            data, open_graph(graph, hide), outcomes or [], _group(group, no_group), kinds, formulas, layout
        )
        from butfor.api.report.whatif import counterfactuals

        added, notes = counterfactuals(study, read_step(study, ", ".join(do)), outcomes, level, seed)
        with _tidy_if_terminated():
            write_table(study.frame.join(added), output)
    tell(notes)
    typer.echo(f"Wrote {len(added):,} rows to {output}, with the new columns {listing(added.columns)}.")


@contextmanager
def _tidy_if_terminated() -> Iterator[None]:
    """Let `kill` unwind as Ctrl-C does, so that the unfinished file is removed."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _drawn(graph: str | None, hide: Repeated, adjust: Repeated, treatment: str, outcome: str) -> "Graph | Adjustment":
    from butfor.api.report.adjustment import Adjustment, require_one

    require_one(graph, adjust)
    if graph is not None:
        return open_graph(graph, hide)
    if hide:
        raise ButforError("--hide marks variables of a graph, and there is none.", "Leave them out of --adjust.")
    listed = [[text, *filter(None, map(str.strip, text.split(",")))] for text in adjust or () if text.strip()]
    return Adjustment(treatment, [[outcome, *names_in(outcome)]], listed)


def _group(group: str | None, no_group: bool) -> Any:
    if no_group and group is not None:
        raise ButforError("--group and --no-group contradict each other.", "Keep one.")
    return False if no_group else group


def _open_study(
    data: Path,
    drawn: "Graph | Adjustment",
    asked: list[str],
    group: Any,
    kinds: Repeated,
    formulas: Repeated,
    layout: FileLayout,
) -> "ObservationalStudy":
    from butfor.api.report.adjustment import Adjustment

    names = drawn.names if isinstance(drawn, Adjustment) else list(drawn.nodes)
    chosen: dict[str, Any] = {
        name: [label.strip() for label in kind.split(",")] if "," in kind else kind
        for name, kind in _by_name("--kind", kinds, "=", names).items()
    }
    written = _by_name("--formula", formulas, "~", names)
    from butfor.api.report.study import ObservationalStudy

    study = ObservationalStudy(data, drawn, asked, chosen, written, layout, group)
    tell([*study.table_notes, *study.graph_notes])
    return study


def _quantile_effects(
    study: "ObservationalStudy", question: Any, levels: list[float], by: list[Any], seed: int, report: Path | None
) -> Any:
    if report is not None or question.level != 0.95:
        raise ButforError(
            "--quantile prints one table with 95% intervals, and no report.", "Leave out --report and --level."
        )
    tell(question.notes)
    start, end = question.contrast
    tell([f"It compares {question.treatment} = {end} with {question.treatment} = {start}."])
    asked = {"quantile": levels, "by": by, "among": question.among, "seed": seed}
    return study.fit([question.treatment], seed).effect(question.treatment, question.outcome, (start, end), **asked)


def _by_name(option: str, texts: Repeated, mark: str, names: list[str]) -> dict[str, str]:
    """What follows the mark in each text, by the name before it. A name may itself hold the mark."""
    found: dict[str, str] = {}
    for text in texts or ():
        cuts = [(text[:at].strip().strip("`"), text[at + 1 :].strip()) for at in range(len(text)) if text[at] == mark]
        if not cuts:
            raise ButforError(f"{option} {text!r} names no column.", f"Begin it with the column's name and {mark}.")
        name, rest = next((cut for cut in cuts if cut[0] in names), cuts[0])
        if name in found:
            raise ButforError(f"{option} is given twice for {name!r}.", "Keep one.")
        found[name] = rest
    return found

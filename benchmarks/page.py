"""Results as Markdown tables, and the merging of new rows into the tables of a page."""

import importlib.metadata
import os
import platform
import re
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.rows import Average, Figure, Limit, Ratio, Row, Suite
from benchmarks.running import ROOT, Result

START, END = "<!-- figures: written by `python -m benchmarks --write` -->", "<!-- end of figures -->"
FIGURES: tuple[Figure, ...] = ("first", "warm", "process", "memory")
HEADINGS = ("Row", "Library", "First", "Warm", "Process", "Memory", "Ratio", "Goals and notes", "Run")

Lines = list[list[str]]  # the cells of one row's lines, without the run


def rounded(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.0f}" if number >= 99.5 else f"{number:#.2g}".rstrip(".")


def amount(value: float | None, figure: Figure) -> str:
    if value is None:
        return ""
    if figure == "memory":
        return f"{value:,.0f} MB"
    return f"{rounded(value)} s" if value >= 0.0995 else f"{rounded(1000 * value)} ms"


def ratio(own: Result, peers: Sequence[Result], figure: Figure) -> float | None:
    """How many times butfor's figure the best of these peers' is."""
    theirs = [value for peer in peers if (value := peer.figure(figure)) is not None]
    return min(theirs) / ours if theirs and (ours := own.figure(figure)) else None


def verdict(goal: Ratio | Limit, reached: float | None) -> str:
    if isinstance(goal, Limit):
        stated, is_met = f"{goal.figure} under {amount(goal.most, goal.figure)}", reached and reached <= goal.most
    else:
        stated, is_met = f"{goal.figure} {goal.least:g}x", reached and reached >= goal.least
    if reached is None:
        return f"{stated}: not judged"
    at = f" at {rounded(reached)}x" if isinstance(goal, Ratio) else ""
    return f"{stated}: {'met' if is_met else '**short**'}{at}"


def lines_of(row: Row, results: Sequence[Result]) -> Lines:
    own, *peers = results
    reached = [own.figure(g.figure) if isinstance(g, Limit) else ratio(own, peers, g.figure) for g in row.goals]
    lines = []
    for result in results:
        is_own, times = result is own, ratio(own, [result], row.figure)
        notes = [*map(verdict, row.goals, reached)] if is_own else []
        notes += [turn.get(key, "") for turn in result.turns[-1:] for key in ("remark", "note")] + [result.trouble]
        figures = [amount(result.figure(figure), figure) for figure in FIGURES]
        title, shown = f"`{row.name}`: {row.work}" * is_own, "" if is_own or times is None else rounded(times)
        lines.append([title, result.library, *figures, shown, "; ".join(filter(None, notes))])
    return lines


def lines_of_average(average: Average, results: Mapping[str, Sequence[Result]]) -> Lines:
    ratios = [ratio(results[name][0], results[name][1:], average.goal.figure) for name in average.rows]
    mean = None if None in ratios else statistics.geometric_mean(ratios)
    cells = [rounded(mean) if mean else "", verdict(average.goal, mean)]
    return [[f"`{average.name}`: {average.work}", "", *[""] * len(FIGURES), *cells]]


def line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "/") for cell in cells) + " |"


def heading(title: str, columns: Sequence[str] = HEADINGS) -> str:
    return f"\n### {title}\n\n{line(columns)}\n|{'---|' * len(columns)}"


def machine(seed: int) -> str:
    """When, on what and with what this run is made."""
    processors = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", processors.read_text()) if processors.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("JAX", "NumPy", "pandas"))
    commit = subprocess.run("git describe --always", shell=True, cwd=ROOT, capture_output=True, text=True).stdout
    return (
        f"{time.strftime('%Y-%m-%d')}, commit {commit.strip() or 'unknown'}, seed {seed}. {cores} cores of "
        f"{named[1] if named else platform.machine()}, {memory:.0f} GB, {platform.system()}. "
        f"Python {platform.python_version()}, {versions}."
    )


def merged(page: str, suites: Sequence[Suite], new: Mapping[str, Lines], run: str) -> str:
    """The page with these rows in place of the old ones. Others keep their figures, and the run that made them."""
    before, old, after = re.fullmatch(f"(.*{re.escape(START)})(.*)({re.escape(END)}.*)", page, re.DOTALL).groups()
    runs = {text: int(number) for number, text in re.findall(r"^- Run (\d+): (.*)", old, re.MULTILINE)}
    number = runs.setdefault(run, max(runs.values(), default=0) + 1)
    rows = {name: text for text, name in re.findall(r"^(\| `(.+?)`.*(?:\n\|  \|.*)*)", old, re.MULTILINE)}
    for name, (first, *rest) in new.items():
        rows[name] = "\n".join([line([*first, str(number)]), *(line([*cells, ""]) for cells in rest)])
    parts = []
    for suite in suites:
        if present := [rows[row.name] for row in (*suite.rows, *suite.averages) if row.name in rows]:
            parts += [heading(suite.title), *present]
    tables = "\n".join(parts)
    used = [f"- Run {number}: {text}" for text, number in runs.items() if f"| {number} |\n" in tables + "\n"]
    return "\n".join([before, "", *used, tables, "", after])

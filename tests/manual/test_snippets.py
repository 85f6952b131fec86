"""Every snippet of the manual runs, in the order of its page, and says what the page says that it does.

- A comment that is a number, starts with `number:` or ends with `: number` states the value of its line. After
  "about", the number may be rounded. So does a comment that is any other literal.
- A `text` block straight after a snippet is what the snippet prints, with `...` for whatever is left out.
- In a `sh` block, each `butfor` command succeeds.
"""

import ast
import contextlib
import doctest
import io
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from butfor.api.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
STATED = re.compile(r"  # (?:[^:\d]*: )?(about )?(-?\d+\.?(\d*))(?::.*)?$")
LITERAL = re.compile(r"  # (True|False|'.*'|\[.*\])$")


def agrees(found, about, stated, decimals):
    rounding = 0.5 * 10 ** -len(decimals) if about or len(decimals) >= 4 else 1e-9
    return abs(float(found) - float(stated)) <= rounding + 5 * getattr(found, "stderr", 0)


def run_python(code, first_line, script, names):
    """Run a snippet at its own line numbers, in a file that holds them, since models are read from their source."""
    lines = script.read_text(encoding="utf-8").splitlines()
    for statement in ast.parse("\n" * first_line + code).body:
        line = lines[statement.end_lineno - 1]
        number, literal = STATED.search(line), LITERAL.search(line)
        if not isinstance(statement, ast.Expr) or not (number or literal):
            exec(compile(ast.Module([statement], []), script, "exec"), names)
            continue
        found = eval(compile(ast.Expression(statement.value), script, "eval"), names)
        assert agrees(found, *number.groups()) if number else found == ast.literal_eval(literal[1]), (line, found)


def run_commands(code):
    for line in code.replace("\\\n", " ").splitlines():
        if line.startswith("butfor "):
            result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:], catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.output}"
            print(result.stdout, end="")


def only_python(text):
    lines = [""] * (text.count("\n") + 1)
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            first, own = text.count("\n", 0, block.start(2)), block[2].splitlines()
            lines[first : first + len(own)] = own
    return "\n".join(lines)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_does_what_it_says(page, tmp_path, monkeypatch):
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    assert "```py\n" not in text and "```bash\n" not in text, "such a block would not be run"
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "snippets.py").write_text(only_python(text), encoding="utf-8")
    for block in BLOCK.finditer(text):
        kind, code, shown = block.groups()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if kind == "python":
                run_python(code, text.count("\n", 0, block.start(2)), script, names)
            else:
                run_commands(code)
        if shown:
            assert doctest.OutputChecker().check_output(shown, printed.getvalue(), doctest.ELLIPSIS), printed.getvalue()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.stem)
def test_its_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings], anchor


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []

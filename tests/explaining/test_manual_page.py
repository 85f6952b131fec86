import re
import runpy
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "explanations.md"


def test_the_manuals_snippets_print_what_it_shows(tmp_path, monkeypatch, capsys):
    blocks = re.findall(r"```(\w+)\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Path("snippets.py").write_text("\n".join(code for kind, code in blocks if kind == "python"), encoding="utf-8")
    runpy.run_path(str(tmp_path / "snippets.py"))
    assert capsys.readouterr().out == "".join(text for kind, text in blocks if kind == "text")
    assert len(list(tmp_path.glob("*.png"))) == 3

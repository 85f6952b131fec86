import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run_snippets(page, folder, change=lambda code: code):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL))
    (script := folder / "snippets.py").write_text(change(code), encoding="utf-8")
    return runpy.run_path(str(script), {"claims": []})


def test_the_readmes_answers_are_those_beside_its_questions(tmp_path):
    def claimed(code):
        return re.sub(r"(?m)^(ward\..*?)  # ([\d.]+):.*$", r"claims.append((\1, \2))", code)

    claims = run_snippets("README.md", tmp_path, claimed)["claims"]
    assert len(claims) == 3
    for found, stated in claims:
        assert found.value == pytest.approx(stated, abs=1e-9 + 5 * found.stderr)


def test_the_page_on_agents(tmp_path):
    assert run_snippets("docs/agents.md", tmp_path)["walker"].mean("worry").value == pytest.approx(0.264)

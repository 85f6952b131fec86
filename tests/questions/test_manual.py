import re
from pathlib import Path

import pytest

MANUAL = Path(__file__).parents[2] / "docs" / "questions.md"


def test_the_manuals_snippets_run_and_give_the_numbers_beside_them(tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL))
    code = re.sub(r"(?m)^(ward\..*?)  # (?:.*: )?([\d.]+)$", r"claims.append((\1, \2))", code)
    (script := tmp_path / "snippets.py").write_text(code)
    claims = []
    exec(compile(code, script, "exec"), {"claims": claims, "__name__": "snippets"})
    assert len(claims) == 5
    for found, stated in claims:
        assert found.value == pytest.approx(stated, abs=1e-9 + 5 * found.stderr)

import re
from pathlib import Path

import pytest

MANUAL = Path(__file__).parents[2] / "docs" / "exact.md"


def test_the_snippets_give_the_numbers_beside_them(tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL))
    (script := tmp_path / "snippets.py").write_text(code := re.sub(r"(?m)^(.*?)  # (.+)$", r"claim((\1, \2))", code))
    claims = []
    exec(compile(code, script, "exec"), {"claim": claims.append, "__name__": "snippets"})
    assert len(claims) == 9
    for found, stated in claims:
        assert found == pytest.approx(stated, abs=5e-5)

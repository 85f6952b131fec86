import re
from pathlib import Path

import pytest

MANUAL = Path(__file__).parents[2] / "docs" / "data.md"


def test_the_manuals_snippets_run_and_recover_the_effect(tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL))
    (script := tmp_path / "snippets.py").write_text(code)
    names = {"__name__": "snippets"}
    exec(compile(code, script, "exec"), names)
    parts = names["fitted"].effect("treated", "days", through="rest")
    low, high = parts["direct"].interval(0.999)
    assert low < -1.5 < high and parts["indirect"].value == pytest.approx(-0.5)

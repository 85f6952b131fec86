import re
from pathlib import Path

import numpy as np

MANUAL = Path(__file__).parents[2] / "docs" / "time.md"


def test_the_manuals_snippets_run_and_draw_a_line_for_each_scenario(tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL))
    (script := tmp_path / "snippets.py").write_text(code, encoding="utf-8")
    names = {"__name__": "snippets"}
    exec(compile(code, script, "exec"), names)
    draws = names["draws"]
    (axes,) = draws.plot().axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [
        "as planned",
        "with an alarm",
        "imported cases",
    ]
    np.testing.assert_allclose(axes.lines[1].get_xdata(), np.arange(120) / 10)
    np.testing.assert_allclose(axes.lines[1].get_ydata(), np.median(draws["with an alarm"], axis=0))

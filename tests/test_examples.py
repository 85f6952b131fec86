import runpy
from pathlib import Path

import pytest

EXAMPLES = [
    pytest.param(path, marks=[pytest.mark.slow] * (path.stem == "influenza"))
    for path in sorted((Path(__file__).parent.parent / "examples").glob("*.py"))
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_prints_answers(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    assert any(character.isdigit() for character in printed)
    assert ("Pictures are in" in printed) == any(tmp_path.glob("pictures/*.png"))

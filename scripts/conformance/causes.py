"""Compares `actual_causes` with references/actual_causes.json."""

import json
import math
import runpy
import tempfile
from collections.abc import Iterator
from pathlib import Path

import butfor as bf


def check(data: Path) -> Iterator[tuple[str, bool]]:
    """Yields each case's name, and whether butfor agrees with it."""
    for case in json.loads((data / "references" / "actual_causes.json").read_text(encoding="utf-8")):
        model = _model(case).given(case["context"])
        found = model.actual_causes(case["outcome"])
        same_causes = _summary((c.cause, c.witness) for c in found) == _summary(
            (c["cause"], c["witness"]) for c in case["causes"]
        )
        same_shares = found.responsibility.keys() == case["responsibility"].keys() and all(
            math.isclose(found.responsibility[name], share, abs_tol=1e-6)
            for name, share in case["responsibility"].items()
        )
        undone = all(model.do(c.alternative, c.witness).prob(case["outcome"]) == 0 for c in found)
        yield (
            f"actual causes: {case['name']}",
            found.complete and found.exact and same_causes and same_shares and undone,
        )


def _summary(pairs: Iterator[tuple[dict, dict]]) -> list[tuple[list, int]]:
    """Smallest witnesses need not be unique, so only their size is compared."""
    return sorted((sorted(cause.items()), len(witness)) for cause, witness in pairs)


def _model(case: dict) -> bf.Model:
    """The case as a user would write it. It needs a file, as `and`, `or` and `if` are read from source."""
    lines = ["import butfor as bf", "def story():"]
    for name, states in case["variables"].items():
        if name in case["equations"]:
            lines.append(f"    {name} = bf.define({name!r}, {case['equations'][name]}, states={states})")
        else:
            lines.append(f"    {name} = bf.sample({name!r}, bf.Choice({states}))")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / f"{case['name']}.py").write_text("\n".join(lines), encoding="utf-8")
        model = bf.model(runpy.run_path(str(path))["story"])
        assert model.variables == tuple(case["variables"])
    return model

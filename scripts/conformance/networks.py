"""Questions on published Bayesian networks, and the marginals of files in every format."""

import functools
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path

import butfor as bf

TOLERANCE = 1e-6
MALFORMED = {"javabayes_dog_problem_v02.xml"}  # its header is not XML, so a clear refusal is right


def check(data: Path) -> Iterator[tuple[str, bool]]:
    @functools.cache
    def network(name: str) -> bf.Model:
        return bf.load(next((data / "networks").glob(f"{name}.bif*")))

    for case in json.loads((data / "references" / "network_queries.json").read_text(encoding="utf-8")):
        story = network(case["network"]).do(case["do"]).given(case["given"])
        table, chance = story.table(case["target"]), story.evidence_probability()
        yield f"{case['network']}: evidence", math.isclose(chance.value, case["given_probability"], rel_tol=1e-5)
        yield f"{case['network']}: {case['target']}", table.exact and agrees(table, case["answer"])

    for case in json.loads((data / "references" / "format_marginals.json").read_text(encoding="utf-8")):
        name = Path(case["file"]).name
        try:
            model = bf.load(data / "networks" / "formats" / name)
        except bf.ButforError:
            yield f"{name} is refused", name in MALFORMED
            continue
        yield name, all(agrees(model.table(variable), law) for variable, law in case["marginals"].items())
        together = model.marginals()
        yield f"{name}, in one pass", all(agrees(together[v], law) for v, law in case["marginals"].items())

    yield "networks never import JAX", "jax" not in sys.modules


def agrees(table: bf.Table, expected: dict[str, float]) -> bool:
    return all(abs(table[state] - probability) <= TOLERANCE for state, probability in expected.items())

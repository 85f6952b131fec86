"""Programs that must be rejected, with the message and the line that each must get."""

import pytest
from modeling.capture.programs import imported

import butfor as bf

HEADER = """\
import io, math, random
import jax, jax.numpy as jnp, numpy as np, scipy.stats
import butfor as bf

@bf.model
def model():
    k = bf.sample("k", bf.Choice([0, 1, 2, 3]))
    x = bf.sample("x", bf.Normal(0, 1))
    word = bf.sample("word", bf.Choice(["mild", "severe"]))
    y = 0
"""
# "!" marks the line that the error must name.
REJECTED = [
    ("seen = []\nif x > 0:\n!    seen.append(x)", "list is changed under a branch"),
    ("seen = {}\nif x > 0:\n!    seen['a'] = 1", "dict is changed under a branch"),
    ("log = io.StringIO()\nif x > 0:\n!    log.write('a')", "StringIO is changed under a branch"),
    ("rest = iter([1, 2])\nif x > 0:\n!    y = list(zip(rest, [1]))", "is changed under a branch"),
    ("def bump():\n    nonlocal y\n!    y += 1\nif x > 0:\n    bump()", "belongs to another scope"),
    ("a = b = np.zeros(2)\n!a += x\ny = b[0]", "has another name too"),
    ("a = np.zeros(2)\n!a[0] = x", "plain Python or NumPy value is needed"),
    ("!while x > 0:\n    x = x - 1", "random number of steps"),
    ("!for i in range(bf.sample('n', bf.Poisson(3))):\n    y += i", "no known bound"),
    ("!y = jax.vmap(lambda m: bf.sample('z', bf.Normal(m, 1)))(jnp.zeros(2))", "inside a JAX transform"),
    ("!y = np.random.normal()", "all units would share"),
    ("!y = random.random()", "all units would share"),
    ("!y = np.random.default_rng().normal()", "all units would share"),
    ("!y = np.random.Generator(np.random.PCG64()).normal()", "all units would share"),
    ("!y = scipy.stats.norm.rvs()", "all units would share"),
    ("rng = np.random.default_rng(0)\nif x > 0:\n!    y = rng.normal()", "Generator is changed under a branch"),
    ("!y = scipy.stats.norm.cdf(x)", "bf.external"),
    ("!y = np.take(np.arange(3), k)", "plain Python or NumPy value is needed"),
    ("!y = word == 'sever'", "Did you mean 'severe'"),
    ("!y = x == 'mild'", "compared with the label"),
    ("!y = [1, 2, 3][k]", "index 3 is out of range"),
    ("!y = [1, 1, 1][k]", "index 3 is out of range"),
    ("!y = np.arange(3.0)[k]", "index 3 is out of range"),
    ("!y = jnp.zeros(3).at[k].set(1)[0]", "index 3 is out of range"),
    ("!y = (x * jnp.ones(3))[3]", "out of bounds"),
    ("!y = {0: 1, 1: 2, 2: 4}[k]", "key 3 is not in this dict"),
    ("!y = {'mild': 1}[word]", "KeyError"),
    ("!y = 1 / k", "divides by zero"),
    ("!y = 1 / k > 0 or True", "divides by zero"),
    ("!y = math.log(x)", "math.log has no finite value"),
    ("!y = (k + 10) ** 20", "does not fit in 64 bits"),
    ("!y = max(i for i in range(k))", "empty sequence"),
    ("if k:\n    z = 1\n!y = z", "no branch has assigned"),
    ("if k == 2:\n!    raise ValueError('two')", r"raises ValueError\('two'\)"),
    ("!assert k < 3", "AssertionError"),
    ("for i in range(2):\n!    try:\n        if k: continue\n    finally:\n        y += 1", "has a `finally`"),
    ("!y = isinstance(1 if k else 0.5, int)", "type of this number differs"),
    ("one = 1\n!y = k is one", "compared with `is`"),
    ("!y = f'{x}'.startswith('0')", "Text made from a random number"),
    ("!y = len('-'.join([str(x)]))", "Text made from a random number"),
    ("!y = len(str([x]))", "Text made from a random number"),
    ("!y = [i for i in range(3) if i > k][0]", "sequence of random length"),
    ("!y = (x * jnp.ones(2))[jnp.arange(2) < k]", "random mask"),
    ("!if x * jnp.ones(2) > 0:\n    y = 1", "array of several values"),
    ("!bf.sample('x', bf.Normal(0, 1))", "declared twice"),
    ("if k > 0:\n    bf.define('z', 1)\nif k > 1:\n!    bf.define('z', 2)", "declared twice"),
    ("if k:\n    bf.define('z', 1)\nelse:\n!    bf.define('z', 'a')", "another kind of value"),
    ("y = 2 * x\n!bf.define('twice', y)", "would bypass it"),
    ("high = x > 0\n!bf.define('high', high)\nif high:\n    bf.define('z', 1)", "would bypass it"),
    ("!bf.sample('z', 3)", "not a distribution"),
    ("!bf.define('z', bf.Normal(0, 1))", "distribution is given where a value is expected"),
    ("!bf.sample(f'z{x}', bf.Normal(0, 1))", "name must be fixed"),
    ("!bf.sample('z', bf.Normal(0, 1), shape=k)", "shape is random"),
    ("!bf.sample('z', bf.Bernoulli(k / 2))", "between 0 and 1"),
    ("!bf.model(lambda: bf.define('z', 1))()", "Calling a model makes another model"),
    ("!y = bf.external(lambda v: 1 / int(v), k)", "external function"),
]


@pytest.mark.parametrize(("body", "message"), REJECTED, ids=[message for _, message in REJECTED])
def test_a_program_is_refused_at_its_line(body, message, tmp_path):
    lines = [*body.splitlines(), "bf.define('y', y)"]
    source = HEADER + "".join(f"    {line.removeprefix('!')}\n" for line in lines)
    marked = HEADER.count("\n") + 1 + [line.startswith("!") for line in lines].index(True)
    with pytest.raises(bf.ButforError, match=message) as caught:
        imported(tmp_path / "rejected.py", source).model.draw(50)
    assert caught.value.place[:2] == (str(tmp_path / "rejected.py"), marked)
    assert caught.value.remedy


def test_declaring_outside_a_model_is_refused():
    with pytest.raises(bf.ButforError, match="outside a model"):
        bf.sample("x", bf.Normal(0, 1))

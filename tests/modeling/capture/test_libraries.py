"""NumPy and pandas on random values, against the same call on each plain value."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import butfor as bf

FRAME = pd.DataFrame({"p": [1.0, 3.0, 8.0], "q": [5, 7, 2]}, index=[2, 0, 1])
CALLS = {
    "interp": lambda k: np.interp(k, [0, 4], (1, 9)),
    "polyval": lambda k: np.polyval([1, 2, 3], k),
    "digitize": lambda k: np.digitize(k, bins=[0.5, 1.5]),
    "dot": lambda k: np.dot([1, 2], [k, 1]),
    "isin": lambda k: np.isin(k, range(1, 3)),
    "reshape": lambda k: np.reshape([k, 1, 2, 3], [2, 2])[0, 0],
    "loc": lambda k: FRAME.loc[k, "p" if k else "q"],
    "iloc": lambda k: FRAME.iloc[k, 0],
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_means_what_it_does_on_plain_values(call):
    model = bf.model(lambda: bf.define("y", call(bf.sample("k", bf.Choice(range(3))))))
    assert [model.given(k=k).mean("y").value for k in range(3)] == pytest.approx([float(call(k)) for k in range(3)])


WHOLE = {
    "astype": (lambda n: n.astype(int), 2),
    "narrow": (lambda n: n.astype(jnp.int32), 2),
    "asarray": (lambda n: jnp.asarray(n, dtype=int), 2),
    "scalar type": (lambda n: np.int64(n), 2),
    "floor": (lambda n: np.floor(n), 2),
    "ceil": (lambda n: jnp.ceil(n), 3),
    "round": (lambda n: n.round(), 3),
    "no cast": (lambda n: jnp.asarray(n), 2.75),
    "float": (lambda n: n.astype(float), 2.75),
}


@pytest.mark.parametrize(("call", "expected"), WHOLE.values(), ids=WHOLE)
def test_a_whole_number_that_is_set_to_a_fraction_is_rounded_where_the_model_says(call, expected):
    model = bf.model(lambda: bf.define("y", call(bf.define("n", bf.sample("k", bf.Choice(range(3))) + 1))))
    assert model.mean("y").value == pytest.approx(2)
    assert model.do(n=2.75).mean("y").value == expected

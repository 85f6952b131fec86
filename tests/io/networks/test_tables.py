import enum
import re

import numpy as np
import pytest

from butfor.io.networks import nodes_from_tables
from butfor.utils.errors import ButforError

COIN = {"heads": 0.5, "tails": 0.5}


def test_rows_and_states_are_read_by_label():
    first, second, both = nodes_from_tables(
        {
            "both": (
                ["first", "second"],
                {
                    ("tails", 1): {True: 0.1, False: 0.9},
                    ("heads", 0): {False: 0.8, True: 0.2},
                    ("heads", 1): {True: 0.3, False: 0.7},
                    ("tails", 0): {False: 0.6, True: 0.4},
                },
            ),
            "first": COIN,
            "second": ("first", {"tails": {1: 1, 0: 0}, ("heads",): {0: 0.25, 1: 0.75}}),
        }
    )
    assert (first.states, second.states, both.states) == (("heads", "tails"), (1, 0), (True, False))
    assert second.table.tolist() == [[0.75, 0.25], [1, 0]]
    assert both.table[..., 0].tolist() == [[0.3, 0.2], [0.1, 0.4]]


def test_labels_keep_their_type():
    Mood = enum.Enum("Mood", "GLAD SAD")
    mood, level = nodes_from_tables({"mood": {Mood.SAD: 1, Mood.GLAD: 0}, "level": {np.int64(3): np.float32(1)}})
    assert mood.states == (Mood.SAD, Mood.GLAD)
    assert type(level.states[0]) is int


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([COIN], "must be a mapping"),
        ({}, "no variables"),
        ({1: COIN}, "must be a string"),
        ({"a": [0.5, 0.5]}, "wrong form"),
        ({"a": {}}, "no states"),
        ({"a": {None: 1}}, "None cannot be a state"),
        ({"a": {float("nan"): 1}}, "nan cannot be a state"),
        ({"a": {"x": "1"}}, "not a probability"),
        ({"a": {"x": 10**400}}, "not a probability"),
        ({"a": {"heads": COIN}}, "not a probability"),
        ({"a": {"x": 3, "y": 1}}, "sums to 4"),
        ({"a": {"x": 1.5, "y": -0.5}}, "holds -0.5"),
        ({"a": (["b"], {"heads": COIN})}, "unknown parent 'b'"),
        ({"a": (["a"], {"heads": COIN, "tails": COIN})}, "cycle: a -> a"),
        ({"a": COIN, "b": (["a"], {"heads": [0.5, 0.5]})}, "wrong form"),
        ({"a": COIN, "b": (["a"], {"heads": COIN})}, "a='tails' is missing"),
        ({"a": COIN, "b": (["a"], {0: COIN, 1: COIN})}, "0, which is not a state of 'a'"),
        ({"a": COIN, "b": (["a"], {"heads": COIN, "tails": {"heads": 1}})}, "lacks 'tails'"),
        ({"a": COIN, "b": (["a"], {"heads": COIN, "tails": {"head": 1}})}, "Did you mean 'heads'?"),
    ],
)
def test_faulty_tables(tables, message):
    with pytest.raises(ButforError, match=re.escape(message)):
        nodes_from_tables(tables)

import inspect
import pickle

import pytest

import butfor as bf

coin = bf.from_tables({"x": {0: 0.5, 1: 0.5}})
graph = bf.Graph("x -> y")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: coin.prob(x=1), r"no option 'x'.*\n.*prob\(\{'x': 1\}\)"),
        (lambda: coin.mean("x", sample=10), "Did you mean 'samples'"),
        (lambda: coin.mean(quantity="x"), "by position"),
        (lambda: coin.mean(), r"missing.*\n.*mean\(quantity, seed=\.\.\."),
        (lambda: coin.mean("x", "x"), "too many"),
        (lambda: coin.units({"x": [1]}).mean("x").to_pandas(level=0.9), "options are 'interval'"),
        (lambda: coin.table("x").entropy(base=None), "Give a number"),
        (lambda: coin.table("x").plot(path=3), "int is not a path"),
        (lambda: coin.units({"x": [1]}).table("x").row([0]), "does not name one row"),
        (lambda: bf.Graph(edges=[("x", "y")]), "`Graph` has no option 'edges'"),
        (lambda: bf.Graph.read(3), "int is not a path"),
        (lambda: graph.separated("x", "y", give="z"), "Did you mean 'given'"),
        (lambda: bf.variables(None), "Give a string"),
        (lambda: bf.load(), r"load\(path, trust=...\)"),
        (lambda: bf.Choice([1, 2], weight=[1, 1]), "Did you mean 'weights'"),
        (lambda: bf.model(lambda: bf.sample("x", bf.Normal(0, 1), size=3)).variables, "no option 'size'"),
    ],
)
def test_a_wrong_call_is_told_the_right_one(call, message):
    with pytest.raises(bf.ButforError, match=message):
        call()


def test_an_error_in_the_users_own_code_is_left_alone():
    def broken(value):
        return value.no_such_thing

    class Pairs:
        def __iter__(self):
            return broken(1)

    with pytest.raises(AttributeError, match="no_such_thing"):
        bf.Graph(directed=Pairs())


def test_explained_functions_keep_their_signatures_and_can_be_pickled():
    assert "atol" in inspect.signature(coin.mean).parameters and "expected value" in coin.mean.__doc__
    assert pickle.loads(pickle.dumps(bf.variables)) is bf.variables

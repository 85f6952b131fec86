import numpy as np
import pytest
from scipy import stats

import butfor as bf


@bf.model
def fork():
    z = bf.sample("z", bf.Bernoulli(0.5))
    bf.sample("a", bf.Bernoulli(0.5 if z else 0.9))
    bf.sample("b", bf.Bernoulli(0.1 if z else 0.4))


JOINT = np.array([[0.255, 0.045], [0.495, 0.205]])


def test_entropy():
    assert fork.table("a", "b").entropy() == pytest.approx(stats.entropy(JOINT.ravel(), base=2))
    assert fork.table("a", by="z").entropy(base=np.e) == pytest.approx([stats.entropy([9, 1]), np.log(2)])
    assert fork.table("a", "b")[1].entropy() == pytest.approx(stats.entropy(JOINT[1], base=2))


def test_mutual_information():
    expected = stats.entropy(JOINT.ravel(), np.outer(JOINT.sum(1), JOINT.sum(0)).ravel(), base=2)
    whole = fork.table("a", "b", "z")
    assert fork.table("a", "b").mutual_information() == pytest.approx(expected)
    assert whole.mutual_information("a", "b") == pytest.approx(expected)
    assert whole.mutual_information(given="z") == pytest.approx(0)
    assert whole.mutual_information("a", ["b", "z"]) == pytest.approx(whole.mutual_information("a", "z"))


def test_independence():
    whole = fork.table("a", "b", "z")
    assert not whole.independent("a", "b")
    assert whole.independent("a", "b", given="z")
    assert fork.table("a", "b", by="z").independent()
    with pytest.raises(bf.ButforError, match="two separate outcomes"):
        whole.independent()
    with pytest.raises(bf.ButforError, match="sampled"):
        fork.table("a", "b", method="sample").independent()


def test_most_probable():
    assert fork.table("a", "b").most_probable() == (1, 0)
    assert fork.table("z", by="b").most_probable() == {0: 1, 1: 0}

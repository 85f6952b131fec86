import numpy as np
import pytest

from butfor.core import families
from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, RunningSum, lookup, reduce_all
from butfor.core.terms.layout import Concatenate, take
from butfor.core.terms.noise_terms import Draw, LogDensity, log_normal_mass, noise
from butfor.inference.execution.gradients import Differentiable

a, v = noise("a", (), 0), noise("v", (3,), 1)
MATRIX = np.arange(6.0).reshape(2, 3) / 5


@pytest.mark.parametrize(
    "term",
    [
        ops.div(ops.mul(a, v), ops.add(2.0, ops.abs_(v))),
        ops.logaddexp(ops.maximum(a, v), ops.log(ops.exp(ops.neg(v)))),
        ops.where(ops.lt(a, v), ops.sinh(v), ops.mul(a, a)),
        ops.exp(Contract("ij", "j", "i")(MATRIX, v)),
        ops.exp(take(Concatenate()(a, v), np.array([0, 2, 2]))),
        ops.exp(RunningSum(0)(v)),
        ops.mul(reduce_all("max", v), reduce_all("prod", v)),
        lookup(ops.exp(v), ops.where(ops.lt(a, 0.0), 0, 2)),
        Draw(families.GAMMA)(v, ops.exp(a)),
        LogDensity(Draw(families.STUDENT_T))(v, ops.add(2.0, ops.exp(a))),
        log_normal_mass(ops.sub(a, 1.0), ops.add(a, ops.exp(v))),
    ],
)
def test_slopes_agree_with_differences(term):
    function = Differentiable(reduce_all("sum", term), [a, v])
    points = np.random.default_rng(0).normal(size=(20, 4)) * 0.7

    def inputs(points):
        return [points[:, 0], points[:, 1:]]

    steps = 1e-5 * np.eye(4)
    expected = [(function.value(inputs(points + one)) - function.value(inputs(points - one))) / 2e-5 for one in steps]
    values, slopes = function.with_slopes(inputs(points))
    assert values == pytest.approx(function.value(inputs(points)))
    assert slopes == pytest.approx(np.transpose(expected), rel=1e-4, abs=1e-6)

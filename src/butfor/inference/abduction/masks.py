"""Evidence that counts only where a known mask says so, as when each series has gaps of its own."""

from __future__ import annotations

from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import reshape
from butfor.core.terms.noise_terms import Chance, LogDensity, successor, without_race
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import TRUE, Term, substitute
from butfor.inference.abduction.discrete import count_behind, observed_draw
from butfor.inference.abduction.equivalent_forms import as_one_branch
from butfor.inference.abduction.truncation import explain
from butfor.inference.abduction.weights import NEVER, ZERO
from butfor.inference.problem import Weight


def where_seen(mask: Term, term: Term, cells: Term) -> Term:
    """That the elements in the mask equal their cells."""
    return ops.or_(ops.not_(mask), ops.equal(term, cells))


def excused(condition: Term) -> tuple[Term, Term] | None:
    """`excuse | test`, for a known excuse, as its two parts."""
    pairs = (condition.args, condition.args[::-1]) if condition.op is ops.or_ else ()
    return next(((excuse, test) for excuse, test in pairs if is_known(excuse)), None)


def masked_draw(excuse: Term, test: Term, rewriter: Rewriter) -> Weight | None:
    """If the test gives a discrete draw a value: bind the draw and its noise where it counts, and weigh by that."""
    test = as_one_branch(test) or test
    if found := observed_draw(test):
        (draw, value), gives = found, TRUE
    elif (
        test.op in (ops.eq, ops.close)
        and is_known(test.args[1])
        and (count := count_behind(test.args[0], test.args[1], rewriter))
    ):
        draw, _, value, gives = count
    else:
        return None
    op, (source, *arguments), told = draw.op, draw.args, Rewriter()
    assert isinstance(op, Chance)
    log = LogDensity(op)(value, *arguments)
    if not log.shape == draw.shape == test.shape or not is_known(value) or not explain(op, draw.args, value, told):
        return None
    (free,) = substitute([source], {without_race(source): successor(without_race(source))})
    rewriter.bind(draw, ops.where(excuse, op(free, *arguments), value))
    if op.structural:
        spread = reshape(excuse, excuse.shape + (1,) * (source.ndim - draw.ndim))
        rewriter.bind(source, ops.where(spread, free, told.resolve(source)))
    return Weight(reduce_all("sum", ops.where(excuse, ZERO, ops.where(gives, log, NEVER))), ZERO)

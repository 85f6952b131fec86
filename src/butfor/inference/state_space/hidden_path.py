"""A hidden path as a Feynman-Kac model (Del Moral, 2004): one step, and the log likelihood that it adds.

Loops that evidence ties together become one, and arrays that read them one time at a time move into its step.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Lookup, lookup
from butfor.core.terms.bundles import BundleSlice
from butfor.core.terms.layout import Take, positions
from butfor.core.terms.loop_invariants import moving
from butfor.core.terms.noise_terms import Noise, noise_of, noises, race, standard_normal
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import CHANCE, Term, leaves, rebuild, resting_on, substitute, walk
from butfor.inference.abduction.guided_steps import GuidedScan
from butfor.inference.abduction.weights import ZERO
from butfor.inference.state_space.path_readers import START, AtOneStep, NotByStepError, Reader, addends, latest_steps
from butfor.modeling.dynamics.scan import Scan
from butfor.modeling.dynamics.step import Step


@dataclass(frozen=True)
class HiddenPath:
    """The step's first record is its log likelihood, and the others are those of the `paths`.

    Its inputs and its start rest on none of its own noise, but may on other noise, on cells and on parameters.
    """

    step: Step
    length: int
    start: tuple[Term, ...]
    inputs: tuple[Term, ...]
    noise: tuple[Term, ...]  # each source at every step: the terms in whose place an engine puts their posterior
    paths: tuple[Term, ...]  # all that the loops record
    loops: tuple[Term, ...]
    rest: tuple[Term, ...]  # arrays whose elements add up to the rest of the log likelihood
    fusion: Fusion  # which states any other array that reads the paths as a term of the step, with no inputs

    @property
    def log(self) -> Term:
        return self.step.records[0]


def hidden_paths(
    logs: Sequence[Term], in_part: bool = False, asked: Sequence[Term] = (), apart: Collection[Term] = ()
) -> Iterator[HiddenPath]:
    """Each path that the sum of some log likelihoods rests on, if they read it one step at a time.

    If `in_part`, those that read it otherwise are left among the rest, and a loop may have no noise left of its own.
    The loops that any `asked` arrays read count too. Noise that is kept `apart` is never the steps' own.
    """
    loops = [
        loop
        for loop in leaves([*logs, *asked], Scan)
        if any(map(_is_fresh, _parts(loop)[2])) or (in_part and isinstance(loop.op, GuidedScan))
    ]
    reading = resting_on(logs, loops.__contains__)
    parts = [part for log in logs for part in addends(log, reading)]
    read = [*parts, *asked]
    of_loops = _own_noise(loops).union(apart)
    while loops:
        length, tied = loops[0].op.length, _tied(loops[:1], loops, read)  # type: ignore[attr-defined]
        # Arrays of noise over time that are declared outside are the steps' too, if the steps read them in turn.
        arrays = [leaf for leaf in noises(read) if leaf.shape[:1] == (length,) and leaf not in of_loops]
        wider = _tied(loops[:1], [*loops, *arrays], read)
        for chosen in dict.fromkeys([tuple(wider), tuple(tied)]):
            with contextlib.suppress(NotByStepError):
                yield _fused(chosen, parts, length, in_part and chosen == tuple(tied), asked)
                tied = list(chosen)
                break
        loops = [loop for loop in loops if loop not in tied]


def paths_under(array: Term, others: Sequence[Term]) -> Iterator[HiddenPath]:
    """The loops that an array reads as one, with all its other noise over time, and then with only the `others`."""
    loops = leaves([array], Scan)
    length, own = loops[0].op.length, _own_noise(loops)  # type: ignore[attr-defined]
    arrays = [leaf for leaf in noises([array]) if leaf.shape[:1] == (length,) and leaf not in own]
    for chosen in dict.fromkeys([tuple(arrays), tuple(leaf for leaf in arrays if leaf in others)]):
        with contextlib.suppress(NotByStepError):
            yield _fused([*loops, *chosen], [], length, False, [array])


def own_name(carried: Term) -> str:
    """That of a fused step's carried value in its own loop, which its copies in other worlds share."""
    return carried.op.name.rpartition(" of ")[0]  # type: ignore[attr-defined,no-any-return]


def known_paths(path: HiddenPath, known: list[Term], inputs: dict[Term, Term]) -> dict[Term, Term]:
    """Carried values that no shock moves, such as a drift or a lagged reading, looked up in a loop of their own."""
    step = path.step
    following, start = (dict(zip(step.carried, own, strict=True)) for own in (step.following, path.start))
    moves = [one for one in known if following[one] is not one]
    found = {one: start[one] for one in known if one not in moves}
    later = tuple(substitute([following[one] for one in moves], inputs | found))
    bare = replace(step, carried=tuple(moves), following=later, records=later, sources=())
    bare, shared = replace(bare, starts=tuple(range(len(moves)))).closed()
    op, arguments = Scan(bare, path.length), [*(start[one] for one in moves), *shared]
    return found | {one: lookup(op.path(at, op(*arguments)), step.time) for at, one in enumerate(moves)}


def _parts(loop: Term) -> tuple[Sequence[Term], Sequence[Term], Sequence[Term]]:
    assert isinstance(loop.op, Scan)
    return loop.op.step.arguments(loop.args)


def _is_fresh(array: Term) -> bool:
    """Whether a loop's noise is untouched. Steps that have no use for it may repeat those of others."""
    array = array.args[0] if isinstance(array.op, Take) else array
    return array.op in (standard_normal, race) and type(array.args[0].op) is Noise


def _own_noise(loops: Sequence[Term]) -> set[Term]:
    return set(noises(array for loop in loops if loop.args for array in _parts(loop)[2] if _is_fresh(array)))


def _tied(found: list[Term], among: Sequence[Term], parts: Sequence[Term]) -> list[Term]:
    """These, and all that some part of the likelihood reads together with them."""
    waiting = [set(among).intersection(walk([part], lambda term: not term.varies & CHANCE)) for part in parts]
    tied = set(found)
    while met := [read for read in waiting if not read.isdisjoint(tied)]:
        tied, waiting = tied.union(*met), [read for read in waiting if read not in met]
    return [one for one in among if one in tied]


def _fused(
    chosen: Sequence[Term], parts: Sequence[Term], length: int, in_part: bool, asked: Sequence[Term]
) -> HiddenPath:
    reading = resting_on([*parts, *asked], {*chosen, *_own_noise(chosen)}.__contains__)
    loops = [loop for loop in leaves([*parts, *asked], Scan) if loop in reading]
    fusion = Fusion(loops[0].op.step.time, length, reading)  # type: ignore[attr-defined]
    for leaf in chosen:
        if isinstance(leaf.op, Noise):
            source = fusion.sources[leaf] = replace(noise_of(leaf), shape=leaf.shape[1:])()
            fusion.each.paths[leaf] = AtOneStep(source)
    totals = dict[Term, Term]()
    for number, loop in enumerate(loops):
        totals |= fusion.add(loop, number)
    logs, rest = [totals[part] for part in parts if part in totals], [part for part in parts if part not in reading]
    readers = [part for part in parts if part in reading and part not in totals]
    for part in readers:
        try:
            steps = fusion.latest_steps(part)
            log, first = fusion.each.total(part, steps), fusion.first.total(part, steps)
        except NotByStepError:
            if not in_part:
                raise
            log, first = ZERO, part
        logs, rest = [*logs, log], [*rest, first]
    paths = {path: now for path, now in fusion.each.paths.items() if isinstance(path.op, BundleSlice)}
    carried = list(fusion.following)
    step, inputs = Step(
        fusion.each.time,
        tuple(carried),
        tuple(fusion.following.values()),
        (
            ops.fold(ops.add_logs, [log for log in logs if log is not ZERO], ZERO),
            *(now.after for now in paths.values()),
        ),
        (None, *(None if now.before is None else carried.index(now.before) for now in paths.values())),
        (),
        tuple(fusion.sources.values()),
        loops[0].op.step.rank,  # type: ignore[attr-defined]
    ).closed()
    if not reading.isdisjoint(walk(inputs)):
        raise NotByStepError
    rest = [part for part in rest if part is not ZERO]
    start, noise = tuple(fusion.start), tuple(fusion.sources)
    return HiddenPath(step, length, start, tuple(inputs), noise, tuple(paths), tuple(loops), tuple(rest), fusion)


class Fusion:
    """Loops of one length, put into one step, causes first."""

    def __init__(self, time: Term, length: int, reading: set[Term]) -> None:
        self.length, self.reading = length, reading
        self.each, self.first = (
            Reader(time, np.arange(length), {}, reading),
            Reader(time, np.array([START]), {}, reading),
        )
        self.following: dict[Term, Term] = {}
        self.start: list[Term] = []
        self.sources: dict[Term, Term] = {}  # for each array of noise, the step's own
        self.plain: dict[Term, Term] = {}  # what would follow with no evidence
        self.totals: dict[Term, list[tuple[Term, Term]]] = {}  # for each loop, those that it carries and what follows

    def add(self, loop: Term, number: int) -> dict[Term, Term]:
        """Returns, for the total of any evidence that the loop meets, what one step adds to it."""
        op = loop.op
        if not isinstance(op, Scan) or op.length != self.length:
            raise NotByStepError
        step, (start, inputs, noise) = op.step, _parts(loop)
        count = len(step.carried) - 2 * isinstance(op, GuidedScan)
        carried = [replace(one.op, name=f"{one.op.name} of {number}")() for one in step.carried[:count]]  # type: ignore[type-var,attr-defined]
        values = dict(
            zip((*step.carried, *step.inputs), (*carried, *[ZERO] * (len(start) - count), *inputs), strict=True)
        )
        for source, array in zip(step.sources, noise, strict=True):
            if _is_fresh(array):
                values[source] = self.sources.setdefault(array, source)
            else:
                values[source] = lookup(array, step.time)
        outputs = self._looked_up(substitute([*step.following, *step.records], values))
        start = [
            self.first.at(one, positions(one.shape)[None]) if one in self.reading else one for one in start[:count]
        ]
        self.start += start
        self.following |= dict(zip(carried, outputs, strict=False))
        plain = op.plain.following if isinstance(op, GuidedScan) else ()
        self.plain |= dict(zip(carried, substitute(plain, values) or outputs, strict=False))
        self.totals[loop] = [(values[step.carried[at]], outputs[at]) for at in step.totals]
        for record, (now, at) in enumerate(zip(outputs[len(step.following) :], step.starts, strict=True)):
            path = op.path(record, loop)
            self.each.paths[path] = AtOneStep(now, None if at is None else carried[at])
            self.first.paths[path] = AtOneStep(now) if at is None else AtOneStep(start[at], start[at])
        return {op.evidence(loop)[0]: outputs[count]} if isinstance(op, GuidedScan) else {}

    def latest_steps(self, array: Term) -> np.ndarray:
        firsts = {path: START if now.before is not None else 0 for path, now in self.each.paths.items()}
        return latest_steps([array], firsts, self.reading)[0]

    def by_step(self, array: Term) -> tuple[Term, Term, np.ndarray]:
        """The elements that the start decides, and a vector of the step for the rest, each at its last step.

        The third result is where each element lies once the first is followed by the vectors of all steps.
        """
        steps = self.latest_steps(array).ravel()
        early, late = np.flatnonzero(steps == START), np.flatnonzero(steps != START)
        counts = np.bincount(steps[late], minlength=self.length)
        is_used = np.arange(counts.max()) < counts[:, None]
        index, late = np.full(is_used.shape, -1), late[np.argsort(steps[late], kind="stable")]
        index[is_used] = late
        places = np.empty(array.size, int)
        places[early], places[late] = np.arange(early.size), early.size + np.flatnonzero(is_used)
        return self.first.at(array, early[None]), self.each.at(array, index), places.reshape(array.shape)

    def _looked_up(self, outputs: list[Term]) -> list[Term]:
        """With each look-up by time, in an array that rests on the paths, as a term of this step."""
        time, done = self.each.time, {term: term for term in self.reading}
        timed = moving(outputs, [time])
        for term in walk(outputs, done.__contains__):
            if isinstance(term.op, Lookup) and term.args[0] in self.reading and term in timed:
                if any(not one.args and one.value is None and one is not time for one in walk(term.args[1:])):
                    raise NotByStepError
                (index,) = evaluate([lookup(positions(term.args[0].shape), *term.args[1:])], {time: self.each.steps})
                done[term] = self.each.at(term.args[0], index)
        return rebuild(outputs, done)

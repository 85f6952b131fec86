"""The arrays that run along time: a process's paths, what reads those time by time, and what they read so.

All of it rests on one analysis. Some elements are marked with numbers, and every other gets the greatest that it reads.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from butfor.core.scm import SCM, Process, Variable
from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, Lookup, Reduce, RunningSum
from butfor.core.terms.layout import Concatenate, Movement
from butfor.core.terms.noise_terms import Chance, is_pointwise
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import Leaf, Shape, Term, leaves, walk

LONGER = "Make the path longer, or cut the series. A shorter series is taken as its beginning."
FILL = "A covariate cannot be imputed: continue it to the end, with the values to assume."
_NONE = -np.inf  # the mark of an element that reads no marked one


def times_of(structure: SCM, name: str) -> np.ndarray | None:
    """The time of each entry along a variable's first axis. None if that axis is not time."""
    known, variable = structure.cache.setdefault("times", {}), structure[name]
    if variable.process or not variable.domain.shape:
        return variable.process.times[: variable.domain.shape[0]] if variable.process else None
    if name not in known:
        readers = _readers(structure)
        known[name] = readers[name] if name in readers else _times_of_input(structure, variable, readers)
    return known[name]


def times_like(structure: SCM, names: Iterable[str], shape: Shape) -> np.ndarray | None:
    """Those of an array that is computed from some variables, if it is as long as one of them that has times."""
    found = (times_of(structure, name) for name in names if shape and structure[name].domain.shape[:1] == shape[:1])
    return next((times for times in found if times is not None), None)


def times_in(term: Term, times: Mapping[Term, np.ndarray]) -> np.ndarray | None:
    """The same for a term, from the times of some terms under it."""
    marks = {one: _along(own, one.shape) for one, own in times.items()}
    return _rising(_spread([term], marks)[0]) if term.shape else None


def entries_read(structure: SCM, name: str) -> dict[str, np.ndarray]:
    """For the elements of each variable that rests on an array, the last entry of it that they read, or -inf."""
    variable = structure[name]
    return marked(structure, {name: np.arange(variable.domain.shape[0])})


def _readers(structure: SCM) -> dict[str, np.ndarray]:
    """The times of the paths, and of the variables that read later and later times of them."""
    known = structure.cache.setdefault("times", {})
    if None not in known:
        paths = {
            name: one.process.times[: one.domain.shape[0]] for name, one in structure.variables.items() if one.process
        }
        marks = marked(structure, paths) if paths else {}
        known[None] = {name: own for name in marks if marks[name].ndim and (own := _rising(marks[name])) is not None}
    return known[None]


def _times_of_input(structure: SCM, variable: Variable, readers: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """When each entry is first read, if something that runs along time reads a new one at every time."""
    read = entries_read(structure, variable.name) if readers else {}
    for name in (name for name in readers if name in read):
        process, last = structure[name].process, _by_entry(read[name])
        last = last[1 - len(process.times) :] if process else last  # a state's start comes before any step
        if _rising(last) is not None:
            first = np.searchsorted(last, np.arange(variable.domain.shape[0]))
            return readers[name][np.minimum(first, len(readers[name]) - 1)]
    return None


def marked(structure: SCM, seeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The marks of some variables, given along their first axes, and those of all that rest on them, causes first."""
    marks: dict[Term, np.ndarray] = {}
    found, steps = {}, dict[Process, np.ndarray]()
    for name, variable in structure.variables.items():
        process, shape = variable.process, variable.domain.shape
        if name in seeds:
            found[name] = _along(seeds[name], shape)
        elif not any(parent in found for parent in variable.parents):
            continue
        elif process and process.step_terms:
            steps[process] = steps[process] if process in steps else _by_step(process, marks)
            found[name] = _along(steps[process][-shape[0] :], shape)
        else:
            own, guard = _spread([variable.mechanism, variable.reached], marks)
            found[name] = np.broadcast_to(np.maximum(own, guard), shape)
        marks[variable.reference] = found[name]
    return found


def _by_step(process: Process, marks: Mapping[Term, np.ndarray]) -> np.ndarray:
    """The greatest mark that has been read at the start, and by the end of each step."""
    steps, cut = np.arange(len(process.times) - 1), dict[Term, np.ndarray]()
    found = np.full(len(process.times), _NONE)
    for term in walk(process.step_terms):
        if isinstance(term.op, Lookup) and leaves(term.args[1:2], Leaf) == [process.time]:
            table, (index,) = (
                _spread(term.args[:1], {**marks, **cut})[0],
                evaluate(term.args[1:2], {process.time: steps}),
            )
            found[1:] = np.maximum(found[1:], _by_entry(_by_entry(table).take(index.astype(int), mode="clip")))
            others = [own.max(initial=_NONE) for own in _spread(term.args[2:], {**marks, **cut})]
            cut[term] = np.full(term.shape, max(others, default=_NONE))
    found[0] = max(own.max(initial=_NONE) for own in _spread(process.step_terms, {**marks, **cut}))
    return np.maximum.accumulate(found)


def _spread(roots: Iterable[Term], marks: Mapping[Term, np.ndarray]) -> list[np.ndarray]:
    found, roots = dict(marks), list(roots)

    def of(term: Term) -> np.ndarray:
        return found[term] if term in found else np.broadcast_to(_NONE, term.shape)

    for term in walk(roots, marks.__contains__):
        if term not in found and any(arg in found for arg in term.args):
            found[term] = np.broadcast_to(_through(term, list(map(of, term.args))), term.shape)
    return list(map(of, roots))


def _through(term: Term, args: list[np.ndarray]) -> np.ndarray:
    """An operation that is not known here is taken to read everything."""
    op = term.op
    if op is ops.where and not term.args[0].shape and ops.is_nan(term.args[1]).always(True):
        return args[2]  # it marks a unit whose distribution is invalid, which is an error and no value
    if isinstance(op, Movement):
        return np.asarray(args[0].ravel()[op.sources(args[0].shape)])
    if isinstance(op, Concatenate):
        return np.concatenate([arg.ravel() for arg in args])
    if isinstance(op, Reduce):
        return args[0].max(axis=op.axes, initial=_NONE)
    if isinstance(op, RunningSum):
        return np.maximum.accumulate(args[0], axis=op.axis)
    if isinstance(op, Contract):
        args = [_contracted(arg, axes, op.result) for arg, axes in zip(args, (op.left, op.right), strict=True)]
    elif isinstance(op, Lookup):
        rest = (1,) * (args[0].ndim - len(args) + 1)
        args = [args[0].max(axis=tuple(range(len(args) - 1))), *(one.reshape(one.shape + rest) for one in args[1:])]
    elif isinstance(op, Chance) and not is_pointwise(op):  # each draw has a vector of chances
        args = [_by_entry(arg, term.ndim) if arg.shape[: term.ndim] == term.shape else arg.max() for arg in args]
    elif not is_pointwise(op):
        args = [arg.max(initial=_NONE) for arg in args]
    return np.max([np.broadcast_to(arg, term.shape) for arg in args], axis=0)


def _contracted(marks: np.ndarray, axes: str, result: str) -> np.ndarray:
    kept = [axis for axis in axes if axis in result]
    marks = marks.max(axis=tuple(at for at, axis in enumerate(axes) if axis not in result))
    marks = marks.transpose([kept.index(axis) for axis in result if axis in kept])
    return np.expand_dims(marks, [at for at, axis in enumerate(result) if axis not in kept])


def _along(marks: np.ndarray, shape: Shape) -> np.ndarray:
    return np.broadcast_to(marks.astype(float).reshape(-1, *[1] * (len(shape) - 1)), shape)


def _by_entry(marks: np.ndarray, axes: int = 1) -> np.ndarray:
    return marks.reshape(*marks.shape[:axes], -1).max(axis=-1, initial=_NONE)


def _rising(marks: np.ndarray) -> np.ndarray | None:
    found = _by_entry(marks.astype(float))
    return found if len(found) > 1 and found[0] > _NONE and (found[1:] > found[:-1]).all() else None

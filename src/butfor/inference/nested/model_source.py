"""A model's function with its arguments, and reading it once however deeply models ask one another."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Hashable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from butfor.core.scm import SCM
from butfor.utils.bindings import Bindings, home_of
from butfor.utils.errors import ButforError
from butfor.utils.snapshots import copied_data
from butfor.utils.source_transport import restore, texts_of

MOST_DEPTH = 2000  # only tells endless recursion from deep, as Python's stack does not grow with it
_MOST_CONFIGURATIONS = 1024  # that are kept, so that a sweep over a model's arguments does not fill the memory
_MOST_NESTED_READINGS = 6  # each takes dozens of Python's frames
_LOCK = threading.RLock()  # one for all models, so that two which ask each other cannot wait on each other


@dataclass(frozen=True)
class Hole:
    """An argument that is random in the model that passes it. Here it is a covariate."""

    name: str
    shape: tuple[int, ...]


@dataclass
class _Reading:
    """The reading of one model and of all that it asks."""

    waiting: list[ModelSource] = field(default_factory=list)  # outermost first
    nested: int = 0
    configured: dict[Hashable, ModelSource] = field(default_factory=dict)
    current: set[ModelSource] = field(default_factory=set)  # those that it has read, or found to be up to date


class _ReadFirst(BaseException):
    """Unwinds to the outermost reading, which reads this source and then starts over."""


_READING: ContextVar[_Reading | None] = ContextVar("reading", default=None)


def is_tracing() -> bool:
    """Whether the caller is the body of a model."""
    trace = sys.modules.get("butfor.modeling.capture.trace")
    return trace is not None and trace.ACTIVE.get() is not None


class ModelSource:
    """A function with its arguments. It is read once, and again whenever a name that it reads has been rebound."""

    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
    ) -> None:
        self.function, self.args, self.kwargs = function, args, dict(kwargs or {})
        self.name: str = getattr(function, "__name__", "model")
        self._structure: SCM | None = None
        self._bindings: Bindings | None = None  # as they were when it was read
        self._configured: dict[Hashable, ModelSource] = {}

    @property
    def called(self) -> tuple[Any, ...]:
        return self.function, self.args, self.kwargs

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore(state.pop("texts"))
        vars(self).update(state)

    def __getstate__(self) -> dict[str, Any]:
        """It is read first if it can be, and the copy keeps that reading. Its text goes along, for other arguments."""
        with contextlib.suppress(ButforError):
            self.read()
        read = {key: source for key, source in self._configured.items() if source._is_current()}
        return vars(self) | {"_configured": read, "_bindings": None, "texts": texts_of(self.function)}

    def _is_current(self) -> bool:
        bindings = self._bindings
        return self._structure is not None and not (bindings and bindings.changed())

    def read(self) -> SCM:
        reading = _READING.get()
        if not (reading and self in reading.current) and not self._is_current():
            with _LOCK:
                if reading:
                    self._read_within(reading)
                else:
                    self._read_outermost()
        if reading:
            reading.current.add(self)
        assert self._structure is not None
        return self._structure

    def _read_outermost(self) -> None:
        reading = _Reading([self])
        token = _READING.set(reading)
        try:
            while reading.waiting:
                try:
                    reading.nested = 0
                    reading.waiting[-1]._read_now()
                    reading.current.add(reading.waiting.pop())
                except _ReadFirst:
                    continue
        finally:
            _READING.reset(token)

    def _read_within(self, reading: _Reading) -> None:
        if self in reading.waiting or len(reading.waiting) >= MOST_DEPTH:
            raise ButforError(
                f"The model {self.name!r} asks itself without end.",
                f"Give it a depth that falls with each question, down to a case that asks none (at most {MOST_DEPTH}).",
            )
        reading.waiting.append(self)
        reading.nested += 1
        if reading.nested > _MOST_NESTED_READINGS:
            raise _ReadFirst
        try:
            self._read_now()
        except Exception:
            reading.waiting.pop()
            raise
        reading.waiting.pop()
        reading.nested -= 1

    def _read_now(self) -> None:
        from butfor.modeling.capture.scm_builder import read

        if not self._is_current():
            self._bind(self.args, self.kwargs)
            bindings = Bindings(self.called, home_of(self.function))
            has_holes = any(isinstance(value, Hole) for value in (*self.args, *self.kwargs.values()))
            function = functools.partial(_with_covariates, self.function) if has_holes else self.function
            self._structure = read(self.name, function, self.args, self.kwargs)
            self._bindings = bindings.after_running()

    def configured(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> ModelSource:
        if not args and not kwargs:
            return self
        args, kwargs = self.args + args, {**self.kwargs, **kwargs}
        values = (args, tuple(sorted(kwargs.items())))
        if _is_plain(values) and (known := self._configured.get(_key(values))):
            return known
        self._bind(args, kwargs, partly=True)
        reading = _READING.get()
        source = (
            ModelSource(self.function, args, kwargs)
            if reading
            else ModelSource(self.function, *copied_data((args, kwargs)))
        )
        if _is_plain(values):
            if len(self._configured) >= _MOST_CONFIGURATIONS and not reading:
                self._configured.clear()
            return self._configured.setdefault(_key(values), source)
        # Other objects can change between questions, so they count as the same only within one reading.
        return reading.configured.setdefault((self, _key(values)), source) if reading else source

    def reconfigured(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> ModelSource:
        """With these arguments in the place of its own, and not after them."""
        self._bind(args, kwargs, partly=True)
        signature = inspect.signature(self.function, follow_wrapped=False)
        bound = signature.bind_partial(*self.args, **self.kwargs)
        for name, value in signature.bind_partial(*args, **kwargs).arguments.items():
            are_keywords = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            bound.arguments[name] = bound.arguments.get(name, {}) | value if are_keywords else value
        return ModelSource(self.function).configured(bound.args, bound.kwargs)

    def _bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], partly: bool = False) -> None:
        signature = inspect.signature(self.function, follow_wrapped=False)
        try:
            (signature.bind_partial if partly else signature.bind)(*args, **kwargs)
        except TypeError as error:
            remedy = f"Call it with its configuration, {self.name}{signature}, and ask the model that this returns."
            raise ButforError(f"The arguments of the model {self.name!r} do not fit: {error}.", remedy) from None


def _with_covariates(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from butfor.modeling.capture.calls import callee
    from butfor.modeling.capture.declarations import covariate

    def filled(value: Any) -> Any:
        return covariate(value.name, shape=value.shape) if isinstance(value, Hole) else value

    return callee(function)(*map(filled, args), **{name: filled(value) for name, value in kwargs.items()})


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str | enum.Enum | np.generic | Hole)


def _key(value: Any) -> Any:
    if isinstance(value, tuple | list | dict):
        return type(value), tuple(map(_key, value.items() if isinstance(value, dict) else value))
    if _is_plain(value):
        return type(value), value
    if hasattr(value, "dtype") and value.dtype.kind != "O":
        return value.shape, str(value.dtype), np.asarray(value).tobytes()
    return id(value)  # the source that is filed under it keeps it alive

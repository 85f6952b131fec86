"""Random numbers that do not go through `bf.sample`. They are drawn once, so they can only be constants."""

from __future__ import annotations

import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from butfor.modeling.capture import side_effects
from butfor.modeling.capture.trace import active, refusal

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_SOURCES = (*_GENERATORS, np.random.BitGenerator, np.random.SeedSequence)


def is_maker(function: Any) -> bool:
    return function is np.random.default_rng or (isinstance(function, type) and issubclass(function, _SOURCES))


def make(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """A new generator. One with a fixed seed gives the same constants at every call of the model's function."""
    generator = side_effects.made(function(*args, **kwargs))
    seeds = [*args, *kwargs.values()]
    if seeds and _is_fixed(seeds[0]) and function is not random.SystemRandom:
        active().seeded[id(generator)] = generator
    return generator


def _is_fixed(seed: Any) -> bool:
    return id(seed) in active().seeded if isinstance(seed, _SOURCES) else seed is not None


def check_draw(owner: Any, name: str, kwargs: Mapping[str, Any]) -> None:
    """Refuse a call of a method that would draw anew each time that plain Python ran it."""
    if name == "rvs" and any(base.__module__.startswith("scipy.stats") for base in type(owner).__mro__):
        source = kwargs.get("random_state")
    elif isinstance(owner, _GENERATORS):
        source = owner
    else:
        return
    if not _is_fixed(source):
        raise refusal(
            f"`{name}` uses a random generator once, while the model is read, so all units would share its numbers.",
            "Draw with bf.sample. For constants, seed a generator in the function: `np.random.default_rng(0)`.",
        )
    if isinstance(source, _SOURCES):
        side_effects.changing(source)

"""One pool of threads for the whole library, and the way to stop what runs on it."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_SLOW = 0.02  # seconds


class Abandoned(BaseException):
    """Unwinds a thread whose result nobody waits for. The user's `except Exception` must not catch it."""


@dataclass
class Job:
    """One call of `in_parallel`, or one task of a cluster. A cluster's own threads fill its machines' cores."""

    outer: Job | None = None
    may_use_pool: bool = True
    is_abandoned: Callable[[], bool] = lambda: False


JOB: contextvars.ContextVar[Job | None] = contextvars.ContextVar("job", default=None)


def cores() -> int:
    """How many this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def checkpoint() -> None:
    """Call it now and then in a long loop. Ctrl-C reaches only the main thread, and this is how the others learn."""
    job = JOB.get()
    while job:
        if job.is_abandoned():
            raise Abandoned
        job = job.outer


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], *, if_slow: bool = False, most: int | None = None
) -> Iterator[Result]:
    """`map` on every core, in order, with only a few results held at once. Items are taken on the caller's thread.

    At most `most` calls are under way at once. `if_slow` is for calls that may be mostly Python, which would only
    contend for its lock: they stay on the caller's thread until one has been slow.

    Loop over the result directly. In a variable, a traceback could keep it open after an error.
    """
    remaining = iter(items)
    if if_slow:
        yield from while_quick(function, remaining)
    ahead = list(itertools.islice(remaining, 2))
    outer = JOB.get()
    if len(ahead) < 2 or (outer and not outer.may_use_pool):
        yield from map(function, itertools.chain(ahead, remaining))
        return
    with one_blas_thread():
        yield from _on_pool(function, itertools.chain(ahead, remaining), min(most or 2 * cores(), 2 * cores()))


def while_quick(
    function: Callable[[Item], Result], items: Iterator[Item], budget: float = math.inf
) -> Iterator[Result]:
    """`map`, until a call has been slow or all have used so many seconds."""
    for item in items:
        checkpoint()
        started = time.thread_time()
        result = function(item)
        seconds = time.thread_time() - started
        yield result
        if seconds >= _SLOW or (budget := budget - seconds) < 0:
            return


def aside(function: Callable[..., Result], *arguments: Any) -> Result:
    """Make one call off the main thread, which then stays awake to Ctrl-C while XLA compiles or runs."""
    if JOB.get():
        return function(*arguments)
    (result,) = _on_pool(lambda given: function(*given), iter([arguments]), 1)
    return result


def _on_pool(function: Callable[[Item], Result], items: Iterator[Item], window: int) -> Iterator[Result]:
    ended = threading.Event()
    job = Job(JOB.get(), is_abandoned=ended.is_set)
    waiting: deque[tuple[Future[Result], Callable[[], Result]]] = deque()

    def run(item: Item) -> Result:
        JOB.set(job)
        checkpoint()
        return function(item)

    def oldest() -> Result:
        future, call = waiting[0]
        # A thread of the pool does what no other has begun, so nested jobs neither deadlock nor need more threads.
        result = call() if job.outer and future.cancel() else future.result()
        waiting.popleft()
        return result

    pool = _pool(os.getpid(), cores())
    try:
        for item in items:
            call = functools.partial(contextvars.copy_context().run, run, item)
            waiting.append((pool.submit(call), call))
            if len(waiting) >= window:
                yield oldest()
        while waiting:
            yield oldest()
    finally:
        ended.set()
        if [future for future, _ in waiting if not future.cancel() and not future.done()]:
            _pool.cache_clear()  # XLA cannot be stopped, and the next job must not queue behind it


@functools.lru_cache(maxsize=1)
def _pool(process: int, size: int) -> ThreadPoolExecutor:
    """Keyed on the process, as a forked one has none of its parent's threads."""
    return ThreadPoolExecutor(size, "butfor")


def remembered(build: Callable[..., Any]) -> Any:
    """`lru_cache` for what is quick to build and slow to use first: threads that ask together get the same one."""
    cached, lock = functools.lru_cache(maxsize=256)(build), threading.Lock()

    def find(*key: Any) -> Any:
        with lock:
            return cached(*key)

    find.cache_info = cached.cache_info  # type: ignore[attr-defined]
    return find


_BLAS_LOCK = threading.RLock()
_blas_limits: list[Any] = []  # an entry for each job under way; the first can restore the user's setting


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """While every core has a call of its own, BLAS must not start a thread for each core under each of them."""
    with _BLAS_LOCK:
        _blas_limits.append(None if _blas_limits else _blas("scipy.linalg" in sys.modules).limit(limits=1))
    try:
        yield
    finally:
        with _BLAS_LOCK:
            if limit := _blas_limits.pop():
                limit.restore_original_limits()


@functools.cache
def _blas(has_scipy: bool) -> Any:
    """The libraries that are loaded. SciPy brings its own, so they are looked for again once it is imported."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")

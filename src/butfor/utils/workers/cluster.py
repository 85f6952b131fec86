"""Running items on a Dask cluster. Dask places the tasks, and runs again those of a worker that it loses."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import hashlib
import itertools
import pickle
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from butfor.utils.errors import ButforError
from butfor.utils.workers.threads import (
    JOB,
    Abandoned,
    Item,
    Job,
    Result,
    checkpoint,
    in_parallel,
    one_blas_thread,
    while_quick,
)

_PIECE = 1 << 23  # bytes: Dask warns of a larger task
_TASK_SECONDS = 0.1  # long enough to hide the scheduler's time, and short enough to stop soon
_SECONDS_HERE = 0.5  # for quick items, before the rest are sent
_MOST_ITEMS = 256  # in one task
_CLIENT: contextvars.ContextVar[Any] = contextvars.ContextVar("client", default=None)
_UNPACKING = threading.Lock()


@contextlib.contextmanager
def using(client: Any) -> Iterator[None]:
    """Within a `with` block, spread chunks of draws, rows and MCMC chains over a Dask cluster.

    The answers are those that this machine would give for the same seed.

    Parameters
    ----------
    client : dask.distributed.Client or None
        A synchronous client. None keeps the work on this machine.

    Returns
    -------
    context manager

    Examples
    --------
    >>> from dask.distributed import Client
    >>> noise = bf.model(lambda: bf.sample("x", bf.Normal(3, 1)))
    >>> with Client(processes=False, dashboard_address="localhost:0") as client, bf.using(client):
    ...     round(noise.mean("x", samples=200_000), 1)
    3.0
    """
    distributed = sys.modules.get("distributed")
    if client is not None and not (distributed and isinstance(client, distributed.Client) and not client.asynchronous):
        raise ButforError(
            f"`using` takes a synchronous Dask client, and was given {type(client).__name__!r}.",
            "Install butfor[dask], and pass dask.distributed.Client(...).",
        )
    token = _CLIENT.set(client)
    try:
        yield
    finally:
        _CLIENT.reset(token)


def current_client() -> Any:
    """The client in use, unless the caller is itself one item of a job."""
    client = None if JOB.get() else _CLIENT.get()
    if client is not None and client.status != "running":
        raise ButforError(f"The Dask client is {client.status}.", "Give `using` one that is connected.")
    return client


def spread(
    function: Callable[[Item], Result], items: Iterable[Item], *, if_slow: bool = False, most: int | None = None
) -> Iterator[Result]:
    """`in_parallel`, but on the cluster if one is in use and there are several items.

    The function is pickled, with all that it holds, and sent once. It must give its results by returning them.
    """
    client, remaining = current_client(), iter(items)
    if client and if_slow:
        yield from while_quick(function, remaining, _SECONDS_HERE)
    ahead = list(itertools.islice(remaining, 2)) if client else []
    if len(ahead) < 2:
        yield from in_parallel(function, itertools.chain(ahead, remaining), if_slow=if_slow, most=most)
    else:
        shared = function if isinstance(function, Shared) else Shared(function)
        yield from _on_cluster(client, shared, itertools.chain(ahead, remaining))


class Shared:
    """A function that stays on the cluster for as long as this lives, for several calls of `spread`."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function
        self._sent: tuple[Any, str, list[Any]] | None = None

    def __call__(self, item: Any) -> Any:
        return self.function(item)

    def sent(self, client: Any) -> tuple[str, list[Any]]:
        """The name of its parcel, and the futures of the pieces."""
        if self._sent is None or self._sent[0] is not client:
            parcel, own = Parcel.of(self.function), uuid.uuid4().hex
            # Tasks, because the scheduler can make those again; scattered data would die with its worker.
            futures = [client.submit(bytes, p, key=f"butfor-model-{own}-{at}") for at, p in enumerate(parcel.pieces)]
            self._sent = client, parcel.name, futures
        return self._sent[1:]


@dataclass(frozen=True)
class Parcel:
    """A pickled function. Each worker unpickles it once."""

    name: str
    pieces: list[bytes] = field(compare=False, repr=False)

    @staticmethod
    def of(function: Callable[..., Any]) -> Parcel:
        import cloudpickle

        try:
            data = cloudpickle.dumps(function)
        except (pickle.PicklingError, TypeError) as error:
            raise ButforError(
                f"The model cannot be sent to the cluster: {error}.",
                "A function given to bf.external must pickle: open its files, locks and connections inside it.",
            ) from error
        return Parcel(hashlib.sha256(data).hexdigest(), [data[at : at + _PIECE] for at in range(0, len(data), _PIECE)])

    def __call__(self, *arguments: Any) -> Any:
        """Call the function as a task of Dask's, whose own threads fill the cores."""
        with _UNPACKING:
            function = _unpacked(self)
        token = JOB.set(Job(may_use_pool=False, is_abandoned=_cancellation()))
        try:
            with one_blas_thread():
                checkpoint()
                return function(*arguments)
        except Abandoned:
            raise sys.modules["distributed"].Reschedule from None  # in case the scheduler has come to want it again
        finally:
            JOB.reset(token)


def _cancellation() -> Callable[[], bool]:
    """A test of whether the running task has been cancelled. Dask cannot stop a thread, and only marks its task."""
    distributed = sys.modules.get("distributed")
    try:
        worker = distributed.get_worker() if distributed else None
    except ValueError:
        worker = None
    task = worker and worker.state.tasks.get(worker.get_current_task())
    return lambda: bool(task and task.state == "cancelled")


@functools.lru_cache(maxsize=4)
def _unpacked(parcel: Parcel) -> Callable[..., Any]:
    try:
        return pickle.loads(b"".join(parcel.pieces))
    except ImportError as error:
        raise ButforError(
            f"A worker of the cluster cannot load the model: {error}.",
            "Install that module on the workers, or send its file with client.upload_file.",
        ) from error


def _on_cluster(client: Any, shared: Shared, items: Iterator[Any]) -> Iterator[Any]:
    job, numbers = uuid.uuid4().hex, itertools.count()
    name, pieces = shared.sent(client)
    waiting: deque[Any] = deque()
    size, window, counted = 1, 0, -float("inf")
    try:
        while True:
            if time.monotonic() - counted > 1:  # workers come and go
                window, counted = max(2 * sum(client.nthreads().values()), 8), time.monotonic()
            while len(waiting) < window and (batch := list(itertools.islice(items, size))):
                key = f"butfor-{job}-{next(numbers)}"
                waiting.append(client.submit(_run_batch, name, pieces, _Batch(batch), key=key))
            if not waiting:
                return
            results, error, seconds = waiting[0].result()
            waiting.popleft()
            yield from results
            if error:
                raise error
            size = max(min(int(len(results) * _TASK_SECONDS / max(seconds, 1e-6)), 4 * size, _MOST_ITEMS), 1)
    finally:
        for future in waiting:
            future.release()


@dataclass
class _Batch:
    """Items, wrapped so that Dask does not search them for keys and tasks."""

    items: list[Any]


def _run_batch(name: str, pieces: list[bytes], batch: _Batch) -> tuple[list[Any], ButforError | None, float]:
    """A refusal is a result, which the client raises in its turn and the worker does not log as a crash."""
    parcel, results, started = Parcel(name, pieces), [], time.monotonic()
    try:
        for item in batch.items:
            results.append(parcel(item))
    except ButforError as error:
        return results, error, 0.0
    return results, None, time.monotonic() - started

"""A progress bar that appears only once work has been long, and only on a terminal or in a notebook."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any, Self

PATIENCE = 1.5  # seconds of work before a bar appears
_NOTEBOOK_PAUSE = 0.25  # seconds between two updates
_SCREEN = threading.Lock()  # held by the one bar that is showing


class Progress:
    """`with Progress("Sampling", total) as bar:`, then `bar.advance(done)` from any thread.

    `total` is None when the amount of work is not known. The bar goes to standard error, and leaves nothing behind.
    """

    def __init__(self, label: str, total: float | None = None) -> None:
        self.label, self.total, self.done = label, total, 0.0
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self._is_wanted = True
        self._display: _Display | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process counts, and never shows."""
        return Progress, (self.label,), {"_is_wanted": False}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._is_wanted = False
            if self._display:
                display, self._display = self._display, None
                try:
                    display.close()
                finally:
                    _SCREEN.release()

    def advance(self, amount: float = 1) -> None:
        with self._lock:
            self.done += amount
            is_finished = self.total is not None and self.done >= self.total
            if self._is_wanted and not is_finished and time.monotonic() - self._started >= PATIENCE:
                self._appear()
            if self._display:
                self._display.show(self.done, self.total)

    def _appear(self) -> None:
        in_notebook = _in_notebook()
        if not in_notebook and not (sys.stderr and sys.stderr.isatty()):
            self._is_wanted = False
            return
        display = _Display(self.label, in_notebook)
        if _SCREEN.acquire(blocking=False):
            self._display, self._is_wanted = display, False


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _Display:
    """Rich's bar. In a notebook Rich would need ipywidgets to animate it, so there it is redrawn from here."""

    def __init__(self, label: str, in_notebook: bool) -> None:
        from rich import progress
        from rich.console import Console

        self.bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self.task = self.bar.add_task(label, total=None)
        self.in_notebook = in_notebook
        self.cell: Any = None
        self.drawn = -_NOTEBOOK_PAUSE

    def show(self, done: float, total: float | None) -> None:
        self.bar.update(self.task, completed=done, total=total)
        if not self.in_notebook:
            self.bar.start()
        elif time.monotonic() - self.drawn >= _NOTEBOOK_PAUSE:
            from IPython.display import DisplayHandle

            is_new, self.cell = self.cell is None, self.cell or DisplayHandle()
            (self.cell.display if is_new else self.cell.update)(self.bar.make_tasks_table(self.bar.tasks))
            self.drawn = time.monotonic()

    def close(self) -> None:
        if self.cell:
            self.cell.update({"text/plain": "", "text/html": ""}, raw=True)
        elif not self.in_notebook:
            self.bar.stop()

import io
import sys
import types

import pytest

import butfor as bf
from butfor.utils import progress
from butfor.utils.progress import Progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@bf.model
def noisy():
    x = bf.sample("x", bf.Normal(0, 1))
    bf.sample("y", bf.Normal(x, 0.001))


def written(monkeypatch, stream, patience, work):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE", patience)
    work()
    return stream.getvalue()


def test_long_sampling_shows_a_bar_on_a_terminal(monkeypatch):
    assert "Sampling" in written(monkeypatch, Terminal(), 0, lambda: noisy.mean("y", method="sample", samples=10**5))


def test_smc_shows_a_bar(monkeypatch, by_smc):
    assert "Sequential Monte Carlo" in written(
        monkeypatch, Terminal(), 0, lambda: noisy.given(y=1).mean("x", method="sample")
    )


@pytest.mark.parametrize(("stream", "patience"), [(Terminal, 1e9), (io.StringIO, 0)])
def test_short_work_and_redirected_output_show_nothing(monkeypatch, stream, patience):
    assert written(monkeypatch, stream(), patience, lambda: noisy.mean("y", method="sample", samples=10**5)) == ""


def test_one_bar_shows_at_a_time_and_an_error_frees_the_screen(monkeypatch):
    def work():
        with pytest.raises(KeyboardInterrupt), Progress("[outer]", 9) as outer, Progress("inner", 9) as inner:
            outer.advance()
            inner.advance()
            raise KeyboardInterrupt
        with Progress("later") as later:
            later.advance()

    text = written(monkeypatch, Terminal(), 0, work)
    assert ("[outer]" in text, "inner" in text, "later" in text) == (True, False, True)


def test_a_notebook_shows_a_bar_and_then_clears_it(monkeypatch):
    import IPython
    from IPython.display import DisplayHandle

    shown = []
    monkeypatch.setattr(IPython, "get_ipython", lambda: types.SimpleNamespace(kernel=None))
    for method in ("display", "update"):
        monkeypatch.setattr(DisplayHandle, method, lambda self, content, **options: shown.append(content))
    assert written(monkeypatch, io.StringIO(), 0, lambda: noisy.mean("y", method="sample", samples=10**5)) == ""
    assert "Sampling" in shown[0]._repr_mimebundle_(None, None)["text/html"]
    assert shown[-1]["text/html"] == ""

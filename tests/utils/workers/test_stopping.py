"""A real SIGINT ends work that would go on for hours, and the process then answers rightly."""

import signal
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")

MODEL = """
import os, signal, threading
import butfor as bf

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may have started the tests with it ignored
fuse = threading.Semaphore(0)

def double(x):
    if threading.current_thread() is not threading.main_thread() and fuse.acquire(blocking=False):
        os.kill(os.getpid(), signal.SIGINT)
    return 2 * x

@bf.model
def slow():
    bf.define("y", bf.external(double, bf.sample("x", bf.Normal(1, 1))))
"""


def run(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=170)


def test_ctrl_c_stops_sampling_and_rows_and_the_next_answers_are_right(tmp_path):
    script = """
        expected = slow.mean("y").value
        for ask in (lambda: slow.mean("y", samples=10**10), lambda: slow.units({"x": [None] * 5000}).draw(5000, "y")):
            fuse.release()
            try:
                ask()
            except KeyboardInterrupt:
                print("stopped", slow.mean("y").value == expected, round(expected, 2))
    """
    (tmp_path / "script.py").write_text(MODEL + textwrap.dedent(script))
    done = run(tmp_path / "script.py")
    assert (done.returncode, done.stdout, done.stderr) == (0, "stopped True 2.0\n" * 2, "")


def test_the_command_exits_with_130_and_no_traceback(tmp_path):
    (tmp_path / "slow.py").write_text(MODEL + "fuse.release()")
    done = run("-m", "butfor", "ask", tmp_path / "slow.py", "E[y]", "--samples", 10**10)
    assert (done.returncode, done.stdout, done.stderr.strip()) == (128 + signal.SIGINT, "", "")

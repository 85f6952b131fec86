"""The path that a GPU takes, on several CPU devices. XLA counts them once, so that needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest

from butfor.utils.backend import devices, jit


@pytest.mark.slow
def test_several_devices_give_the_answers_of_one():
    settings = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "JAX_PLATFORMS": "cpu"}
    script = Path(__file__).parent / "on_three_devices.py"
    done = subprocess.run([sys.executable, script], env=settings, capture_output=True, text=True, timeout=170)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


def gpu(gigabytes):
    return SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": gigabytes << 30})


def test_calls_are_sized_to_the_smallest_memory():
    assert 8 * devices.room((gpu(4), gpu(80))) == 256 << 20
    assert 8 * devices.room((gpu(80),)) == 2 << 30


def test_options_for_the_cpu_do_not_reach_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "jit", lambda function, compiler_options: compiler_options)
    assert jit.Compiled(abs, {"xla_cpu_prefer_vector_width": 512})._jit((gpu(4),)) is None


def test_an_option_that_xla_does_not_know_is_dropped_and_the_others_are_kept():
    known = ("xla_backend_optimization_level", 1)
    assert jit._accepted((("xla_no_such_option", True), known)) == dict([known])
    assert jit.Compiled(abs, {"xla_no_such_option": True})(-2.0) == 2

"""The libraries that butfor is timed beside. Each is installed, when first needed, in an environment of its own."""

import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class Peer(NamedTuple):
    requirements: tuple[str, ...]  # the library itself comes first
    pythons: tuple[str, ...] = ("3.13", "3.12", "3.11")  # in order of preference


NEWER = ("3.13", "3.12")
PEERS = {
    "actualcauses": Peer(("actualcauses==2.0.0",)),
    # pip takes the CPU build of this torch wherever its settings offer one.
    "ChiRho": Peer(("chirho==0.3.0", "torch==2.13.0", "torchdiffeq"), ("3.11", "3.12", "3.13")),
    "Diffrax": Peer(("diffrax==0.7.2",)),
    "DoWhy": Peer(("dowhy==0.14",)),
    "dynamax": Peer(("dynamax==1.0.3", "scipy"), NEWER),  # it imports SciPy without requiring it
    "memo": Peer(("memo-lang==1.3.3",), NEWER),
    "NetworkX": Peer(("networkx>=3.6",)),
    "NumPyro": Peer(("numpyro==0.22.0", "jax==0.12.2"), NEWER),
    "nutpie": Peer(("nutpie==0.16.11", "pymc==6.5.1", "numpy<2.5"), NEWER),
    "pathmc": Peer(("pathmc==0.4.0", "nutpie", "numpy<2.5"), NEWER),
    "pgmpy": Peer(("pgmpy==1.1.2",)),
    "pyAgrum": Peer(("pyagrum==3.3.1",)),
    "statsmodels": Peer(("statsmodels>=0.14.5",)),
    "stochtree": Peer(("stochtree==0.4.5", "pandas")),
    "y0": Peer(("y0==0.2.11",)),
}


class Unavailable(Exception):
    """A peer could not be installed or started."""


class Environments:
    def __init__(self, folder: Path, given: Mapping[str, str]) -> None:
        self._folder, self._given = folder, given
        self._found: dict[str, tuple[str, str] | Unavailable] = {}

    def find(self, name: str) -> tuple[str, str]:
        """The peer's interpreter, and the peer's version there."""
        if name not in self._found:
            try:
                python = self._given.get(name) or self._installed(name)
                library = PEERS[name].requirements[0].partition("=")[0].rstrip(">")
                asking = f"import importlib.metadata as known; print(known.version({library!r}))"
                self._found[name] = python, _output(python, "-c", asking)
            except Unavailable as reason:
                self._found[name] = reason
        if isinstance(found := self._found[name], Unavailable):
            raise found
        return found

    def _installed(self, name: str) -> str:
        peer, folder = PEERS[name], self._folder / name
        python, receipt, wanted = str(folder / "bin/python"), folder / "installed.txt", " ".join(peer.requirements)
        if not receipt.exists() or receipt.read_text() != wanted:
            print(f"Installing {wanted} in {folder}", file=sys.stderr)
            _output(_interpreter(peer), "-m", "venv", "--clear", str(folder))
            _output(python, "-m", "pip", "install", "--quiet", "numpy", *peer.requirements)
            receipt.write_text(wanted)
        return python


def _interpreter(peer: Peer) -> str:
    if "{}.{}".format(*sys.version_info) in peer.pythons:
        return sys.executable
    for version in peer.pythons:
        if python := shutil.which(f"python{version}"):
            return python
    raise Unavailable(f"it needs Python {' or '.join(peer.pythons)}")


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except subprocess.CalledProcessError as error:
        print(error.stderr, file=sys.stderr)
        raise Unavailable("it is not installed") from None
    except OSError as error:
        raise Unavailable(f"its Python did not start ({error.strerror})") from None

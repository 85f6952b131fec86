#!/usr/bin/env python3
"""Run butfor's example, tests or checks in an environment that this script makes, in .venv.

python run.py example     the main example
python run.py test ...    the tests; further arguments go to pytest
python run.py check       the linter on all code, and the type checker on the source
python run.py bench ...   the benchmarks; further arguments name rows, and --help lists the options
python run.py python ...  the environment's Python
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = str(ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
COMMANDS = {
    "example": [["examples/epidemic.py"]],
    "test": [["-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal"]],
    "check": [["-m", "ruff", "check", "."], ["-m", "ruff", "format", "--check", "."], ["-m", "mypy"]],
    "bench": [["-m", "benchmarks"]],
    "python": [[]],
}


def prepare(extras: str) -> None:
    """Install the project, unless this version of its requirements has been installed already."""
    version = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()[:16]
    if any((ENVIRONMENT / f"installed-{version}{installed}").exists() for installed in (extras, "[dev]")):
        return
    print(f"Installing butfor{extras} in {ENVIRONMENT}; this takes a minute or two, once.", file=sys.stderr)
    if not Path(PYTHON).exists():
        venv.create(ENVIRONMENT, with_pip=True)
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".{extras}"], cwd=ROOT):
        sys.exit("The installation failed; pip's message is above.")
    (ENVIRONMENT / f"installed-{version}{extras}").touch()


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("butfor needs Python 3.11 or newer.")
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    prepare("" if sys.argv[1] == "example" else "[dev]")
    return max(subprocess.call([PYTHON, *command, *sys.argv[2:]], cwd=ROOT) for command in COMMANDS[sys.argv[1]])


if __name__ == "__main__":
    sys.exit(main())

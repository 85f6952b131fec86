"""Tells a dependency that cannot be imported from a mistake of the user's.

Heavy imports wait until they are needed, so a broken package comes to light in the middle of the user's code.
"""

from __future__ import annotations

import dis
import re
from collections.abc import Iterator

from butfor.utils.errors import ButforError


class InstallationError(ButforError, ImportError):
    """A package that butfor needs cannot be imported."""


def broken_installation(error: BaseException) -> InstallationError | None:
    """The refusal for an exception that came of importing butfor's own needs, and None for any other."""
    packages = [] if isinstance(error, ButforError) else [name.partition(".")[0] for name in _needed(error)]
    if not packages:
        return None
    package = next((name for name in reversed(packages) if name != "butfor"), "butfor")  # the innermost
    return InstallationError(
        f"The installation is broken: the package {package} cannot be imported ({type(error).__name__}: {error}).",
        f"Run `pip install --upgrade {package}`, or install butfor in a new environment. `pip check` lists clashes.",
    )


def _needed(error: BaseException) -> Iterator[str]:
    """The imports that the error cut short: any that butfor made, and anyone's of a package that butfor requires."""
    step = error.__traceback__
    while step:
        code, module = step.tb_frame.f_code, step.tb_frame.f_globals.get("__name__") or ""
        if module.partition(".")[0] == "butfor":
            if dis.opname[code.co_code[step.tb_lasti]] in ("IMPORT_NAME", "IMPORT_FROM"):
                done = [one for one in dis.get_instructions(code) if one.offset <= step.tb_lasti]
                yield next(one.argval for one in reversed(done) if one.opname == "IMPORT_NAME")
        elif code.co_name == "<module>" and module != "__main__" and _is_required(module):
            yield module
        step = step.tb_next
    if isinstance(error, ModuleNotFoundError) and error.name and _is_required(error.name):
        yield error.name


def _is_required(module: str) -> bool:
    from importlib import metadata

    lines = [line for found in metadata.distributions(name="butfor") for line in found.requires or ()]
    return module in {re.split(r"[^\w-]", line)[0].replace("-", "_") for line in lines if "extra ==" not in line}

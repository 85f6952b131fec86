"""Actual causes, by Halpern's modified definition.

`candidates` says what may be changed or held, `switchboard` turns that into one program, `cases` lists what the
evidence leaves open, and `search` tries settings of the switches in all those cases at once.
"""

from butfor.causes.answer import ActualCauses, Cause
from butfor.causes.question import actual_causes

__all__ = ["ActualCauses", "Cause", "actual_causes"]

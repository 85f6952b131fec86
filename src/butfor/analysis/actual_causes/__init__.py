"""Actual causes, by the modified Halpern-Pearl definition (Halpern, 2015).

`candidates` says what may be changed or held, `switchboard` turns that into one program, `cases` lists what the
evidence leaves open, and `search` tries settings of the switches in all those cases at once.
"""

from butfor.analysis.actual_causes.cause_question import actual_causes
from butfor.analysis.actual_causes.causes import ActualCauses, Cause

__all__ = ["ActualCauses", "Cause", "actual_causes"]

"""The independent random streams of a question's seed."""

from enum import IntEnum, unique


@unique
class Stream(IntEnum):
    """It follows the seed in a generator's key. To renumber one changes the answers that a seed gives."""

    PRIORITIES = 1
    RESAMPLING = 2
    SMC = 3
    SCRAMBLES = 4
    FEASIBILITY = 11
    ROW_MEANS = 12
    ROW_INTERVALS = 13
    PARAMETER_ORDER = 14
    ROW_DRAWS = 15
    ADAPTATION = 16
    BASELINE = 21

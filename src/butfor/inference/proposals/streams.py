"""The independent random streams of a question's seed."""

from enum import IntEnum, unique


@unique
class Stream(IntEnum):
    """It follows the seed in a generator's key. To renumber one changes the answers that a seed gives."""

    RESAMPLING = 2
    SMC = 3
    SAMPLES = 4
    FEASIBILITY = 11
    INTERVALS = 13
    PARAMETER_ORDER = 14
    CANDIDATES = 15
    ADAPTATION = 16
    TAILS = 17
    BASELINE = 21

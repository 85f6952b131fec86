"""How large a network may be. The largest classic networks take 5 MB and hold half a million probabilities."""

MAX_FILE_BYTES = 512 * 2**20
MAX_PROBABILITIES = 50_000_000
MAX_PARENTS = 63  # A NumPy array has at most 64 axes.
MAX_XML_DEPTH = 100

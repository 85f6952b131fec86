"""How large a network may be. The largest classic networks take 5 MB, and hold half a million probabilities."""

MAX_FILE_BYTES = 256 * 2**20  # Fifty times the largest. A file is held whole in memory.
MAX_PROBABILITIES = 50_000_000  # 400 MB as floats
MAX_PARENTS = 40  # With two states each, 25 already pass the limit on probabilities.
MAX_XML_DEPTH = 100  # The formats need only a few levels.
MAX_XML_DECLARATIONS = 100  # of attributes; the parser goes through them for each element
MAX_LINES = 5_000_000  # To quote one in an error, the file is split into them all.
MAX_PARTS = 1_000_000  # rows, words and signs outside lists, or tags and attributes: each costs a Python object
MAX_NAME_CHARACTERS = 20_000_000  # in all lists of states, parents and labels together

"""How large a table may be. A million rows of 100 columns fit."""

from butfor.utils.errors import ButforError

MAX_FILE_BYTES = 2 * 2**30  # after decompression; a file is held whole in memory
MAX_CELLS = 120_000_000  # about 1 GB as floats
MAX_COLUMNS = 20_000  # each is read and checked by itself, however few rows it has


def require_fit(name: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        limit = f"{MAX_COLUMNS:,} columns" if columns > MAX_COLUMNS else f"{MAX_CELLS:,} cells"
        raise ButforError(f"{name!r} holds more than the limit of {limit}.", "Save only the rows and columns you need.")

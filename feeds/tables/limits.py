"""Input size limits. Each is checked before the memory is allocated."""

from ...errors import DataError

MAX_BYTES = 2 * 10**9
MAX_PRICES = 10**8
MAX_COLUMNS = 100_000
MAX_SHEET_CELLS = 2 * 10**7
# Real prices compress by at most 10:1, and a mostly empty table by 50:1.
MAX_COMPRESSION_RATIO = 100
SMALL_BYTES, SMALL_CELLS = 5 * 10**7, 10**7

_SIZE_HINT = "Use fewer assets or a shorter period."


def check_bytes(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise DataError(
            f"More than {MAX_BYTES / 1e9:g} GB of prices cannot be loaded at once. {_SIZE_HINT}"
        )


def check_decompressed_size(byte_count: int, compressed_size: int) -> None:
    check_bytes(byte_count)
    if byte_count > max(SMALL_BYTES, MAX_COMPRESSION_RATIO * compressed_size):
        raise DataError(
            f"it decompresses to over {MAX_COMPRESSION_RATIO} times its size, which is the limit: "
            "real prices do not. If it does hold prices, decompress it first."
        )


def check_columns(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise DataError(
            f"a row has {column_count:,} cells, and the limit is {MAX_COLUMNS:,}. Look for missing "
            "line ends, or use fewer assets."
        )


def check_table(row_count: int, column_count: int, cell_limit: int) -> None:
    """Reject a table of more than `cell_limit` cells, unless it is within `SMALL_CELLS`.

    Short rows or run-length encoding let a small file expand to a very large table.
    """
    if row_count * column_count > max(SMALL_CELLS, cell_limit):
        raise DataError(
            f"{row_count:,} rows by {column_count:,} columns is over the limit for a file of its "
            "size. Remove isolated cells and empty columns."
        )


def check_sheet(cell_count: int) -> None:
    if cell_count > MAX_SHEET_CELLS:
        raise DataError(
            f"a workbook's limit is {MAX_SHEET_CELLS:,} cells. Remove isolated cells far to the "
            "right, or save it as CSV."
        )


def check_prices(asset_count: int, bar_count: int) -> None:
    if asset_count * bar_count > MAX_PRICES:
        raise DataError(
            f"{asset_count:,} assets by {bar_count:,} bars is over the limit of {MAX_PRICES:,} "
            "prices. " + _SIZE_HINT
        )


def make_out_of_memory_error(source: str) -> DataError:
    return DataError(f"{source}: too large for the available memory. {_SIZE_HINT}")

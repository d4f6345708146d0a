"""The command line: argument parsing and printing only."""

import gc
import sys
import warnings

from ..errors import BtfolioError
from .commands import program
from .printing import print_lines
from .terminal import install_interrupt_watchdog


def main() -> None:
    # Backtrader's source has invalid escapes, which Python reports on first import.
    warnings.filterwarnings("ignore", category=SyntaxWarning)
    # Imports and orders allocate many long-lived objects, so raise the GC thresholds.
    gc.set_threshold(1_000_000, 20, 20)
    install_interrupt_watchdog()
    try:
        program()
    except BtfolioError as error:
        print_lines(f"Error: {error}", err=True)
        sys.exit(1)
    except MemoryError:
        print_lines(
            "Error: The job does not fit in memory. Use fewer assets, bars or workers.", err=True
        )
        sys.exit(1)
    finally:
        gc.freeze()  # avoids a GC traversal of all of numba's objects at exit

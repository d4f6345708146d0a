"""Progress bars and notices on standard error, and forced exit after Ctrl-C."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic, sleep
from typing import Any

import click
lazy from numba.core import event
lazy from rich.console import Console
lazy from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from .. import progress

PROGRESS_DELAY_SECONDS = 0.7
INDETERMINATE_DELAY_SECONDS = 1.5
GRACE_PERIOD_SECONDS = 0.6
SIGINT_EXIT_CODE = 128 + signal.SIGINT
SHOW_CURSOR = "\x1b[?25h"


@contextmanager
def show_progress() -> Iterator[None]:
    """Show progress bars for long tasks, and print a notice when numba first compiles."""

    class CompileListener(event.Listener):
        has_printed = False

        def on_start(self, _: Any) -> None:
            if not self.has_printed:
                self.has_printed = True
                click.echo("Compiling for this machine; later runs will skip this.", err=True)

        def on_end(self, _: Any) -> None:
            pass

    with ExitStack() as stack:
        stack.enter_context(event.install_listener("numba:compile", CompileListener()))
        stack.enter_context(progress.use_display(_ProgressBars(stack).track_task))
        yield


def install_interrupt_watchdog() -> None:
    """Start a thread that exits the process `GRACE_PERIOD_SECONDS` after SIGINT.

    The main thread cannot handle signals during a long call into compiled code. Files are written
    atomically, so an immediate exit corrupts none.
    """
    listener, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)

    def exit_after_signal(wakeup_reference: socket.socket) -> None:
        while signal.SIGINT not in listener.recv(64):
            pass
        sleep(GRACE_PERIOD_SECONDS)
        os.write(2, f"{SHOW_CURSOR * sys.stderr.isatty()}\nAborted!\n".encode())
        os._exit(SIGINT_EXIT_CODE)

    threading.Thread(target=exit_after_signal, args=(wakeup,), daemon=True).start()


class _ProgressBars:
    """Progress bars that appear after `PROGRESS_DELAY_SECONDS`, so short runs never import rich.

    Work that reports no steps, such as reading a large file, gets an indeterminate bar.
    """

    def __init__(self, stack: ExitStack) -> None:
        self._display: Any = None
        self._lock, self._is_closed = threading.Lock(), False
        self._timer = threading.Timer(INDETERMINATE_DELAY_SECONDS, self._open_display_in_background)
        if sys.stderr.isatty():
            self._timer.start()
        stack.callback(self._close_display)

    @contextmanager
    def track_task(self, label: str, total: int) -> Iterator[progress.AdvanceCallback]:
        start_time, completed_steps, bar = monotonic(), 0, None

        def advance(steps: int) -> None:
            nonlocal completed_steps, bar
            completed_steps += steps
            if (
                bar is None
                and monotonic() - start_time > PROGRESS_DELAY_SECONDS
                and sys.stderr.isatty()
            ):
                bar = self._open_display().add_task(label, total=total)
            if bar is not None:
                self._display.update(bar, completed=completed_steps)

        try:
            yield advance
        finally:
            if bar is not None:
                self._display.remove_task(bar)

    def _open_display_in_background(self) -> None:
        """Open the display from the timer thread, with a shorter GIL switch interval.

        Importing rich releases the GIL hundreds of times, which takes seconds at the default
        interval.
        """
        original_interval = sys.getswitchinterval()
        sys.setswitchinterval(original_interval / 100)
        try:
            self._open_display()
        finally:
            sys.setswitchinterval(original_interval)

    def _open_display(self) -> Any:
        with self._lock:
            if self._display is None and not self._is_closed:
                self._display = Progress(
                    TextColumn("{task.description}", markup=False),
                    BarColumn(),
                    TaskProgressColumn(),
                    TimeRemainingColumn(),
                    console=Console(stderr=True),
                    transient=True,
                    redirect_stdout=False,
                )
                self._display.add_task("Working", total=None)
                self._display.start()
            return self._display

    def _close_display(self) -> None:
        self._timer.cancel()
        with self._lock:
            self._is_closed = True
            if self._display is not None:
                self._display.stop()

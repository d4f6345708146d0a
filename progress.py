"""Progress reporting. Library code reports tasks, and the command line installs a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

AdvanceCallback = Callable[[int], None]
Display = Callable[[str, int], AbstractContextManager[AdvanceCallback]]

_display: ContextVar[Display | None] = ContextVar("progress_display", default=None)


def track_task(label: str, step_count: int) -> AbstractContextManager[AdvanceCallback]:
    """Return a context for a task of `step_count` steps. Its callback takes a step increment."""
    display = _display.get()
    return display(label, step_count) if display else nullcontext(lambda steps: None)


@contextmanager
def use_display(display: Display | None) -> Iterator[None]:
    """Send this thread's tasks to `display` within the block. None disables the display."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)

"""Progress bars. Long loops call `steps`; a bar appears only inside `shown`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

Item = TypeVar("Item")
COMPILING = "Compiling for this machine, which happens once"
_display: ContextVar[Progress | None] = ContextVar("display", default=None)
_displays: list[Progress] = []  # for all threads, whose loops have no bars of their own


@contextmanager
def shown() -> Iterator[None]:
    """Draw bars on standard error, if it is a terminal, and clear them afterwards."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as display:
        token = _display.set(display)
        _displays.append(display)
        try:
            yield
        finally:
            _displays.remove(display)
            _display.reset(token)


@contextmanager
def waiting(description: str) -> Iterator[None]:
    """A bar for work of unknown length."""
    if (display := next(reversed(_displays), None)) is None:
        yield
        return
    task = display.add_task(description, total=None)
    try:
        yield
    finally:
        display.remove_task(task)


def steps(items: Iterable[Item], description: str | None, total: int | None) -> Iterator[Item]:
    """Yield the items, advancing a bar for each. Without a description there is no bar."""
    display = _display.get()
    if display is None or description is None:
        yield from items
        return
    task = display.add_task(description, total=total)
    try:
        yield from display.track(items, total=total, task_id=task)
    finally:
        display.remove_task(task)

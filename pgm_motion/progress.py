"""Progress bars. Long loops call `steps`; a bar appears only inside `shown`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

Item = TypeVar("Item")
_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Draw bars on standard error, if it is a terminal, and clear them afterwards."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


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

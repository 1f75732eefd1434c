"""Messages and progress bars. Both go to standard error, which leaves standard output to results."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

T = TypeVar("T")

# Markup is off so that a title such as "[bold]" stays text.
messages = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    messages.print(message, soft_wrap=True)


def track(steps: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Iterate under a progress bar, which only a terminal shows."""
    with Progress(console=messages, transient=True, disable=not messages.is_terminal) as progress:
        yield from progress.track(steps, total=total, description=description)

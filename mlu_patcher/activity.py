"""What a long job is doing now. The job announces its steps, and the command line shows them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_listeners: list[Callable[[str], None]] = []


def announce(step: str) -> None:
    """The step lasts until the next one is announced."""
    for listener in _listeners:
        listener(step)


@contextmanager
def reported_to(listener: Callable[[str], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)

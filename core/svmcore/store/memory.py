"""Where a loaded model's large arrays lie. Never in the stored file itself, which could change under them."""

import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

Value = TypeVar("Value")


class Room(Protocol):
    def write(self, offset: int, piece: memoryview) -> None: ...

    def finished(self) -> mmap.mmap:
        """Called only once all that was written has been verified."""


class Memory:
    """The process's own. A server's workers have one that they share."""

    @contextmanager
    def room(self, key: str, size: int) -> Iterator[Room]:
        """For `size` bytes. Rooms with one `key` are finished with the same content."""
        yield _OwnRoom(size)

    def keep(self, key: str, build: Callable[[], Value], given: Any) -> Value:
        """What `build` makes, which is alike for one `key`. It may refer to the caller's `given`."""
        return build()


OWN_MEMORY = Memory()


class _OwnRoom:
    def __init__(self, size: int) -> None:
        self._pages = mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY)

    def write(self, offset: int, piece: memoryview) -> None:
        self._pages[offset : offset + len(piece)] = piece

    def finished(self) -> mmap.mmap:
        return self._pages

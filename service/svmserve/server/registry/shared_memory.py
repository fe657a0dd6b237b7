"""A `Memory` in which the first worker to load a large model leaves it for the others."""

import io
import logging
import mmap
import pickle
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from svmcore import __version__
from svmcore.base.pages import drained
from svmcore.store.memory import Memory, Room, Value
from svmserve.server.registry.shared_files import SharedFile

log = logging.getLogger(__name__)

_ALIGNMENT, _WORD = 64, 8
_GIVEN = "given"


class SharedMemory(Memory):
    def __init__(self, supervisor: int) -> None:
        self._supervisor = supervisor

    @contextmanager
    def room(self, key: str, size: int) -> Iterator[Room]:
        if (file := self._open(key)) is None:
            with super().room(key, size) as own:
                yield own
        else:
            with closing(file):
                yield _SharedRoom(file, max(size, 1))

    def keep(self, key: str, build: Callable[[], Value], given: Any) -> Value:
        """The file holds the value's arrays, then a pickle of the rest, which only a worker can have made."""
        if (file := self._open(key)) is None:
            return build()
        with closing(file):
            pages = file.sealed(0 if file.is_sealed else _Writer(file, given).write(build()))
        value: Value = _Reader(pages, given).load()
        return value

    def _open(self, key: str) -> SharedFile | None:
        try:
            return SharedFile(self._supervisor, f"svmserve-{__version__}-{key}")
        except OSError as error:
            log.warning("this worker keeps its own copy of a model, since it cannot share one: %s", error)
            return None


@dataclass(frozen=True, slots=True)
class _SharedRoom:
    file: SharedFile
    size: int

    def write(self, offset: int, piece: memoryview) -> None:
        self.file.write(offset, piece)

    def finished(self) -> mmap.mmap:
        return self.file.sealed(self.size)


class _Writer(pickle.Pickler):
    def __init__(self, file: SharedFile, given: Any) -> None:
        self._file, self._given, self._rest, self._end = file, given, io.BytesIO(), 0
        self._written: dict[int, tuple[Any, Any]] = {}
        """By id: each array, kept so that its id stays its own, and its place."""
        super().__init__(self._rest)

    def write(self, value: Any) -> int:
        """Returns the file's size. `value` is of no use afterwards."""
        self.dump(value)
        self._append(memoryview(self._rest.getvalue() + self._end.to_bytes(_WORD)))
        return self._end

    def persistent_id(self, value: Any) -> Any:
        if value is self._given:
            return _GIVEN
        if type(value) is not np.ndarray or value.dtype.hasobject or not value.flags.c_contiguous:
            return None
        if id(value) not in self._written:
            self._end += -self._end % _ALIGNMENT
            self._written[id(value)] = value, (value.shape, value.dtype.str, self._end)
            for piece in drained(value):
                self._append(piece.data)
        return self._written[id(value)][1]

    def _append(self, piece: memoryview) -> None:
        self._file.write(self._end, piece)
        self._end += len(piece)


class _Reader(pickle.Unpickler):
    def __init__(self, pages: mmap.mmap, given: Any) -> None:
        self._pages, self._given = pages, given
        super().__init__(io.BytesIO(pages[int.from_bytes(pages[-_WORD:]) : -_WORD]))

    def persistent_load(self, place: Any) -> Any:
        return self._given if place == _GIVEN else np.ndarray(place[0], place[1], self._pages, place[2])

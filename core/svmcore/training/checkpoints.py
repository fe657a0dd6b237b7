"""Keeping work in a folder, so that training resumes after a kill.

Each fit, and each search, has a file that is named by a digest of all that it depends on. So other rows or
options never find it. A thread writes what has changed now and then, and a short run writes nothing.
"""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from svmcore import __version__
from svmcore.errors import InputError, InvalidFieldError
from svmcore.training.digests import digest

SAVE_SECONDS = 30.0
_PAUSE_PER_WRITE = 100.0  # A slow disk gets longer pauses, so that writing takes a hundredth of the time.

Value = TypeVar("Value")


class Checkpoint:
    """One file's entries. Threads may share it."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.path, self._warn, self._changed = path, warn, False
        self._entries: dict[str, bytes] = {}
        try:
            if path.is_file():
                self._entries = self._read()
        except Exception:  # The readers of zip and npy raise all kinds.
            self._ignore()

    def get(self, name: str, decode: Callable[[bytes], Value]) -> Value | None:
        """`decode` raises ValueError for what it cannot use."""
        try:
            return None if (entry := self._entries.get(name)) is None else decode(entry)
        except ValueError:
            self._ignore()
            return None

    def put(self, name: str, entry: bytes) -> None:
        self._entries[name] = entry
        self._changed = True

    def save(self) -> None:
        if not self._changed:
            return
        self._changed = False
        entries = self._entries.copy()
        handle, partial = tempfile.mkstemp(".partial", f"{self.path.name}.", self.path.parent)
        try:
            with os.fdopen(handle, "wb") as stream:
                np.savez(
                    stream,
                    key=self.path.name,
                    names=list(entries),
                    edges=np.cumsum([0, *map(len, entries.values())]),
                    data=np.frombuffer(b"".join(entries.values()), np.uint8),
                )
                stream.flush()
                os.fsync(handle)
            Path(partial).replace(self.path)
        except OSError:
            self._changed = True
            Path(partial).unlink(missing_ok=True)
            raise

    def remove(self) -> None:
        """With what a kill in the middle of writing left."""
        for path in (self.path, *self.path.parent.glob(f"{self.path.name}.*.partial")):
            path.unlink(missing_ok=True)

    def _read(self) -> dict[str, bytes]:
        with self.path.open("rb") as stream, np.load(stream, allow_pickle=False) as saved:  # Zip checks CRCs.
            if saved["key"].item() != self.path.name:
                raise ValueError
            data, spans = saved["data"].tobytes(), pairwise(saved["edges"].tolist())
            return {
                name: data[start:end]
                for name, (start, end) in zip(saved["names"].tolist(), spans, strict=True)
            }

    def _ignore(self) -> None:
        self._entries = {}
        self._warn(f"the checkpoint {self.path} is damaged or unreadable, so its work is done again")


class Checkpoints:
    """Those of one run of training."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._folder, self._warn, self._failing = folder, warn, False
        self._opened: dict[str, Checkpoint] = {}

    def open(self, *depends_on: object) -> Checkpoint:
        if (key := digest(__version__, *depends_on)) not in self._opened:
            self._opened[key] = Checkpoint(self._folder / f"svmserve-{key}.checkpoint", self._warn)
        return self._opened[key]

    def save(self) -> None:
        """A full disk must not end the fit that it was to protect."""
        try:
            for one in list(self._opened.values()):
                one.save()
        except OSError as error:
            if not self._failing:
                self._warn(
                    f"cannot write a checkpoint in {self._folder} ({error.strerror}); training goes on"
                )
            self._failing = True

    def save_until(self, stop: threading.Event) -> None:
        pause = SAVE_SECONDS
        while not stop.wait(pause):
            began = time.monotonic()
            self.save()
            pause = max(SAVE_SECONDS, _PAUSE_PER_WRITE * (time.monotonic() - began))

    def remove(self) -> None:
        for one in self._opened.values():
            with suppress(OSError):
                one.remove()


@contextmanager
def open_checkpoints(name: str | None, warn: Callable[[str], None]) -> Iterator[Checkpoints | None]:
    """They are removed if the block succeeds, and brought up to date if it is interrupted."""
    if name is None:
        yield None
        return
    folder = Path(name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        problem = f"cannot write in {folder} ({error.strerror})"
        raise InvalidFieldError("checkpoint", problem, "give a folder that you may write to") from None
    checkpoints, stop = Checkpoints(folder, warn), threading.Event()
    writer = threading.Thread(
        target=checkpoints.save_until, args=(stop,), name="svmcore-checkpoints", daemon=True
    )
    writer.start()
    try:
        try:
            yield checkpoints
        finally:
            stop.set()
            writer.join()
    except InputError:  # It would only happen again.
        raise
    except BaseException:
        checkpoints.save()
        raise
    checkpoints.remove()

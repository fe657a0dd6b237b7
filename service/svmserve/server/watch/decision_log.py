"""Every answer as a line of JSON. Each worker appends to a file of its own, and none is ever renamed."""

import json
import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np

from svmcore.base.arrays import Array
from svmcore.errors import InvalidFieldError
from svmcore.feedback.log_format import FILE_PREFIX, FILE_SUFFIX, logged_answers
from svmserve.server.logs import time_text
from svmserve.server.watch.observations import Observation, give_way

log = logging.getLogger(__name__)

_SLICE_CELLS = 400  # About a millisecond's worth.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class DecisionLog:
    """Used by one thread at a time."""

    def __init__(self, folder: Path, file_bytes: int, file_count: int) -> None:
        """`file_count` is for the whole folder, with the files that are being written."""
        self._folder, self._file_bytes, self._file_count = folder, file_bytes, file_count
        self._file: FileIO | None = None
        self._size, self._failing = 0, False
        try:
            folder.mkdir(parents=True, exist_ok=True)
            problem = None if os.access(folder, os.W_OK | os.X_OK) else "Permission denied"
        except OSError as error:
            problem = error.strerror
        if problem:
            cure = "name a folder that you can write to"
            raise InvalidFieldError("--decision-log", f"cannot write in {folder} ({problem})", cure)

    def write(self, observations: list[Observation]) -> int:
        """Of one version. Returns the number of rows written; a fault of the disk loses the rest."""
        written = 0
        try:
            if self._file and not Path(self._file.name).exists():  # Moved or deleted, by anyone.
                self.close()
            for lines in _slices(observations):
                self._append("".join(lines).encode())
                written += len(lines)
                give_way()
        except OSError as error:
            if not self._failing:
                facts = {"folder": self._folder, "problem": error.strerror}
                log.error("the decision log cannot be written; answers go on without it", extra=facts)
            self._failing = True
            if not self._size:  # Otherwise the file stays, lest a full disk be filled with new ones.
                self.close()
        else:
            if self._failing:
                log.info("the decision log is being written again")
            self._failing = False
        return written

    def close(self) -> None:
        if file := self._file:
            self._file = None
            with suppress(OSError), file:
                if not self._size:
                    Path(file.name).unlink()

    def _append(self, content: bytes) -> None:
        if self._size + len(content) > self._file_bytes:
            self.close()
        file, rest = self._file or self._open(), memoryview(content)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(self._size)  # Leave no half line.
            raise
        self._size += len(content)
        if self._size == len(content):
            self._prune()

    def _open(self) -> FileIO:
        self._folder.mkdir(parents=True, exist_ok=True)
        # Replicas may share the folder, and containers share process ids.
        stamp = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.getpid()}-{secrets.token_hex(3)}"
        self._file, self._size = FileIO(self._folder / f"{FILE_PREFIX}{stamp}{FILE_SUFFIX}", "a"), 0
        return self._file

    def _prune(self) -> None:
        files = []
        for path in self._folder.glob(f"{FILE_PREFIX}????????T??????Z-*{FILE_SUFFIX}"):
            with suppress(OSError):  # Another worker may be pruning too.
                files.append((path.stat().st_mtime_ns, path))
        for _, path in sorted(files, reverse=True)[self._file_count :]:
            with suppress(OSError):
                path.unlink()


def _slices(observations: list[Observation]) -> Iterator[list[str]]:
    """Small requests are converted together, since NumPy costs as much for one row as for dozens."""
    first = observations[0]
    columns = first.prediction.columns()
    step = max(1, _SLICE_CELLS // (4 + sum(one.size for one in columns.values()) // first.row_count))
    heads: list[dict[str, Any]] = []
    pieces: dict[str, list[Array]] = {name: [] for name in columns}

    def lines() -> list[str]:
        answers = logged_answers({name: np.concatenate(parts) for name, parts in pieces.items()})
        return [_encode(head | answer) + "\n" for head, answer in zip(heads, answers, strict=True)]

    for one in observations:
        head = {"time": time_text(one.time), "request_id": one.request_id, "row": 0}
        head |= {"model": one.stored.name, "version": one.stored.version}
        head |= {"certified": one.prediction.certified, "overridden": one.override is not None}
        for start in range(0, one.row_count, step):
            end = min(start + step, one.row_count)
            heads += [head | {"row": row} for row in range(start, end)]
            for name, parts in pieces.items():
                parts.append(getattr(one.prediction, name)[start:end])
            if len(heads) >= step:
                yield lines()
                heads, pieces = [], {name: [] for name in columns}
    if heads:
        yield lines()

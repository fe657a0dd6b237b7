"""Where a decision log lies: its segments, and beside them the files that commands keep."""

import os
from collections.abc import Iterator
from pathlib import Path

from svmcore.data.source import text_blocks
from svmcore.errors import DataFileError
from svmcore.feedback.log_format import FILE_PREFIX, FILE_SUFFIX
from svmcore.store.folder import Location


class LogFolder:
    def __init__(self, location: Location) -> None:
        self._path = Path(location)

    def __str__(self) -> str:
        return os.fspath(self._path)

    def lines(self) -> Iterator[str]:
        """Of every segment. A worker that was killed, or that is still writing, may have left half a line."""
        folder = self._path
        files = [folder] if folder.is_file() else sorted(folder.rglob(f"{FILE_PREFIX}*{FILE_SUFFIX}*"))
        if not files:
            cure = "name the folder that was given to serve --decision-log"
            raise DataFileError(
                str(folder), None, f"there is no {FILE_PREFIX}*{FILE_SUFFIX} file there", cure
            )
        for path in filter(Path.exists, files):  # A running server may have pruned it by now.
            yield from (line for _, text in text_blocks(path) for line in text.split("\n") if line)

    def names(self, part: str) -> list[str]:
        """The files in the subfolder `part`, in order. Pruning never touches them."""
        return sorted(path.name for path in (self._path / part).glob("[!.]*"))

    def read(self, part: str, name: str) -> bytes:
        return (self._path / part / name).read_bytes()

    def write(self, part: str, name: str, content: bytes) -> None:
        """Whole or not at all."""
        (folder := self._path / part).mkdir(parents=True, exist_ok=True)
        (partial := folder / f".{name}").write_bytes(content)
        partial.replace(folder / name)

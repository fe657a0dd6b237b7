"""Where a decision log lies: its segments, and beside them the files that commands keep."""

import errno
import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from xopen import xopen

from svmcore.base.urls import is_url, shown
from svmcore.errors import DataFileError, FetchError, InvalidFieldError, SvmError, may_pass
from svmcore.feedback.log_format import FILE_PREFIX, FILE_SUFFIX, SHADOW_PREFIX
from svmcore.store.folder import FileInfo, Location
from svmcore.store.opening import open_folder

_MAX_FILE_BYTES, _MAX_LINE_BYTES = 2**31, 2**28
_FETCHED_FILES, _FETCHED_BYTES = 16, 64 * 2**20  # At a time.


class LogFolder:
    """A folder or s3://BUCKET/PREFIX. For `lines`, it may also be one file.

    A fault is a `FetchError` if it may pass, and else a `DataFileError`.
    """

    def __init__(self, location: Location) -> None:
        self._location = location
        try:
            self.folder = open_folder(location)
        except InvalidFieldError as error:
            raise InvalidFieldError("--decision-log", error.problem, error.cure) from None

    def __str__(self) -> str:
        return shown(self._location)

    def lines(self, *, shadows: bool = False) -> Iterator[str]:
        """Of the answers served, or else of the shadows' answers, of which there may be none.

        A worker that was killed, or that is still writing, may have left half a line.
        """
        if not is_url(self._location) and (path := Path(self._location)).is_file():
            if path.name.startswith(SHADOW_PREFIX) == shadows:
                with _typed_errors(str(self), "read"):
                    yield from _lines(path)
            return
        with _typed_errors(str(self), "read"):
            files = [one for one in self.folder.files(deep=True) if _is_segment(one.name, shadows)]
        if not files and not shadows:
            cure = "name the folder that was given to serve --decision-log"
            raise DataFileError(str(self), None, f"there is no {FILE_PREFIX}*{FILE_SUFFIX} file there", cure)
        for name, source in self._sources(sorted(files)):
            # A running server may have pruned it by now.
            with _typed_errors(self.folder.locate(name), "read"), suppress(FileNotFoundError):
                yield from _lines(source)

    def names(self, part: str) -> list[str]:
        """The files in the subfolder `part`, in order. Pruning never touches them."""
        with _typed_errors(str(folder := self.folder / part), "read"):
            try:
                return sorted(one.name for one in folder.files() if not one.name.startswith("."))
            except NotADirectoryError:  # A log may be a single file.
                return []

    def read(self, part: str, name: str, limit: int = _MAX_FILE_BYTES) -> bytes:
        with _typed_errors((folder := self.folder / part).locate(name), "read"):
            return folder.read(name, limit)

    def write(self, part: str, name: str, content: bytes) -> None:
        """Whole or not at all. It may hold inputs, so only the owner and the group can read it."""
        with _typed_errors((folder := self.folder / part).locate(name), "written"):
            folder.write(name, content)

    def _sources(self, files: Sequence[FileInfo]) -> Iterator[tuple[str, Path | IO[bytes]]]:
        """A bucket's segments are many and small, so several are fetched at once."""
        if not is_url(self._location):
            yield from ((one.name, Path(self._location, one.name)) for one in files)
            return
        with ThreadPoolExecutor(_FETCHED_FILES) as pool:
            names, size = [], 0
            for one in files:
                names.append(one.name)
                if (size := size + one.size) >= _FETCHED_BYTES or len(names) >= 256 or one is files[-1]:
                    yield from zip(names, pool.map(self._fetch, names), strict=True)
                    names, size = [], 0

    def _fetch(self, name: str) -> IO[bytes]:
        with _typed_errors(self.folder.locate(name), "read"), suppress(FileNotFoundError):
            return io.BytesIO(self.folder.read(name, _MAX_FILE_BYTES))
        return io.BytesIO()


def _is_segment(path: str, shadows: bool) -> bool:
    """Also one that was compressed, or gathered into a subfolder."""
    name = path.rpartition("/")[2]
    return name.startswith(SHADOW_PREFIX if shadows else FILE_PREFIX) and FILE_SUFFIX in name


def _lines(source: Path | IO[bytes]) -> Iterator[str]:
    with xopen(source, "rb", threads=0) as file:
        while line := file.readline(_MAX_LINE_BYTES):
            if len(line) == _MAX_LINE_BYTES:
                raise OSError(errno.EFBIG, f"A line has more than {_MAX_LINE_BYTES:,} bytes")
            # Bytes that are not text must not pass for other text: no JSON holds a bare NUL.
            try:
                text = line.decode().removeprefix("\N{BYTE ORDER MARK}").rstrip("\r\n")
            except UnicodeError:
                text = line.decode(errors="replace").replace("\N{REPLACEMENT CHARACTER}", "\0")
            if text:
                yield text
            if not line.endswith(b"\n"):  # The rest of it may arrive now, and is no line of its own.
                return


@contextmanager
def _typed_errors(place: str, action: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, SvmError):
        raise
    except Exception as error:  # Each decompressor has errors of its own, with no common base.
        if not (isinstance(error, OSError) and error.strerror):
            cure = "it is cut short, damaged or misnamed, so copy or compress it again"
            raise DataFileError(place, None, f"it cannot be decompressed ({error})", cure) from None
        if may_pass(error):
            raise FetchError(f"{place} cannot be {action} now: {error.strerror}; try again") from None
        cure = "check --decision-log, and your rights there"
        raise DataFileError(place, None, f"it cannot be {action} ({error.strerror})", cure) from None

"""Every file-system call of the store. The operations are few, so that object storage can offer them too."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Folder:
    """A folder that need not exist. Every failure is an OSError."""

    path: Path

    def __truediv__(self, child: str | int) -> "Folder":
        return Folder(self.path / str(child))

    def __str__(self) -> str:
        return str(self.path)

    def locate(self, file: str) -> str:
        """Where a user finds `file`."""
        return str(self.path / file)

    def entries(self) -> list[str]:
        """The names of the files and folders inside; none if this folder is absent."""
        try:
            return [entry.name for entry in self.path.iterdir()]
        except FileNotFoundError:
            return []

    def lacks(self, file: str) -> bool:
        """Whether `file` is known to be absent. If we may not look, reading it will say so."""
        try:
            (self.path / file).lstat()
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
        return False

    def obstacle(self) -> str | None:
        """The path that would stop us from making this folder or writing in it, if there is one."""
        nearest = next(path for path in (self.path, *self.path.parents) if os.path.lexists(path))
        return None if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK) else str(nearest)

    def read(self, file: str, limit: int) -> bytes:
        """The content of a regular file of at most `limit` bytes."""
        path = self.path / file
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would wait for ever.
            raise OSError(errno.EINVAL, "Not a regular file", str(path))
        with path.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size  # Of the open file: the path may have been replaced.
            if size > limit:
                raise OSError(errno.EFBIG, f"It has {size:,} bytes, more than {limit:,}", str(path))
            return stream.read(size)

    @contextmanager
    def claim(self, file: str, *, unused: Callable[[], bool]) -> Iterator[bool]:
        """Make an empty file, and tell whether this caller was the one to make it.

        An error in the block takes the claim back, if it is still `unused`.
        """
        path = self.path / file
        with ExitStack() as undo:
            try:
                _make(path, lambda: path.touch(exist_ok=False), undo)
            except FileExistsError:
                won = False
            else:
                won = True
                undo.callback(_quietly, lambda: path.unlink() if unused() else None)
                _sync(self.path)
            yield won
            undo.pop_all()

    def create(self, files: Mapping[str, bytes]) -> None:
        """Make this folder with all of `files`, durably, or change nothing. The caller holds a claim on it.

        Files are written in order, for the sake of storage that cannot show them all at once.
        """
        # Not tempfile.mkdtemp: its mode of 0700 would hide the model from a server run by another user.
        staging = self.path.with_name(f".{self.path.name}.{os.urandom(6).hex()}.partial")
        with ExitStack() as undo:
            try:
                _make(staging, staging.mkdir, undo)
                for name, content in files.items():
                    _write(staging / name, content)
                _sync(staging)
                staging.rename(self.path)
            except BaseException:
                shutil.rmtree(staging, ignore_errors=True)
                raise
            undo.pop_all()
        _sync(self.path.parent)


def _make(path: Path, make: Callable[[], None], undo: ExitStack) -> None:
    """Call `make`, adding the folders above `path` that it needs. `undo` removes those that stay empty."""
    parent = path.parent
    for _ in range(10):  # A failing writer may take back a folder that we have just found.
        with suppress(FileNotFoundError):
            return make()
        with suppress(FileExistsError):
            _make(parent, parent.mkdir, undo)
            undo.callback(_quietly, parent.rmdir)
            _sync(parent.parent)
    return make()


def _write(path: Path, content: bytes) -> None:
    with path.open("xb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def _quietly(remove: Callable[[], None]) -> None:
    with suppress(OSError):
        remove()


def _sync(directory: Path) -> None:
    """Make a directory's entries survive a power cut, where the system offers that."""
    if os.name == "nt":
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network mounts sync files only.
            raise
    finally:
        os.close(descriptor)

"""Every file-system call of the store. The operations are few, so that object storage can offer them too."""

import errno
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_LOCK_WAIT_SECONDS = 30
_ABANDONED_AFTER_SECONDS = 3600
_LEFTOVER = re.compile(r"\..+\.[0-9a-f]{12}\.(partial|removed)")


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
        staging = _hidden(self.path, "partial")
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

    def replace(self, file: str, content: bytes, *, expected: bytes | None) -> bool:
        """Write `file` atomically and durably, if it still holds `expected`, or is still absent for None.

        The lock stands in for object storage's conditional write. It dies with its process.
        """
        from filelock import FileLock, Timeout  # Here, since readers never lock.

        path = self.path / file
        staging, lock = _hidden(path, "partial"), self.path / f".{file}.lock"
        try:
            _write(staging, content)
            with FileLock(lock, timeout=_LOCK_WAIT_SECONDS, poll_interval=0.005):
                if (None if self.lacks(file) else path.read_bytes()) != expected:
                    return False
                if expected is not None:  # A stricter umask must not hide the file from the server.
                    shutil.copymode(path, staging)
                staging.replace(path)
        except Timeout:
            raise OSError(errno.EBUSY, "Another writer does not release its lock", str(lock)) from None
        finally:
            _quietly(staging.unlink)
        _sync(self.path)
        return True

    def remove(self) -> None:
        """Make this folder vanish at once, then free its space. It may be gone already."""
        hidden = _hidden(self.path, "removed")
        try:
            self.path.rename(hidden)
        except FileNotFoundError:
            return
        _sync(self.path.parent)
        if hidden.is_dir() and not hidden.is_symlink():
            shutil.rmtree(hidden, ignore_errors=True)  # What stays is a leftover, for the next sweep.
        else:
            hidden.unlink(missing_ok=True)

    def leftovers(self) -> list[str]:
        """The entries that killed writers left. A live writer's are told apart by their age."""
        found = []
        for name in sorted(filter(_LEFTOVER.fullmatch, self.entries())):
            path = self.path / name
            with suppress(FileNotFoundError):
                touched = max(one.lstat().st_mtime for one in (path, *path.glob("*")))
                if name.endswith(".removed") or time.time() - touched > _ABANDONED_AFTER_SECONDS:
                    found.append(name)
        return found


def _hidden(path: Path, state: str) -> Path:
    return path.with_name(f".{path.name.lstrip('.')[:40]}.{os.urandom(6).hex()}.{state}")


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

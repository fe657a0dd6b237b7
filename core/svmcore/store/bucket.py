"""A `Folder` in S3, or in a store that speaks its protocol. Conditional writes stand in for locks."""

import errno
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from svmcore.base.urls import file_system, os_errors, retried, shown
from svmcore.errors import InvalidFieldError, may_pass
from svmcore.store.folder import ABANDONED_AFTER_SECONDS, MANIFEST_FILE, FileInfo, Folder, UnconfirmedError
from svmcore.store.reference import parse_version

CHANGED_FILE = ".changed"
"""In the root. Every change rewrites it, so that a server's look is one request, however many models."""

_RELIST_SECONDS = 60.0  # Other tools, and a writer killed at the wrong moment, do not announce a change.
_BUSY_SECONDS = 3.0  # After a change, every look lists for this long, to follow a copy to its end.
_LEAST_PIECE_BYTES, _MOST_PIECES = 2**21, 64  # Each is a request.
_IMPOSSIBLE_TAG = '"00000000000000000000000000000000"'
_NO_CONDITIONS = "The store ignores conditional writes, so writers could undo each other; upgrade it"
_NOT_IMPLEMENTED = "The store does not implement conditional writes (501), which writers need; upgrade it"
_NEVER_MATCHES = "The store refuses a conditional write (If-Match) whose condition holds; upgrade it"


class _ClashError(OSError):
    """Another write of the object was in progress, so the store did not judge the tag."""


class _Object(NamedTuple):
    tag: str
    size: int
    modified: float


_Tree: TypeAlias = dict[str, "_Tree | _Object"]


@dataclass(frozen=True, slots=True)
class BucketFolder(Folder):
    system: Any
    path: str
    """BUCKET or BUCKET/PREFIX"""
    tree: _Tree | None = None
    """What one listing showed below this folder. None if every question goes to the store."""

    @classmethod
    def at(cls, url: str) -> "BucketFolder":
        scheme, _, path = url.partition("://")
        if scheme.lower() != "s3" or not path.strip("/"):
            raise InvalidFieldError("repo", f"got {shown(url)}", "use a folder's path, or s3://BUCKET/PREFIX")
        return cls(*file_system(url))

    def __truediv__(self, child: str | int) -> "BucketFolder":
        below = None if self.tree is None else self.tree.get(str(child), {})
        return BucketFolder(self.system, f"{self.path}/{child}", {} if isinstance(below, _Object) else below)

    def __str__(self) -> str:
        return f"s3://{self.path}"

    def locate(self, file: str) -> str:
        return f"{self}/{file}"

    def entries(self) -> list[str]:
        return list(self._list(Delimiter="/") if self.tree is None else self.tree)

    def files(self, *, deep: bool = False) -> list[FileInfo]:
        found = self._objects() if deep else self._objects(Delimiter="/")
        return [
            FileInfo(key, one.size, one.modified, writable=False)
            for key, one in found
            if one and key.rpartition("/")[2]
        ]

    def lacks(self, file: str) -> bool:
        try:
            return self._find(file) is None
        except OSError as error:
            raise self.unreadable(file, error) from None

    def blames_file(self, error: OSError) -> bool:
        return error.errno in (errno.ENOENT, errno.EFBIG)  # Not a denial: credentials lapse, and are renewed.

    def stamp(self, file: str) -> tuple[int | str, ...]:
        try:
            found = self._find(file)
        except OSError as error:
            return (error.errno or 0,)
        return found[:2] if found else (errno.ENOENT,)

    def glance(self, child: str, file: str) -> object:
        assert self.tree is not None
        return (self.tree.get(child),)  # In a tuple, a part of the same listing is equal at once.

    def listed(self) -> "BucketFolder":
        return self if self.tree is not None else replace(self, tree=self._list())

    def follower(self) -> Callable[[], Folder]:
        return _Follower(self)

    def announce(self) -> None:
        self._call("put_object", CHANGED_FILE, Body=os.urandom(16).hex().encode())

    def obstacle(self) -> str | None:
        try:
            self._check_conditions(_IMPOSSIBLE_TAG)
        except OSError as error:
            if may_pass(error):
                raise
            return f"{self} cannot be written to ({error.strerror})"
        return None

    def read(self, file: str, limit: int) -> bytes:
        self._size_within(file, limit)
        return self._get(file)  # In one request, so that it is all of one write.

    def pieces(self, file: str, limit: int) -> Iterator[bytes]:
        size = self._size_within(file, limit)
        step = max(_LEAST_PIECE_BYTES, -(-size // _MOST_PIECES))
        for at in range(0, size, step):
            yield self._get(file, start=at, end=min(at + step, size)) if size > step else self._get(file)

    def _size_within(self, file: str, limit: int) -> int:
        if (size := self._head(file).size) > limit:
            raise OSError(errno.EFBIG, f"It has {size:,} bytes, more than {limit:,}", self.locate(file))
        return size

    def _get(self, file: str, **span: int) -> bytes:
        with os_errors(self.locate(file)):
            return bytes(self.system.cat_file(f"{self.path}/{file}", max_concurrency=1, **span))

    @contextmanager
    def claim(self, file: str, *, unused: Callable[[], bool]) -> Iterator[bool]:
        """A claim is never taken back: a write that seemed to fail may still arrive."""
        won = self._put_if(file, b"", IfNoneMatch="*")
        if won and self._put_if(file, b"", IfNoneMatch="*"):
            raise OSError(errno.ENOTSUP, _NO_CONDITIONS)
        yield won

    def create(self, files: Mapping[str, bytes]) -> None:
        *others, last = files
        for name in others:
            self._put(name, files[name])
        self._commit(last, files[last], self._put)

    def replace(self, file: str, content: bytes, *, expected: bytes | None) -> bool:
        self._check_conditions(_IMPOSSIBLE_TAG)
        if expected is None:
            return self._commit(file, content, partial(self._put_if, IfNoneMatch="*"))
        found = self._find(file)  # The tag before the content: a write between the two fails the condition.
        if found is None or not self._holds(file, expected):
            return False
        return self._commit(file, content, partial(self._put_over, found.tag))

    def write(self, file: str, content: bytes) -> None:
        self._put(file, content)

    def delete(self, file: str) -> None:
        with suppress(FileNotFoundError):
            self._call("delete_object", file)

    def remove(self) -> None:
        self._call("delete_object", MANIFEST_FILE)
        for key, _ in list(self._objects()):
            self._call("delete_object", key)

    def leftovers(self) -> list[str]:
        oldest = time.time() - ABANDONED_AFTER_SECONDS
        return sorted(
            name
            for name, files in self._list().items()
            if parse_version(name)
            and isinstance(files, dict)
            and MANIFEST_FILE not in files
            and all(isinstance(one, _Object) and one.modified < oldest for one in files.values())
        )

    def _check_conditions(self, impossible_tag: str) -> None:
        """A write that must be refused for its condition alone. It proves the right to write, too.

        Twice, since older MinIO heeds the condition only once the object exists.
        """
        with suppress(_ClashError):
            if all(self._put_if(CHANGED_FILE, b"", IfMatch=impossible_tag) for _ in range(2)):
                raise OSError(errno.ENOTSUP, _NO_CONDITIONS)

    def _commit(self, file: str, content: bytes, write: Callable[[str, bytes], bool]) -> bool:
        """The write that makes a change visible. False if its condition failed.

        If its answer is lost, it fails, or its repetition does, though it stands. So the object decides.
        """
        failure = None
        try:
            if write(file, content):
                return True
        except OSError as error:
            failure = error
        try:
            if retried(partial(self._holds, file, content)):
                return True
        except OSError as error:
            raise UnconfirmedError(error.errno, (failure or error).strerror) from None
        if failure is None or isinstance(failure, _ClashError):
            return False
        raise UnconfirmedError(failure.errno, failure.strerror) if may_pass(failure) else failure

    def _put_over(self, tag: str, file: str, content: bytes) -> bool:
        """Ceph's gateway, and the stores built on it, match a tag only without the quotes that they send."""
        for spelling, impossible in ((tag, None), (tag.strip('"'), _IMPOSSIBLE_TAG.strip('"'))):
            if impossible:  # Another store might take this spelling for no condition at all.
                self._check_conditions(impossible)
            if self._put_if(file, content, IfMatch=spelling):
                return True
            if (found := self._find(file)) is None or found.tag != tag:
                return False
        raise OSError(errno.ENOTSUP, _NEVER_MATCHES)

    def _holds(self, file: str, content: bytes) -> bool:
        try:
            return self._head(file).size == len(content) and self.read(file, len(content)) == content
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.EFBIG):
                return False
            raise

    def _put(self, file: str, content: bytes) -> bool:
        with os_errors(self.locate(file)):
            self.system.pipe_file(f"{self.path}/{file}", content)
        return True

    def _put_if(self, file: str, content: bytes, **condition: str) -> bool:
        try:
            self._call("put_object", file, Body=content, **condition)
        except (FileExistsError, FileNotFoundError):
            return False
        except OSError as error:
            if error.errno == errno.ENOTSUP:
                raise OSError(errno.ENOTSUP, _NOT_IMPLEMENTED) from None
            if error.errno == errno.EBUSY and "IfMatch" in condition:
                raise _ClashError(error.errno, error.strerror) from None
            if error.errno != errno.EBUSY:
                raise
            return False
        return True

    def _find(self, file: str) -> _Object | None:
        try:
            found = self._head(file) if self.tree is None else self.tree.get(file)
        except FileNotFoundError:
            return None
        return found if isinstance(found, _Object) else None

    def _head(self, file: str) -> _Object:
        answer = self._call("head_object", file)
        return _Object(answer["ETag"], answer["ContentLength"], answer["LastModified"].timestamp())

    def _call(self, method: str, file: str, **arguments: Any) -> Any:
        bucket, _, key = f"{self.path}/{file}".partition("/")
        with os_errors(self.locate(file)):
            return self.system.call_s3(method, Bucket=bucket, Key=key, **arguments)

    def _list(self, **arguments: str) -> _Tree:
        tree: _Tree = {}
        for key, found in self._objects(**arguments):
            *folders, name = key.split("/")
            here = tree
            for folder in folders:
                if not isinstance(below := here.get(folder), dict):
                    below = here[folder] = {}
                here = below
            if name and found:  # A key that ends in a slash only marks a folder.
                here[name] = found
        return tree

    def _objects(self, **arguments: str) -> Iterator[tuple[str, _Object | None]]:
        """Every key below this folder, page by page. With a delimiter, folders come as keys with None.

        Not `find` or `ls` of s3fs: they take a missing bucket for an empty folder.
        """
        bucket, _, prefix = f"{self.path}/".partition("/")
        while True:
            with os_errors(str(self)):
                page = self.system.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **arguments)
            for one in page.get("CommonPrefixes", ()):
                yield one["Prefix"].removeprefix(prefix), None
            for one in page.get("Contents", ()):
                found = _Object(one["ETag"], one["Size"], one["LastModified"].timestamp())
                yield one["Key"].removeprefix(prefix), found
            if not page.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = page["NextContinuationToken"]


class _Follower:
    """Lists the root again only if it may have changed."""

    def __init__(self, root: BucketFolder) -> None:
        self._root = self._listed = root
        self._mark: str | None = None
        self._busy_until = self._stale_at = 0.0

    def __call__(self) -> BucketFolder:
        now, stale_at, self._stale_at = time.monotonic(), self._stale_at, 0.0  # After a failure, list anew.
        try:
            mark = self._root._head(CHANGED_FILE).tag
        except FileNotFoundError:
            mark = None
        if mark != self._mark or now < self._busy_until or now >= stale_at or not self._listed.tree:
            earlier, self._listed = self._listed, self._root.listed()
            if earlier.tree not in (None, self._listed.tree) and mark == self._mark:
                self._busy_until = now + _BUSY_SECONDS
            stale_at = now + _RELIST_SECONDS
        self._mark, self._stale_at = mark, stale_at
        return self._listed

"""Reading arrays.safetensors: each byte is hashed on its way to its place, so nothing is held twice.

The library reads only a whole file that is in memory already, or maps one, and a mapped file that is
truncated kills its reader. The file is a header's length in 8 bytes, that header as JSON, and the arrays.
"""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Annotated, NamedTuple

from pydantic import Field

from svmcore.base.record import Record
from svmcore.store.documents import MAX_DOCUMENT_BYTES, damaged, read_pieces
from svmcore.store.folder import Folder
from svmcore.store.memory import Memory

if TYPE_CHECKING:
    from svmcore.base.arrays import Array

ARRAYS_FILE = "arrays.safetensors"
MAX_ARRAYS_BYTES = 32 * 2**30

_ALIGNMENT = 64
_TYPES = {"BOOL": ("bool", 1), "C64": ("complex64", 8)} | {
    f"{code}{8 * size}": (f"{kind}{8 * size}", size)
    for code, kind, sizes in (
        ("F", "float", (2, 4, 8)),
        ("I", "int", (1, 2, 4, 8)),
        ("U", "uint", (1, 2, 4, 8)),
    )
    for size in sizes
}


class ArrayLayout(Record):
    dtype: str
    shape: tuple[int, ...]


class ArraysFile(Record):
    """What arrays.safetensors must be."""

    size_bytes: int = Field(ge=0, le=MAX_ARRAYS_BYTES)
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    layout: dict[str, ArrayLayout]


class _Entry(NamedTuple):
    name: str
    layout: ArrayLayout
    size: int

    @property
    def part(self) -> str:
        """An encoder's files lie apart, since they are dropped if another version holds them."""
        return "encoder" if self.name.startswith("encoder.") else "arrays"


class _Source:
    """The file's bytes, in order."""

    def __init__(self, folder: Folder, expected: ArraysFile) -> None:
        self._folder, self._expected = folder, expected
        self._pieces = read_pieces(folder, ARRAYS_FILE, expected.size_bytes)
        self._digest, self._held, self._read = hashlib.sha256(), memoryview(b""), 0
        self.left = expected.size_bytes

    def take(self, size: int) -> Iterator[memoryview]:
        while size:
            if not self._held:
                self._held = memoryview(next(self._pieces, b""))
                self._digest.update(self._held)
                self._read += len(self._held)
            if not self._held:
                problem = f"it has {self._read:,} of its {self._expected.size_bytes:,} bytes"
                raise damaged(self._folder, ARRAYS_FILE, problem)
            piece, self._held = self._held[:size], self._held[size:]
            size, self.left = size - len(piece), self.left - len(piece)
            yield piece

    def verify(self) -> None:
        for _ in self.take(self.left):
            pass
        if next(self._pieces, b"") or self._digest.hexdigest() != self._expected.sha256:
            raise damaged(self._folder, ARRAYS_FILE, "its content does not match the manifest's checksum")

    def close(self) -> None:
        self._pieces.close()


def read_arrays(folder: Folder, expected: ArraysFile, memory: Memory) -> dict[str, "Array"]:
    """The whole file is read and verified, even if `memory` holds its arrays already."""
    import numpy as np  # Here, since listing manifests does not wait for it.

    with closing(_Source(folder, expected)) as source, ExitStack() as stack:
        entries, offsets = _checked_entries(folder, source, expected), []
        sizes = dict.fromkeys(sorted(entry.part for entry in entries), 0)
        for entry in entries:
            offsets.append(sizes[entry.part])
            sizes[entry.part] += entry.size + -entry.size % _ALIGNMENT
        rooms = {
            part: stack.enter_context(memory.room(f"{part}-{expected.sha256}", size))
            for part, size in sizes.items()
        }
        for entry, offset in zip(entries, offsets, strict=True):
            for piece in source.take(entry.size):
                rooms[entry.part].write(offset, piece)
                offset += len(piece)
        source.verify()
        pages = {part: room.finished() for part, room in rooms.items()}
    try:
        return {
            entry.name: np.ndarray(entry.layout.shape, entry.layout.dtype, pages[entry.part], offset)
            for entry, offset in zip(entries, offsets, strict=True)
        }
    except ValueError as error:  # A shape that NumPy cannot hold.
        raise damaged(folder, ARRAYS_FILE, f"it cannot be decoded ({str(error)[:200]!r})") from None


def _checked_entries(folder: Folder, source: _Source, expected: ArraysFile) -> list[_Entry]:
    try:
        entries = _entries(source)
        if {entry.name: entry.layout for entry in entries} == expected.layout:
            return entries
        problem = "its arrays' names, types or shapes are not the manifest's"
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        problem = f"it cannot be decoded ({str(error)[:200]!r})"
    source.verify()  # A wrong size or checksum is the likelier cause.
    raise damaged(folder, ARRAYS_FILE, problem)


def _entries(source: _Source) -> list[_Entry]:
    """From the header, in the order of the file, which they must fill exactly."""
    length = int.from_bytes(b"".join(source.take(min(8, source.left))), "little")
    if length > min(source.left, MAX_DOCUMENT_BYTES):
        raise ValueError("the header is too long")
    header = {**json.loads(b"".join(source.take(length)))}
    header.pop("__metadata__", None)
    entries, end = [], 0
    for name in sorted(header, key=lambda name: header[name]["data_offsets"]):
        dtype, item_size = _TYPES[header[name]["dtype"]]
        layout = ArrayLayout(dtype=dtype, shape=header[name]["shape"])
        size = item_size * math.prod(layout.shape)
        if min(layout.shape, default=0) < 0 or header[name]["data_offsets"] != [end, end + size]:
            raise ValueError(f"the array {name} is out of place")
        entries.append(_Entry(name, layout, size))
        end += size
    if end != source.left:
        raise ValueError("the arrays do not fill the file")
    return entries

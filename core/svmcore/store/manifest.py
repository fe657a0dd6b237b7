"""manifest.json: what a version is, and the means to tell that it is whole. Importing this loads no Numba."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import AwareDatetime, Field, ValidationError

from svmcore.base.messages import listed
from svmcore.base.record import Record
from svmcore.errors import NewerFormatError
from svmcore.model.spec import ModelSpec
from svmcore.store.documents import MAX_DOCUMENT_BYTES, damaged, first_fault, parse_document, read_file
from svmcore.store.folder import Folder
from svmcore.store.self_test import SelfTest

MANIFEST_FILE = "manifest.json"
FORMAT_VERSION = 1
MAX_ARRAYS_BYTES = 32 * 2**30

_READABLE_ARRAY = re.compile(
    r"(support_vectors|coefficients)(\.(indptr|indices|values))?"
    r"|support_vectors\.(rows|targets)|coefficients\.(bounded|scores)"
    r"|scale\.(columns|origin|factor)|familiar\.(columns|limits)"
    r"|(drift|info)\..+"  # These change no answer, so unknown ones can be skipped.
)


class ArrayLayout(Record):
    dtype: str
    shape: tuple[int, ...]


class ArraysFile(Record):
    """What arrays.safetensors must be."""

    size_bytes: int = Field(ge=0, le=MAX_ARRAYS_BYTES)
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    layout: dict[str, ArrayLayout]


class Manifest(Record):
    """It holds neither name nor version, so that a version's folder can be copied or mounted anywhere."""

    format_version: int
    created: AwareDatetime
    writer_version: str
    """The release of svmserve that wrote it."""
    model: ModelSpec
    arrays: ArraysFile
    self_test: SelfTest


def encode_manifest(manifest: Manifest) -> bytes:
    document = manifest.used_parts()
    return f"{json.dumps({**document, 'checksum': _checksum(document)}, indent=2)}\n".encode()


def read_manifest(folder: Folder) -> Manifest:
    """The checked manifest of one version's folder."""
    content = read_file(folder, MANIFEST_FILE, MAX_DOCUMENT_BYTES)
    document = parse_document(folder, MANIFEST_FILE, content, FORMAT_VERSION)
    stated = document.pop("checksum", None)
    try:
        if stated != _checksum(document):
            raise damaged(folder, MANIFEST_FILE, "its content does not match its checksum")
        manifest = Manifest.model_validate(document)
    except RecursionError:
        raise damaged(folder, MANIFEST_FILE, "it is nested too deeply") from None
    except ValidationError as error:
        # The checksum holds, so its writer meant these parts, and other faults may only follow from them.
        if parts := list(dict.fromkeys(_unknown_parts(error))):
            raise _needs_newer_release(folder, parts) from None
        raise damaged(folder, MANIFEST_FILE, first_fault(error)) from None
    if parts := [f"arrays.{name}" for name in manifest.arrays.layout if not _READABLE_ARRAY.fullmatch(name)]:
        raise _needs_newer_release(folder, parts)
    return manifest


def _unknown_parts(error: ValidationError) -> Iterator[str]:
    """Each unknown field as its path, and each unknown kind or choice as PATH=VALUE."""
    for fault in error.errors(include_url=False):
        # A location also holds places in lists, and the members of a union, such as literal['imported'].
        path = ".".join(step for step in fault["loc"] if isinstance(step, str) and "[" not in step)
        if fault["type"] == "extra_forbidden":
            yield path
        elif fault["type"] == "literal_error":
            yield f"{path}={fault['input']}"
        elif fault["type"] == "union_tag_invalid":
            yield f"{path}={fault['ctx']['tag']}"


def _needs_newer_release(folder: Folder, parts: list[str]) -> NewerFormatError:
    return NewerFormatError(
        f"{folder.locate(MANIFEST_FILE)} needs what this release lacks: {listed(parts, 20)}; "
        "upgrade svmserve here, or train the model without that"
    )


def _checksum(document: Mapping[str, Any]) -> str:
    """Of the JSON as found, not of a `Manifest`, to which a later release may add fields with defaults."""
    return hashlib.sha256(json.dumps(document, sort_keys=True, separators=(",", ":")).encode()).hexdigest()

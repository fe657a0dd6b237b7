"""manifest.json: what a version is, and the means to tell that it is whole. Importing this loads no Numba."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AwareDatetime, Field, ValidationError

from svmcore.base.record import Record
from svmcore.errors import NewerFormatError
from svmcore.model.spec import ModelSpec
from svmcore.store.documents import MAX_DOCUMENT_BYTES, damaged, first_fault, parse_document, read_file
from svmcore.store.folder import Folder
from svmcore.store.self_test import SelfTest

MANIFEST_FILE = "manifest.json"
FORMAT_VERSION = 1
MAX_ARRAYS_BYTES = 32 * 2**30

# Pydantic's words for a field, or a kind of thing, that it has not heard of.
_UNKNOWN = frozenset({"extra_forbidden", "literal_error", "union_tag_invalid"})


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
    document = manifest.model_dump(mode="json")
    return f"{json.dumps({**document, 'checksum': _checksum(document)}, indent=2)}\n".encode()


def read_manifest(folder: Folder) -> Manifest:
    """The checked manifest of one version's folder."""
    content = read_file(folder, MANIFEST_FILE, MAX_DOCUMENT_BYTES)
    document = parse_document(folder, MANIFEST_FILE, content, FORMAT_VERSION)
    stated = document.pop("checksum", None)
    try:
        if stated != _checksum(document):
            raise damaged(folder, MANIFEST_FILE, "its content does not match its checksum")
        return Manifest.model_validate(document)
    except RecursionError:
        raise damaged(folder, MANIFEST_FILE, "it is nested too deeply") from None
    except ValidationError as error:
        if error.errors()[0]["type"] not in _UNKNOWN:
            raise damaged(folder, MANIFEST_FILE, first_fault(error)) from None
        # The checksum holds, so its writer meant this. Skipping the field could change the answers.
        raise NewerFormatError(
            f"{folder.locate(MANIFEST_FILE)} uses something newer than this release knows "
            f"({first_fault(error)}); upgrade svmserve"
        ) from None


def _checksum(document: Mapping[str, Any]) -> str:
    """Of the JSON as found, not of a `Manifest`, to which a later release may add fields with defaults."""
    return hashlib.sha256(json.dumps(document, sort_keys=True, separators=(",", ":")).encode()).hexdigest()

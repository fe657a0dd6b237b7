"""One version's folder: a model to two files, and back. Nothing that is read is ever run."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import safetensors.numpy
from pydantic import AwareDatetime, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from svmcore import __version__
from svmcore.base.extras import MissingPackageError
from svmcore.base.messages import listed
from svmcore.base.record import Record
from svmcore.errors import DamagedModelError, ModelNotFoundError, NewerFormatError, SvmError, TooLargeError
from svmcore.model.spec import ModelSpec
from svmcore.store.arrays_file import ARRAYS_FILE as ARRAYS_FILE
from svmcore.store.arrays_file import MAX_ARRAYS_BYTES, ArrayLayout, ArraysFile, read_arrays
from svmcore.store.documents import MAX_DOCUMENT_BYTES, damaged, first_fault, read_document
from svmcore.store.folder import MANIFEST_FILE, Folder, Location
from svmcore.store.memory import OWN_MEMORY, Memory
from svmcore.store.opening import open_folder
from svmcore.store.self_test import SelfTest

if TYPE_CHECKING:
    from svmcore.base.arrays import Array
    from svmcore.model.model import Model

FORMAT_VERSION = 1
_LEAST_SHARED_BYTES = 2**20  # A smaller model is not worth the open files.

_NOT_ASCII = re.compile("[\x80-\U0010ffff]+")
_READABLE_ARRAY = re.compile(
    r"(support_vectors|coefficients)(\.(indptr|indices|values))?"
    r"|support_vectors\.(rows|targets)|coefficients\.(bounded|scores)"
    r"|scale\.(columns|origin|factor|knot_counts|knots|values)"
    r"|familiar\.(columns|limits|unscaled_limits|directions|most_outside)"
    r"|encoder\.(graph|tokenizer)"
    r"|(drift|info)\..+"  # These change no answer, so unknown ones can be skipped.
)


class Manifest(Record):
    """It holds neither name nor version, so that a version's folder can be copied or mounted anywhere."""

    format_version: int
    created: AwareDatetime
    writer_version: str
    """The release of svmserve that wrote it."""
    model: ModelSpec
    arrays: ArraysFile
    self_test: SelfTest


def encode_model(model: "Model") -> dict[str, bytes]:
    """A version's files, in the order of writing: the manifest, which makes it a version, is last."""
    arrays = safetensors.numpy.save(dict(model.arrays))
    _check_size(ARRAYS_FILE, arrays, MAX_ARRAYS_BYTES)
    try:
        self_test = SelfTest.of(model)
    except ValidationError as error:
        raise DamagedModelError(f"the model cannot score its own rows ({first_fault(error)})") from None
    digest = hashlib.sha256(arrays).hexdigest()
    document = Manifest(
        format_version=FORMAT_VERSION,
        created=datetime.now(UTC).replace(microsecond=0),
        writer_version=__version__,
        model=model.spec,
        arrays=ArraysFile(size_bytes=len(arrays), sha256=digest, layout=_layout(model.arrays)),
        self_test=self_test,
    ).used_parts()
    manifest = _indented({**document, "checksum": _checksum(document)})
    _check_size(MANIFEST_FILE, manifest, MAX_DOCUMENT_BYTES)
    return {ARRAYS_FILE: arrays, MANIFEST_FILE: manifest}


def read_model(directory: Location) -> "Model":
    """The verified model in one version's folder, wherever that is."""
    folder = open_folder(directory)
    if folder.lacks(MANIFEST_FILE):
        raise ModelNotFoundError(f"{folder} has no {MANIFEST_FILE}; give one version's folder, REPO/NAME/3")
    return load_model(folder, read_manifest(folder))


def read_manifest(folder: Folder) -> Manifest:
    """The checked manifest of one version's folder."""
    document, _ = read_document(folder, MANIFEST_FILE, FORMAT_VERSION)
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


def load_model(
    folder: Folder, manifest: Manifest, memory: Memory = OWN_MEMORY, float32: bool = False
) -> "Model":
    """The model that `manifest` describes, once its checksum, shapes and self-test hold."""
    from svmcore.model.model import Model  # Here, so that listing a repository does not wait for Numba.

    memory = memory if manifest.arrays.size_bytes >= _LEAST_SHARED_BYTES else OWN_MEMORY
    arrays = read_arrays(folder, manifest.arrays, memory)
    try:
        model = Model(manifest.model, arrays, float32)
        if memory is not OWN_MEMORY:
            key = hashlib.sha256(
                f"{manifest.arrays.sha256} {float32} {manifest.model.model_dump_json()}".encode()
            )
            model.pack_with(partial(memory.keep, f"packed-{key.hexdigest()}"))
        manifest.self_test.check(model)
    except MissingPackageError:
        raise
    except (SvmError, OverflowError) as error:
        raise DamagedModelError(
            f"{folder.locate(MANIFEST_FILE)} and {ARRAYS_FILE} do not make a sound model: {error}; "
            "train it again"
        ) from None
    return model


def _indented(document: Mapping[str, Any]) -> bytes:
    """As ASCII, so that showing the file cannot act on a terminal. `json` indents ten times as slowly."""
    try:
        text = to_json(document, indent=2).decode()
    except PydanticSerializationError:  # A name from an argument in another encoding holds half a surrogate.
        text = json.dumps(document, indent=2)
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text)
    return f"{text}\n".encode()


def _layout(arrays: Mapping[str, "Array"]) -> dict[str, ArrayLayout]:
    return {name: ArrayLayout(dtype=array.dtype.name, shape=array.shape) for name, array in arrays.items()}


def _check_size(file: str, content: bytes, limit: int) -> None:
    if len(content) > limit:
        raise TooLargeError(
            f"the model's {file} would have {len(content):,} bytes, and the limit is {limit:,}; "
            "train on fewer rows or features"
        )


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

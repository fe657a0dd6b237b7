"""One version's folder: a model to two files, and back. Nothing that is read is ever run."""

import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import safetensors.numpy
from pydantic import ValidationError
from safetensors import SafetensorError

from svmcore import __version__
from svmcore.errors import DamagedModelError, ModelNotFoundError, SvmError, TooLargeError
from svmcore.store.documents import MAX_DOCUMENT_BYTES, damaged, first_fault, read_file
from svmcore.store.folder import Folder, Location
from svmcore.store.manifest import (
    FORMAT_VERSION,
    MANIFEST_FILE,
    MAX_ARRAYS_BYTES,
    ArrayLayout,
    ArraysFile,
    Manifest,
    encode_manifest,
    read_manifest,
)
from svmcore.store.opening import open_folder
from svmcore.store.self_test import SelfTest

if TYPE_CHECKING:
    from svmcore.base.arrays import Array
    from svmcore.model.model import Model

ARRAYS_FILE = "arrays.safetensors"


def encode_model(model: "Model") -> dict[str, bytes]:
    """A version's files, in the order of writing: the manifest, which makes it a version, is last."""
    arrays = safetensors.numpy.save(dict(model.arrays))
    _check_size(ARRAYS_FILE, arrays, MAX_ARRAYS_BYTES)
    try:
        self_test = SelfTest.of(model)
    except ValidationError as error:
        raise DamagedModelError(f"the model cannot score its own rows ({first_fault(error)})") from None
    manifest = encode_manifest(
        Manifest(
            format_version=FORMAT_VERSION,
            created=datetime.now(UTC).replace(microsecond=0),
            writer_version=__version__,
            model=model.spec,
            arrays=ArraysFile(
                size_bytes=len(arrays),
                sha256=hashlib.sha256(arrays).hexdigest(),
                layout=_layout(model.arrays),
            ),
            self_test=self_test,
        )
    )
    _check_size(MANIFEST_FILE, manifest, MAX_DOCUMENT_BYTES)
    return {ARRAYS_FILE: arrays, MANIFEST_FILE: manifest}


def read_model(directory: Location) -> "Model":
    """The verified model in one version's folder, wherever that is."""
    folder = open_folder(directory)
    if folder.lacks(MANIFEST_FILE):
        raise ModelNotFoundError(f"{folder} has no {MANIFEST_FILE}; give one version's folder, REPO/NAME/3")
    return load_model(folder, read_manifest(folder))


def load_model(folder: Folder, manifest: Manifest) -> "Model":
    """The model that `manifest` describes, once its checksum, shapes and self-test hold."""
    from svmcore.model.model import Model  # Here, so that listing a repository does not wait for Numba.

    arrays = _read_arrays(folder, manifest.arrays)
    try:
        model = Model(manifest.model, arrays)
        manifest.self_test.check(model)
    except (SvmError, OverflowError) as error:
        raise DamagedModelError(
            f"{folder.locate(MANIFEST_FILE)} and {ARRAYS_FILE} do not make a sound model: {error}; "
            "train it again"
        ) from None
    return model


def _read_arrays(folder: Folder, expected: ArraysFile) -> dict[str, "Array"]:
    # Read once, not mapped: the bytes that were checked are the ones used, whatever befalls the file.
    content = read_file(folder, ARRAYS_FILE, expected.size_bytes)
    if len(content) != expected.size_bytes:
        raise damaged(folder, ARRAYS_FILE, f"it has {len(content):,} of its {expected.size_bytes:,} bytes")
    if hashlib.sha256(content).hexdigest() != expected.sha256:
        raise damaged(folder, ARRAYS_FILE, "its content does not match the manifest's checksum")
    try:
        arrays = safetensors.numpy.load(content)
    except (SafetensorError, KeyError, ValueError) as error:  # The last two: what NumPy cannot hold.
        raise damaged(folder, ARRAYS_FILE, f"it cannot be decoded ({str(error)[:200]!r})") from None
    if _layout(arrays) != expected.layout:
        raise damaged(folder, ARRAYS_FILE, "its arrays' names, types or shapes are not the manifest's")
    return arrays


def _layout(arrays: Mapping[str, "Array"]) -> dict[str, ArrayLayout]:
    return {name: ArrayLayout(dtype=array.dtype.name, shape=array.shape) for name, array in arrays.items()}


def _check_size(file: str, content: bytes, limit: int) -> None:
    if len(content) > limit:
        raise TooLargeError(
            f"the model's {file} would have {len(content):,} bytes, and the limit is {limit:,}; "
            "train on fewer rows or features"
        )

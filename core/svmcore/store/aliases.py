"""aliases.json: the one file of a model's folder that changes."""

from typing import Annotated

from pydantic import ConfigDict, Field, ValidationError

from svmcore.record import Record
from svmcore.store.documents import damaged, first_fault, read_document
from svmcore.store.folder import Folder
from svmcore.store.reference import ALIAS_PATTERN, MAX_VERSION

ALIASES_FILE = "aliases.json"
ALIASES_FORMAT_VERSION = 1

Alias = Annotated[str, Field(pattern=f"^{ALIAS_PATTERN}$")]
Version = Annotated[int, Field(strict=True, ge=1, le=MAX_VERSION)]


class AliasFile(Record):
    """Other keys are let through, so that a replica keeps following a file that a later release wrote."""

    model_config = ConfigDict(extra="allow")

    format_version: int
    aliases: dict[Alias, Version]


def read_aliases(folder: Folder) -> dict[str, int]:
    """The version that each alias names. A damaged file is an error: ignoring it would deploy the newest."""
    if folder.lacks(ALIASES_FILE):
        return {}
    try:
        return AliasFile.model_validate(read_document(folder, ALIASES_FILE, ALIASES_FORMAT_VERSION)).aliases
    except ValidationError as error:
        raise damaged(folder, ALIASES_FILE, first_fault(error)) from None

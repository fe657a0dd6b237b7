"""How users name a model: NAME, NAME@3 or NAME@alias."""

import re
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from svmcore.errors import InvalidFieldError

MAX_NAME_LENGTH = 100
MAX_VERSION = 2**31 - 1
ALIAS_PATTERN = rf"[A-Za-z][A-Za-z0-9._-]{{0,{MAX_NAME_LENGTH - 1}}}"
DEFAULT_ALIAS = "stable"

# ASCII only, since file systems normalise other text in different ways. Windows drops a final dot.
_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{MAX_NAME_LENGTH - 1}}}(?<!\.)")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9])(\..*)?", re.IGNORECASE)
_ALIAS = re.compile(ALIAS_PATTERN)
_VERSION = re.compile(r"[1-9][0-9]{0,9}")

_quote = reprlib.Repr()  # What a caller sent is echoed escaped, and cut short.
_quote.maxstring = MAX_NAME_LENGTH + 20


def is_name(text: str) -> bool:
    """Whether `text` is a safe folder name on Linux, macOS and Windows."""
    return bool(_NAME.fullmatch(text)) and not _WINDOWS_DEVICE.fullmatch(text)


def check_name(name: str) -> str:
    """`name`, if a model may have it."""
    if is_name(name):
        return name
    if _NAME.fullmatch(name):
        raise InvalidFieldError("name", f"{name!r} is a device on Windows", "choose another name")
    cure = (
        f"use 1 to {MAX_NAME_LENGTH} ASCII letters, digits, '.', '_' or '-', "
        "starting with a letter or digit and not ending with '.'"
    )
    raise InvalidFieldError("name", f"{_quote.repr(name)} is not a safe folder name", cure)


def check_alias(alias: str) -> None:
    if not _ALIAS.fullmatch(alias):
        cure = f"use 1 to {MAX_NAME_LENGTH} ASCII letters, digits, '.', '_' or '-', starting with a letter"
        raise InvalidFieldError("alias", f"got {_quote.repr(alias)}", cure)


def default_version(aliases: Mapping[str, int], versions: Iterable[int]) -> int:
    """What a bare name means: `stable` if that is set, or else the highest of `versions`. 0 if neither."""
    return aliases.get(DEFAULT_ALIAS) or max(versions, default=0)


def parse_version(text: str) -> int | None:
    """The version that `text` spells, if any. Each has one spelling, so `03` is none."""
    return int(text) if _VERSION.fullmatch(text) and int(text) <= MAX_VERSION else None


@dataclass(frozen=True, slots=True)
class ModelRef:
    """A name with a version, an alias or neither."""

    name: str
    version: int | None = None
    alias: str | None = None

    def __post_init__(self) -> None:
        check_name(self.name)
        if self.version is not None and self.alias is not None:
            raise InvalidFieldError("model", "it has both a version and an alias", "give one of them")
        if self.version is not None and not 1 <= self.version <= MAX_VERSION:
            raise InvalidFieldError("version", f"got {self.version}", f"use 1 to {MAX_VERSION}")
        if self.alias is not None and not _ALIAS.fullmatch(self.alias):
            problem = f"{_quote.repr(self.alias)} after '@' is neither a version nor an alias"
            raise InvalidFieldError("model", problem, "write NAME, NAME@3 or NAME@stable")

    @classmethod
    def parse(cls, text: str) -> Self:
        name, at, suffix = text.partition("@")
        if not at:
            return cls(name)
        version = parse_version(suffix)
        return cls(name, alias=suffix) if version is None else cls(name, version)

    def __str__(self) -> str:
        suffix = self.version or self.alias
        return self.name if suffix is None else f"{self.name}@{suffix}"

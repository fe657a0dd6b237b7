"""Changing a name's aliases.json. Each change is one conditional write, which adds to the history.

A change is a function of the file, which runs again if another writer got in first. It looks at the versions
after the file was read, and a prune announces itself in the file before it removes any, so no change can come
to name a removed version.
"""

import getpass
import socket
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from svmcore.errors import InvalidFieldError
from svmcore.store.aliases import AliasFile, Change
from svmcore.store.reference import DEFAULT_ALIAS
from svmcore.store.repository import Repository

MAX_HISTORY = 1000
MAX_ROLLBACKS = 100
MAX_NOTE_LENGTH = 500


class AliasEditor:
    """Writes one person's changes to one name, and has the edits that several kinds of change share."""

    def __init__(
        self,
        repository: Repository,
        name: str,
        by: str | None,
        reason: str | None,
        warn: Callable[[str], None],
    ) -> None:
        for field, text in (("by", by), ("reason", reason)):
            if text and len(text) > MAX_NOTE_LENGTH:
                cure = f"use at most {MAX_NOTE_LENGTH}"
                raise InvalidFieldError(field, f"it has {len(text):,} characters", cure)
        self.repository, self.name, self.warn = repository, name, warn
        self._by, self._reason = _valid_text(by or _current_user()), reason and _valid_text(reason)
        self._pending: list[Change] = []
        self.warnings: list[str] = []
        """Those of the change in hand. Unlike a call of `warn`, they are given only once it is written."""
        self.file = AliasFile(aliases={})
        """As the last change left it."""

    def apply(self, change: Callable[[AliasFile, list[int]], AliasFile]) -> list[Change]:
        """Write what `change` makes of the file and the versions. Return what it added to the history."""
        tried: list[tuple[tuple[Change, ...], list[Change], list[str]]] = []

        def attempt(file: AliasFile) -> AliasFile:
            for history, pending, warnings in tried:
                if pending and _continues(file.history, history):  # Only the answer to that write was lost.
                    self._pending, self.warnings = pending, warnings
                    return file
            self._pending, self.warnings = [], []
            changed = change(file, self.versions())
            history = (*file.history, *self._pending)[-MAX_HISTORY:]
            tried.append((history, self._pending, self.warnings))
            return changed.model_copy(update={"history": history})

        self.file = self.repository.update_rollout(self.name, attempt, self.warn)
        for warning in dict.fromkeys(self.warnings):
            self.warn(warning)
        return self._pending

    def record(self, action: str, **facts: Any) -> None:
        now = datetime.now(UTC).replace(microsecond=0)
        facts = {"reason": self._reason} | facts
        self._pending.append(Change(time=now, by=self._by, action=action, **facts))

    def versions(self) -> list[int]:
        if versions := self.repository.versions(self.name):
            return versions
        raise self.repository.not_found(self.name)

    def pointed(self, file: AliasFile, alias: str, version: int, earlier: Sequence[int]) -> AliasFile:
        if alias == DEFAULT_ALIAS:
            file = self.without_trials_of(file, version).model_copy(update={"automatic_stable": None})
        aliases = file.aliases | {alias: version}
        trails = file.earlier | {alias: tuple(earlier[-MAX_ROLLBACKS:])}
        return file.model_copy(update={"aliases": aliases, "earlier": trails})

    def without_trials_of(self, file: AliasFile, default: int) -> AliasFile:
        if file.canary and file.canary.version == default:
            file = self.without_canary(file)
        elif file.canary:
            self.warnings.append(
                f"the canary, version {file.canary.version}, keeps its share; "
                f"end it with: svmserve canary {self.name} --off"
            )
        return self.without_shadow(file) if file.shadow == default else file

    def without_canary(self, file: AliasFile) -> AliasFile:
        if file.canary:
            self.record("canary", before=file.canary.version)
        return file.model_copy(update={"canary": None})

    def without_shadow(self, file: AliasFile) -> AliasFile:
        if file.shadow:
            self.record("shadow", before=file.shadow)
        return file.model_copy(update={"shadow": None})


def trail_of(file: AliasFile, alias: str, versions: Sequence[int]) -> list[int]:
    """What `alias` has meant, up to now. While `stable` is not set, each new version takes its turn."""
    earlier = file.earlier.get(alias, ())
    if alias in file.aliases:
        return [*earlier, file.aliases[alias]]
    if alias != DEFAULT_ALIAS:
        return []
    return [*earlier, *(version for version in versions if not earlier or version > earlier[-1])]


def _continues(history: tuple[Change, ...], earlier: tuple[Change, ...]) -> bool:
    """Whether `history` grew from `earlier`. A full one has lost some of its oldest lines."""
    most_lost = len(earlier) // 2 if len(history) >= MAX_HISTORY else 0
    return any(history[: len(earlier) - lost] == earlier[lost:] for lost in range(most_lost + 1))


def _current_user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user that has no name.
        user = "unknown"
    return f"{user}@{socket.gethostname()}"


def _valid_text(text: str) -> str:
    """An argument that was not in the locale's encoding holds surrogates, which JSON cannot."""
    return text.encode(errors="backslashreplace").decode()

"""The names of a decision log's files, and which of them have to go.

A segment has one writer and keeps its name. It is closed once it is read-only, as one in a bucket always is.
"""

import os
import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime

from svmcore.feedback.log_format import FILE_PREFIX, FILE_SUFFIX, SHADOW_PREFIX
from svmcore.store.folder import FileInfo

ABANDONED_SECONDS = 300.0
"""A writer touches its open segment every few seconds. One that is left for this long has no writer."""

_STAMP = "%Y%m%dT%H%M%SZ"
_NAME = re.compile(rf"(?:{FILE_PREFIX}|{SHADOW_PREFIX})(\d{{8}}T\d{{6}}Z)-.*{re.escape(FILE_SUFFIX)}")


def segment_name(prefix: str, first_answered: float) -> str:
    """Replicas may share the folder, and containers share process ids."""
    return f"{prefix}{_stamp(first_answered)}-{os.getpid()}-{secrets.token_hex(6)}{FILE_SUFFIX}"


def expired(files: Iterable[FileInfo], now: float, most_bytes: int, most_seconds: float | None) -> list[str]:
    """Oldest first: the segments with a row that is too old, and those after which `most_bytes` follow.

    A live writer's segment is never among them, nor is any other file.
    """
    oldest = None if most_seconds is None else max(0.0, now - most_seconds)
    oldest_stamp = "" if oldest is None else _stamp(oldest)
    names, size = [], 0
    for one in sorted(files, key=lambda one: (one.modified, one.name), reverse=True):
        if not (found := _NAME.fullmatch(one.name)):
            continue
        live = one.writable and now - one.modified < ABANDONED_SECONDS
        too_old = oldest is not None and (found[1] < oldest_stamp or one.modified < oldest)
        if not live and (too_old or size >= most_bytes):
            names.append(one.name)
        else:
            size += one.size
    return names[::-1]


def _stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(_STAMP)

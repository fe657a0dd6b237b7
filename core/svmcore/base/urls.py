"""Places named by a URL, through fsspec. Credentials come from the environment, as for the AWS tools."""

import errno
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeGuard, TypeVar

from svmcore.base.extras import optional_module
from svmcore.errors import InputError, SvmError, may_pass

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+)://(?:[^/]*@)?(.*)", re.DOTALL)
_WEB = ("http", "https")
_ATTEMPTS = 2  # In each of two layers. Their defaults would spend a minute on a store that is down.
_PAUSES_SECONDS = (0.3, 1.5)
# S3 sends these with a status that otherwise blames the caller.
_PASSING_CODES = (
    *("RequestTimeout", "ExpiredToken", "TokenRefreshRequired", "IncompleteBody", "BadDigest"),
    *("SlowDown", "Throttling", "ThrottlingException", "KMS.ThrottlingException"),
)

_Result = TypeVar("_Result")


def is_url(location: object) -> TypeGuard[str]:
    return isinstance(location, str) and _URL.fullmatch(location) is not None


def is_web(url: str) -> bool:
    return url.partition(":")[0].lower() in _WEB


def shown(location: str | os.PathLike[str]) -> str:
    """For messages: a URL loses its password, and a web address its query, which may be a signature."""
    text = os.fspath(location)
    if (parts := _URL.fullmatch(text)) is None:
        return text
    return f"{parts[1]}://{parts[2].partition('?')[0] if is_web(text) else parts[2]}"


def file_system(url: str) -> tuple[Any, str]:
    """fsspec's file system for `url`, which remembers no listing, and the path within it."""
    fsspec, (scheme, _, path) = optional_module("fsspec", "s3"), url.partition("://")
    if is_web(url):  # As it stands: quoting it again would break a signature.
        return fsspec.filesystem("http", encoded="%" in url, client_kwargs={"trust_env": True}), url
    if "@" in path.partition("/")[0]:
        raise InputError(f"{shown(url)} was given with credentials; set them in the environment instead")
    if scheme.lower() == "s3":
        retries = {"mode": "standard", "total_max_attempts": _ATTEMPTS}
        system = optional_module("s3fs", "s3").S3FileSystem(
            use_listings_cache=False, config_kwargs={"retries": retries}
        )
        system.retries = _ATTEMPTS
        return system, path.strip("/")
    try:
        return fsspec.filesystem(scheme.lower()), path
    except (ImportError, ValueError) as error:
        raise InputError(f"{shown(url)} cannot be opened: {error}; use s3://, https:// or a path") from None


def retried(call: Callable[[], _Result]) -> _Result:
    """Repeat `call`, for a few seconds, while it meets a fault that may pass."""
    for pause in _PAUSES_SECONDS:
        try:
            return call()
        except OSError as error:
            if not may_pass(error):
                raise
        time.sleep(pause)
    return call()


@contextmanager
def os_errors(url: str) -> Iterator[None]:
    """Around a call of fsspec, whose back ends raise errors of any type. Each becomes a plain OSError.

    A failed condition is `FileExistsError`, a clash with a write in progress is EBUSY, and any other fault
    that may pass is `ConnectionError`.
    """
    try:
        yield
    except (MemoryError, SvmError):
        raise
    except Exception as error:
        raise OSError(*_described(error), shown(url)) from None


def _described(error: Exception) -> tuple[int, str]:
    cause = error.__cause__ or error
    answer = getattr(cause, "response", None)
    answer = answer if isinstance(answer, dict) else {}
    code = answer.get("Error", {}).get("Code", "")
    status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode") or getattr(cause, "status", None)
    if code == "NoSuchBucket":
        return errno.ENODEV, "There is no such bucket"
    if status == 404 or (status is None and isinstance(cause, FileNotFoundError)):
        return errno.ENOENT, "No such file"
    if code in _PASSING_CODES:
        return errno.ECONNABORTED, f"The store does not answer ({code})"
    if status == 412:
        return errno.EEXIST, "Another writer was first"
    if status == 409:
        return errno.EBUSY, "Another writer is at work"
    if status == 501 or code == "NotImplemented":
        return errno.ENOTSUP, "The store does not implement this request (501)"
    if status in (401, 403):
        return errno.EACCES, f"Access is denied ({code or status})"
    if "Credentials" in type(cause).__name__:
        return errno.EACCES, "No credentials were found, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    if type(cause).__name__ == "ParamValidationError":
        return errno.EINVAL, "That is not a valid bucket or key"
    if type(cause).__name__.startswith("InvalidU"):  # aiohttp's InvalidURL, and its kin.
        return errno.EINVAL, "That is not a valid address"
    if isinstance(status, int) and 300 <= status < 500 and status not in (408, 429):
        return errno.EINVAL, f"The request was refused ({code or status})"
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EROFS, errno.EACCES):  # Of a local copy.
        return error.errno, error.strerror  # type: ignore[attr-defined]
    # Not the error's own text, which can quote a signed address.
    return errno.ECONNABORTED, f"The store does not answer ({code or status or type(cause).__name__})"

"""Numba's cache of machine code, made safe against upgrades, edits and a user without a home.

Numba notices a change only in a function's own file, though it inlines functions and constants from others.
"""

import hashlib
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core import caching

_PACKAGES = "svmcore.", "svmserve."
_LOCK_SECONDS = 10


def attach_cache(dispatcher: Any) -> None:
    """With nowhere to write, the function is compiled in each process."""
    with suppress(RuntimeError):
        dispatcher._cache = _Cache(dispatcher.py_func)


def fingerprint(function: Callable[..., Any]) -> str:
    """Of all that the function's machine code is made from."""
    parts = {*_ALWAYS, *_parts(function, set())}
    return hashlib.sha256("\n".join(sorted(parts)).encode()).hexdigest()


def _parts(value: Any, seen: set[int]) -> Iterator[str]:
    value = getattr(value, "py_func", None) or getattr(value, "_defn", None) or value
    if id(value) in seen or not (module := getattr(value, "__module__", None) or "").startswith(_PACKAGES):
        return
    seen.add(id(value))
    yield _file_digest(sys.modules[module].__file__ or "")
    if not isinstance(value, FunctionType):
        return
    names = set(_names(value.__code__))
    used = {name: value.__globals__[name] for name in names & value.__globals__.keys()}
    for name, holder in list(used.items()):
        if isinstance(holder, ModuleType) and holder.__name__.startswith(_PACKAGES):
            used |= {f"{name}.{inner}": vars(holder)[inner] for inner in names & vars(holder).keys()}
    for name, one in used.items():
        if isinstance(one, int | float | str | tuple | np.generic | np.ndarray):
            yield f"{module}.{name} = {one.tolist() if isinstance(one, np.ndarray) else one!r}"
        yield from _parts(one, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


# These shape the code through Numba's registries, and not by name.
_ALWAYS = [_file_digest(str(Path(__file__).with_name(name))) for name in ("compiled.py", "simd.py")]


def note_source(function: Callable[..., Any]) -> None:
    """At import, since the file may be replaced before a long-lived process first calls the function."""
    with suppress(OSError):
        _file_digest(sys.modules[function.__module__].__file__ or "")


class _TemporaryLocator(caching.UserWideCacheLocator):  # type: ignore[misc]
    """A folder of this user's own among the temporary files. Loading a cache runs what is in it."""

    def __init__(self, py_func: Any, py_file: str) -> None:
        super().__init__(py_func, py_file)
        self._inside = self.get_suitable_cache_subpath(py_file)

    def get_cache_path(self) -> str:
        if not hasattr(os, "getuid"):
            raise PermissionError("no owner to check")
        folder = Path(tempfile.gettempdir(), f"svmserve-cache-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        facts = folder.lstat()
        if not stat.S_ISDIR(facts.st_mode) or facts.st_uid != os.getuid() or facts.st_mode & 0o077:
            raise PermissionError(f"{folder} is not this user's alone")
        return str(folder / self._inside)


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*caching.CompileResultCacheImpl._locator_classes, _TemporaryLocator)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Storage

    def __init__(self, py_func: Any) -> None:
        super().__init__(py_func)
        del self._cache_file  # The function may call others that its module has yet to define.

    @cached_property
    def _cache_file(self) -> Any:
        """Named by the fingerprint, so that not even a write cut short can pair new source with old code."""
        stamp = fingerprint(self._py_func)
        return caching.IndexDataCacheFile(self._cache_path, f"{self._impl.filename_base}.{stamp[:16]}", stamp)

    def save_overload(self, sig: Any, data: Any) -> None:
        from filelock import FileLock

        # Two workers could give two signatures one file. A full disk only costs the next one a compilation.
        with suppress(OSError), FileLock(Path(self._cache_path, "compiled.lock"), timeout=_LOCK_SECONDS):
            super().save_overload(sig, data)

"""How functions are compiled: cached on disk, without the GIL, and without fast-math's assumptions."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

from svmcore.compute.code_cache import attach_cache, note_source

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """A function that Python calls. It may allocate."""
    return _cached(function, nogil=True)


def brief(function: Function) -> Function:
    """As `compiled`, but it keeps the GIL, whose handover can take longer than the function."""
    return _cached(function, nogil=False)


def hot(function: Function) -> Function:
    """A part of a compiled function. It cannot allocate, so its arrays need no atomic reference counts."""
    note_source(function)
    options = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, njit(error_model="numpy", **options)(function))


def _cached(function: Function, *, nogil: bool) -> Function:
    note_source(function)
    attach_cache(dispatcher := njit(nogil=nogil, error_model="numpy")(function))
    return cast(Function, dispatcher)

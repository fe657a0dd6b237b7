"""Libraries that only one format needs."""

from importlib import import_module
from typing import Any

from svmcore.errors import SvmError


def optional_module(name: str) -> Any:
    """The module `name`, whose package is also the name of the extra that brings it."""
    try:
        return import_module(name)
    except ImportError:
        extra = name.partition(".")[0]
        raise SvmError(
            f"this format needs {extra}; install it with: pip install 'svmserve[{extra}]'"
        ) from None

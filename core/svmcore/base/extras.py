"""Libraries that only some users need."""

from importlib import import_module
from typing import Any

from svmcore.errors import SvmError


def optional_module(name: str, extra: str) -> Any:
    """The module `name`, which svmserve's `extra` brings."""
    try:
        return import_module(name)
    except ImportError:
        package = name.partition(".")[0]
        raise SvmError(
            f"this needs {package}; in svmserve's folder, install it with: pip install '.[{extra}]'"
        ) from None

"""Builds this package from svmserve's own code and version.

Links would be shorter, but Git on Windows checks them out as text. Each package has a copy of this file,
since an sdist must hold it.
"""

import re
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

_HERE = Path(__file__).resolve().parent
_ROOT = _HERE if (_HERE / "PKG-INFO").exists() else _HERE.parents[1]  # An sdist, or a checkout.


class Version(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        source = (_ROOT / "core/svmcore/__init__.py").read_text(encoding="utf-8")
        (metadata["version"],) = re.findall(r'^__version__ = "(.+)"', source, re.MULTILINE)


class Code(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for folder in ("core/svmcore", "service/svmserve"):
            inside = folder if self.target_name == "sdist" else Path(folder).name
            build_data["force_include"][str(_ROOT / folder)] = inside

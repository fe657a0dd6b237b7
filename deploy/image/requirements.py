"""Print what the package in a folder depends on, with those of the named extras that it has.

requirements.py FOLDER EXTRA,EXTRA
"""

import sys
import tomllib
from pathlib import Path

whole, own = (tomllib.loads(Path(at, "pyproject.toml").read_text())["project"] for at in (".", sys.argv[1]))
print(*own["dependencies"], sep="\n")
for extra in filter(None, map(str.strip, sys.argv[2].split(","))):
    if extra not in whole["optional-dependencies"]:
        sys.exit(f"EXTRAS: got {extra!r}; use some of {', '.join(whole['optional-dependencies'])}")
    print(*own["optional-dependencies"].get(extra, []), sep="\n")

"""Print the labelled files in FOLDER, a path or s3://BUCKET/PREFIX, one on a line."""

import re
import sys
from pathlib import Path

# Not a hidden file, nor the lock that Excel keeps beside an open one.
_TABLE = re.compile(r"(?!\.|~\$).+\.(csv|tsv|jsonl|ndjson|parquet|xlsx)(\.(gz|bz2|xz))?", re.IGNORECASE)


def labelled_files(folder: str) -> list[str]:
    if "://" not in folder:
        names = [path.name for path in Path(folder).iterdir()]
    else:
        from fsspec.core import url_to_fs

        store, prefix = url_to_fs(folder)
        names = [path.rpartition("/")[2] for path in store.find(prefix, maxdepth=1)]
    return [f"{folder.rstrip('/')}/{name}" for name in sorted(filter(_TABLE.fullmatch, names))]


if __name__ == "__main__":
    for file in labelled_files(sys.argv[1]):
        print(file)

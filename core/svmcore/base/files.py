"""Reading a local file whole, within a limit."""

import errno
import os
import stat
from pathlib import Path


def read_whole(path: Path, limit: int) -> bytes:
    if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would wait for ever.
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    with path.open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size  # Of the open file: the path may have been replaced.
        if size > limit:
            raise OSError(errno.EFBIG, f"It has {size:,} bytes, more than {limit:,}", str(path))
        return stream.read(size)

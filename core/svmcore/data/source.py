"""A user's file as text: plain or compressed, from a path or from standard input."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

from xopen import xopen

from svmcore.errors import DataFileError, InputError, InvalidFieldError

Source: TypeAlias = str | os.PathLike[str]
"""A path, or "-" for standard input."""

BLOCK_CHARS = 2**19
MAX_LINE_CHARS = 2**26


def source_name(source: Source) -> str:
    """What messages call `source`."""
    return "standard input" if source == "-" else os.fspath(source)


@contextmanager
def naming_errors(source: Source) -> Iterator[None]:
    """Put the file's name before errors about its content. Errors about options pass unchanged."""
    try:
        yield
    except InputError as error:
        about_option = isinstance(error, InvalidFieldError) and error.field not in ("rows", "labels")
        if about_option or isinstance(error, DataFileError):
            raise
        raise InputError(f"{source_name(source)}: {error}") from None


def text_blocks(source: Source) -> Iterator[tuple[int, str]]:
    """Runs of whole lines, each with the number of its first line. Every line end reads as a newline.

    Bytes that are not UTF-8 come through as surrogates: they do no harm in a comment.
    """
    name = source_name(source)
    with _read_errors(name):
        file = xopen(source, "rt", threads=0, encoding="utf-8-sig", errors="surrogateescape")
    with file:
        line = 1
        while True:
            with _read_errors(name):
                start, rest = file.read(BLOCK_CHARS), file.readline(MAX_LINE_CHARS)
            if not start:
                return
            if len(rest) == MAX_LINE_CHARS:
                problem = f"the line is longer than {MAX_LINE_CHARS:,} characters"
                raise DataFileError(name, line + start.count("\n"), problem, "write one row on each line")
            text = start + rest
            yield line, text
            line += text.count("\n")


@contextmanager
def _read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Each decompressor has errors of its own, with no common base.
        if isinstance(error, OSError) and error.strerror:
            raise DataFileError(name, None, error.strerror.lower(), "give a file that you can read") from None
        problem = f"it cannot be decompressed ({error})"
        cure = "it is cut short, damaged or misnamed, so copy or compress it again"
        raise DataFileError(name, None, problem, cure) from None

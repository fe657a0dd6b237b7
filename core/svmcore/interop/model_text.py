"""The lines of a model or range file, read so that every fault names its line."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np
from scipy import sparse

from svmcore.base.arrays import Csr, FloatArray, IntArray
from svmcore.data.formats.libsvm import read_libsvm
from svmcore.data.source import BLOCK_CHARS, Blocks, Source, source_name, text_blocks
from svmcore.errors import DataFileError, InputError
from svmcore.model.spec import MAX_PAIRED_CLASSES
from svmcore.rows.labels import canonical_label, is_number

_AGAIN = "save the file again with the tool that made it"
_CUT_SHORT = "it seems cut short, so copy it again"
_LARGEST_WHOLE = 2**31


class ModelText:
    """Iterating gives each line that is not blank, once. `line` is the number of the last one given."""

    def __init__(self, path: Source) -> None:
        self.name, self.line = source_name(path), 0
        self._lines = self._read(path)

    def _read(self, path: Source) -> Iterator[str]:
        for first, block in text_blocks(path):
            *whole, rest = block.split("\n")
            for number, text in enumerate(whole, first):
                if text.strip():
                    self.line = number
                    yield text
            if rest.strip():  # Nothing else tells a number that lost its last digits from a whole one.
                cure = f"{_CUT_SHORT}; if it is whole, end it with a line break"
                raise DataFileError(self.name, first + len(whole), "the last line has no end", cure)

    def __iter__(self) -> Iterator[str]:
        return self._lines

    def error(self, problem: str, cure: str = _AGAIN, line: int | None = None) -> DataFileError:
        return DataFileError(self.name, line or self.line or None, problem, cure)

    @contextmanager
    def blaming(self, line: int) -> Iterator[None]:
        try:
            yield
        except DataFileError:
            raise
        except InputError as error:
            raise self.error(str(error), "train it with other parameters", line) from None

    def take(self, what: str) -> str:
        if (text := next(self._lines, None)) is None:
            raise self.error(f"the file ends before {what}", _CUT_SHORT)
        return text

    def exactly(self, count: int, what: str) -> Iterator[str]:
        """The rest of the file, which must have `count` lines."""
        for done in range(count):
            if (text := next(self._lines, None)) is None:
                raise self.error(f"the file ends after {done:,} of its {count:,} {what}", _CUT_SHORT)
            yield text
        if next(self._lines, None) is not None:
            raise self.error(f"there are more than the {count:,} {what} that the header states")

    def numbers(self, words: list[str], count: int, what: str, line: int | None = None) -> FloatArray:
        for word in words:
            if not is_number(word):
                raise self.error(f"{what}: {word[:40]!r} is not a finite number", line=line)
        if len(words) != count:
            raise self.error(f"{what}: expected {count:,} numbers, but found {len(words):,}", line=line)
        return np.array(words, np.float64)

    def wholes(self, words: list[str], count: int, what: str, line: int | None = None) -> IntArray:
        values = self.numbers(words, count, what, line)
        if (wrong := (values % 1 != 0) | (values < 0) | (values >= _LARGEST_WHOLE)).any():
            raise self.error(f"{what}: {values[wrong][0]:g} is not a count or an index", line=line)
        return values.astype(np.int64)

    def support_vectors(
        self, count: int, coefficient_count: int, index_base: Literal[0, 1] | None
    ) -> tuple[FloatArray, Csr, Literal[0, 1], IntArray]:
        """The rest of the file: each line's coefficients, its vector, the index base, and its number."""
        coefficients: list[FloatArray] = []

        def as_rows() -> Blocks:
            """With a label in place of the coefficients, these lines are a LIBSVM data file."""
            first, size, rows = 0, 0, list[str]()
            for text in self.exactly(count, "support vectors"):
                if rows and (size > BLOCK_CHARS or self.line != first + len(rows)):
                    yield first, "\n".join(rows)
                    size, rows = 0, []
                words = text.partition("#")[0].split(None, coefficient_count)
                coefficients.append(
                    self.numbers(words[:coefficient_count], coefficient_count, "coefficients")
                )
                rows.append(" ".join(["0", *words[coefficient_count:]]))
                first, size = self.line - len(rows) + 1, size + len(text)
            if rows:
                yield first, "\n".join(rows)

        if not count:
            list(as_rows())
            base = 1 if index_base is None else index_base
            return np.empty((0, coefficient_count)), sparse.csr_array((0, 1)), base, np.empty(0, np.int64)
        read = read_libsvm(self.name, index_base=index_base, blocks=as_rows())
        return np.array(coefficients), read.rows, read.index_base, read.lines


class Header:
    """Lines of a key and its values, up to the line `end`."""

    def __init__(self, text: ModelText, keys: Collection[str], end: str) -> None:
        self._text = text
        self._entries: dict[str, tuple[int, list[str]]] = {}
        while (words := text.take(f"the line {end!r}").split()) != [end]:
            if words[0] not in keys:
                raise text.error(f"{words[0][:40]!r} is not a key of this format")
            if words[0] in self._entries:
                raise text.error(f"{words[0]} is given twice")
            self._entries[words[0]] = text.line, words[1:]
        self._end_line = text.line

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def line(self, key: str) -> int:
        return self._entry(key)[0]

    def error(self, key: str, problem: str, cure: str = _AGAIN) -> DataFileError:
        return self._text.error(f"{key}: {problem}", cure, self.line(key))

    def choice(self, key: str, choices: Collection[str]) -> str:
        if (word := " ".join(self._entry(key)[1])) not in choices:
            raise self.error(key, f"{word[:40]!r} is not known", f"it must be one of {', '.join(choices)}")
        return word

    def numbers(self, key: str, count: int) -> FloatArray:
        return self._text.numbers(self._entry(key)[1], count, key, self.line(key))

    def wholes(self, key: str, count: int) -> IntArray:
        return self._text.wholes(self._entry(key)[1], count, key, self.line(key))

    def number(self, key: str) -> float:
        return float(self.numbers(key, 1)[0])

    def whole(self, key: str) -> int:
        return int(self.wholes(key, 1)[0])

    def labels(self, *, classifies: bool, most: int = MAX_PAIRED_CLASSES) -> tuple[str, ...]:
        """From `nr_class` and `label`, in the file's order; none unless the model `classifies`."""
        count = self.whole("nr_class")
        if not classifies:
            if count != 2 or "label" in self:
                raise self.error("label" if count == 2 else "nr_class", "this type of model has no classes")
            return ()
        if not 2 <= count <= most:
            raise self.error("nr_class", f"got {count}", f"train on 2 to {most:,} classes")
        labels = tuple(canonical_label(repr(label)) for label in self.numbers("label", count).tolist())
        if len(set(labels)) != count:
            raise self.error("label", "a class is named twice")
        return labels

    def _entry(self, key: str) -> tuple[int, list[str]]:
        if key not in self._entries:
            raise self._text.error(f"the header ends without {key}", line=self._end_line)
        return self._entries[key]

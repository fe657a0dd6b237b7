"""Tries inputs on a parser. Each must give a result or a short `SvmError`, in time linear in its size."""

import random
import signal
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.fuzz.mutations import Pattern, random_pattern, stretched
from svmcore.errors import SvmError

_LONGEST_MESSAGE = 4000
_PATTERN_SHARE = 0.3  # Of the time.
_FIRST_BYTES, _LAST_BYTES = 2**13, 2**21
_NOISE_SECONDS, _TELLING_SECONDS = 0.004, 0.25
_STEEP = 3.0  # A doubling of the size multiplies linear time by 2, and quadratic time by 4.


@dataclass(frozen=True, slots=True, kw_only=True)
class Parser:
    read: Callable[[bytes], object]
    generate: Callable[[random.Random], bytes]
    words: Sequence[str]
    """What has a meaning in the format."""
    patterns: Sequence[str] = ()
    """Inputs to stretch, as `pattern_of` reads them."""
    close: Callable[[], None] = lambda: None


@dataclass(slots=True)
class Tally:
    read: int = 0
    refused: int = 0
    patterns: int = 0
    faults: dict[str, tuple[bytes, str]] = field(default_factory=dict)
    """The shortest input for each, and what the fault said."""


class _OutOfTime(BaseException):
    """No `Exception`, which a parser might turn into a refusal."""


class Fuzzer:
    def __init__(self, parser: Parser, most_seconds: float) -> None:
        """most_seconds: of CPU, for one input; 0 for no cap."""
        self._parser, self._most_seconds, self.tally = parser, most_seconds, Tally()

    def run(self, seed: int, seconds: float) -> Tally:
        """The seed fixes the series of inputs and that of patterns; the time, how far each gets."""
        inputs, patterns = random.Random(seed), random.Random(-seed - 1)
        start, on_patterns = time.monotonic(), 0.0
        while (spent := time.monotonic() - start) < seconds:
            if on_patterns < _PATTERN_SHARE * spent:
                self.stretch(random_pattern(self._parser.generate(patterns), self._parser.words, patterns))
                on_patterns += time.monotonic() - start - spent
            else:
                self.attempt(self._parser.generate(inputs))
        return self.tally

    def attempt(self, content: bytes) -> float:
        """The seconds of CPU that it took."""
        start = time.process_time()
        try:
            with warnings.catch_warnings(record=True) as warned, _time_cap(self._most_seconds):
                warnings.simplefilter("always")
                self._parser.read(content)
            self.tally.read += 1
        except SvmError as error:
            self.tally.refused += 1
            if len(str(error)) > _LONGEST_MESSAGE:
                self._note(f"a long message at {_place(error)}", content)
        except (Exception, _OutOfTime) as error:
            self._note(f"{type(error).__name__} at {_place(error)}", content, str(error))
        for warning in warned:
            place = _short(warning.filename, warning.lineno)
            self._note(f"{warning.category.__name__} at {place}", content, str(warning.message))
        return time.process_time() - start

    def stretch(self, pattern: Pattern) -> None:
        """Double the size until the time is either too short to matter or long enough to judge."""
        self.tally.patterns += 1
        size, times = _FIRST_BYTES, list[float]()
        while size <= _LAST_BYTES:
            times.append(self.attempt(content := stretched(pattern, size)))
            if times[-1] < _NOISE_SECONDS * size / (16 * _FIRST_BYTES):
                return
            if len(times) > 2 and times[-1] > _TELLING_SECONDS:
                # Twice running, and once more to be sure, since a cache or a collection can make one step.
                if (
                    times[-2] > _STEEP * times[-3]
                    and min(times[-1], self.attempt(content)) > _STEEP * times[-2]
                ):
                    shown = [part[-30:] for part in pattern]
                    self._note(f"steep growth on {shown}", content, f"{times[-1]:.1f} s for {size:,} bytes")
                return
            size *= 2

    def _note(self, fault: str, content: bytes, detail: str = "") -> None:
        if fault not in self.tally.faults or len(content) < len(self.tally.faults[fault][0]):
            self.tally.faults[fault] = content, detail[:150]


@contextmanager
def _time_cap(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _OutOfTime

    before = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def _place(error: BaseException) -> str:
    """The last line of ours that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if "/svmcore/" in frame.filename or "/service/" in frame.filename]
    return _short((last := (ours or frames)[-1]).filename, last.lineno)


def _short(file: str, line: int | None) -> str:
    return f"{'/'.join(Path(file).parts[-2:])}:{line}"

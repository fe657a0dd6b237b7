"""Request bodies: received, inflated and parsed within limits, without holding up the event loop."""

import asyncio
import json
import reprlib
import zlib
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from math import inf
from typing import Any, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from svmcore.errors import InvalidFieldError, TooLargeError
from svmserve.server.engine.predictor import CHUNK_WORK, INLINE_WORK
from svmserve.server.engine.scheduler import Pace, Scheduler
from svmserve.server.settings import Settings
from svmserve.server.transport.values import wrong
from svmserve.wire.errors import BusyError, DeadlineError

_HELD_BODIES = 8  # Bodies in memory may add up to this many times the largest.
_RECEIVE_SECONDS = 120.0
_INFLATED_PIECE = 2**18
_WORK_PER_BYTE = 100
_HOOKLESS_MARKS = 2**16
# A parsed value takes ten times the memory of the shortest JSON for it, and a list or an object thirty.
_BYTES_PER_VALUE, _BYTES_PER_CONTAINER = 8, 128


@dataclass(frozen=True, slots=True)
class Body:
    json: dict[str, Any]
    rest: memoryview
    """What follows the JSON."""
    byte_count: int


class Bodies:
    """Lives on the event loop."""

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self._settings, self._scheduler, self._pace = settings, scheduler, Pace()
        self._held_bytes = 0

    @asynccontextmanager
    async def read(self, request: web.Request, json_length: int | None = None) -> AsyncIterator[Body]:
        """The body is a JSON object, or begins with one of `json_length` bytes."""
        content = bytearray()
        try:
            await self._receive(request, content)
            if json_length is not None and json_length > len(content):
                problem = f"it has {len(content)} bytes, but its JSON is said to have {json_length}"
                raise InvalidFieldError("body", problem, "correct the header")
            end = len(content) if json_length is None else json_length
            yield Body(await self._parse(content, end), memoryview(content)[end:], len(content))
        finally:
            self._held_bytes -= len(content)

    async def _receive(self, request: web.Request, content: bytearray) -> None:
        most = self._settings.max_message_bytes
        too_large = f"body: it has over {self._settings.max_message_mib} MiB; send fewer rows at once"
        if (request.content_length or 0) > most:
            raise TooLargeError(too_large)
        try:
            async with asyncio.timeout(_RECEIVE_SECONDS):
                async for piece in _pieces(request):
                    if max(len(content) + len(piece), request.content.total_bytes) > most:
                        raise TooLargeError(too_large)
                    if self._held_bytes + len(piece) > _HELD_BODIES * most:
                        raise BusyError("the server holds too many large requests; retry after a pause")
                    content += piece
                    self._held_bytes += len(piece)
        except TimeoutError:
            raise DeadlineError(f"the body did not arrive within {_RECEIVE_SECONDS:g} s") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise InvalidFieldError("body", "it is cut short or badly framed", "send it again") from None

    async def _parse(self, content: bytearray, end: int) -> dict[str, Any]:
        work, parser = end * _WORK_PER_BYTE, _Parser(content, end, self._settings)
        if work <= INLINE_WORK:
            return parser.parse()
        admit = self._scheduler.admit
        with admit(work, self._pace, bulk=work > CHUNK_WORK, byte_count=end, deadline=inf) as ticket:
            try:
                return await ticket.run(parser.parse, 1.0)
            finally:
                parser.abandoned = True


async def _pieces(request: web.Request) -> AsyncIterator[bytes]:
    """Inflated here, a piece at a time: aiohttp would go on inflating a body that we have refused."""
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding == "identity":
        async for piece in request.content.iter_any():
            yield piece
        return
    if encoding not in ("gzip", "deflate"):
        raise wrong("Content-Encoding", encoding, "use gzip, deflate or none")
    inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)  # Either header.
    damaged = InvalidFieldError("body", f"it is not one whole {encoding} stream", "check Content-Encoding")
    async for piece in request.content.iter_any():
        while piece:
            try:
                yield inflater.decompress(piece, _INFLATED_PIECE)
            except zlib.error:
                raise damaged from None
            if inflater.unused_data:
                raise damaged
            piece = inflater.unconsumed_tail
            await asyncio.sleep(0)
    if not inflater.eof:
        raise damaged


class _Parser:
    """The C scanner keeps the GIL except while it runs a Python hook, so numbers and objects have one."""

    def __init__(self, content: bytearray, end: int, settings: Settings) -> None:
        self._content, self._end, self._settings = content, end, settings
        self.abandoned = False

    def parse(self) -> dict[str, Any]:
        self._check_counts()
        try:
            parsed = self._decoder().decode(self._content[: self._end].decode("utf-8-sig"))
        except InvalidFieldError:
            raise
        except RecursionError:
            raise InvalidFieldError("body", "its JSON is nested too deeply", "send flat rows") from None
        except ValueError as error:
            raise InvalidFieldError("body", f"it is not JSON ({error})", "send a JSON object") from None
        if not isinstance(parsed, dict):
            raise wrong("body", parsed, "send a JSON object")
        return parsed

    def _decoder(self) -> json.JSONDecoder:
        decoder: Any = json.JSONDecoder(
            parse_float=self._float,
            parse_int=self._int,
            parse_constant=self._float,
            object_pairs_hook=self._object,
        )
        # Strings, lists, true, null and false have no hook. Many of them go to the slower scanner in Python.
        if self._has_over(_HOOKLESS_MARKS, b'"[us'):
            decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
        return cast(json.JSONDecoder, decoder)

    def _has_over(self, most: int, marks: bytes) -> bool:
        return self._end > most and sum(self._content.count(mark, 0, self._end) for mark in marks) > most

    def _check_counts(self) -> None:
        size, rows = self._settings.max_message_bytes, self._settings.max_rows
        for what, marks, most in (
            ("values", b",", size // _BYTES_PER_VALUE),
            ("lists and objects", b"[{", rows + size // _BYTES_PER_CONTAINER),
        ):
            if self._has_over(most, marks):
                raise TooLargeError(f"body: its JSON has over {most:,} {what}; send fewer rows at once")

    def _float(self, text: str) -> float:
        if self.abandoned:
            raise DeadlineError
        return float(text)

    def _int(self, text: str) -> int:
        if self.abandoned:
            raise DeadlineError
        return int(text)

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if self.abandoned:
            raise DeadlineError
        if len(members := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise InvalidFieldError("body", f"an object has the key {reprlib.repr(key)} twice", "keep one")
        return members

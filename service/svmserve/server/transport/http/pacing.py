"""Bytes that are costly to parse reach aiohttp a little at a time, with other callers' turns in between."""

import asyncio
from typing import Any

_MOST_LINES, _SLICE_BYTES = 512, 2**11


class PacedTransport:
    """Stands for the transport before aiohttp, so that neither of us undoes the other's pause.

    aiohttp spends a call in Python on each chunk of a body, and a chunk can be one byte.
    """

    def __init__(self, transport: asyncio.Transport, handler: asyncio.Protocol) -> None:
        self._transport, self._handler = transport, handler
        self._backlog, self._paused, self._due = bytearray(), False, False
        # Every request uses these, and `__getattr__` is slow.
        self.write, self.is_closing = transport.write, transport.is_closing
        self.get_protocol, self.get_extra_info = transport.get_protocol, transport.get_extra_info

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def feed(self, data: bytes) -> None:
        if not self._backlog and (len(data) <= _SLICE_BYTES or data.count(b"\r\n") <= _MOST_LINES):
            self._handler.data_received(data)
            return
        self._backlog += data
        self._transport.pause_reading()
        self._go_on()

    def pause_reading(self) -> None:
        self._paused = True
        self._transport.pause_reading()

    def resume_reading(self) -> None:
        self._paused = False
        self._go_on()

    def _go_on(self) -> None:
        if self._paused or self._due or self._transport.is_closing():
            return
        if self._backlog:
            self._due = True
            asyncio.get_running_loop().call_soon(self._feed_slice)
        else:
            self._transport.resume_reading()

    def _feed_slice(self) -> None:
        piece, self._due = bytes(self._backlog[:_SLICE_BYTES]), False
        del self._backlog[:_SLICE_BYTES]
        if not self._transport.is_closing():
            self._handler.data_received(piece)
            self._go_on()

"""`/metrics`, which needs no token, and so gets only a small share of the time and the memory."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from svmserve.server.transport.http.listener import HttpConnection

_REST = 4.0  # After a page is made, the next waits this many times as long as that took,
_LONGEST_REST_SECONDS = 2.0  # but not so long that Prometheus would give up.
_MOST_READERS = 8


class MetricsPage:
    def __init__(self, scrape: Callable[[], Awaitable[bytes]]) -> None:
        self._scrape, self._rested_at, self._one_at_a_time = scrape, 0.0, asyncio.Lock()
        self._next: asyncio.Task[bytes] | None = None
        self._readers: list[HttpConnection] = []

    async def answer(self, request: web.Request) -> web.Response:
        """Callers who wait together share a page, which is never older than their requests."""
        self._next = self._next or asyncio.create_task(self._make())
        text = await asyncio.shield(self._next)  # A hang-up must not cut short the workers' exchange.
        # Never OpenMetrics, which forbids the sum of a histogram with negative buckets.
        response = web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
        self._readers.append(connection := HttpConnection.of(request))
        if len(self._readers) > _MOST_READERS:
            self._readers[-_MOST_READERS - 1].close()
        try:
            return await connection.send(request, response)
        finally:
            self._readers.remove(connection)

    async def _make(self) -> bytes:
        async with self._one_at_a_time:
            await asyncio.sleep(max(0.0, self._rested_at - monotonic()))
            self._next, began = None, monotonic()
            text = await self._scrape()
            self._rested_at = (now := monotonic()) + min(_REST * (now - began), _LONGEST_REST_SECONDS)
            return text

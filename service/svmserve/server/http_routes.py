"""The HTTP port: metrics, liveness and readiness."""

from collections.abc import Awaitable, Callable

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4


def http_app(
    scrape: Callable[[], Awaitable[bytes]], why_not_ready: Callable[[], str | None]
) -> web.Application:
    async def metrics(request: web.Request) -> web.Response:
        # Never OpenMetrics, which forbids the sum of a histogram with negative buckets.
        return web.Response(body=await scrape(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        if (reason := why_not_ready()) is None:
            return web.Response(text="ready\n")
        return web.Response(status=503, text=f"not ready: {reason}\n")

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", healthz), web.get("/readyz", readyz)])
    return app

"""The HTTP port: metrics, liveness and readiness, and the routes to the models."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from svmserve.server.engine.predictor import Predictor
from svmserve.server.transport.access import Access
from svmserve.server.transport.http.calls import HttpCalls
from svmserve.server.transport.http.json_routes import JsonRoutes
from svmserve.server.transport.oip.rest import InferenceRoutes


def http_app(predictor: Predictor, access: Access, scrape: Callable[[], Awaitable[bytes]]) -> web.Application:
    async def metrics(request: web.Request) -> web.Response:
        text = await asyncio.shield(scrape())  # A caller's hang-up must not cut short the workers' exchange.
        # Never OpenMetrics, which forbids the sum of a histogram with negative buckets.
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        if (reason := predictor.why_not_ready()) is None:
            return web.Response(text="ready\n")
        return web.Response(status=503, text=f"not ready: {reason}\n")

    app, calls = web.Application(middlewares=[_unrouted_as_json]), HttpCalls(predictor, access)
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", healthz), web.get("/readyz", readyz)])
    app.add_routes(InferenceRoutes(predictor, calls).routes())
    app.add_routes(JsonRoutes(predictor, calls).routes())
    return app


@web.middleware
async def _unrouted_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Clients of the Open Inference Protocol read every failure as JSON."""
    try:
        return await handler(request)
    except web.HTTPMethodNotAllowed as refusal:
        allowed = refusal.headers["Allow"]
        body = {"error": f"this route takes {allowed}", "reason": "NO_ROUTE", "metadata": {}}
        return web.json_response(body, status=refusal.status, headers={"Allow": allowed})
    except web.HTTPNotFound as refusal:
        cure = "POST to /v1/models/MODEL/predict or /v2/models/NAME/infer"
        body = {"error": f"there is no such route; {cure}", "reason": "NO_ROUTE", "metadata": {}}
        return web.json_response(body, status=refusal.status)

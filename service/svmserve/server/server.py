"""One server's life: bind, load, serve, drain."""

import asyncio
import logging
import signal
import sys
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Self, TypeVar

import grpc
from aiohttp import web
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from threadpoolctl import threadpool_limits

from svmserve.server.grpc_service import SERVICE_NAME, PredictionService
from svmserve.server.http_routes import http_app
from svmserve.server.loader import Loader
from svmserve.server.metrics import Metrics
from svmserve.server.ports import address_text, bind_grpc, listen
from svmserve.server.predictor import Predictor
from svmserve.server.settings import Settings
from svmserve.server.sources import source_of

log = logging.getLogger(__name__)

Result = TypeVar("Result")


class Server:
    """Inside `running()`, every model that loads is warm and both ports answer."""

    grpc_address: str
    http_address: str

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._source = source_of(settings)
        self._metrics = Metrics()
        self._why_not_ready: str | None = "loading models"

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        settings = self._settings
        async with AsyncExitStack() as stack:  # Unwound in reverse: HTTP answers until gRPC has drained.
            await self._start_http(stack)
            executor = stack.enter_context(ThreadPoolExecutor(settings.threads, "score"))
            predictor = Predictor(self._metrics, executor)
            server, health_service = self._grpc_server(predictor)
            self.grpc_address = bind_grpc(server, settings.host, settings.port)
            stack.push_async_callback(server.stop, settings.grace_seconds)
            log.info("listening: grpc=%s http=%s", self.grpc_address, self.http_address)

            predictor.catalog = await Loader(self._source, self._metrics, settings).load_catalog()
            # Our threads are the parallelism. This comes after loading, which is what brings BLAS in.
            stack.enter_context(threadpool_limits(1, "blas"))
            count = predictor.catalog.version_count
            states = health_pb2.HealthCheckResponse
            for service in (health.OVERALL_HEALTH, SERVICE_NAME):
                await health_service.set(service, states.SERVING if count else states.NOT_SERVING)
            # Only now: a caller who came early has waited in the socket's queue instead of failing.
            await server.start()
            if count:
                self._why_not_ready = None
                log.info("ready: %d version(s) from %s", count, self._source.path)
            else:
                self._why_not_ready = "no model is loaded"
                log.warning("not ready: no model loaded from %s; publish one, and restart", self._source.path)
            try:
                yield self
            finally:
                self._why_not_ready = "stopping"
                log.info("stopping: calls in flight have %g s to finish", settings.grace_seconds)
                await health_service.enter_graceful_shutdown()

    async def _start_http(self, stack: AsyncExitStack) -> None:
        listener = stack.enter_context(listen(self._settings.host, self._settings.http_port, "--http-port"))
        self.http_address = address_text(*listener.getsockname()[:2])
        app = http_app(self._metrics.registry, lambda: self._why_not_ready)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=self._settings.grace_seconds)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()

    def _grpc_server(self, predictor: Predictor) -> tuple[grpc.aio.Server, Any]:
        server = grpc.aio.server(
            handlers=[PredictionService(predictor, self._settings).handler()],
            options=[
                ("grpc.max_receive_message_length", self._settings.max_message_bytes),
                ("grpc.so_reuseport", 0),  # Or a second server would silently take half of the connections.
            ],
        )
        health_service = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
        reflection.enable_server_reflection(
            [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME], server
        )
        return server, health_service


def run(main: Coroutine[Any, Any, Result]) -> Result:
    """Run `main` on the fastest event loop that this platform has."""
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


async def serve_until_signalled(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, which also cut loading short. A second signal ends the process."""

    async def serve() -> None:
        async with Server(settings).running():
            await asyncio.Event().wait()

    loop, serving = asyncio.get_running_loop(), asyncio.create_task(serve())

    def stop(number: int, frame: object) -> None:
        for each in (signal.SIGTERM, signal.SIGINT):
            signal.signal(each, signal.SIG_DFL)
        loop.call_soon_threadsafe(serving.cancel)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    with suppress(asyncio.CancelledError):
        await serving
    log.info("stopped")

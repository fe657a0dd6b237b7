"""One server's life: bind, load, serve, drain."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial
from time import monotonic
from typing import Any, Self

import grpc
from aiohttp import web
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from threadpoolctl import threadpool_limits

from svmserve.server.engine.predictor import Predictor
from svmserve.server.metrics import Metrics
from svmserve.server.process.control import GONE, Assignment, Connection
from svmserve.server.process.ports import address_text, bind_grpc, listen
from svmserve.server.settings import Settings
from svmserve.server.transport.access import Access
from svmserve.server.transport.grpc.service import SERVICE_NAME, PredictionService
from svmserve.server.transport.http_routes import http_app
from svmserve.server.transport.oip import messages as oip
from svmserve.server.transport.oip.grpc_service import InferenceService
from svmserve.server.transport.reflection import GuardedReflection

log = logging.getLogger(__name__)

_SERVICES = PredictionService, InferenceService
_STREAM_GRACE_SHARE = 0.8  # The rest of the grace is for the message that a stream has just taken.


class Server:
    """Inside `running()`, the models are warm, both ports answer, and the repository is followed."""

    grpc_address: str
    http_address: str

    def __init__(self, settings: Settings, team: Assignment | None = None) -> None:
        """team: if it is one of a supervisor's workers."""
        self._settings, self._team = settings, team
        self.metrics, self._access = Metrics(), Access(settings)
        self._predictor = Predictor(settings, self.metrics)
        self._health = health.aio.HealthServicer()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        settings, team, predictor = self._settings, self._team, self._predictor
        supervisor = await Connection.open(team.requests) if team else None
        credentials = self._access.certificates.grpc_credentials() if self._access.certificates else None
        async with AsyncExitStack() as stack:  # Unwound in reverse: HTTP answers until gRPC has drained.
            stack.callback(predictor.flush_traces)
            stack.enter_context(predictor.watch)
            stack.enter_context(closing(predictor.scheduler))
            start_http = await self._http_server(stack, supervisor)
            server = self._grpc_server()
            stack.push_async_callback(server.stop, settings.grace_seconds)
            # Beside others that serve, it takes no HTTP connection until loaded, lest readiness flicker.
            if not (team and team.replaces):
                await start_http()
            if team is None:  # A caller who comes early then waits in the socket's queue, instead of failing.
                self.grpc_address = bind_grpc(server, settings.host, settings.port, credentials)
                log.info("listening: grpc=%s http=%s", self.grpc_address, self.http_address)

            await predictor.models.load()
            # Our threads are the parallelism. This comes after loading, which is what brings BLAS in.
            stack.enter_context(threadpool_limits(1, "blas"))
            predictor.phase = None
            await self._publish_readiness()
            for job in (predictor.models.follow(self._publish_readiness), self._access.follow()):
                _run_in_background(stack, job)
            if team is not None:
                self.grpc_address = bind_grpc(server, settings.host, settings.port, credentials, shared=True)
            await server.start()
            if team and supervisor:
                await (start_http() if team.replaces else asyncio.sleep(0))
                with suppress(*GONE):
                    await supervisor.ask("started")
            log.info("ready" if predictor.models.ready else "not ready: no model is loaded yet")
            try:
                yield self
            finally:
                await self._drain()

    async def _publish_readiness(self) -> None:
        states = health_pb2.HealthCheckResponse
        state = states.NOT_SERVING if self._predictor.why_not_ready() else states.SERVING
        for service in (health.OVERALL_HEALTH, SERVICE_NAME, oip.SERVICE_NAME):
            await self._health.set(service, state)

    async def _drain(self) -> None:
        self._predictor.phase = "stopping"
        await self._health.enter_graceful_shutdown()
        settings = self._settings
        log.info(
            "stopping: calls in flight have %g s to finish", settings.drain_seconds + settings.grace_seconds
        )
        # A load balancer needs time to see that we are not ready.
        await asyncio.sleep(settings.drain_seconds)
        self._predictor.closing_at = monotonic() + _STREAM_GRACE_SHARE * settings.grace_seconds

    async def _http_server(
        self, stack: AsyncExitStack, supervisor: Connection | None
    ) -> Callable[[], Awaitable[None]]:
        """Bind the HTTP port, and return what starts to answer on it."""
        settings, team = self._settings, self._team
        listener = team.http_listener if team else listen(settings.host, settings.http_port, "--http-port")
        stack.enter_context(listener)
        self.http_address = address_text(*listener.getsockname()[:2])
        scrape = partial(supervisor.ask, "scrape") if supervisor else self.metrics.scrape
        runner = web.AppRunner(
            http_app(self._predictor, self._access, scrape),
            access_log=None,
            shutdown_timeout=settings.grace_seconds,
            handler_cancellation=True,  # Work stops for a caller who hangs up.
            auto_decompress=False,  # `Bodies` does it, within the size limit.
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        context = self._access.certificates.ssl_context() if self._access.certificates else None
        return web.SockSite(runner, listener, ssl_context=context).start

    def _grpc_server(self) -> grpc.aio.Server:
        settings = self._settings
        server = grpc.aio.server(
            handlers=[kind(self._predictor, self._access).handler() for kind in _SERVICES],
            options=[
                ("grpc.max_receive_message_length", settings.max_message_bytes),
                # gRPC inflates a message before it checks the size, so a small one could take gigabytes.
                ("grpc.compression_enabled_algorithms_bitset", 1),
                # Off unless workers share the port, or a second server would silently take half of the calls.
                ("grpc.so_reuseport", int(self._team is not None)),
                ("grpc.max_connection_age_ms", int(1000 * settings.max_connection_seconds)),
            ],
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        names = [SERVICE_NAME, oip.SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
        GuardedReflection(names, self._access).add_to(server)
        return server


def _run_in_background(stack: AsyncExitStack, job: Coroutine[Any, Any, None]) -> None:
    def report(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            log.critical("a background job has failed; restart the server", exc_info=task.exception())

    task = asyncio.create_task(job)
    task.add_done_callback(report)
    stack.callback(task.cancel)

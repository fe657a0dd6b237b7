"""One server's life: bind, load, serve, drain."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from time import monotonic
from typing import Any, Self

import grpc
from aiohttp import web
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from threadpoolctl import threadpool_limits

from svmcore.compute.workers import available_cpus
from svmserve.server.engine.predictor import Predictor
from svmserve.server.engine.scheduler import Scheduler
from svmserve.server.metrics import Metrics
from svmserve.server.process.ports import address_text, bind_grpc, listen
from svmserve.server.registry.models import Models
from svmserve.server.settings import Settings
from svmserve.server.transport.access import Access
from svmserve.server.transport.grpc.service import SERVICE_NAME, PredictionService
from svmserve.server.transport.http_routes import http_app
from svmserve.server.transport.oip import messages as oip
from svmserve.server.transport.oip.grpc_service import InferenceService
from svmserve.server.transport.reflection import GuardedReflection
from svmserve.server.watch.watcher import Watch

log = logging.getLogger(__name__)

_LOADING = "loading models"
_QUEUED_MESSAGES = 8  # Waiting requests may hold this many times the largest message.
_STREAM_GRACE_SHARE = 0.8  # The rest of the grace is for the message that a stream has just taken.


@dataclass(frozen=True, slots=True, kw_only=True)
class Team:
    """What a server that is one of several workers shares with them."""

    http_listener: socket.socket
    others_serve: bool
    """Then it takes no HTTP connection until it is loaded, so that readiness does not flicker."""
    scrape: Callable[[], Awaitable[bytes]]
    started: Callable[[], Awaitable[None]]


class Server:
    """Inside `running()`, the models are warm, both ports answer, and the repository is followed."""

    grpc_address: str
    http_address: str

    def __init__(self, settings: Settings, team: Team | None = None) -> None:
        self._settings, self._team = settings, team
        self.metrics, self._access = Metrics(), Access(settings)
        self._models = Models(settings, self.metrics)
        self._health = health.aio.HealthServicer()
        self._phase: str | None = _LOADING

    def why_not_ready(self) -> str | None:
        return self._phase or (None if self._models.ready else "no model is loaded")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        settings, team = self._settings, self._team
        async with AsyncExitStack() as stack:  # Unwound in reverse: HTTP answers until gRPC has drained.
            predictor = await self._predictor(stack)
            start_http = await self._http_server(stack, predictor)
            server = self._grpc_server(predictor)
            stack.push_async_callback(server.stop, settings.grace_seconds)
            if not (team and team.others_serve):
                await start_http()
            if team is None:  # A caller who comes early then waits in the socket's queue, instead of failing.
                self.grpc_address = bind_grpc(
                    server, settings.host, settings.port, self._access.grpc_credentials()
                )
                log.info("listening: grpc=%s http=%s", self.grpc_address, self.http_address)

            await self._models.load()
            # Our threads are the parallelism. This comes after loading, which is what brings BLAS in.
            stack.enter_context(threadpool_limits(1, "blas"))
            self._phase = None
            await self._publish_readiness()
            for job in (self._models.follow(self._publish_readiness), self._access.follow()):
                _run_in_background(stack, job)
            if team is not None:
                credentials = self._access.grpc_credentials()
                self.grpc_address = bind_grpc(server, settings.host, settings.port, credentials, shared=True)
            await server.start()
            if team is not None:
                await (start_http() if team.others_serve else asyncio.sleep(0))
                await team.started()
            log.info("ready" if self._models.ready else "not ready: no model is loaded yet")
            try:
                yield self
            finally:
                await self._drain(predictor)

    async def _publish_readiness(self) -> None:
        states = health_pb2.HealthCheckResponse
        for service in (health.OVERALL_HEALTH, SERVICE_NAME, oip.SERVICE_NAME):
            await self._health.set(service, states.NOT_SERVING if self.why_not_ready() else states.SERVING)

    async def _drain(self, predictor: Predictor) -> None:
        self._phase = "stopping"
        await self._health.enter_graceful_shutdown()
        settings = self._settings
        log.info(
            "stopping: calls in flight have %g s to finish", settings.drain_seconds + settings.grace_seconds
        )
        # A load balancer needs time to see that we are not ready.
        await asyncio.sleep(settings.drain_seconds)
        predictor.closing_at = monotonic() + _STREAM_GRACE_SHARE * settings.grace_seconds

    async def _predictor(self, stack: AsyncExitStack) -> Predictor:
        settings = self._settings
        scheduler = Scheduler(
            settings.threads or max(1, available_cpus() // settings.workers),
            settings.max_queue_seconds,
            settings.max_bulk_queue_seconds,
            _QUEUED_MESSAGES * settings.max_message_bytes,
        )
        watch = stack.enter_context(Watch(settings, self.metrics.registry))
        stack.enter_context(closing(scheduler))
        self.metrics.queued_seconds.set_function(lambda: scheduler.queued_seconds)
        return Predictor(settings, self._models, self.metrics, scheduler, watch)

    async def _http_server(
        self, stack: AsyncExitStack, predictor: Predictor
    ) -> Callable[[], Awaitable[None]]:
        """Bind the HTTP port, and return what starts to answer on it."""
        settings, team = self._settings, self._team
        listener = team.http_listener if team else listen(settings.host, settings.http_port, "--http-port")
        stack.enter_context(listener)
        self.http_address = address_text(*listener.getsockname()[:2])
        scrape = team.scrape if team else self.metrics.scrape
        app = http_app(predictor, self._access, scrape, self.why_not_ready, lambda: self._phase == _LOADING)
        runner = web.AppRunner(
            app,
            access_log=None,
            shutdown_timeout=settings.grace_seconds,
            handler_cancellation=True,  # Work stops for a caller who hangs up.
            auto_decompress=False,  # `Bodies` does it, within the size limit.
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        return web.SockSite(runner, listener, ssl_context=self._access.ssl_context()).start

    def _grpc_server(self, predictor: Predictor) -> grpc.aio.Server:
        settings = self._settings
        server = grpc.aio.server(
            handlers=[
                PredictionService(predictor, self._access).handler(),
                InferenceService(predictor, self._access, self.why_not_ready).handler(),
            ],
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

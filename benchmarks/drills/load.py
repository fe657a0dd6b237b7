"""Too much work, large work beside small, and work for a long time."""

import asyncio
import shutil
import subprocess
import time
from collections import Counter
from typing import Any

import grpc
import numpy as np

from benchmarks.drills.harness import (
    CHANNEL_OPTIONS,
    PREDICT,
    Outcome,
    SteadyLoad,
    marked_model,
    request_of,
    serving,
)

_DEADLINE_SECONDS = 0.25


def overload(seconds: float = 30.0) -> Outcome:
    """One scoring thread, so that on two cores the other is left to the event loop and to the callers."""
    with serving(marked_model(1, 8000), "--threads", "1") as served:
        return asyncio.run(_overload(served.address, seconds))


async def _overload(address: str, seconds: float) -> Outcome:
    request = request_of(256).SerializeToString()
    async with grpc.aio.insecure_channel(address, CHANNEL_OPTIONS) as channel:
        predict: Any = channel.unary_unary(PREDICT)

        async def call(timeout: float) -> str:
            try:
                await predict(request, timeout=timeout)
            except grpc.aio.AioRpcError as error:
                return error.code().name
            return "OK"

        async def back_to_back(count: int, callers: int) -> float:
            """Seconds per request."""

            async def caller() -> None:
                for _ in range(count):
                    await call(10.0)

            began = time.monotonic()
            await asyncio.gather(*(caller() for _ in range(callers)))
            return (time.monotonic() - began) / (count * callers)

        usual = await back_to_back(50, 1)
        capacity = 1.0 / await back_to_back(100, 3)
        began, calls = time.monotonic(), []
        for at in range(round(5 * capacity * seconds)):
            await asyncio.sleep(max(0.0, began + at / (5 * capacity) - time.monotonic()))
            calls.append(asyncio.create_task(call(_DEADLINE_SECONDS)))
        elapsed = time.monotonic() - began
        await asyncio.sleep(0.5)
        after = await back_to_back(20, 1)
        statuses = Counter(await asyncio.gather(*calls))
    share = statuses["OK"] / (capacity * elapsed)
    return Outcome(
        share >= 0.8 and after < 1.5 * usual,
        f"capacity {capacity:.0f}/s, offered {len(calls) / elapsed:.0f}/s; {share:.0%} of capacity "
        f"answered in time "
        f"{dict(statuses)}; {after * 1e3:.0f} ms half a second later, against {usual * 1e3:.0f} ms before",
    )


def small_beside_large(seconds: float = 15.0) -> Outcome:
    with (
        serving(marked_model(1)) as served,
        SteadyLoad(served, callers=2, row_count=20_000, pause=0.0) as large,
        SteadyLoad(served, callers=1) as small,
    ):
        time.sleep(seconds)
    median, p99 = np.quantile([took for _, _, took in small.results], [0.5, 0.99]) * 1e3
    return Outcome(
        p99 < 25.0 and set(small.statuses() + large.statuses()) == {"OK"},
        f"{len(small.results):,} one-row requests beside {len(large.results)} large: median {median:.1f} "
        f"ms, p99 {p99:.1f} ms",
    )


def endurance(count: int = 1_000_000) -> Outcome:
    if shutil.which("h2load") is None:
        return Outcome(False, "not run: it needs h2load, which Debian has in nghttp2-client")
    with serving(marked_model(1)) as served:
        message, body, sizes = (
            request_of(1).SerializeToString(),
            served.folder.with_name("body"),
            [],
        )
        body.write_bytes(b"\0" + len(message).to_bytes(4) + message)
        command = [
            "h2load",
            f"-n{count // 10}",
            "-c2",
            "-m16",
            f"-d{body}",
            "-Hcontent-type: application/grpc",
            "-Hte: trailers",
        ]
        began = time.monotonic()
        for _ in range(10):
            subprocess.run(
                [*command, f"http://{served.address}{PREDICT}"], check=True, capture_output=True, timeout=900
            )
            sizes.append(served.resident_mib())
        answered = served.metric("svmserve_requests_total", code="OK")
    return Outcome(
        answered == count // 10 * 10 and max(sizes) - sizes[0] < 0.05 * sizes[0],
        f"{answered:,.0f} answered in {time.monotonic() - began:.0f} s; {sizes[0]:.0f} MiB after a "
        f"tenth, {sizes[-1]:.0f} MiB at the end",
    )

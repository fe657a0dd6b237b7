"""Work on a file system that may never answer."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

Result = TypeVar("Result")


async def in_daemon_thread(work: Callable[[], Result]) -> Result:
    """As `asyncio.to_thread`, but a call that hangs takes no pool's thread and does not hold up the exit."""
    future: Future[Result] = Future()
    Thread(target=_fulfil, args=(future, work), name="svmserve-files", daemon=True).start()
    return await asyncio.wrap_future(future)


def _fulfil(future: Future[Result], work: Callable[[], Result]) -> None:
    """Give `future` the outcome of `work`, unless it was cancelled first."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

"""A turn run on its own thread, for callers that stream it or await it. Walking away cancels it."""

import asyncio
import queue
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future
from contextlib import aclosing, suppress

from turnkeeper.common.threads import spawn
from turnkeeper.results import Event, Turn
from turnkeeper.runtime.turns import Job

Work = Callable[[Job], Turn]


def stream(job: Job, work: Work) -> Generator[Event | Turn, None, None]:
    items: queue.SimpleQueue[Event | Future[Turn]] = queue.SimpleQueue()
    job.caller.listener = items.put
    running = spawn(lambda: work(job))
    running.add_done_callback(items.put)
    try:
        while not isinstance(item := items.get(), Future):
            yield item
        yield item.result()
    finally:
        if not running.done():
            job.cancel()


async def astream(job: Job, work: Work, listen: bool = True) -> AsyncGenerator[Event | Turn, None]:
    # Not the loop's executor, whose few threads would make sessions wait for each other's models.
    items: asyncio.Queue[Event | Future[Turn]] = asyncio.Queue()
    loop = job.caller.loop = asyncio.get_running_loop()

    def put(item: Event | Future[Turn]) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is listening.
            loop.call_soon_threadsafe(items.put_nowait, item)

    job.caller.listener = put if listen else None
    running = spawn(lambda: work(job))
    running.add_done_callback(put)
    try:
        while not isinstance(item := await items.get(), Future):
            yield item
        yield item.result()
    finally:
        if not running.done():
            job.caller.cancelled.set()
            await asyncio.wrap_future(spawn(job.cancel))


async def awaited(job: Job, work: Work) -> Turn:
    async with aclosing(astream(job, work, listen=False)) as items:
        turn = await anext(items)
    assert isinstance(turn, Turn)
    return turn

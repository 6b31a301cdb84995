"""Waiting that ends when the process is asked to stop: sleeps, and retries through an outage."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import structlog
import tenacity

from streams.errors import Unavailable
from workers.runtime.stats import PoolStats

T = TypeVar("T")
log = structlog.get_logger()


class Stop:
    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.interrupted = False

    @property
    def requested(self) -> bool:
        return self._event.is_set()

    def request(self) -> None:
        self._event.set()

    def on_signals(self, *, quietly: bool = False) -> None:
        """Stop after the batch in hand at the first signal, and at once at the second. Neither loses work."""

        def handle(number: int) -> None:
            if self.interrupted:
                os._exit(128 + number)
            if not quietly:
                log.warning("stopping after the batches in hand; once more to stop at once")
            self.interrupted = True
            self.request()

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, handle, number)

    async def sleep(self, seconds: float | None) -> bool:
        """Sleep, or with None wait, unless stopped. Tell whether a stop was requested."""
        if seconds is None or seconds > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):  # `wait_for` may swallow a cancellation.
                    await self._event.wait()
        return self.requested

    async def retry(self, call: Callable[[], Awaitable[T]], stats: PoolStats | None = None) -> T | None:
        """Call again, with back-off, while a dependency is unavailable. Return None if stopped first."""

        def log_wait(state: tenacity.RetryCallState) -> None:
            log.warning(
                "waiting", pool=stats and stats.pool, cause=str(state.outcome and state.outcome.exception())
            )
            if stats:
                stats.outage()

        tries = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            wait=tenacity.wait_exponential(0.25, max=15) + tenacity.wait_random(0, 0.25),
            sleep=self.sleep,  # type: ignore[arg-type]
            before_sleep=log_wait,
        )
        async for attempt in tries:
            if self.requested:
                break
            with attempt:
                return await call()
        return None

    async def repeat(
        self, pause_s: float, call: Callable[[], Awaitable[object]], stats: PoolStats | None = None
    ) -> None:
        """Make the call with `retry` until stopped, with a pause after each success."""
        while not self.requested:
            await self.retry(call, stats)
            if stats:
                stats.progress()
            await self.sleep(pause_s)

    async def together(self, *jobs: Coroutine[Any, Any, object]) -> None:
        """Run the jobs to their ends. One that fails stops the others gracefully, and its error is raised."""

        async def watched(job: Coroutine[Any, Any, object]) -> None:
            try:
                await job
            except BaseException:
                self.request()
                raise

        for outcome in await asyncio.gather(*map(watched, jobs), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def after(self, job: Coroutine[Any, Any, object]) -> None:
        """Run the job, then stop."""
        await job
        self.request()

    async def cancelling(self, job: Coroutine[Any, Any, object]) -> None:
        """Run a job that is safe to cancel anywhere, until it ends or a stop is requested."""
        task, stopped = asyncio.create_task(job), asyncio.create_task(self._event.wait())
        await asyncio.wait([task, stopped], return_when=asyncio.FIRST_COMPLETED)
        stopped.cancel()
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

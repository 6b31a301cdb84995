"""Running pools in this process: all of them for `run`, or one for `worker`."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from streams.bus import Bus
from streams.errors import Misconfigured
from streams.events import Decision
from streams.times import poll_interval_s
from streams.topics import EXTRA_READERS, MEDIA_POOLS, NETWORK_READERS, READERS, Message
from workers.pools import build_stage
from workers.pools.ingest.reader import Ingest, UploadServer
from workers.resources import Resources
from workers.runtime.loop import Worker
from workers.runtime.memory import keep_trimming
from workers.runtime.shutdown import Stop

POOLS = ["ingest", *(name for name in READERS if name not in EXTRA_READERS)]
FEW_POSTS = 16

Observer = Callable[[Sequence[Message]], None]


class Pipeline:
    """Runs every pool on the sources of one `ingest`."""

    def __init__(self, resources: Resources, ingest: Ingest, *, preload: bool = False) -> None:
        """With `preload`, the filter and the judge load at the start, as they always do in a live run."""
        self.ingest = ingest
        self.stop = Stop()
        self.lag: dict[str, int] = {}
        self._resources, self._preload = resources, preload or bool(ingest.origins)

    async def run(
        self,
        *companions: Coroutine[Any, Any, None],
        observe: Observer = lambda outputs: None,
    ) -> None:
        """Work until finite sources are all decided, or until `stop`, which `companions` must obey."""
        async with AsyncExitStack() as stack:
            for companion in companions:
                stack.callback(companion.close)  # In case it never starts.
            stack.enter_context(_lock_state(self._resources.settings.state))
            await asyncio.to_thread(self._resources.keep_policy)
            monitor = stack.enter_context(self._resources.monitor())
            bus = await stack.enter_async_context(self._resources.open_bus())
            readers, live = await self._readers(bus), bool(self.ingest.origins)
            # A file's rows already arrive in batches, so waiting for more would only delay the last ones.
            workers = _workers(readers, self._resources, bus, self.stop, observe, linger=live)
            monitor.stats = [self.ingest.stats, *(worker.stats for worker in workers)]
            jobs = [worker.run(lazy=self._loads_on_demand(worker.name)) for worker in workers]
            upkeep = monitor.report(bus, self.stop), keep_trimming(self.stop)
            await self.stop.together(self._feed(bus), *upkeep, *jobs, *companions)

    def decisions(self) -> Iterator[Decision]:
        """The current decision of each row of the files, once, in their order."""
        archive, revs = self._resources.archive, dict(self.ingest.revs)
        for case in archive.walk(list(revs)):
            if case.decision and case.rev >= revs[case.uri]:
                yield case.decision

    def _loads_on_demand(self, reader: str) -> bool:
        """A run on files may need no model at all. But a generative judge is checked before any work."""
        for_files = ("backlog", "risk", *(() if self._resources.models.actor_sees else ("actor",)))
        return reader in MEDIA_POOLS or (reader in for_files and not self._preload)

    async def _readers(self, bus: Bus) -> list[str]:
        """A run on files leaves a live run's backlog, unless it is very short, for the next live run."""
        lag = {} if self.ingest.origins else await self.stop.retry(partial(bus.lag, NETWORK_READERS)) or {}
        return [name for name in READERS if lag.get(name, 0) <= FEW_POSTS]

    async def _feed(self, bus: Bus) -> None:
        if self.ingest.origins:
            await self.stop.together(self.ingest.run(bus, self.stop), self._track_lag(bus))
            return
        # The text that a killed run left is finished first, so that no row is judged twice. This run waits
        # for leftover media only if its own media has to queue behind it.
        await self._drain(bus, ignoring=(*MEDIA_POOLS, *NETWORK_READERS))
        await self.ingest.run(bus, self.stop)
        unused = () if self.ingest.sent_media else MEDIA_POOLS
        await self._drain(bus, ignoring=(*unused, *NETWORK_READERS))
        self.stop.request()

    async def _track_lag(self, bus: Bus) -> None:
        while not await self.stop.sleep(1):
            self.lag = await self.stop.retry(bus.lag) or {}

    async def _drain(self, bus: Bus, ignoring: Sequence[str]) -> None:
        started = time.monotonic()
        while not self.stop.requested:
            self.lag = await self.stop.retry(bus.lag) or {}
            self.ingest.stats.progress()
            if not any(lag for pool, lag in self.lag.items() if pool not in ignoring):
                return
            await self.stop.sleep(poll_interval_s(started))


async def run_pool(
    name: str, resources: Resources, sources: Sequence[str], uploads: UploadServer | None
) -> None:
    """Run one pool until a signal or, for ingest from files, until they are read."""
    if name not in POOLS:
        raise Misconfigured(f"there is no pool {name!r}; choose from {', '.join(POOLS)}")
    if sources and name != "ingest":
        raise Misconfigured("only the ingest pool takes sources")
    ingest = Ingest(resources, sources, uploads) if name == "ingest" else None
    stop = Stop()
    stop.on_signals()
    async with AsyncExitStack() as stack:
        monitor = stack.enter_context(resources.monitor())
        await stop.retry(lambda: asyncio.to_thread(resources.keep_policy))
        if not (bus := await stop.retry(lambda: stack.enter_async_context(resources.open_bus()))):
            return
        if ingest:
            monitor.stats, jobs = [ingest.stats], [stop.after(ingest.run(bus, stop))]
        else:
            readers = [reader for reader in READERS if EXTRA_READERS.get(reader, reader) == name]
            workers = _workers(readers, resources, bus, stop)
            monitor.stats, jobs = [worker.stats for worker in workers], [worker.run() for worker in workers]
        await stop.together(monitor.report(bus, stop), keep_trimming(stop), *jobs)


def _workers(
    readers: Iterable[str],
    resources: Resources,
    bus: Bus,
    stop: Stop,
    observe: Observer = lambda outputs: None,
    *,
    linger: bool = True,
) -> list[Worker]:
    lock = asyncio.Lock()
    return [
        Worker(
            name,
            partial(build_stage, resources, name),
            resources.snapshot,
            bus,
            stop,
            isolation_lock=lock,
            observe=observe,
            linger=linger,
        )
        for name in readers
    ]


def _lock_state(state: Path) -> AbstractContextManager[object]:
    """Two runs on one state would judge each other's posts, each by its own policy."""
    try:
        return FileLock(state / "run.lock").acquire(blocking=False)
    except Timeout:
        raise Misconfigured(f"another run is using {state}; give this one its own with --state") from None

"""Traffic, faults, and then the checker."""

import asyncio
import signal
import time
from collections import Counter
from contextlib import asynccontextmanager

from streams.sources.endpoints import cursor_key, resolve_source
from streams.storage.cursors import load_cursor
from streams.storage.schema import account_deletions
from tests.chaos.checker import check, read_outcome
from tests.chaos.cluster import Cluster
from tests.chaos.faults import Burst
from tests.chaos.stand_ins import ABUSE
from tests.chaos.traffic import Traffic
from tests.servers import post_record
from tests.support import make_resources
from workers.runtime.shutdown import Stop

POSTS_PER_S = 250
MOST_LAG = 2000  # A fault waits for less, so that it strikes pools that have recovered from the last.
STUCK_S = 600


@asynccontextmanager
async def trial(folder, rng, posts, hasty=False):
    with Cluster(folder, hasty) as cluster:
        cluster.open()
        resources = make_resources(**cluster.settings)
        async with resources.open_bus() as bus, asyncio.TaskGroup() as tasks:
            traffic = Traffic(rng, posts, cluster.relay, cluster.pds, resources, bus)
            reviewing = tasks.create_task(traffic.review())
            yield Trial(cluster, traffic, resources, bus)
            reviewing.cancel()


class Trial:
    def __init__(self, cluster, traffic, resources, bus):
        self.cluster, self.traffic, self._resources, self._bus = cluster, traffic, resources, bus
        self._started = time.monotonic()

    async def endure(self, faults, posts):
        """Each fault strikes while its share of the posts is arriving."""
        for number, fault in enumerate(faults):
            await self._lag_falls_to(MOST_LAG)
            for pool in self.cluster.replicas.keys() & {fault.target, "ingest"}:
                await asyncio.to_thread(self.cluster.wait_for, pool)
            print(f"{time.monotonic() - self._started:4.0f} s  {number + 1:2}. {fault}", flush=True)
            share = len(range(number, posts, len(faults)))
            sending = asyncio.create_task(self.traffic.send(share, share / POSTS_PER_S))
            await asyncio.sleep(share / POSTS_PER_S / 5)
            if isinstance(fault, Burst):
                await asyncio.gather(sending, getattr(self, fault.kind)(fault.count))
            else:
                await asyncio.gather(sending, asyncio.to_thread(fault.strike, self.cluster))

    async def edits(self, count):
        later = self.traffic.edit_abuse_away(count)
        for uri in later:
            await self._case_is(uri, lambda case: case.decision or case.deleted)
            self.traffic.edit(uri)

    async def false_deletions(self, count):
        self.traffic.announce_deletions(count)

    async def media_flood(self, count):
        """With the captioner stopped under the flood, a text post is still decided, and then deleted."""
        (captioner,) = (replica.process for replica in self.cluster.replicas["caption"])
        captioner.send_signal(signal.SIGSTOP)
        try:
            self.traffic.flood_with_media(count)
            uri = self.traffic.post(post_record(ABUSE))
            await self._case_is(uri, lambda case: case.decision or case.deleted)
            self.traffic.delete(uri)
            await self._case_is(uri, lambda case: case.deleted)
        finally:
            captioner.send_signal(signal.SIGCONT)

    async def verdict(self):
        """Wait until all is quiet. Print what the checker finds, and give the properties that are broken."""
        await self.traffic.reviewed()
        await self._firehose_is_read()
        await self._deletions_are_checked()
        await self._lag_falls_to(0)
        settings = self.cluster.settings
        outcome = await asyncio.to_thread(read_outcome, settings["kafka"], settings["database"])
        print("Sent:", ", ".join(f"{count:,} {what}" for what, count in self.traffic.done.most_common()))
        for topic, events in (("justifications", outcome.justifications), ("labels", outcome.labels)):
            repeats = len(events) - len({event["id"] for event in events})
            print(f"Read: {len(events):,} {topic}, of which {repeats:,} repeats")
        on_accounts = Counter(label["neg"] for label in outcome.labels if label["cid"] is None)
        print(f"On accounts: {on_accounts[False]:,} labels and {on_accounts[True]:,} negations")
        findings = check(self.traffic.truths, outcome)
        for claim, against in findings.items():
            print(
                f"FAILS  {claim}: {len(against):,}, such as {min(against)}" if against else f"holds  {claim}"
            )
        return {claim for claim, against in findings.items() if against}

    async def _firehose_is_read(self):
        source = cursor_key(resolve_source(f"ws://{self.cluster.servers['firehose'].address}"))
        last, _ = self.cluster.relay.log[-1]

        async def read():
            self.cluster.relay.account(True)  # A firehose never falls silent.
            return (await asyncio.to_thread(load_cursor, self._resources.database, source) or 0) >= last

        await self._until(read)

    async def _case_is(self, uri, wanted):
        async def reached():
            case = await asyncio.to_thread(self._resources.archive.case, uri)
            return bool(case and wanted(case))

        await self._until(reached)

    async def _deletions_are_checked(self):
        due = account_deletions.select().where(account_deletions.c.due_at.is_not(None))

        async def checked():
            return not await asyncio.to_thread(self._resources.database.rows, due)

        await self._until(checked)

    async def _lag_falls_to(self, most):
        async def low():
            return max((await self._bus.lag()).values()) <= most

        await self._until(low)

    async def _until(self, condition):
        async with asyncio.timeout(STUCK_S):
            while not await Stop().retry(condition):
                self.cluster.assert_running()
                await asyncio.sleep(0.5)
        self.cluster.assert_running()

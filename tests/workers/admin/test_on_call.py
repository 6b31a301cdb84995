"""status, explain, dlq, forget, shed, and the probes. The real ledger runs; no model does."""

import asyncio
import json
import re
import urllib.error
import urllib.request
from contextlib import suppress

import pytest
import zstandard

from streams.events import Media
from streams.storage.compression import CorruptRecord, decompress
from streams.storage.health import ReplicaHeartbeat
from streams.topics import ESCALATIONS, LABELS, MEDIA, POSTS, VERDICTS
from tests.processes import Skysieve
from tests.servers import Relay, commit_frame
from tests.services import free_port
from tests.support import fold, make_claim, make_post, make_resources, read_events
from workers.admin.status import gather_status, pool_status
from workers.pools import build_stage
from workers.pools.ingest.reader import Ingest
from workers.runtime.loop import Worker
from workers.runtime.shutdown import Stop
from workers.runtime.stage import Stage
from workers.runtime.stats import PoolStats


class Failing(Stage):
    def __call__(self, posts, now):
        raise ValueError("the model choked")


class Site:
    def __init__(self, settings, bus):
        self.settings, self.bus, self.resources = settings, bus, make_resources(**settings)

    async def drain(self, name, build=None):
        stop, build = Stop(), build or (lambda: build_stage(self.resources, name))

        async def drained():
            while (await self.bus.lag())[name] and not await stop.sleep(0.05):
                pass

        async with asyncio.timeout(120):
            await stop.together(
                Worker(name, build, self.resources.snapshot, self.bus, stop).run(), stop.after(drained())
            )

    async def command(self, *arguments, code=0):
        return await asyncio.to_thread(lambda: Skysieve(*arguments, **self.settings).finish(code))

    async def ask(self, *arguments):
        return json.loads((await self.command(*arguments, "--json")).stdout)


@pytest.fixture
async def site(tmp_path):
    async with make_resources(state=tmp_path).open_bus() as bus:
        yield Site({"state": tmp_path}, bus)


async def test_status_gives_each_pools_lag_on_either_bus(on_each_bus):
    async with make_resources(**on_each_bus).open_bus() as bus:
        await bus.send([POSTS.message(make_post(str(n))) for n in range(30)])
        pools = {pool["name"]: pool for pool in (await Site(on_each_bus, bus).ask("status"))["pools"]}
    assert {name: pool["lag"] for name, pool in pools.items() if pool["lag"]} == {"risk": 30}
    assert pools["risk"]["oldest_s"] > 0
    assert {"ingest", "decode", "caption", "actor", "trend", "ledger"} < pools.keys()


def test_time_to_drain_and_replicas_needed_follow_from_the_rates():
    upstream = ReplicaHeartbeat("risk", True, 100, {"escalations": 30, "verdicts": 70}, 500, None)
    actor = ReplicaHeartbeat("actor", True, 10, {"verdicts": 10}, 10, None)
    losing = pool_status("actor", 600, 20, [upstream, actor, actor])
    assert (losing.in_per_s, losing.out_per_s, losing.replicas) == (30, 20, 2)
    assert (losing.drain_s, losing.replicas_needed) == (None, 4)  # (30 + 600 / 300) / (10 * 0.8)
    assert pool_status("actor", 600, 20, [upstream, *[actor] * 4]).drain_s == 60


async def test_a_dead_letter_is_listed_shown_and_retried_as_a_new_attempt(site):
    post = make_post("hard words")
    await site.bus.send([ESCALATIONS.message(post)])
    await site.drain("actor", Failing)
    await site.drain("letters")
    await site.drain("ledger")

    (listed,) = await site.ask("dlq")
    assert (listed["pool"], listed["key"], listed["cause"]) == (
        "actor",
        post.uri,
        "ValueError: the model choked",
    )
    assert (await site.ask("dlq", "show", listed["id"]))["event"]["text"] == "hard words"
    assert (await site.ask("explain", post.uri))["decision"]["cause"] == "unjudged"
    assert "nope" in (await site.command("dlq", "retry", "nope", code=2)).stderr
    assert await site.ask("dlq", "retry", "--all") == {"retried": 1, "kept": 0}
    assert await site.ask("dlq") == []

    (again,) = await read_events(site.bus, ESCALATIONS, 1)
    await site.bus.send([VERDICTS.message(make_claim(again, "rude"))])
    await site.drain("ledger")
    shown = (await site.command("explain", post.uri)).stdout
    for expected in ("text: hard words", "revision 1: review", "revision 2: violation by lite rude"):
        assert expected in shown


async def test_forget_leaves_none_of_an_accounts_words_in_any_file(tmp_path):
    resources = make_resources(state=tmp_path)
    post = make_post("my secret", media=(Media(kind="image", sha256="ab", caption="a secret place"),))
    other = make_post("bystander", did="did:plc:other", uri="at://did:plc:other/app.bsky.feed.post/1")
    resources.blobs.put("media/ab/0.jpg", b"secret frame")
    async with resources.open_bus() as bus:
        site = Site({"state": tmp_path}, bus)
        await bus.send(
            [
                *(VERDICTS.message(make_claim(each, "rude")) for each in (post, other)),
                ESCALATIONS.message(post),
            ]
        )
        await site.drain("actor", Failing)
        await site.drain("letters")
        await site.drain("ledger")
        done = await site.ask("forget", post.did)
        assert (done["posts"], done["labels_withdrawn"]) == (1, 1)
        assert fold(await read_events(bus, LABELS, 3)) == {(other.uri, other.cid, "rude")}
        kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for frame in re.finditer(re.escape(zstandard.FRAME_HEADER), kept):
        with suppress(CorruptRecord):
            kept += decompress(kept[frame.start() : frame.start() + 4096])
    assert b"bystander" in kept
    assert b"secret" not in kept


async def test_deferred_media_waits_and_is_taken_up_without_a_restart(site):
    seen, stop = [], Stop()

    class Seeing(Stage):
        def __call__(self, posts, now):
            seen.extend(posts)
            return []

    await site.command("shed", "media")
    await site.bus.send([MEDIA.message(make_post())])
    working = asyncio.create_task(Worker("decode", Seeing, site.resources.snapshot, site.bus, stop).run())
    assert ((await site.ask("status"))["shed"], seen) == (["media"], [])
    await site.command("shed", "media", "--restore")
    async with asyncio.timeout(60):
        while not seen:
            await asyncio.sleep(0.1)
    stop.request()
    await working


async def test_events_lost_to_a_replay_window_are_reported(site):
    stop = Stop()
    with (
        Relay(scripts=[[commit_frame(10, [])], [commit_frame(50_011, [])]]) as relay,
        site.resources.monitor() as monitor,
    ):
        ingest = Ingest(site.resources, [relay.url])
        monitor.stats = [ingest.stats]
        running = asyncio.create_task(
            stop.together(ingest.run(site.bus, stop), monitor.report(site.bus, stop))
        )
        async with asyncio.timeout(60):
            while not (
                status := await gather_status(site.resources.database, site.resources.settings, site.bus)
            ).losses:
                await asyncio.sleep(0.1)
        stop.request()
        await running
    assert [loss["events"] for loss in status.losses] == [50_000]
    assert status.pools[0].replicas == 1


def test_the_probes_follow_progress_and_metrics_are_served(tmp_path):
    port, stats = free_port(), PoolStats("probed")

    def get(path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as reply:
                return reply.read().decode()
        except urllib.error.HTTPError:
            return None

    def probes():
        return bool(get("/livez")), bool(get("/readyz"))

    with make_resources(state=tmp_path, monitor=str(port)).monitor() as monitor:
        monitor.stats = [stats]
        assert probes() == (True, False)
        stats.batch(3, [], 0.1)
        assert probes() == (True, True)
        assert 'skysieve_events_in_total{pool="probed"} 3.0' in get("/metrics")
        stats.outage()
        assert probes() == (True, False)
        stats.progressed_at -= 3600
        assert probes() == (False, False)

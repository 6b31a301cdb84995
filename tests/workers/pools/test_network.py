"""Ingest on a live source, as far as the bus."""

import asyncio
from contextlib import asynccontextmanager

from streams.topics import DEAD_LETTERS, LIFECYCLE, POSTS
from tests.servers import AUTHOR, Pds, Relay, Server
from tests.support import make_resources, read_events
from workers.pools.ingest.reader import Ingest
from workers.runtime.shutdown import Stop

LIAR, SLOW = "did:plc:liar", "did:plc:slow"


@asynccontextmanager
async def ingesting(state, relay, pds):
    resources, stop = make_resources(state=state, plc_url=pds.url, allow_loopback=True), Stop()
    async with resources.open_bus() as bus:
        running = asyncio.create_task(Ingest(resources, [relay.url]).run(bus, stop))
        try:
            yield bus
        finally:
            stop.request()
            await running


async def test_only_a_confirmed_deletion_reaches_the_ledger_and_nothing_waits_for_one(tmp_path):
    with Pds() as pds, Relay() as relay, Server(lambda _: asyncio.Event().wait()) as hanging:
        pds.homes[SLOW], pds.gone[AUTHOR] = hanging.url, "RepoNotFound"
        for did in (LIAR, SLOW, AUTHOR):
            relay.account(False, "deleted", did)
        relay.delete(relay.post("after", "did:plc:other"))
        async with ingesting(tmp_path, relay, pds) as bus:
            assert [post.text for post in await read_events(bus, POSTS, 1)] == ["after"]
            assert {event.did for event in await read_events(bus, LIFECYCLE, 2)} == {"did:plc:other", AUTHOR}


async def test_a_pds_cannot_post_or_delete_for_an_account_that_it_does_not_host(tmp_path):
    with Pds() as directory, Relay() as source:
        source.pds_did, directory.homes[AUTHOR] = "did:web:pds.test", f"http://127.0.0.1:{source.port}"
        source.delete(source.post("forged", "did:plc:other"))
        source.post("own")
        async with ingesting(tmp_path, source, directory) as bus:
            assert [post.text for post in await read_events(bus, POSTS, 1)] == ["own"]
            assert len(await read_events(bus, DEAD_LETTERS, 2)) == 2

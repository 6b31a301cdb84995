import pytest
from aiohttp import web

from streams.atproto.client import NetworkClient
from streams.atproto.http import TryLater
from streams.events import Account, DeadLetter, Delete, Edit
from streams.sources.pds import HostedAccountFilter
from tests.labeling import network_post
from tests.servers import AUTHOR, Pds, Relay

POST = network_post("a")
EVENTS = [
    POST,
    Edit(uri=POST.uri, did=AUTHOR, rev="4", cid="x"),
    Delete(uri=POST.uri, did=AUTHOR, rev="5"),
    Account(did=AUTHOR, rev="6", active=False, status="takendown"),
]


@pytest.fixture
def directory():
    with Pds() as server:
        yield server


@pytest.fixture
async def source(directory):
    with Relay() as server:
        async with NetworkClient(directory.url, allow_loopback=True) as client:
            server.pds_did, server.hosted = "did:web:pds.test", HostedAccountFilter(server.url, client)
            yield server


async def test_a_pds_does_not_speak_for_an_account_that_lives_elsewhere(source):
    letters = await source.hosted.filter(EVENTS)
    assert [(type(each), each.cause) for each in letters] == [
        (DeadLetter, "the account is hosted on another PDS")
    ] * len(EVENTS)


@pytest.mark.parametrize("home", ["http://127.0.0.1:{port}", "https://pds.test"])
async def test_a_pds_speaks_for_its_own_accounts_by_its_address_or_its_public_name(source, directory, home):
    directory.homes[AUTHOR] = home.format(port=source.port)
    assert await source.hosted.filter(EVENTS) == EVENTS


async def test_a_relay_speaks_for_everyone_without_a_lookup(source, directory):
    source.pds_did = None
    assert (await source.hosted.filter(EVENTS), directory.requests) == (EVENTS, [])


async def test_the_source_waits_for_the_directory_but_not_for_a_did_that_it_lacks(source, directory):
    directory.document = lambda did: web.Response(status=404)
    assert "unknown" in (await source.hosted.filter([POST]))[0].cause
    directory.document = lambda did: web.Response(status=500)
    with pytest.raises(TryLater):
        await source.hosted.filter([POST])

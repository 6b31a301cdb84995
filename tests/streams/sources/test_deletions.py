"""From announcements on the stream, through a stand-in PDS, to what the ledger holds."""

import asyncio
import time

import pytest
from aiohttp import web

from streams.atproto.client import MAX_RECORD_BYTES, NetworkClient
from streams.events import Account, Delete, Post
from streams.ledger.archive import Archive
from streams.ledger.case import standing
from streams.revs import local_rev
from streams.sources import deletions
from streams.sources.deletions import AccountDeletions
from streams.sources.scope import Scope
from streams.storage.database import Database
from streams.times import DAY_S
from tests.labeling import enter, flag, network_post
from tests.servers import AUTHOR, Pds, Server, new_tid, post_record, record_cid
from tests.support import make_claim

OTHER = "did:plc:bbbbbbbbbbbbbbbbbbbbbbbb"
ABUSE = post_record("abuse")
POST = network_post("a", cid=record_cid(ABUSE))


class Site:
    """Does what ingest and the pools do. Every post is labelled `rude`."""

    def __init__(self, database, pds, client):
        self.database, self.pds, self.client = database, pds, client
        self.now, self.sent = time.time(), []
        flag(database, [POST], "rude")

    @property
    def deletions(self):
        """A new one each time, as after a restart."""
        return AccountDeletions(self.database, self.client, Scope(), self.send)

    async def send(self, events):
        self.sent += events
        enter(self.database, *(make_claim(e, "rude") if isinstance(e, Post) else e for e in events))

    async def hear(self, *events, after_s=1):
        self.now += after_s
        await self.send(self.deletions.hold_back(events, self.now))
        await self.deletions.check_due(self.now)

    def labels(self, uri=POST.uri):
        return set(standing(Archive(self.database).case(uri).decision))


def deleted(did=AUTHOR):
    return Account(did=did, rev=new_tid(), active=False, status="deleted")


@pytest.fixture
async def site(tmp_path):
    with Pds() as pds:
        async with NetworkClient(pds.url, allow_loopback=True) as client:
            yield Site(Database(tmp_path / "ledger.sqlite"), pds, client)


async def test_a_deletion_counts_only_once_the_pds_confirms_it(site, database):
    site = Site(database, site.pds, site.client)
    await site.hear(deleted())
    assert (site.sent, site.labels()) == ([], {"rude"})
    site.pds.gone[AUTHOR] = "RepoNotFound"
    await site.hear(event := deleted())
    await site.hear(after_s=DAY_S)
    assert (site.sent, site.labels()) == ([event], set())


async def test_an_account_that_moved_and_deleted_its_old_copy_keeps_its_labels(site):
    await site.client.record(POST.uri)  # The old PDS is now in the cache.
    with Pds() as new:
        site.pds.homes[AUTHOR], site.pds.gone[AUTHOR] = new.url, "RepoNotFound"
        await site.hear(deleted())
    assert [url.name for url in new.requests] == ["com.atproto.sync.getRepoStatus"]
    assert site.labels() == {"rude"}


async def test_a_tombstoned_did_is_deleted(site):
    site.pds.document = lambda did: web.Response(status=410)
    await site.hear(deleted())
    assert site.labels() == set()


async def test_a_failing_pds_is_asked_ever_more_rarely_until_it_answers(site):
    site.pds.gone[AUTHOR] = "InternalServerError"
    await site.hear(deleted())
    for _ in range(100):
        await site.hear()
    assert sum("getRepoStatus" in url.path for url in site.pds.requests) == 6  # After 0, 5, 10, ... 80 s.
    assert site.labels() == {"rude"}
    site.pds.gone[AUTHOR] = "RepoNotFound"
    await site.hear(after_s=DAY_S)
    assert site.labels() == set()


async def test_a_hanging_pds_holds_up_no_other_deletion(site):
    with Server(lambda _: asyncio.Event().wait()) as hanging:
        site.pds.homes[OTHER], site.pds.gone[AUTHOR] = hanging.url, "RepoNotFound"
        hearing = asyncio.create_task(site.hear(deleted(OTHER), deleted()))
        while not site.sent and not hearing.done():
            await asyncio.sleep(0.01)
        assert [event.did for event in site.sent] == [AUTHOR]
        assert hearing.cancel()


async def test_a_pds_that_never_answers_is_given_up(site):
    site.pds.gone[AUTHOR] = "InternalServerError"
    await site.hear(deleted())
    await site.hear(after_s=deletions.GIVE_UP_S)
    asked = len(site.pds.requests)
    await site.hear(after_s=deletions.GIVE_UP_S)
    assert (len(site.pds.requests), site.labels()) == (asked, {"rude"})


@pytest.mark.parametrize("sign", ["account", "post"])
async def test_an_account_that_comes_back_is_judged_again(site, sign):
    flag(site.database, [gone := network_post("gone")], "rude")
    site.pds.gone[AUTHOR] = "RepoNotFound"
    await site.hear(deleted())
    assert site.labels() == set()
    site.pds.gone.clear()
    site.pds.records[POST.uri] = ABUSE
    back = Account(did=AUTHOR, rev=new_tid(), active=True)
    await site.hear(back if sign == "account" else network_post("new", rev=new_tid()))
    assert (site.labels(), site.labels(gone.uri)) == ({"rude"}, set())
    restored = Archive(site.database).post(POST.uri)
    assert (restored.text, restored.replayed) == ("abuse", True)
    site.sent.clear()
    await site.hear(delete := Delete(uri=POST.uri, did=AUTHOR, rev=new_tid()), back, after_s=DAY_S)
    assert (site.sent, site.labels()) == ([delete, back], set())


async def comes_back(site):
    site.pds.gone[AUTHOR] = "RepoNotFound"
    await site.hear(deleted())
    site.pds.gone.clear()
    await site.hear(Account(did=AUTHOR, rev=new_tid(), active=True))


async def test_a_return_does_not_bring_back_a_post_that_the_operator_had_forgotten(site):
    site.pds.records[POST.uri] = ABUSE
    enter(site.database, Delete(uri=POST.uri, did=AUTHOR, rev=local_rev()))
    await comes_back(site)
    assert Archive(site.database).post(POST.uri) is None


async def test_a_post_that_can_never_be_fetched_keeps_no_other_from_being_judged_again(site):
    flag(site.database, others := [network_post(name) for name in "bc"], "rude")
    site.pds.records = {post.uri: ABUSE for post in others}
    site.pds.records[POST.uri] = post_record("x" * MAX_RECORD_BYTES)
    await comes_back(site)
    assert [site.labels(post.uri) for post in others] == [{"rude"}] * 2

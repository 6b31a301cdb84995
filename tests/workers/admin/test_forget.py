"""`forget`, for posts that have not reached the ledger yet."""

import asyncio
from contextlib import closing

import pytest

from models.judges.precedents import Precedent
from streams.events import Media
from streams.topics import BACKLOG
from tests.labeling import flag
from tests.media import encoded, scenery
from tests.servers import AUTHOR, POSTS, Pds
from tests.support import make_post, make_resources
from workers.admin.forget import forget_subject
from workers.pools import decode
from workers.registry.precedents import store_precedents, stored_precedents


def stored(resources):
    return [entry["path"] for entry in resources.blobs.store.list().collect()]


@pytest.mark.parametrize("subject", ["uri", "did"])
def test_a_forgotten_post_that_waited_for_the_captioner_is_not_fetched_again(tmp_path, subject):
    with Pds() as pds:
        resources = make_resources(state=tmp_path, profile="cpu", plc_url=pds.url, allow_loopback=True)
        picture = Media(kind="image", cid=pds.add_blob(encoded(scenery(0)))["ref"]["$link"])
        post = make_post(uri=f"at://{AUTHOR}/{POSTS}/a", did=AUTHOR, media=(picture,))
        with closing(decode.build(resources)) as stage:
            [(_, waiting)] = stage([post], resources.snapshot())
            assert stored(resources)
            asyncio.run(forget_subject(resources, getattr(post, subject)))
            pds.requests.clear()
            # The captioner sends a post back when its frames are gone.
            assert stage([waiting], resources.snapshot()) == []
        resources.ledger.delete_blobs(0)
    assert (stored(resources), pds.requests) == ([], [])


@pytest.mark.parametrize("subject", ["uri", "did"])
async def test_a_forgotten_post_leaves_no_text_in_the_backlog(tmp_path, subject):
    resources, post = make_resources(state=tmp_path), make_post("secret words")
    async with resources.open_bus() as bus:
        await bus.send([BACKLOG.message(post)])
    await forget_subject(resources, getattr(post, subject))
    assert not any(b"secret words" in file.read_bytes() for file in tmp_path.glob("bus.sqlite*"))


async def test_rows_of_files_are_forgotten_though_they_have_no_author_or_are_only_precedents(tmp_path):
    resources, uri = make_resources(state=tmp_path), f"at://{AUTHOR}/{POSTS}/a"
    flag(resources.database, [make_post(uri=uri, did=uri)], "rude")
    store_precedents(resources.kv, [Precedent.of(make_post(uri="row 1"), [])])
    assert [(await forget_subject(resources, each)).posts for each in (AUTHOR, "row 1")] == [1, 1]
    assert not resources.archive.posts([uri]) and not stored_precedents(resources.kv)

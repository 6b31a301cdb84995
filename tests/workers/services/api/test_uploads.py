import asyncio
import hashlib
import io
import time

import aiohttp
import msgspec
import pytest

from streams.errors import Misconfigured, Unavailable
from streams.events import Media
from streams.ledger.blob_uses import sweep
from streams.storage.blobs import folders_of
from streams.times import DAY_S
from streams.topics import MEDIA, UPLOADS
from tests.services import free_port
from tests.support import make_claim, make_resources, read_events
from workers.admin.forget import forget_subject
from workers.cli.common import upload_service
from workers.pools import ledger as ledger_pool
from workers.pools.uploads import UploadStage
from workers.runtime.shutdown import Stop
from workers.services.api import uploads

TOKEN = "a-long-enough-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
async def service(tmp_path):
    port, stop = free_port(), Stop()
    resources = make_resources(state=tmp_path, uploads=str(port), upload_token=TOKEN)
    async with resources.open_bus() as bus, aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:
        serving = asyncio.create_task(upload_service(resources).serve(bus, stop))
        await asyncio.sleep(0.05)
        yield resources, bus, client, port
        stop.request()
        await serving


@pytest.mark.parametrize("judged_before_the_reply", [False, True])
async def test_an_accepted_upload_is_kept_until_it_is_judged_and_no_longer(service, judged_before_the_reply):
    resources, bus, client, _ = service
    posts, later = [], time.time() + 365 * DAY_S

    async def send(messages):
        posts.append(MEDIA.decode(messages[0].value))
        if judged_before_the_reply:
            resources.ledger.apply([make_claim(posts[0])])

    bus.send = send
    assert (await client.post("/uploads", data=b"file", headers=BEARER)).status == 202
    if not judged_before_the_reply:
        sweep(resources.database, resources.blobs, later)
        assert resources.blobs.get(posts[0].media[0].stored) == b"file"
        resources.ledger.apply([make_claim(posts[0])])
    sweep(resources.database, resources.blobs, later)
    assert resources.blobs.get(posts[0].media[0].stored) is None


@pytest.mark.parametrize("by", ["id", "author"])
async def test_forget_erases_an_upload_that_is_still_pending(service, by):
    resources, bus, client, _ = service
    reply = await client.post("/uploads", data=b"file", params={"author": "user-7"}, headers=BEARER)
    id = (await reply.json())["id"]
    assert (await forget_subject(resources, id if by == "id" else "user-7")).posts == 1
    assert resources.blobs.store.list().collect() == []
    assert (await client.get(f"/uploads/{id}", headers=BEARER)).status == 404
    assert resources.ledger.apply([make_claim(*await read_events(bus, MEDIA, 1), "threat")]) == {}


async def test_an_upload_is_stored_and_on_the_bus_when_acknowledged_and_can_be_polled(service):
    resources, bus, client, _ = service
    content = bytes(range(256)) * 30_000
    reply = await client.post(
        "/uploads", data=io.BytesIO(content), params={"text": "olá"}, headers=BEARER, expect100=True
    )
    assert (reply.status, (await bus.lag())["decode"]) == (202, 1)
    (post,) = await read_events(bus, MEDIA, 1)
    assert (post.uri, post.text, post.cid) == (
        (await reply.json())["id"],
        "olá",
        hashlib.sha256(content).hexdigest(),
    )
    assert resources.blobs.get(post.media[0].stored) == content

    async def poll():
        return await (await client.get(reply.headers["Location"], headers=BEARER)).json()

    assert (await poll())["state"] == "pending"
    ledger_pool.build(resources)([make_claim(post, "threat")])
    assert (await poll())["decision"]["labels"][0]["val"] == "threat"
    assert (await client.get(reply.headers["Location"])).status == 401
    assert (await client.get("/uploads/upload:other", headers=BEARER)).status == 404


async def test_wait_gives_the_decision_when_it_comes_and_pending_when_time_is_up(service):
    resources, bus, client, _ = service
    waiting = asyncio.ensure_future(client.post("/uploads?wait=600", data=b"file", headers=BEARER))
    (post,) = await read_events(bus, MEDIA, 1)
    polling = asyncio.ensure_future(client.get(f"/uploads/{post.uri}?wait=600", headers=BEARER))
    late = await client.post("/uploads?wait=0.3", data=b"other", headers=BEARER)
    assert (late.status, (await late.json())["state"]) == (202, "pending")
    assert not waiting.done() and not polling.done()
    resources.ledger.apply([make_claim(post, "threat")])
    for reply in (await waiting, await polling):
        assert (reply.status, (await reply.json())["decision"]["verdict"]) == (200, "violation")


@pytest.mark.parametrize("wait", ["-1", "601", "soon", "nan", ""])
async def test_a_wrong_wait_is_refused_before_anything_is_stored(service, wait):
    resources, _, client, _ = service
    reply = await client.post("/uploads", params={"wait": wait}, data=b"file", headers=BEARER)
    assert (reply.status, "seconds" in (await reply.json())["error"]) == (400, True)
    assert resources.blobs.store.list().collect() == []


@pytest.mark.parametrize("expect", ["", "Expect: 100-continue\r\n"])
@pytest.mark.parametrize(("token", "size", "status"), [("wrong", 10, b"401"), (TOKEN, 10**9, b"413")])
async def test_a_refusal_comes_before_any_of_the_body(service, expect, token, size, status):
    reader, writer = await asyncio.open_connection("127.0.0.1", service[3])
    head = f"POST /uploads HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nContent-Length: {size}\r\n"
    writer.write(f"{head}{expect}\r\n".encode())
    assert (await asyncio.wait_for(reader.readline(), 60)).split()[1] == status
    writer.close()


async def test_bad_uploads_leave_nothing_behind(service, monkeypatch):
    resources, bus, client, _ = service
    monkeypatch.setattr(uploads, "MAX_MEDIA_BYTES", 1000)

    async def unsized():
        yield bytes(2000)

    form = aiohttp.FormData({"file": io.BytesIO(b"x")})
    calls = [{"data": unsized()}, {"data": b""}, {"data": form}, {"data": b"x", "params": {"txet": "a"}}]
    assert [(await client.post("/uploads", headers=BEARER, **call)).status for call in calls] == [
        413,
        400,
        415,
        400,
    ]
    assert (resources.blobs.store.list().collect(), (await bus.lag())["decode"]) == ([], 0)


async def test_an_upload_is_not_acknowledged_while_the_bus_is_away(service, monkeypatch):
    async def away(messages):
        raise Unavailable("away")

    monkeypatch.setattr(service[1], "send", away)
    assert (await service[2].post("/uploads", data=b"x", headers=BEARER)).status == 503


def test_there_is_no_service_without_a_token(tmp_path):
    with pytest.raises(Misconfigured, match="token"):
        upload_service(make_resources(state=tmp_path, uploads="8600"))


def test_an_operators_own_file_is_judged_but_never_deleted(tmp_path):
    upload = UPLOADS.decode(b'{"id": "job-1", "key": "videos/a.mp4"}')
    resources = make_resources(state=tmp_path)
    [(topic, post)] = UploadStage(resources.archive)([upload], resources.snapshot())
    assert topic is MEDIA
    assert (post.uri, post.media) == ("job-1", (Media(kind="video", stored="videos/a.mp4"),))
    assert folders_of(post.media[0]) == set()


@pytest.mark.parametrize("key", ["", "../ledger.sqlite", "a//b", "/a", "a/.", "x" * 300])
def test_a_key_that_no_store_could_hold_is_refused(key):
    with pytest.raises(msgspec.ValidationError):
        UPLOADS.decode(msgspec.json.encode({"id": "job", "key": key}))

import asyncio
import gzip
import io
import json
import socket
import ssl
import time
from datetime import datetime
from ipaddress import ip_address

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from streams.atproto import identity
from streams.atproto.client import NetworkClient
from streams.atproto.frames import StreamFrame
from streams.atproto.http import LONGEST_PAUSE_S, Host, PermanentError, TryLater
from streams.errors import Misconfigured
from streams.events import Post
from tests.servers import AUTHOR, Pds, Server, blob_ref, post_record, record_cid

CONTENT = b"picture" * 1000
CID = blob_ref(CONTENT)["ref"]["$link"]
OTHER = "did:plc:bbbbbbbbbbbbbbbbbbbbbbbb"


@pytest.fixture
def pds():
    with Pds() as server:
        server.add_blob(CONTENT)
        yield server


@pytest.fixture
async def client(pds):
    async with NetworkClient(pds.url, allow_loopback=True) as client:
        yield client


async def download(client, did=AUTHOR, cid=CID, max_bytes=100_000, timeout_s=30):
    file = io.BytesIO()
    try:
        await client.download(did, cid, file, max_bytes, timeout_s)
    except (PermanentError, TryLater):
        assert file.getvalue() == b""
        raise
    return file.read()


def answering(**response):
    async def handle(_):
        return web.Response(**response)

    return Server(handle)


def redirecting(location):
    return answering(status=302, headers={"Location": location})


def lookups(pds):
    return sum(url.path.startswith("/did:") for url in pds.requests)


async def test_a_did_is_resolved_once_for_many_blobs(pds, client):
    assert await asyncio.gather(*(download(client) for _ in range(5))) == [CONTENT] * 5
    assert lookups(pds) == 1


@pytest.mark.parametrize(
    ("limit", "value", "dids"), [("CACHED_DIDS", 1, [AUTHOR, OTHER, AUTHOR]), ("TTL_S", 0, [AUTHOR] * 3)]
)
async def test_the_did_cache_is_bounded_and_expires(pds, monkeypatch, limit, value, dids):
    monkeypatch.setattr(identity, limit, value)
    async with NetworkClient(pds.url, allow_loopback=True) as client:
        for did in dids:
            await download(client, did)
    assert lookups(pds) == 3


async def test_a_malformed_key_does_not_hide_the_pds(pds, client):
    method = {"id": "#atproto", "type": "EcdsaSecp256k1VerificationKey2019", "controller": AUTHOR}
    document = json.loads(pds.document(AUTHOR).body)
    for key in ("z", "zQ3sh", "nonsense"):
        document["verificationMethod"] = [method | {"publicKeyMultibase": key}]
        pds.document = lambda _: web.json_response(document)
        assert await client.identity(AUTHOR) == (AUTHOR, pds.url, None, None, None)


async def test_every_blob_of_a_real_pdss_frames_is_fetched(pds, client, shared):
    files = [path for path in (shared / "atproto/blobs").iterdir() if path.suffix != ".json"]
    pds.blobs = {path.stem: path.read_bytes() for path in files}
    fetched = {}
    for path in (shared / "atproto/frames").glob("*.bin"):
        for post in StreamFrame(path.read_bytes(), "test", StreamFrame.read_relay).events:
            for media in post.media if isinstance(post, Post) else ():
                for cid in (media.cid, *media.subtitles):
                    fetched[cid] = await download(client, post.did, cid)
    assert fetched == pds.blobs


async def test_a_real_pdss_errors(pds, client, shared):
    for name, reply in json.loads((shared / "atproto/blobs/getBlob-errors.json").read_text()).items():
        with answering(status=reply["status"], text=json.dumps(reply["body"])) as home:
            did = f"did:plc:{name.replace('-', '')}"
            pds.homes[did] = home.url
            with pytest.raises(PermanentError if name.startswith("account") else TryLater):
                await download(client, did)


async def test_a_missing_blob_may_come_but_a_gone_account_will_not(pds, client):
    with pytest.raises(TryLater, match="does not have it"):
        await download(client, cid=blob_ref(b"other")["ref"]["$link"])
    pds.gone[AUTHOR] = "RepoTakendown"
    with pytest.raises(PermanentError, match="RepoTakendown"):
        await download(client)


async def test_trap_9_each_did_is_fetched_from_its_own_pds(pds, client):
    with Pds() as own:
        cid = own.add_blob(b"self-hosted")["ref"]["$link"]
        pds.homes[OTHER] = own.url
        assert await download(client, OTHER, cid) == b"self-hosted"
        assert await download(client, f"did:web:localhost%3A{own.port}", cid) == b"self-hosted"
        assert await download(client) == CONTENT


async def test_an_account_that_moved_is_followed(pds, client):
    await download(client)
    with Pds() as new:
        new.add_blob(CONTENT)
        pds.homes[AUTHOR], pds.gone[AUTHOR] = new.url, "RepoDeactivated"
        assert await download(client) == CONTENT


async def test_failures_do_not_flood_the_directory(pds, client):
    pds.blobs.clear()
    for _ in range(10):
        with pytest.raises(TryLater):
            await download(client)
    assert lookups(pds) == 2


async def test_trap_10_redirects_are_followed_and_the_bytes_checked(pds, client):
    with answering(body=CONTENT) as store, redirecting(f"{store.url}/a%2Fb?sig=x%3D") as hop:
        with redirecting(hop.url) as bridge:
            pds.homes[AUTHOR] = bridge.url
            assert await download(client) == CONTENT
            with pytest.raises(PermanentError, match="do not match"):
                await download(client, cid=blob_ref(b"what it once was")["ref"]["$link"])
        assert store.requests[0].raw_path_qs == "/a%2Fb?sig=x%3D"


@pytest.mark.parametrize(
    ("location", "reason"),
    [("/again", "redirects"), ("ftp://127.0.0.1/", "not HTTPS"), ("http://127.0.0.1:port/", "malformed")],
)
async def test_trap_10_a_bad_redirect_is_refused(pds, client, location, reason):
    with redirecting(location) as bridge, pytest.raises(PermanentError, match=reason):
        pds.homes[AUTHOR] = bridge.url
        await download(client)


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context, with a certificate for this machine that the client trusts."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2120, 1, 1)
    )
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, tmp_path / "server.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", ssl.create_default_context(cafile=path))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(path)
    return context


async def test_trap_10_https_works_and_never_steps_down(pds, client, tls):
    async def step_down(_):
        return web.Response(status=302, headers={"Location": f"{pds.url}/plain"})

    with Pds(tls) as secure, Server(step_down, tls) as bridge:
        secure.add_blob(CONTENT)
        pds.homes = {AUTHOR: secure.url, OTHER: bridge.url}
        assert await download(client) == CONTENT
        with pytest.raises(PermanentError, match="not HTTPS"):
            await download(client, OTHER)
    assert len(pds.requests) == lookups(pds)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_without_the_setting_this_machine_is_never_dialled(pds, host):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        pds.homes = {AUTHOR: f"https://{host}:{port}", OTHER: f"http://{host}:{port}"}
        async with NetworkClient(pds.url, allow_loopback=False) as client:
            for did, reason in [
                (AUTHOR, "private"),
                (f"did:web:localhost%3A{port}", "private"),
                (OTHER, "HTTPS"),
            ]:
                with pytest.raises(PermanentError, match=reason):
                    await download(client, did)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


async def test_the_guard_also_checks_a_redirects_address(pds, client, monkeypatch):
    with answering(body=CONTENT) as inner, redirecting(inner.url) as bridge:
        pds.homes[AUTHOR] = bridge.url
        verdicts = [True, False]  # The bridge passes for a public host, and its target does not.
        monkeypatch.setattr("streams.atproto.addresses.may_dial", lambda *_: verdicts.pop(0))
        with pytest.raises(PermanentError, match="private"):
            await download(client)
    assert (len(bridge.requests), inner.requests) == (1, [])


async def test_a_proxy_in_the_environment_is_not_used(pds, monkeypatch):
    with answering(status=500) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        async with NetworkClient(pds.url, allow_loopback=True) as client:
            assert await download(client) == CONTENT
    assert proxy.requests == []


async def test_the_cap_holds_for_declared_endless_and_compressed_bodies(pds, client):
    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(CONTENT)
            await asyncio.sleep(0)

    assert await download(client, max_bytes=len(CONTENT)) == CONTENT
    bomb = answering(body=gzip.compress(bytes(10**7)), headers={"Content-Encoding": "gzip"})
    for number, home in enumerate([answering(body=bytes(100_001)), Server(endless), bomb]):
        with home, pytest.raises(PermanentError, match="over the limit"):
            pds.homes[f"did:plc:{number}"] = home.url
            await download(client, f"did:plc:{number}")


async def test_a_429_is_honoured_for_that_host_alone(pds, client):
    with answering(status=429, headers={"Retry-After": "120"}) as busy:
        pds.homes[OTHER] = busy.url
        for _ in range(3):
            with pytest.raises(TryLater, match="rate limit") as caught:
                await download(client, OTHER)
            assert 60 < caught.value.after_s <= 120
    assert len(busy.requests) == 1
    assert await download(client) == CONTENT


async def test_the_budget_is_kept_before_any_429(pds, client):
    pds.headers = {"RateLimit-Remaining": "2", "RateLimit-Reset": str(int(time.time()) + 200)}
    await download(client)
    results = await asyncio.gather(*(download(client) for _ in range(5)), return_exceptions=True)
    assert [type(result) for result in results] == [bytes, bytes, TryLater, TryLater, TryLater]
    assert 100 < results[-1].after_s <= 200


async def test_a_hanging_host_is_waited_for_once_and_holds_up_no_one(pds, client, monkeypatch):
    with Server(lambda _: asyncio.Event().wait()) as hanging:
        pds.homes[OTHER] = hanging.url
        with pytest.raises(TryLater, match="not answering"):
            await download(client, OTHER, timeout_s=1)
        with pytest.raises(TryLater, match="not answering"):
            await download(client, OTHER, timeout_s=3600)
        assert await download(client) == CONTENT
    assert len(hanging.requests) == 1


async def test_a_hanging_did_web_host_is_also_waited_for_once(client):
    with Server(lambda _: asyncio.Event().wait()) as hanging:
        for timeout_s in (1, 3600):
            with pytest.raises(TryLater, match="not answering"):
                await download(client, f"did:web:localhost%3A{hanging.port}", timeout_s=timeout_s)
    assert len(hanging.requests) == 1


async def test_an_author_cannot_have_someone_elses_host_marked_down(pds, client):
    async def slow_for_strangers(request):
        return web.Response(body=CONTENT) if request.query else await asyncio.Event().wait()

    with Server(slow_for_strangers) as shared_host, redirecting(shared_host.url) as own:
        pds.homes = {AUTHOR: shared_host.url, OTHER: own.url}
        with pytest.raises(TryLater):
            await download(client, OTHER, timeout_s=1)
        assert await download(client) == CONTENT


async def test_a_dead_pds_or_directory_is_tried_later(pds, client):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        pds.homes[AUTHOR] = nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(TryLater, match="not answering"):
            await download(client)
        async with NetworkClient(nowhere, allow_loopback=True) as lost:
            with pytest.raises(TryLater, match="not answering"):
                await download(lost)


def test_a_down_host_gets_one_probe_at_a_time_ever_more_rarely():
    host, now, pauses = Host("a"), 0, []
    for _ in range(10):
        pauses.append(host.failed(now).after_s)
        now += pauses[-1]
        host.admit(now)
        with pytest.raises(TryLater):
            host.admit(now)
    assert pauses[:3] == [4, 8, 16] and pauses[-1] == LONGEST_PAUSE_S
    host.answered(200, {}, now)
    host.admit(now)
    assert host.failures == 0


def test_a_spent_budget_returns_at_its_reset():
    host, now = Host("a"), 1_800_000_000
    host.answered(200, {"RateLimit-Remaining": "0", "RateLimit-Reset": str(now + 50)}, now)
    with pytest.raises(TryLater):
        host.admit(now + 49)
    host.admit(now + 50)


@pytest.mark.parametrize(
    "did", ["did:key:z", "did:plc:../x", "did:web:localhost:path", "did:web:localhost%3A69999"]
)
async def test_a_did_that_cannot_be_resolved_is_refused(pds, client, did):
    with pytest.raises(PermanentError):
        await download(client, did)
    assert pds.requests == []


@pytest.mark.parametrize("home", [None, 7, {}, ["a"], "", "nonsense", "http://127.0.0.1:port"])
async def test_a_document_without_a_usable_pds_is_refused(pds, client, home):
    pds.homes[AUTHOR] = home
    with pytest.raises(PermanentError):
        await download(client)


def test_a_malformed_directory_address_is_the_operators_to_mend():
    with pytest.raises(Misconfigured, match="plc_url"):
        NetworkClient("plc.test")


async def test_a_replys_parent(pds, client):
    uri = f"at://{AUTHOR}/app.bsky.feed.post/1"
    assert await client.record(uri) is None
    assert await client.record(f"at://{AUTHOR}/app.bsky.graph.list/1") is None
    pds.records[uri] = post_record("the parent", images=[blob_ref(CONTENT)])
    post = await client.record(uri)
    assert (post.uri, post.did, post.text, post.media[0].cid) == (uri, AUTHOR, "the parent", CID)


async def test_only_the_pinned_version_of_a_record_is_accepted(pds, client):
    uri, pinned = f"at://{AUTHOR}/site.standard.document/1", {"title": "Cruel"}
    pds.records[uri] = pinned
    assert await client.pinned_record(uri, record_cid(pinned), 30) == pinned
    pds.records[uri] = {"title": "Kind"}
    with pytest.raises(PermanentError, match="that version"):
        await client.pinned_record(uri, record_cid(pinned), 30)

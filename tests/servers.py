"""Loopback stand-ins for a relay, Jetstream, the PLC directory and a PDS, and builders of their messages.

Each server runs on a thread of its own, so plain tests, async tests and subprocesses can all use it:

    with Pds() as pds, Relay() as relay:
        video = pds.add_blob(content, "video/mp4")
        uri = relay.post(post_record("look", video=video), did=AUTHOR)
        ...  # Read relay.url, with plc_url=pds.url and allow_loopback=True.
        relay.delete(uri)
"""

import asyncio
import itertools
import json
import struct
import threading
import time
from datetime import UTC, datetime
from hashlib import sha256

import cbor2
import libipld
import zstandard
from aiohttp import web

from streams.atproto.record_types import POSTS
from streams.atproto.syntax import tid

AUTHOR = "did:plc:aaaaaaaaaaaaaaaaaaaaaaaa"
PATHS = {
    "relay": "/xrpc/com.atproto.sync.subscribeRepos",
    "v1": "/subscribe",
    "v2": "/xrpc/network.bsky.jetstream.subscribeEvents",
}
_V2 = "network.bsky.jetstream.subscribeEvents"
_RAW, _CBOR = b"\x01\x55\x12\x20", b"\x01\x71\x12\x20"
_moments = itertools.accumulate(iter(time.time, None), lambda last, now: max(last + 2e-6, now))


def new_tid():
    """A TID of now, later than all before it."""
    return tid(next(_moments))


def now_text():
    return datetime.now(UTC).isoformat()


def blob_ref(content, mime_type="image/png"):
    cid = libipld.encode_cid(_RAW + sha256(content).digest())
    return {"$type": "blob", "ref": {"$link": cid}, "mimeType": mime_type, "size": len(content)}


def post_record(text="", images=(), video=None, **fields):
    """A post record in its JSON form. `images` and `video` take blob references."""
    if images:
        fields["embed"] = {
            "$type": "app.bsky.embed.images",
            "images": [{"image": i, "alt": ""} for i in images],
        }
    if video:
        fields["embed"] = {"$type": "app.bsky.embed.video", "video": video}
    return {"$type": POSTS, "text": text, "createdAt": now_text(), **fields}


def encode(value):
    """DAG-CBOR of a value in its JSON form."""
    return cbor2.dumps(_with_links(value), canonical=True)


def _with_links(value):
    if isinstance(value, dict):
        if value.keys() == {"$link"}:
            return cbor2.CBORTag(42, b"\0" + libipld.decode_multibase(value["$link"])[1])
        return {key: _with_links(item) for key, item in value.items()}
    return [_with_links(item) for item in value] if isinstance(value, list) else value


def record_cid(record):
    block = record if isinstance(record, bytes) else encode(record)
    return libipld.encode_cid(_CBOR + sha256(block).digest())


def _car(blocks):
    sections = [encode({"version": 1, "roots": [{"$link": record_cid(b"")}]})]
    sections += [_CBOR + sha256(block).digest() + block for block in blocks]
    return b"".join(_varint(len(section)) + section for section in sections)


def _varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def relay_frame(kind, **body):
    return encode({"op": 1, "t": kind}) + encode(body)


def error_frame(error, **header):
    return encode({"op": -1, **header}) + encode({"error": error})


def commit_frame(seq, ops, did=AUTHOR, **fields):
    """`ops` are (action, record key, record). A record may be None, or the raw bytes of its block."""
    blocks = [
        record if isinstance(record, bytes) else encode(record) for *_, record in ops if record is not None
    ]
    body = {
        "seq": seq,
        "repo": did,
        "rev": new_tid(),
        "time": now_text(),
        "blocks": _car(blocks),
        "ops": [
            {
                "action": action,
                "path": f"{POSTS}/{rkey}",
                "cid": None if record is None else {"$link": record_cid(record)},
            }
            for action, rkey, record in ops
        ],
    }
    return relay_frame(
        "#commit", **{key: value for key, value in (body | fields).items() if value is not ...}
    )


def op_message(dialect, seq, action, rkey, record=None, did=AUTHOR):
    """One create, update or delete of a post, as a relay or either Jetstream sends it."""
    if dialect == "relay":
        return commit_frame(seq, [(action, rkey, record)], did)
    op = {"rev": new_tid(), "operation": action, "collection": POSTS, "rkey": rkey}
    if record is not None:
        op |= {"record": record, "cid": record_cid(json.dumps(record).encode())}
    if dialect == "v1":
        return json.dumps({"did": did, "time_us": seq, "kind": "commit", "commit": op})
    return _v2_message("commit", seq=seq, did=did, time=now_text(), **op)


def account_message(dialect, seq, active, status=None, did=AUTHOR, at=None):
    event = {"seq": seq, "did": did, "time": at or now_text(), "active": active}
    event |= {"status": status} if status else {}
    if dialect == "relay":
        return relay_frame("#account", **event)
    nested = event | {"seq": 1}  # The relay's number, which is not Jetstream's cursor.
    if dialect == "v1":
        return json.dumps({"did": did, "time_us": seq, "kind": "account", "account": nested})
    return _v2_message("account", seq=seq, did=did, time=event["time"], account=nested)


def _v2_message(kind, **payload):
    return json.dumps({"$type": "message", "payload": {"$type": f"{_V2}#{kind}", **payload}})


def recorded_frames(path):
    """The frames of a capture: zstd, with a little-endian length before each."""
    with zstandard.open(path) as file:
        frames = []
        while prefix := file.read(4):
            frames.append(file.read(struct.unpack("<I", prefix)[0]))
        return frames


class Server:
    """Answers every request with `handle`, and keeps them all in `requests`."""

    def __init__(self, handle=None, ssl_context=None):
        self.requests = []
        self._ssl_context = ssl_context
        if handle:
            self.handle = handle

    def __enter__(self):
        started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)), daemon=True)
        self._thread.start()
        assert started.wait(30)
        return self

    def __exit__(self, *_):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()

    @property
    def url(self):
        return f"{'https' if self._ssl_context else 'http'}://127.0.0.1:{self.port}"

    async def _serve(self, started):
        async def record_and_handle(request):
            self.requests.append(request.rel_url)
            return await self.handle(request)

        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        runner = web.ServerRunner(
            web.Server(record_and_handle, handler_cancellation=True), shutdown_timeout=0.01
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=self._ssl_context).start()
        self.port = runner.addresses[0][1]
        started.set()
        await self._stop.wait()
        await runner.cleanup()


class Relay(Server):
    """A relay, or with `dialect` "v1" or "v2" a Jetstream. It replays its log, then sends what is added.

    Replay includes the cursor's own event. With no cursor it starts at the beginning, where a real
    one starts at the end, so that a test need not wait for its reader. Each of `scripts` takes the
    place of one connection: an HTTP status, or a list of messages to send before hanging up.
    """

    pds_did = None  # With one, it says that it is a PDS.

    def __init__(self, dialect="relay", messages=(), scripts=()):
        super().__init__()
        self.dialect, self.scripts = dialect, list(scripts)
        self.log = [(None, message) for message in messages]  # With no number, always replayed.
        self._seqs = itertools.count(int(time.time() * 1e6) if dialect == "v1" else 1)

    @property
    def url(self):
        return f"ws://127.0.0.1:{self.port}{PATHS[self.dialect]}"

    @property
    def cursors(self):
        """The cursor of each dial so far."""
        return [int(url.query["cursor"]) if "cursor" in url.query else None for url in self.requests]

    def post(self, record, did=AUTHOR):
        """Publish a record, or a text, and return its URI."""
        uri = f"at://{did}/{POSTS}/{new_tid()}"
        self._op("create", uri, record)
        return uri

    def edit(self, uri, record):
        self._op("update", uri, record)

    def delete(self, uri):
        self._op("delete", uri, None)

    def account(self, active, status=None, did=AUTHOR):
        seq = next(self._seqs)
        self.log.append((seq, account_message(self.dialect, seq, active, status, did)))

    def resync(self, records, did=AUTHOR, announce=True):
        """As Jetstream v2 repairs an account: a `#sync`, then each record by its key, all with one rev."""
        rev = new_tid()
        if announce:
            seq = next(self._seqs)
            self.log.append((seq, _v2_message("sync", seq=seq, did=did, sync={"did": did, "rev": rev})))
        for rkey, record in records.items():
            message = json.loads(op_message("v2", seq := next(self._seqs), "create", rkey, record, did))
            message["payload"]["rev"] = rev
            self.log.append((seq, json.dumps(message)))

    def _op(self, action, uri, record):
        seq, (did, _, rkey) = next(self._seqs), uri.removeprefix("at://").split("/")
        record = post_record(record) if isinstance(record, str) else record
        self.log.append((seq, op_message(self.dialect, seq, action, rkey, record, did)))

    async def handle(self, request):
        if request.path.endswith("describeServer"):
            self.requests.remove(request.rel_url)
            return web.json_response({"did": self.pds_did}, status=200 if self.pds_did else 404)
        script = self.scripts.pop(0) if self.scripts else None
        if isinstance(script, int):
            return web.Response(status=script)
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        if script is not None:
            for message in script:
                await _send(socket, message)
            await socket.close()
            return socket
        sender = asyncio.create_task(self._tail(socket, int(request.query.get("cursor", 0))))
        try:
            await socket.receive()
        finally:
            sender.cancel()
        return socket

    async def _tail(self, socket, cursor):
        for index in itertools.count():
            while index >= len(self.log):
                await asyncio.sleep(0.02)
            seq, message = self.log[index]
            if seq is None or seq >= cursor:
                try:
                    await _send(socket, message)
                except ConnectionError:
                    return


async def _send(socket, message):
    await (socket.send_str if isinstance(message, str) else socket.send_bytes)(message)


class Pds(Server):
    """A PDS that is also the PLC directory. Every DID lives on it, unless `homes` gives another URL."""

    def __init__(self, ssl_context=None):
        super().__init__(ssl_context=ssl_context)
        self.blobs, self.records, self.homes = {}, {}, {}
        self.gone = {}  # By DID, an error such as "RepoTakendown".
        self.headers = {}

    def add_blob(self, content, mime_type="image/png"):
        """Serve these bytes, and return the reference to put in a record."""
        ref = blob_ref(content, mime_type)
        self.blobs[ref["ref"]["$link"]] = content
        return ref

    async def handle(self, request):
        query = request.query
        if request.path.startswith("/did:"):
            return self.document(request.path[1:])
        if request.path == "/.well-known/did.json":
            return self.document(f"did:web:localhost%3A{self.port}")
        if error := self.gone.get(query.get("did") or query.get("repo")):
            return xrpc_error(error)
        if request.path == "/xrpc/com.atproto.sync.getRepoStatus":
            return web.json_response({"did": query["did"], "active": True})
        if request.path == "/xrpc/com.atproto.sync.getRecord":
            record = self.records.get(f"at://{query['did']}/{query['collection']}/{query['rkey']}")
            return web.Response(body=_car([encode(record)] if record else []))
        if request.path == "/xrpc/com.atproto.repo.getRecord":
            uri = f"at://{query['repo']}/{query['collection']}/{query['rkey']}"
            if uri not in self.records:
                return xrpc_error("RecordNotFound")
            return web.json_response(
                {"uri": uri, "cid": record_cid(self.records[uri]), "value": self.records[uri]}
            )
        if request.path == "/xrpc/com.atproto.sync.getBlob" and query["cid"] in self.blobs:
            return web.Response(body=self.blobs[query["cid"]], headers=self.headers)
        return xrpc_error("InvalidRequest", "Blob not found")

    def document(self, did):
        home = self.homes.get(did, self.url)
        service = {"id": "#atproto_pds", "type": "AtprotoPersonalDataServer", "serviceEndpoint": home}
        return web.json_response({"id": did, "service": [service]})


def xrpc_error(name, message=""):
    return web.json_response({"error": name, "message": message}, status=400)

"""What the labeler's tests share. Labels are read and checked here without any of the labeler's code."""

import asyncio
import base64

import httpx
import libipld
from atproto_crypto.verify import verify_signature
from msgspec.structs import replace
from websockets.sync.client import connect

from streams.events import Evidence
from streams.ledger.writer import LedgerWriter
from streams.topics import LABELS, TOPICS
from tests.servers import AUTHOR, POSTS, record_cid
from tests.support import make_claim, make_post

LABELER = "did:plc:bbbbbbbbbbbbbbbbbbbbbbbb"
HTTP = httpx.Client(timeout=120, headers={"Connection": "close"})


def network_post(name, **fields):
    names = {"uri": f"at://{AUTHOR}/{POSTS}/{name}", "cid": record_cid(str(name).encode()), "did": AUTHOR}
    return make_post(f"post {name}", **{**names, "rev": "3aaaaaaaaaaaa", **fields})


def enter(database, *events, policy=None):
    """Put events through the ledger, and give the messages that it publishes."""
    writer = LedgerWriter(database, 7 * 86_400, 0, policy=lambda: policy)
    unsent = writer.apply(events)
    writer.acknowledge(unsent)
    return list(unsent.values())


def flag(database, posts, *labels, **options):
    return enter(database, *(make_claim(post, *labels, **options) for post in posts))


def urgent(post, val="self-harm", verdict="review"):
    claim = make_claim(post, val, verdict=verdict)
    why = replace(claim.ruling.justification, evidence=(Evidence(kind="urgent", text="See this at once."),))
    return replace(claim, ruling=replace(claim.ruling, justification=why))


def decoded(messages):
    return [TOPICS[message.topic].decode(message.value) for message in messages]


def labels_in(messages):
    return decoded(message for message in messages if message.topic == LABELS.name)


def send(resources, messages):
    async def sending():
        async with resources.open_bus() as bus:
            await bus.send(messages)

    asyncio.run(sending())


def query(url, *patterns, **params):
    params = {"uriPatterns": patterns, **params}
    return HTTP.get(f"{url}/xrpc/com.atproto.label.queryLabels", params=params).json()


def subscribe(url, cursor=None, **options):
    address = f"{url.replace('http', 'ws')}/xrpc/com.atproto.label.subscribeLabels"
    address += "" if cursor is None else f"?cursor={cursor}"
    return connect(address, proxy=None, open_timeout=120, ping_interval=None, **options)


def receive(socket, count):
    """So many labels, each with its `seq`."""
    bodies = [read_frame(socket.recv(120))[1] for _ in range(count)]
    return [(body["seq"], label) for body in bodies for label in body["labels"]]


def verifies(label, key):
    fields = dict(label)
    sig = fields.pop("sig")
    sig = base64.b64decode(sig["$bytes"] + "==") if isinstance(sig, dict) else sig
    return verify_signature(key, libipld.encode_dag_cbor(fields), sig)


def read_frame(data):
    """A strict decoder: shortest numbers, sorted keys, no tags and nothing left over."""
    at = 0

    def take(count):
        nonlocal at
        at += count
        return data[at - count : at]

    def item():
        major, size = divmod(take(1)[0], 32)
        if major == 7:
            return {21: True}[size]  # A false `neg` is left out, so there is no false.
        if size >= 24:
            least, size = (24, 2**8, 2**16, 2**32)[size - 24], int.from_bytes(take(2 ** (size - 24)))
            assert size >= least
        if major == 5:
            pairs = [(item(), item()) for _ in range(size)]
            assert [key for key, _ in pairs] == sorted(dict(pairs), key=lambda key: (len(key), key))
            return dict(pairs)
        if major == 4:
            return [item() for _ in range(size)]
        if major in (2, 3):
            return take(size) if major == 2 else take(size).decode()
        return {0: size, 1: -1 - size}[major]

    frame = item(), item()
    assert at == len(data)
    return frame

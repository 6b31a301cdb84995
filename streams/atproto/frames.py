"""Turns a message of a relay or Jetstream into events. A malformed message becomes a dead letter."""

import json
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import lru_cache, partial
from hashlib import sha256
from typing import Any

import libipld
import structlog
from msgspec.structs import replace

from streams.atproto.record_types import RECORD_TYPES, parse_uri
from streams.atproto.records import storable
from streams.atproto.syntax import DID, TID, cid_text, tid
from streams.events import Account, DeadLetter, Delete, Edit, Post, digest
from streams.times import DAY_S

SourceEvent = Post | Edit | Delete | Account | DeadLetter

MAX_FRAME_BYTES = 5_000_000  # The protocol's cap, and the most that a dead letter keeps.
MAX_OPS = 256  # The protocol allows 200.
MAX_CLOCK_ERROR_S = DAY_S  # A time that is further ahead of our clock is not believed.

_PATHS = tuple(f"{collection}/" for collection in RECORD_TYPES)
_CID_BYTES = 36

log = structlog.get_logger()


class StreamFrame:
    """The events and cursor of one message. `error` is set if the server is closing with an error frame."""

    def __init__(self, payload: bytes, origin: str, read: Callable[["StreamFrame", bytes], None]) -> None:
        self.events: list[SourceEvent] = []
        self.cursor: int | None = None
        self.error: str | None = None
        self.resync: tuple[str, str] | None = None  # The DID and rev of a Jetstream `#sync`.
        self._origin, self._payload = origin, payload
        self._time: object = None
        self._posts_by_cid: dict[str, Post] = {}
        try:
            read(self, payload)
        except Exception as error:  # Any field may be missing or of any type.
            self._dead_letter(error)

    @property
    def sent_at(self) -> float:
        """When the server says that it happened, or now if that is missing or cannot be true."""
        now, sent = time.time(), self._time
        try:
            moment = sent / 1e6 if isinstance(sent, int) else datetime.fromisoformat(str(sent)).timestamp()
        except (ValueError, OverflowError):
            return now
        return moment if moment <= now + MAX_CLOCK_ERROR_S else now

    def read_relay(self, payload: bytes) -> None:
        header, body = libipld.decode_dag_cbor_multi(payload)
        if header["op"] == -1:
            self.error = str(body.get("error"))
        elif header["op"] == 1:
            self._set_position(body.get("seq"), body.get("time"))
            if header.get("t") == "#commit":
                self._commit(body)
            elif header.get("t") == "#account":
                self._account(body["did"], body)
            elif header.get("t") == "#info":
                self._info(body)

    def read_jetstream_v1(self, payload: bytes) -> None:
        event = _from_json(payload)
        self._set_position(event["time_us"], event["time_us"])
        if event["kind"] == "commit":
            self._json_commit(event["did"], event["commit"])
        elif event["kind"] == "account":
            self._account(event["did"], event["account"])

    def read_jetstream_v2(self, payload: bytes) -> None:
        message = _from_json(payload)
        if message["$type"] == "error":
            self.error = str(message.get("error"))
        elif message["$type"] == "message":
            event = message["payload"]
            self._set_position(event.get("seq"), event.get("time"))
            if event["$type"].endswith("#commit"):
                self._json_commit(event["did"], event)
            elif event["$type"].endswith("#account"):
                self._account(event["did"], event["account"])
            elif event["$type"].endswith("#sync"):
                self.resync = str(event["did"]), str(event["sync"]["rev"])
            elif event["$type"].endswith("#info"):
                self._info(event)

    def _set_position(self, cursor: object, sent: object) -> None:
        self._time = sent
        if type(cursor) is int and 0 <= cursor < 2**53:
            self.cursor = cursor

    def _info(self, body: Any) -> None:
        log.warning("source_notice", source=self._origin, name=body.get("name"))

    def _commit(self, commit: Any) -> None:
        # Nine commits in ten have no post. Their blocks, which are most of the bytes, are never decoded.
        ops = [op for op in commit.get("ops") or () if op["path"].startswith(_PATHS)]
        if ops:
            blocks = dict(split_car(commit.get("blocks") or b""))
            for op in ops[:MAX_OPS]:
                record = partial(record_in, blocks, op.get("cid"))
                self._op(
                    commit["repo"], op["path"], op.get("action"), op.get("cid"), commit.get("rev"), record
                )
            if len(ops) > MAX_OPS:
                raise ValueError(f"the commit has over {MAX_OPS} posts")
        elif commit.get("tooBig"):
            log.warning("commit_too_big", source=self._origin, cursor=self.cursor)

    def _json_commit(self, did: str, op: Any) -> None:
        if op["collection"] in RECORD_TYPES:
            path = op["collection"] + "/" + op["rkey"]
            self._op(did, path, op["operation"], op.get("cid"), op.get("rev"), lambda: op["record"])

    def _op(
        self, did: str, path: str, action: object, link: object, rev: object, record: Callable[[], object]
    ) -> None:
        uri, now = f"at://{did}/{path}", time.time()
        if not (name := parse_uri(uri)):
            return self._dead_letter(ValueError("the post's DID or record key is malformed"))
        # A rev that is malformed or far ahead would outrank every later edit and delete.
        if not (isinstance(rev, str) and TID.fullmatch(rev) and rev <= _latest_rev(int(now))):
            rev = tid(self.sent_at)
        if action == "delete":
            return self.events.append(Delete(uri=uri, did=did, rev=rev))
        cid = cid_text(link)
        post = Post(uri=uri, cid=cid or digest(uri, rev), did=did, rev=rev, seen_at=now, origin=self._origin)
        # Any other record keeps its decision until the new version is judged, so that no label flickers.
        if action == "update" and name.type.edits_hidden:
            self.events.append(Edit(uri=uri, did=did, rev=rev, cid=post.cid))
        if post.cid not in self._posts_by_cid:  # Every op of a commit may name the same large block.
            try:
                if cid is None:
                    raise ValueError("the post has no valid CID")
                self._posts_by_cid[post.cid] = name.type.read(post, record())
            except (ValueError, KeyError, RecursionError) as error:
                self._dead_letter(error, uri)
                self._posts_by_cid[post.cid] = replace(
                    post, error=f"The record could not be decoded ({_describe(error)})."
                )
        return self.events.append(replace(self._posts_by_cid[post.cid], uri=uri, edited=action == "update"))

    def _account(self, did: str, account: Any) -> None:
        active, status = account["active"], account.get("status")
        if not (DID.fullmatch(did) and isinstance(active, bool)):
            raise ValueError("the account event is malformed")
        self._time = account.get("time", self._time)
        status = storable(status[:100]) if isinstance(status, str) else None
        self.events.append(Account(did=did, rev=tid(self.sent_at), active=active, status=status))

    def _dead_letter(self, error: Exception, key: str = "") -> None:
        if not any(isinstance(event, DeadLetter) for event in self.events):
            letter = DeadLetter(
                pool="ingest",
                topic=self._origin,
                key=key or digest(self._payload),
                payload=self._payload[:MAX_FRAME_BYTES],
                cause=_describe(error),
                at=time.time(),
            )
            self.events.append(letter)


@lru_cache(1)
def _latest_rev(now: int) -> str:
    return tid(now + MAX_CLOCK_ERROR_S)


def _describe(error: Exception) -> str:
    return storable(f"{type(error).__name__}: {error}"[:200])


def _from_json(payload: bytes) -> Any:
    # The faster parsers refuse a whole message for one lone surrogate.
    return json.loads(payload.decode(errors="replace"))


def split_car(car: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Split a CAR file into undecoded (CID, block) pairs. libipld's reader fails on any one bad block."""
    start = length = shift = 0
    while start < len(car) and shift < 64:
        byte = car[start]
        start += 1
        length |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield car[start : start + _CID_BYTES], car[start + _CID_BYTES : start + length]
            start, length, shift = start + length, 0, 0


def record_in(blocks: dict[bytes, bytes], cid: bytes) -> object:
    """Decode the block with this CID, after checking its hash."""
    if cid not in blocks:
        raise ValueError("the commit does not carry the record")
    if sha256(blocks[cid]).digest() != cid[4:]:
        raise ValueError("the record does not match its CID")
    return libipld.decode_dag_cbor(blocks[cid])

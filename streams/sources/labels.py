"""Reads another labeler's `subscribeLabels` stream."""

import io
import math
from collections.abc import AsyncGenerator
from datetime import datetime
from functools import partial
from typing import Annotated, Any, NamedTuple

import aiohttp
import cbor2
import msgspec
import structlog
from atproto_crypto.verify import verify_signature
from yarl import URL

from streams.atproto.addresses import guarded_socket
from streams.atproto.frames import MAX_FRAME_BYTES
from streams.errors import Unavailable

QUIET_S = 1
PING_S = 30

log = structlog.get_logger()


class ReceivedLabel(NamedTuple):
    """A label or a negation, not yet checked. Times are Unix seconds."""

    seq: int
    src: str
    uri: str
    cid: str | None
    val: str
    neg: bool
    created_at: float
    expires_at: float
    fields: dict[str, Any]

    def signed_by(self, key: str) -> bool:
        """The signature is over the protocol's fields, exactly as they were sent."""
        signed = {name: self.fields[name] for name in self.fields.keys() & _Label.__struct_fields__}
        signature = signed.pop("sig", b"")
        return bool(verify_signature(key, cbor2.dumps(signed, canonical=True), signature))


class _Label(msgspec.Struct):
    src: str
    uri: Annotated[str, msgspec.Meta(pattern=r"^[!-~]{1,8192}\Z")]
    val: str
    cts: datetime
    cid: str | None = None
    neg: bool = False
    exp: datetime | None = None
    ver: int = 1
    sig: bytes = b""


class _Labels(msgspec.Struct):
    seq: Annotated[int, msgspec.Meta(ge=0, le=2**53)]
    labels: list[dict[str, Any]]


class FutureCursor(Unavailable):
    """Our cursor is ahead of the labeler's sequence, which must have restarted."""


async def subscribe(
    endpoint: URL, cursor: int | None, allow_loopback: bool
) -> AsyncGenerator[list[ReceivedLabel]]:
    """Yield each frame's labels, or [] after a quiet second. Raises `Unavailable` when the stream ends."""
    url = endpoint / "xrpc/com.atproto.label.subscribeLabels"
    connector = aiohttp.TCPConnector(socket_factory=partial(guarded_socket, allow_loopback=allow_loopback))
    try:
        async with (
            aiohttp.ClientSession(connector=connector, headers={"User-Agent": "skysieve"}) as session,
            session.ws_connect(
                url.with_query(None if cursor is None else {"cursor": cursor}),
                max_msg_size=MAX_FRAME_BYTES,
                heartbeat=PING_S,
            ) as socket,
        ):
            while True:
                try:
                    message = await socket.receive(QUIET_S)
                except TimeoutError:
                    yield []
                    continue
                if message.type is not aiohttp.WSMsgType.BINARY:
                    raise Unavailable(f"{url.host} closed its stream of labels")
                yield read_frame(message.data)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Unavailable(f"{url.host}: {error or type(error).__name__}") from error


def read_frame(frame: bytes) -> list[ReceivedLabel]:
    """Malformed frames and labels are logged and skipped."""
    try:
        stream = io.BytesIO(frame)
        header, body = cbor2.load(stream), cbor2.load(stream)
        if header["op"] == -1:
            error_type = FutureCursor if body["error"] == "FutureCursor" else Unavailable
            raise error_type(f"the labeler says {body['error']!r:.100}")
        if header["t"] != "#labels":
            return []
        batch = msgspec.convert(body, _Labels)
    except (cbor2.CBORError, ValueError, LookupError, TypeError):
        log.warning("a frame of labels is malformed")
        return []
    return [label for fields in batch.labels if (label := _read_label(batch.seq, fields))]


def _read_label(seq: int, fields: dict[str, Any]) -> ReceivedLabel | None:
    try:
        label = msgspec.convert(fields, _Label, builtin_types=[bytes])
        times = label.cts.timestamp(), label.exp.timestamp() if label.exp else math.inf
    except (ValueError, OverflowError):
        log.warning("a label is malformed", seq=seq)
        return None
    return ReceivedLabel(seq, label.src, label.uri, label.cid, label.val, label.neg, *times, fields)

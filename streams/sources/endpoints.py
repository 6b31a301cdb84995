"""The three kinds of live source, told apart by the path of their URL."""

from collections.abc import Callable
from typing import NamedTuple

from yarl import URL

from streams.atproto.frames import StreamFrame
from streams.atproto.record_types import RECORD_TYPES
from streams.errors import Misconfigured

BLUESKY = "bsky.network"


class StreamProtocol(NamedTuple):
    path: str
    read: Callable[[StreamFrame, bytes], None]
    filter_param: str | None  # The query parameter that asks for certain collections only.
    oldest: int  # The cursor that asks for all that the server still has.
    rewind: int = 0  # How far before the saved cursor to resume.
    counts_events: bool = True  # Otherwise its cursor counts microseconds.


RELAY = StreamProtocol("/xrpc/com.atproto.sync.subscribeRepos", StreamFrame.read_relay, None, 0)
# Version 1 counts microseconds, and its events are not quite in their order.
JETSTREAM_V1 = StreamProtocol(
    "/subscribe", StreamFrame.read_jetstream_v1, "wantedCollections", 1, 5_000_000, False
)
# Version 2 refuses a sequence number that is too old, but takes any time, from 10^15 microseconds up.
JETSTREAM_V2 = StreamProtocol(
    "/xrpc/network.bsky.jetstream.subscribeEvents", StreamFrame.read_jetstream_v2, "collections", 10**15
)
PROTOCOLS = (RELAY, JETSTREAM_V1, JETSTREAM_V2)


def resolve_source(spec: str) -> str | None:
    """The URL of a live source, or None for what can only be a path. A bare host is a relay or PDS."""
    if spec == "bluesky":
        return f"wss://{BLUESKY}{RELAY.path}"
    if not spec.lower().startswith(("ws://", "wss://")):
        return None
    try:
        url = URL(spec)
        if not url.host or int(url.query.get("cursor", 0)) < 0:
            raise ValueError(spec)
    except ValueError:
        raise Misconfigured("a source's URL has a malformed host, port or cursor") from None
    url = url.with_path(url.path.rstrip("/") or RELAY.path, keep_query=True)
    protocol_of(str(url))
    return str(url)


def protocol_of(url: str) -> StreamProtocol:
    for protocol in PROTOCOLS:
        if URL(url).path.endswith(protocol.path):
            return protocol
    paths = ", ".join(protocol.path for protocol in PROTOCOLS)
    raise Misconfigured(f"{cursor_key(url)}: the path must end in one of {paths}")


def cursor_key(url: str) -> str:
    """Names the sequence that a cursor counts in: host, port and path, without query or password."""
    return str(URL(url).with_user(None).with_query(None).with_fragment(None))


def dial_url(url: str, cursor: int | None) -> URL:
    """Ask for uncompressed messages from `cursor` on. The URL's own cursor applies if `cursor` is None."""
    plain = URL(url).without_query_params("compress", "zstdDictionary", "requireHello")
    if (param := protocol_of(url).filter_param) and param not in plain.query:
        plain = plain.update_query({param: list(RECORD_TYPES)})
    return plain if cursor is None else plain.update_query(cursor=cursor)

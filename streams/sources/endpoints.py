"""The three kinds of live source, told apart by the path of their URL."""

from collections.abc import Callable
from typing import NamedTuple

from yarl import URL

from streams.atproto.frames import StreamFrame
from streams.atproto.syntax import POSTS
from streams.errors import Misconfigured


class Dialect(NamedTuple):
    path: str
    read: Callable[[StreamFrame, bytes], None]
    posts_only: dict[str, str]  # Spares the network what would be dropped here.
    oldest: int  # The cursor that asks for all that the server still has.
    rewind: int = 0
    counts: bool = True  # Whether its cursor counts events, not microseconds.


RELAY = Dialect("/xrpc/com.atproto.sync.subscribeRepos", StreamFrame.read_relay, {}, 0)
# Version 1 counts microseconds, and its events are not quite in their order.
JETSTREAM_V1 = Dialect(
    "/subscribe", StreamFrame.read_jetstream_v1, {"wantedCollections": POSTS}, 1, 5_000_000, False
)
# Version 2 refuses a sequence number that is too old, but takes any time, from 10^15 microseconds up.
JETSTREAM_V2 = Dialect(
    "/xrpc/network.bsky.jetstream.subscribeEvents",
    StreamFrame.read_jetstream_v2,
    {"collections": POSTS},
    10**15,
)
DIALECTS = (RELAY, JETSTREAM_V1, JETSTREAM_V2)


def resolve_source(spec: str) -> str | None:
    """The URL of a live source, or None for what can only be a path. A bare host is a relay or PDS."""
    if spec == "bluesky":
        return f"wss://bsky.network{RELAY.path}"
    if not spec.lower().startswith(("ws://", "wss://")):
        return None
    try:
        url = URL(spec)
        if not url.host or int(url.query.get("cursor", 0)) < 0:
            raise ValueError(spec)
    except ValueError:
        raise Misconfigured("a source's URL has a malformed host, port or cursor") from None
    url = url.with_path(url.path.rstrip("/") or RELAY.path, keep_query=True)
    dialect_of(str(url))
    return str(url)


def dialect_of(url: str) -> Dialect:
    for dialect in DIALECTS:
        if URL(url).path.endswith(dialect.path):
            return dialect
    paths = ", ".join(dialect.path for dialect in DIALECTS)
    raise Misconfigured(f"{cursor_key(url)}: the path must end in one of {paths}")


def cursor_key(url: str) -> str:
    """Names the sequence that a cursor counts in: host, port and path, without query or password."""
    return str(URL(url).with_user(None).with_query(None).with_fragment(None))


def dial_url(url: str, cursor: int | None) -> URL:
    """Ask for plain messages from `cursor` on. The URL's own cursor stands only when there is none."""
    plain = URL(url).without_query_params("compress", "zstdDictionary", "requireHello")
    wanted = {name: value for name, value in dialect_of(url).posts_only.items() if name not in plain.query}
    return plain.update_query(wanted if cursor is None else {**wanted, "cursor": str(cursor)})

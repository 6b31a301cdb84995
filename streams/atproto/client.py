"""Reads identities, records and blobs from the network, each from the account's own PDS."""

import hashlib
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import IO, Any, NamedTuple, Self, TypeVar

import libipld
import msgspec
from yarl import URL

from streams.atproto.frames import record_in, split_car
from streams.atproto.http import (
    Deadline,
    FetchError,
    GuardedHttpClient,
    HttpStatusError,
    PermanentError,
    TryLater,
)
from streams.atproto.identity import MAX_DOCUMENT_BYTES, AccountGone, DidResolver, Identity
from streams.atproto.record_types import AT_URI, parse_uri
from streams.atproto.syntax import DID, cid_text, sha256_of
from streams.errors import Misconfigured
from streams.events import Post

TIMEOUT_S = 10
MAX_RECORD_BYTES = 2_000_000
MAX_LIST_PAGES = 2000
ACCOUNT_GONE = ("RepoNotFound", "RepoDeactivated", "RepoTakendown", "RepoSuspended")

T = TypeVar("T")


class RawRecord(NamedTuple):
    cid: str
    value: dict[str, Any]


class _Profile(msgspec.Struct):
    did: str


class _ListItem(msgspec.Struct):
    subject: _Profile


class _ListPage(msgspec.Struct):
    items: list[_ListItem]
    cursor: str | None = None


class NetworkClient:
    """Use it with `async with`. Calls may overlap, and they raise `TryLater` or `PermanentError`."""

    def __init__(self, plc_url: str, allow_loopback: bool = False) -> None:
        if not plc_url.startswith(("https://", "http://")):
            raise Misconfigured("setting plc_url: it must begin with https:// or http://")
        self._plc_url, self.allow_loopback = URL(plc_url), allow_loopback

    async def __aenter__(self) -> Self:
        self._own = GuardedHttpClient(guarded=False)  # For the operator's addresses, which may be private.
        self._web = GuardedHttpClient(guarded=True, allow_loopback=self.allow_loopback)
        self.resolver = DidResolver(self._plc_url, self._own, self._web)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._web.close()
        await self._own.close()

    async def identity(self, did: str) -> Identity:
        """What the DID's document says now. This never answers from the cache."""
        return await self.resolver.resolve(did, Deadline(TIMEOUT_S))

    async def resolve_handle(self, appview_url: str, handle: str) -> str:
        """The DID that has this handle, according to an AppView that the operator chose."""
        url = (URL(appview_url) / "xrpc/com.atproto.identity.resolveHandle").with_query(handle=handle)
        did = (await self._own.get_json(url, MAX_DOCUMENT_BYTES, Deadline(TIMEOUT_S))).get("did")
        if not (isinstance(did, str) and DID.fullmatch(did)):
            raise PermanentError("the answer names no DID")
        return did

    async def list_members(self, appview_url: str, uri: str) -> list[str]:
        """The DIDs on a Bluesky list, according to an AppView that the operator chose."""
        url = (URL(appview_url) / "xrpc/app.bsky.graph.getList").with_query(list=uri, limit=100)
        members: list[str] = []
        for _ in range(MAX_LIST_PAGES):
            answer = await self._own.get_json(url, MAX_RECORD_BYTES, Deadline(TIMEOUT_S))
            try:
                page = msgspec.convert(answer, _ListPage)
            except msgspec.ValidationError as error:
                raise PermanentError(f"the answer is no list: {error}") from None
            members += [item.subject.did for item in page.items if DID.fullmatch(item.subject.did)]
            if not page.cursor:
                return members
            url = url.update_query(cursor=page.cursor)
        raise PermanentError(f"it is over the limit of {100 * MAX_LIST_PAGES:,} accounts")

    async def plc_data(self, did: str) -> dict[str, Any]:
        """The fields of the DID's last PLC operation, which a new operation has to repeat."""
        return await self._own.get_json(self._plc_url / did / "data", MAX_DOCUMENT_BYTES, Deadline(TIMEOUT_S))

    async def server_did(self, origin: URL) -> str | None:
        """The DID of the PDS at an address that the operator chose. None if it is no PDS."""
        url = origin / "xrpc/com.atproto.server.describeServer"
        try:
            did = (await self._own.get_json(url, MAX_DOCUMENT_BYTES, Deadline(TIMEOUT_S))).get("did")
        except (HttpStatusError, PermanentError):
            return None
        return did if isinstance(did, str) else None

    async def account_status(self, did: str) -> str:
        """What the account's current PDS says of it: `active`, `deleted`, or else `inactive`."""
        deadline = Deadline(TIMEOUT_S)
        try:
            if not (await self.resolver.resolve(did, deadline)).pds:
                return "deleted"
            url = await self.resolver.pds(did, deadline) / "xrpc/com.atproto.sync.getRepoStatus"
            answer = await self._web.get_json(url.with_query(did=did), MAX_DOCUMENT_BYTES, deadline)
        except AccountGone:  # The DID itself is tombstoned.
            return "deleted"
        except HttpStatusError as error:
            if error.name == "RepoNotFound":
                return "deleted"
            raise
        if answer.get("active"):
            return "active"
        return "deleted" if answer.get("status") == "deleted" else "inactive"

    async def download(self, did: str, cid: str, file: IO[bytes], max_bytes: int, timeout_s: float) -> None:
        """Write the blob to an empty `file`, check it against its CID, and rewind. A failure empties it."""
        if (expected := sha256_of(cid)) is None:
            raise PermanentError("the CID is not a SHA-256")

        async def request(pds: URL, deadline: Deadline) -> None:
            url = (pds / "xrpc/com.atproto.sync.getBlob").with_query(did=did, cid=cid)
            digest = hashlib.sha256()

            def write(piece: bytes) -> None:
                digest.update(piece)
                file.write(piece)

            try:
                await self._web.get(url, write, max_bytes, deadline)
                if digest.hexdigest() != expected:
                    raise PermanentError("the bytes do not match their CID")
            except BaseException:
                file.truncate(0)
                raise
            finally:
                file.seek(0)

        await self._at_pds(did, request, timeout_s)

    async def record(self, uri: str, timeout_s: float = TIMEOUT_S) -> Post | None:
        """The current version of a post, with an empty `rev`. None if there is no such post."""
        name = parse_uri(uri)
        if not (name and (found := await self.raw_record(name.did, name.collection, name.rkey, timeout_s))):
            return None
        post = Post(uri=uri, cid=found.cid, did=name.did, rev="", seen_at=time.time())
        return name.type.read(post, found.value)

    async def raw_record(
        self, did: str, collection: str, rkey: str, timeout_s: float = TIMEOUT_S
    ) -> RawRecord | None:
        async def request(pds: URL, deadline: Deadline) -> RawRecord | None:
            query = {"repo": did, "collection": collection, "rkey": rkey}
            url = (pds / "xrpc/com.atproto.repo.getRecord").with_query(query)
            try:
                answer = await self._web.get_json(url, MAX_RECORD_BYTES, deadline)
            except HttpStatusError as error:
                if error.name == "RecordNotFound":
                    return None
                raise
            if not isinstance(answer.get("value"), dict):
                raise PermanentError("the PDS's answer is not a record")
            return RawRecord(cid_text(answer.get("cid")) or "", answer["value"])

        return await self._at_pds(did, request, timeout_s)

    async def pinned_record(self, uri: str, cid: str, timeout_s: float) -> object:
        """The version of a record that a strong reference names, checked against its CID."""
        if not ((name := AT_URI.fullmatch(uri)) and sha256_of(cid)):
            raise PermanentError("the reference is malformed")
        query = dict(zip(("did", "collection", "rkey"), name.groups(), strict=True))

        async def request(pds: URL, deadline: Deadline) -> object:
            url, car = (pds / "xrpc/com.atproto.sync.getRecord").with_query(query), bytearray()
            await self._web.get(url, car.extend, MAX_RECORD_BYTES, deadline)
            try:
                return record_in(dict(split_car(bytes(car))), libipld.decode_multibase(cid)[1])
            except (ValueError, RecursionError) as error:
                raise PermanentError("the PDS does not have that version") from error

        return await self._at_pds(query["did"], request, timeout_s)

    async def _at_pds(
        self, did: str, request: Callable[[URL, Deadline], Awaitable[T]], timeout_s: float
    ) -> T:
        """Make a request to the account's PDS. If it fails and the account has moved, try the new PDS."""
        deadline = Deadline(timeout_s)

        async def attempt(pds: URL) -> T:
            try:
                return await request(pds, deadline)
            except HttpStatusError as error:
                if error.name in ACCOUNT_GONE:
                    raise AccountGone(f"the account is gone ({error.name})") from error
                raise TryLater(f"the PDS does not have it (HTTP {error.status})", 5) from error

        current = cached = await self.resolver.pds(did, deadline)
        try:
            return await attempt(cached)
        except FetchError:
            with suppress(TryLater):
                current = await self.resolver.pds(did, deadline, recheck=True)
            if current == cached:
                raise
        return await attempt(current)

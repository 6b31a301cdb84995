"""Fetch a blob or a post from its author's own PDS."""

import hashlib
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Self, TypeVar

from yarl import URL

from streams.atproto.http import Deadline, GuardedHttpClient, HttpStatusError, PermanentError, TryLater
from streams.atproto.identity import Identities
from streams.atproto.records import read_record
from streams.atproto.syntax import POST_URI, POSTS, cid_text, sha256_of
from streams.errors import Misconfigured
from streams.events import Post

__all__ = ["BlobFetcher", "PermanentError", "TryLater", "sha256_of"]

MAX_RECORD_BYTES = 2_000_000
ACCOUNT_GONE = ("RepoNotFound", "RepoDeactivated", "RepoTakendown", "RepoSuspended")

T = TypeVar("T")


class BlobFetcher:
    """Use with `async with`. Calls may overlap, and fail with `TryLater` or `PermanentError`."""

    def __init__(self, plc_url: str, allow_loopback: bool = False) -> None:
        if not plc_url.startswith(("https://", "http://")):
            raise Misconfigured("setting plc_url: it must begin with https:// or http://")
        self._plc_url, self._allow_loopback = plc_url, allow_loopback

    async def __aenter__(self) -> Self:
        self._directory = GuardedHttpClient(
            guarded=False
        )  # The operator's choice, which may be a private mirror.
        self._web = GuardedHttpClient(guarded=True, allow_loopback=self._allow_loopback)
        self._identities = Identities(self._plc_url, self._directory, self._web, self._allow_loopback)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._web.close()
        await self._directory.close()

    async def download(self, did: str, cid: str, file: IO[bytes], max_bytes: int, patience_s: float) -> None:
        """Leave in `file`, rewound, exactly the bytes that `cid` names, or else nothing."""
        expected, patience = sha256_of(cid), Deadline(patience_s)
        if expected is None:
            raise PermanentError("the CID is not a SHA-256")

        async def from_pds(pds: URL) -> None:
            url = (pds / "xrpc/com.atproto.sync.getBlob").with_query(did=did, cid=cid)
            digest = hashlib.sha256()

            def write(piece: bytes) -> None:
                digest.update(piece)
                file.write(piece)

            file.seek(0)
            try:
                await self._web.get(url, write, max_bytes, patience)
                if digest.hexdigest() != expected:
                    raise PermanentError("the bytes do not match their CID")
            except BaseException:
                file.seek(0)
                raise
            finally:
                file.truncate()
                file.seek(0)

        await self._ask(did, from_pds, patience)

    async def record(self, uri: str, patience_s: float = 10) -> Post | None:
        """The post as it stands now, without a `rev`. None if there is no such post."""
        name, patience = POST_URI.fullmatch(uri), Deadline(patience_s)
        if name is None:
            return None

        async def from_pds(pds: URL) -> Post | None:
            query = {"repo": name["did"], "collection": POSTS, "rkey": name["rkey"]}
            url, body = (pds / "xrpc/com.atproto.repo.getRecord").with_query(query), bytearray()
            try:
                await self._web.get(url, body.extend, MAX_RECORD_BYTES, patience)
                answer = json.loads(body)
                cid, record = cid_text(answer.get("cid")) or "", answer["value"]
            except HttpStatusError as error:
                if error.name == "RecordNotFound":
                    return None
                raise
            except (ValueError, KeyError, AttributeError, RecursionError) as error:
                raise PermanentError("the PDS's answer is not a record") from error
            return read_record(Post(uri=uri, cid=cid, did=name["did"], rev="", seen_at=time.time()), record)

        return await self._ask(name["did"], from_pds, patience)

    async def _ask(self, did: str, request: Callable[[URL], Awaitable[T]], patience: Deadline) -> T:
        """Ask the account's PDS and, if that fails because the account has moved, its new one."""
        remembered = self._identities.knows(did)
        pds = await self._identities.pds(did, patience)
        try:
            with _explaining_declines():
                return await request(pds)
        except (TryLater, PermanentError):
            current = pds
            if remembered:
                with suppress(TryLater):
                    current = await self._identities.pds(did, patience, doubted=True)
            if current == pds:
                raise
        with _explaining_declines():
            return await request(current)


@contextmanager
def _explaining_declines() -> Iterator[None]:
    try:
        yield
    except HttpStatusError as error:
        if error.name in ACCOUNT_GONE:
            raise PermanentError(f"the account is gone ({error.name})") from error
        raise TryLater(f"the PDS does not have it (HTTP {error.status})", 5) from error

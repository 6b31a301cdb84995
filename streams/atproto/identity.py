"""From a DID to its own PDS. The SDK reads the document; its resolver would dial past the guard."""

import asyncio
import re
import time
from collections import OrderedDict
from typing import NamedTuple
from weakref import WeakValueDictionary

from atproto_core.did_doc import DidDocument
from yarl import URL

from streams.atproto.http import Deadline, GuardedHttpClient, HttpStatusError, PermanentError, TryLater

TTL_S = 3600
RECHECK_S = 30  # However many fetches fail, a DID is looked up again only this often.
REMEMBERED_DIDS = 100_000
MAX_DOCUMENT_BYTES = 100_000

_PLC = re.compile(r"did:plc:[a-z0-9]{1,64}")
_WEB = re.compile(
    r"did:web:(?:localhost%3[Aa](?P<port>[0-9]{1,4}|[0-6][0-9]{4})|(?P<host>[A-Za-z0-9.-]{1,253}))"
)


class _Entry(NamedTuple):
    pds: URL
    expires_at: float
    recheck_at: float


class Identities:
    def __init__(
        self, plc_url: str, directory: GuardedHttpClient, web: GuardedHttpClient, allow_loopback: bool
    ) -> None:
        self._plc_url, self._directory, self._web = URL(plc_url), directory, web
        self._local_scheme = "http" if allow_loopback else "https"
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._looking_up: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def pds(self, did: str, patience: Deadline, *, doubted: bool = False) -> URL:
        """`doubted` says that the last answer did not work, so the account may have moved."""
        one_at_a_time = self._looking_up.setdefault(did, asyncio.Lock())
        try:
            async with asyncio.timeout(patience.left_s):
                await one_at_a_time.acquire()
        except TimeoutError:
            raise TryLater("the author's DID took too long to resolve", 5) from None
        try:
            entry, now = self._entries.get(did), time.monotonic()
            if entry is None or now >= (entry.recheck_at if doubted else entry.expires_at):
                entry = _Entry(
                    await self._look_up(did, patience), now + TTL_S, now + RECHECK_S if doubted else now
                )
        finally:
            one_at_a_time.release()
        self._entries[did] = entry
        self._entries.move_to_end(did)
        if len(self._entries) > REMEMBERED_DIDS:
            self._entries.popitem(last=False)
        return entry.pds

    def knows(self, did: str) -> bool:
        return did in self._entries

    async def _look_up(self, did: str, patience: Deadline) -> URL:
        body = bytearray()
        try:
            hosts, url = self._document_address(did)
            await hosts.get(url, body.extend, MAX_DOCUMENT_BYTES, patience)
            document = DidDocument.model_validate_json(body)
            endpoint = document.get_pds_endpoint()
            if document.id != did or endpoint is None:
                raise PermanentError("the author's DID document names no PDS")
            return URL(endpoint).origin()
        except HttpStatusError as error:
            if error.status == 410:
                raise PermanentError("the account is gone") from error
            raise TryLater(f"the author's DID document is not there (HTTP {error.status})", 30) from error
        except ValueError as error:
            raise PermanentError("the author's DID document is malformed") from error

    def _document_address(self, did: str) -> tuple[GuardedHttpClient, URL]:
        if _PLC.fullmatch(did):
            return self._directory, self._plc_url / did
        if web := _WEB.fullmatch(did):
            origin = (
                f"https://{web['host']}" if web["host"] else f"{self._local_scheme}://localhost:{web['port']}"
            )
            return self._web, URL(f"{origin}/.well-known/did.json")
        raise PermanentError("the author's DID is neither did:plc nor did:web")

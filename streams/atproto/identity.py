"""Resolves DIDs. The SDK only parses the document, since its resolver would bypass the address guard."""

import asyncio
import re
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

from atproto_core.did_doc import DidDocument
from atproto_core.exceptions import AtProtocolError
from atproto_crypto.did import get_did_key
from cachetools import TTLCache
from yarl import URL

from streams.atproto.http import Deadline, GuardedHttpClient, HttpStatusError, PermanentError, TryLater

TTL_S = 3600
RECHECK_S = 30
CACHED_DIDS = 100_000
MAX_DOCUMENT_BYTES = 100_000

_PLC = re.compile(r"did:plc:[a-z0-9]{1,64}")
_WEB = re.compile(r"did:web:(?:localhost%3[Aa](?P<port>[0-6]?[0-9]{1,4})|(?P<host>[A-Za-z0-9.-]{1,253}))")


class AccountGone(PermanentError):
    """The account is deleted, deactivated or taken down."""


class Identity(NamedTuple):
    """What a DID document names. The keys are in did:key form."""

    did: str
    pds: str | None
    signing_key: str | None
    label_key: str | None
    endpoint: str | None  # Of the account's labeler.


class DidResolver:
    def __init__(self, plc_url: URL, plc: GuardedHttpClient, web: GuardedHttpClient) -> None:
        self._plc_url, self._plc, self._web = plc_url, plc, web
        self._cache: TTLCache[str, Identity] = TTLCache(CACHED_DIDS, TTL_S)
        self._rechecked: TTLCache[str, bool] = TTLCache(CACHED_DIDS, RECHECK_S)
        self._locks = WeakValueDictionary[str, asyncio.Lock]()

    async def pds(self, did: str, deadline: Deadline, *, recheck: bool = False) -> URL:
        """The DID's PDS, from the cache. `recheck` looks it up again, at most once in `RECHECK_S`."""
        try:
            # The extra second lets a slow lookup time out by itself, which marks its host as down.
            async with asyncio.timeout(deadline.left_s + 1), self._locks.setdefault(did, asyncio.Lock()):
                if recheck and did not in self._rechecked:
                    self._rechecked[did] = True
                    await self.resolve(did, deadline)
                identity = self._cache.get(did) or await self.resolve(did, deadline)
            return URL(identity.pds or "").origin()
        except TimeoutError:
            raise TryLater("the DID took too long to resolve", 5) from None
        except ValueError:
            raise PermanentError("the DID document names no PDS") from None

    async def resolve(self, did: str, deadline: Deadline) -> Identity:
        """Fetch the DID's current document, and refresh the cache with it."""
        try:
            client, url = self._document_url(did)
            document = DidDocument.model_validate(await client.get_json(url, MAX_DOCUMENT_BYTES, deadline))
        except HttpStatusError as error:
            if error.status == 410:
                raise AccountGone("the account is gone") from error
            raise TryLater(f"the DID document is not there (HTTP {error.status})", 30) from error
        except ValueError as error:
            raise PermanentError("the DID document is malformed") from error
        if document.id != did:
            raise PermanentError("the DID document is another DID's")
        keys = _key(document, "#atproto"), _key(document, "#atproto_label")
        endpoint = document.get_service_endpoint("#atproto_labeler", "AtprotoLabeler")
        identity = self._cache[did] = Identity(did, document.get_pds_endpoint(), *keys, endpoint)
        return identity

    def _document_url(self, did: str) -> tuple[GuardedHttpClient, URL]:
        if _PLC.fullmatch(did):
            return self._plc, self._plc_url / did
        if not (web := _WEB.fullmatch(did)):
            raise PermanentError("the DID is neither did:plc nor did:web")
        scheme = "http" if web["port"] and self._web.allow_loopback else "https"
        host = web["host"] or f"localhost:{web['port']}"
        return self._web, URL(f"{scheme}://{host}/.well-known/did.json")


def _key(document: DidDocument, name: str) -> str | None:
    """A malformed key counts as absent, so that the rest of the document stays usable."""
    for method in document.verification_method or ():
        if method.id in (name, document.id + name) and method.public_key_multibase:
            with suppress(ValueError, LookupError, AtProtocolError):
                key: str | None = get_did_key(method.type, method.public_key_multibase)
                return key
    return None

"""What the network says of an account: its DID document, and its declaration as a labeler."""

from typing import Any, NamedTuple, Self

import orjson
from atproto_core.did_doc import DidDocument
from atproto_core.exceptions import AtProtocolError
from atproto_crypto.did import get_did_key
from yarl import URL

from streams.atproto.http import Deadline, GuardedHttpClient, HttpStatusError, PermanentError, TryLater
from streams.atproto.identity import MAX_DOCUMENT_BYTES, Identities
from streams.errors import Unavailable

DECLARATION = "app.bsky.labeler.service"
MAX_DECLARATION_BYTES = 2_000_000
PATIENCE_S = 10


class Unresolved(Unavailable):
    """The message says why there is no answer."""


class Identity(NamedTuple):
    did: str
    pds: str | None
    signing_key: str | None  # As a did:key, like the next.
    label_key: str | None
    endpoint: str | None


class Declaration(NamedTuple):
    cid: str
    record: dict[str, Any]


class Directory(Identities):
    """Use with `async with`. Nothing is cached, and every address that a stranger chose is guarded."""

    def __init__(self, plc_url: str, allow_loopback: bool) -> None:
        web = GuardedHttpClient(guarded=True, allow_loopback=allow_loopback)
        super().__init__(plc_url, GuardedHttpClient(guarded=False), web, allow_loopback)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._web.close()
        await self._directory.close()

    async def identity(self, did: str) -> Identity:
        try:
            body = await _get(*self._document_address(did), MAX_DOCUMENT_BYTES)
            document = DidDocument.model_validate_json(body)
            if document.id != did:
                raise Unresolved(f"the document of {did} is another DID's")
            endpoint = document.get_service_endpoint("#atproto_labeler", "AtprotoLabeler")
            keys = _key(document, "#atproto"), _key(document, "#atproto_label")
            return Identity(did, document.get_pds_endpoint(), *keys, endpoint)
        except PermanentError as error:
            raise Unresolved(f"{did} is neither did:plc nor did:web") from error
        except HttpStatusError as error:
            raise Unresolved(f"{did} has no DID document (HTTP {error.status})") from error
        except (ValueError, AtProtocolError) as error:
            raise Unresolved(f"the DID document of {did} is malformed") from error

    async def plc_data(self, did: str) -> dict[str, Any]:
        """The fields of the DID's last operation, which a new one has to repeat."""
        try:
            data: dict[str, Any] = orjson.loads(
                await _get(self._directory, self._plc_url / did / "data", MAX_DOCUMENT_BYTES)
            )
        except (HttpStatusError, ValueError) as error:
            raise Unresolved(f"the PLC directory gives no data for {did}") from error
        return data

    async def declaration(self, identity: Identity) -> Declaration | None:
        if not identity.pds:
            raise Unresolved(f"the DID document of {identity.did} names no PDS")
        query = {"repo": identity.did, "collection": DECLARATION, "rkey": "self"}
        try:
            url = (URL(identity.pds).origin() / "xrpc/com.atproto.repo.getRecord").with_query(query)
            answer = orjson.loads(await _get(self._web, url, MAX_DECLARATION_BYTES))
            return Declaration(answer["cid"], dict(answer["value"]))
        except HttpStatusError as error:
            if error.name == "RecordNotFound":
                return None
            raise Unresolved(f"the PDS does not give the declaration (HTTP {error.status})") from error
        except (ValueError, LookupError, TypeError) as error:
            raise Unresolved("the PDS's answer is not a record") from error


async def _get(hosts: GuardedHttpClient, url: URL, max_bytes: int) -> bytearray:
    body = bytearray()
    try:
        await hosts.get(url, body.extend, max_bytes, Deadline(PATIENCE_S))
    except (TryLater, PermanentError) as error:
        raise Unresolved(f"{url.host}: {error.reason}") from error
    return body


def _key(document: DidDocument, name: str) -> str | None:
    for method in document.verification_method or ():
        if method.id in (name, document.id + name) and method.public_key_multibase:
            key: str | None = get_did_key(method.type, method.public_key_multibase)
            return key
    return None

"""Rejects the events of a directly read PDS that are about accounts that it does not host.

A relay makes this check itself. A PDS could otherwise post, edit or delete in anyone's name.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence

import msgspec
from yarl import URL

from streams.atproto.client import TIMEOUT_S, NetworkClient
from streams.atproto.frames import SourceEvent
from streams.atproto.http import Deadline, FetchError, HttpStatusError, TryLater
from streams.atproto.identity import AccountGone
from streams.events import DeadLetter
from streams.sources.endpoints import BLUESKY, RELAY, cursor_key, protocol_of


class HostedAccountFilter:
    def __init__(self, url: str, client: NetworkClient) -> None:
        self._url, self._client = URL(url), client
        self._may_be_pds = protocol_of(url) is RELAY and self._url.host != BLUESKY
        self._origins: set[URL] = set()  # The addresses by which DID documents may name this PDS.

    async def filter(self, events: Sequence[SourceEvent]) -> list[SourceEvent]:
        """Turn the events of foreign accounts into dead letters. Raises `TryLater` during an outage."""
        if events and self._may_be_pds and not self._origins:
            await self._identify()
        if not self._may_be_pds:
            return list(events)
        dids = list({each.did for each in events if not isinstance(each, DeadLetter)})
        faults = dict(zip(dids, await asyncio.gather(*map(self._fault, dids)), strict=True))
        return [self._checked(event, faults) for event in events]

    async def _identify(self) -> None:
        """A relay and a PDS stream at the same path, but only a PDS answers `describeServer`."""
        secure = self._url.scheme == "wss"
        origin = self._url.with_scheme("https" if secure else "http").origin()
        if not (did := await self._client.server_did(origin)):
            self._may_be_pds = False
            return
        self._origins = {origin}
        if not secure:  # It is the operator's own, at an internal address, so its public name is believed.
            self._origins.add(URL.build(scheme="https", host=did.removeprefix("did:web:")))

    async def _fault(self, did: str) -> str | None:
        """Why this PDS's events about the DID are rejected, or None if they are accepted."""
        try:
            for recheck in (False, True):  # The account may just have moved here.
                pds = await self._client.resolver.pds(did, Deadline(TIMEOUT_S), recheck=recheck)
                if pds in self._origins:
                    return None
        except AccountGone:
            return None  # Nothing of a tombstoned DID is shown, and its deletion has to get through.
        except FetchError as error:
            if isinstance(error, TryLater) and did.startswith("did:plc:") and not _is_not_found(error):
                raise  # Nearly every account needs the directory, so the source waits for it.
            return f"the account's PDS is unknown: {error}"
        return "the account is hosted on another PDS"

    def _checked(self, event: SourceEvent, faults: Mapping[str, str | None]) -> SourceEvent:
        if isinstance(event, DeadLetter) or not (cause := faults[event.did]):
            return event
        source, payload = cursor_key(str(self._url)), msgspec.json.encode(event)
        key = getattr(event, "uri", event.did)
        return DeadLetter(pool="ingest", topic=source, key=key, payload=payload, cause=cause, at=time.time())


def _is_not_found(error: TryLater) -> bool:
    return isinstance(error.__cause__, HttpStatusError) and error.__cause__.status < 500

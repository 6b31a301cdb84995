"""The labeler account that the settings describe: its DID, its keys, and the values that it may publish."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path

from models.policy import LabelPolicy
from streams.atproto.client import NetworkClient, RawRecord
from streams.atproto.identity import Identity
from streams.atproto.syntax import check_did
from streams.errors import Misconfigured
from streams.labeler import state_store
from streams.labeler.keys import Key, add_key, load_keys
from streams.labeler.state_store import Announced
from streams.storage.database import Database
from workers.services.labeler.declaration import DECLARATION, effective_values, items, with_text_values
from workers.settings import Settings


class LabelerAccount:
    def __init__(
        self, settings: Settings, database: Database, labels: Callable[[], Mapping[str, LabelPolicy]]
    ) -> None:
        """`labels` returns the labels in use, which change with the policy and the trend heads."""
        self._labels, self.database, self._key_folder = labels, database, key_folder(settings)
        self.client = NetworkClient(settings.plc_url, settings.allow_loopback)  # The caller opens it.
        self.through_ozone = bool(settings.ozone)
        self.did = check_did(settings.ozone) if settings.ozone else self.own_keys()[0].did

    def values(self) -> dict[str, LabelPolicy]:
        """The values that the declaration should have."""
        return with_text_values(self._labels())

    def own_keys(self) -> list[Key]:
        if not (keys := load_keys(self._key_folder)):
            remedy = "run `skysieve labeler init --did DID`"
            raise Misconfigured(f"there is no key in {self._key_folder}; {remedy}")
        return keys

    def rotate(self) -> Key:
        return add_key(self._key_folder, self.own_keys()[0].did)

    def announced(self) -> Announced:
        announced = state_store.read(self.database, Announced)
        return announced if announced.did == self.did else Announced(self.did)

    def signing_key(self) -> Key | None:
        """The key that the DID document names, so that a rotation takes effect when the document changes."""
        if self.through_ozone:
            return None
        keys, named = self.own_keys(), self.announced().key
        return next((key for key in keys if key.public == named), keys[-1])

    def declared(self) -> list[str]:
        """The values that may be published. Before our own labeler has a declaration, that is all of them."""
        values = self.announced().values
        return list(self.values()) if values is None and not self.through_ozone else values or []

    async def look_up(self) -> tuple[Identity, RawRecord | None]:
        """Fetch the DID document and the declaration, and store what they say for use during an outage."""
        identity = await self.client.identity(self.did)
        announced = await asyncio.to_thread(self.announced)
        announced.key = identity.label_key
        try:
            if declaration := await self.client.raw_record(self.did, DECLARATION, "self"):
                announced.values = effective_values(declaration.value)
                announced.reason_types = list(map(str, items(declaration.value.get("reasonTypes"))))
            elif announced.values is not None:  # The declaration has been deleted.
                announced.values = []
        finally:
            await asyncio.to_thread(state_store.write, self.database, announced)
        return identity, declaration


def init(settings: Settings, did: str) -> Key:
    """Make the first key, or return the newest if there is one."""
    keys = load_keys(folder := key_folder(settings))
    if keys and keys[0].did != did:
        raise Misconfigured(f"{folder} holds the key of {keys[0].did}; it is never overwritten")
    return keys[-1] if keys else add_key(folder, check_did(did))


def key_folder(settings: Settings) -> Path:
    return settings.labeler_keys or settings.state / "labeler-keys"

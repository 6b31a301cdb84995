"""The labeler that the settings describe: its DID, its keys, and what it may publish."""

import asyncio
from pathlib import Path

from streams.atproto.syntax import DID
from streams.errors import Misconfigured
from streams.labeler import state_store
from streams.labeler.directory import Declaration, Directory, Identity
from streams.labeler.keys import Key, add_key, load_keys
from streams.labeler.reconciler import LabelReconciler
from streams.labeler.state_store import Announced
from workers.resources import Resources
from workers.services.labeler.declaration import effective_values, items


class LabelerAccount:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        settings = resources.settings
        self.through_ozone = bool(settings.ozone)
        self.did = check_did(settings.ozone) if settings.ozone else self.own_keys()[0].did

    def own_keys(self) -> list[Key]:
        if not (keys := load_keys(key_folder(self._resources))):
            folder = key_folder(self._resources)
            raise Misconfigured(f"there is no key in {folder}; run `skysieve labeler init --did DID`")
        return keys

    def announced(self) -> Announced:
        announced = state_store.read(self._resources.database, Announced)
        return announced if announced.did == self.did else Announced(self.did)

    def signing_key(self) -> Key | None:
        """The one that the DID document names, so that a rotation takes effect when the document changes."""
        if self.through_ozone:
            return None
        keys, named = self.own_keys(), self.announced().key
        return next((key for key in keys if key.public == named), keys[-1])

    def declared(self) -> list[str]:
        """Until there is a declaration nobody listens, and the one to come has every known label."""
        values = self.announced().values
        return (
            list(self._resources.snapshot().labels)
            if values is None and not self.through_ozone
            else values or []
        )

    async def look_up(self, directory: Directory) -> tuple[Identity, Declaration | None]:
        """Ask the network, and remember its answer for the times when it is away."""
        identity = await directory.identity(self.did)
        announced = await asyncio.to_thread(self.announced)
        announced.key = identity.label_key
        try:
            if declaration := await directory.declaration(identity):
                announced.values = effective_values(declaration.record)
                announced.reason_types = list(map(str, items(declaration.record.get("reasonTypes"))))
            elif announced.values is not None:  # It has been taken down.
                announced.values = []
        finally:
            await asyncio.to_thread(state_store.write, self._resources.database, announced)
        return identity, declaration


def init(resources: Resources, did: str) -> Key:
    """Make the first key, or give the newest."""
    keys = load_keys(key_folder(resources))
    if keys and keys[0].did != did:
        raise Misconfigured(
            f"{key_folder(resources)} holds the key of {keys[0].did}; it is never overwritten"
        )
    return keys[-1] if keys else add_key(key_folder(resources), check_did(did))


def check_did(did: str) -> str:
    if not (DID.fullmatch(did) and did.startswith(("did:plc:", "did:web:"))):
        raise Misconfigured(f"{did!r} is not a DID such as did:plc:... or did:web:...")
    return did


def key_folder(resources: Resources) -> Path:
    return resources.settings.labeler_keys or resources.settings.state / "labeler-keys"


def open_directory(resources: Resources) -> Directory:
    return Directory(resources.settings.plc_url, resources.settings.allow_loopback)


def desk_of(resources: Resources) -> LabelReconciler:
    return LabelReconciler(
        resources.database, {val: label.severity for val, label in resources.policy.labels.items()}
    )

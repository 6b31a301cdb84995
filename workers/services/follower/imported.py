"""Stores other people's labels on our archived posts as precedents, which training also reads."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Container, Mapping

import msgspec
from msgspec.structs import replace

from models.judges.precedents import Precedent
from streams.events import Post, digest
from streams.ledger.archive import Archive
from streams.storage.database import Database
from streams.storage.kv import VersionedKV
from workers.registry.precedents import PRECEDENTS, stored_precedents

# Only the newest are kept of each value and source. Their keys are reused, so the table stops growing.
MAX_PER_VALUE = 5000


class ImportedPrecedents:
    """The precedents from one source. Only one process may write them. `save` stores the changes."""

    def __init__(
        self,
        database: Database,
        labels: Callable[[], Container[str]],
        source: str,
        renamed: Mapping[str, str],
    ) -> None:
        """`labels` returns the policy's values, and `renamed` maps the source's values to them."""
        self._kv, self._archive = VersionedKV(database), Archive(database)
        self._labels, self._source, self._renamed = labels, source, renamed
        self._prefix = f"{PRECEDENTS}{source}/"
        # By value and URI, oldest first: the number that its key ends in, and when it expires.
        self._held = defaultdict[str, dict[str, tuple[int, float]]](dict)
        self._unsaved: dict[str, Precedent | None] = {}
        found = stored_precedents(self._kv, self._prefix)
        for key, precedent in sorted(found.items(), key=lambda each: each[1].posted_at):
            val, _, slot = key.removeprefix(self._prefix).rpartition("/")
            self._held[val][precedent.uri] = int(slot), precedent.expires_at

    def __len__(self) -> int:
        return sum(map(len, self._held.values()))

    def wants(self, val: str) -> bool:
        return self._renamed.get(val, val) in self._labels()

    def holds(self, uri: str, val: str) -> bool:
        return uri in self._held.get(val, ())

    def values_on(self, uri: str) -> list[str]:
        return [val for val, held in self._held.items() if uri in held]

    def add(self, post: Post, val: str, expires_at: float = math.inf) -> None:
        self.drop(post.uri, val)
        if not (post.embedding and post.passages()) or expires_at <= time.time():
            return
        held = self._held[val]
        if len(held) >= MAX_PER_VALUE:
            self.drop(next(iter(held)), val)
        slot = min({*range(MAX_PER_VALUE)} - {taken for taken, _ in held.values()})
        held[post.uri] = slot, expires_at
        self._unsaved[f"{self._prefix}{val}/{slot}"] = replace(
            Precedent.of(post, [self._renamed.get(val, val)]),
            id=digest(self._source, post.uri, val)[:16],  # So that it never replaces one of our own.
            source=self._source,
            posted_at=post.seen_at,
            expires_at=expires_at,
        )

    def drop(self, uri: str, val: str) -> None:
        if self.holds(uri, val):
            slot, _ = self._held[val].pop(uri)
            self._unsaved[f"{self._prefix}{val}/{slot}"] = None

    def save(self) -> None:
        now = time.time()
        for val, held in self._held.items():
            for uri in [uri for uri, (_, expires_at) in held.items() if expires_at <= now]:
                self.drop(uri, val)
        if not self._unsaved:
            return
        uris = {key: precedent.uri for key, precedent in self._unsaved.items() if precedent}
        self._kv.update(
            {key: msgspec.msgpack.encode(each) if each else None for key, each in self._unsaved.items()}, uris
        )
        # If a post was deleted since we read it, the ledger found no precedent to erase, so we do it.
        kept = self._archive.posts(uris.values())
        if deleted := [key for key, uri in uris.items() if uri not in kept]:
            self._kv.update(dict.fromkeys(deleted))
        self._unsaved = {}

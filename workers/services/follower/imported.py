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
        self._held: dict[str, dict[str, tuple[str, float]]] = defaultdict(
            dict
        )  # (KV key, expiry) by value and URI.
        self._unsaved: dict[str, Precedent | None] = {}
        self._free: dict[str, list[str]] = {}
        found = stored_precedents(self._kv, self._prefix)
        for key, precedent in sorted(found.items(), key=lambda each: each[1].posted_at):
            val = key.removeprefix(self._prefix).rpartition("/")[0]
            self._held[val][precedent.uri] = key, precedent.expires_at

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
        held, free = self._held[val], self._free_keys(val)
        if not free:
            self.drop(next(iter(held)), val)
        key = free.pop()
        held[post.uri] = key, expires_at
        self._unsaved[key] = replace(
            Precedent.of(post, [self._renamed.get(val, val)]),
            id=digest(self._source, post.uri, val)[:16],  # So that it never replaces one of our own.
            source=self._source,
            posted_at=post.seen_at,
            expires_at=expires_at,
        )

    def drop(self, uri: str, val: str) -> None:
        if self.holds(uri, val):
            free = self._free_keys(val)
            key, _ = self._held[val].pop(uri)
            free.append(key)
            self._unsaved[key] = None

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

    def _free_keys(self, val: str) -> list[str]:
        if val not in self._free:
            taken = {key for key, _ in self._held[val].values()}
            keys = (f"{self._prefix}{val}/{number}" for number in reversed(range(MAX_PER_VALUE)))
            self._free[val] = [key for key in keys if key not in taken]
        return self._free[val]

"""Makes precedents from another labeler's stream, or from authors' self-labels."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from functools import partial

import structlog
from yarl import URL

from models.judges.precedents import AUTHORS
from streams.atproto.addresses import may_request
from streams.atproto.client import NetworkClient
from streams.atproto.syntax import check_did
from streams.errors import Misconfigured, Unavailable
from streams.ledger.archive import Archive
from streams.ledger.scan import scan
from streams.sources.labels import FutureCursor, ReceivedLabel, subscribe
from streams.storage.cursors import load_cursor, save_cursor
from streams.storage.database import Database
from workers.resources import Resources
from workers.runtime.shutdown import Stop
from workers.services.follower.imported import MAX_PER_VALUE, ImportedPrecedents

LATE_S = 900  # How long after its label, or its arrival, a post may reach the archive.
MAX_WAITING = 20_000
JOIN_EVERY_S = 2
SCAN_EVERY_S = 60
KEY_FRESH_S = 60

log = structlog.get_logger()


async def follow(resources: Resources, source: str, renamed: Mapping[str, str], *, history: bool) -> int:
    """Run `skysieve precedents follow` until a signal. Return how many precedents the source then has."""
    if unknown := {*renamed.values()} - resources.policy.labels.keys():
        raise Misconfigured(f"the policy has no label {min(unknown)!r}")
    stop = Stop()
    stop.on_signals(quietly=True)
    database, source = resources.database, source if source == AUTHORS else check_did(source)
    imported = ImportedPrecedents(database, lambda: resources.policy.labels, source, renamed)
    if source == AUTHORS:
        since = -math.inf
        while not stop.requested:
            started = time.time()
            await stop.retry(partial(asyncio.to_thread, _learn_self_labels, database, imported, since, stop))
            since = started - LATE_S
            await stop.sleep(SCAN_EVERY_S)
    else:
        async with NetworkClient(resources.settings.plc_url, resources.settings.allow_loopback) as client:
            follower = Follower(database, client, source, imported)
            await follower.look_up()  # A mistaken DID ends the command, whereas a later outage does not.
            # The back-off starts afresh after a connection that made progress.
            await stop.repeat(0, lambda: follower.listen(stop, 0 if history else None))
    return len(imported)


def _learn_self_labels(database: Database, imported: ImportedPrecedents, since: float, stop: Stop) -> None:
    found = defaultdict[str, list[tuple[float, str]]](list)  # The time and URI of each post, by value.
    for page in scan(database, since):
        if stop.requested:
            return
        for post in page:
            for val in {*imported.values_on(post.uri)} - {*post.self_labels}:
                imported.drop(post.uri, val)  # An edit removed the self-label.
            for val in filter(imported.wants, post.self_labels):
                found[val].append((post.seen_at, post.uri))
    for val, labelled in found.items():  # Eviction needs them added oldest first.
        new = [uri for _, uri in sorted(labelled)[-MAX_PER_VALUE:] if not imported.holds(uri, val)]
        posts = Archive(database).posts(new)
        for uri in filter(posts.__contains__, new):
            imported.add(posts[uri], val)
    imported.save()
    log.info("self-labels read", precedents=len(imported))


class Follower:
    """A label that comes before its post is archived waits, and the saved cursor stays before it."""

    def __init__(
        self, database: Database, client: NetworkClient, did: str, imported: ImportedPrecedents
    ) -> None:
        self._database, self._client, self._did, self._imported = database, client, did, imported
        self._cursor_name = f"labels {did}"
        self._waiting: dict[tuple[str, str], list[ReceivedLabel]] = {}
        self._last_seq: int | None = None

    async def look_up(self) -> None:
        identity = await self._client.identity(self._did)
        if not (identity.endpoint and identity.label_key):
            raise Misconfigured(
                f"{self._did} is no labeler: its document lacks a service or a key for labels"
            )
        self._endpoint, self._key, self._looked_at = URL(identity.endpoint), identity.label_key, time.time()
        if not may_request(self._endpoint, None, self._client.allow_loopback):
            raise Misconfigured(f"{self._did} does not serve its labels over HTTPS")

    async def listen(self, stop: Stop, start: int | None) -> None:
        """One connection. Without a saved cursor it begins at `start`, or else with what is new."""
        await self._refresh()
        log.info("following", labeler=self._did, precedents=len(self._imported))
        saved = await asyncio.to_thread(load_cursor, self._database, self._cursor_name)
        cursor = self._last_seq = start if saved is None else saved
        self._waiting.clear()
        received: list[ReceivedLabel] = []
        joined_at = time.monotonic()
        try:
            frames = subscribe(self._endpoint, cursor, self._client.allow_loopback)
            async with aclosing(frames):
                async for labels in frames:
                    received += labels
                    if stop.requested or time.monotonic() > joined_at + JOIN_EVERY_S:
                        await self._join(received)
                        received, joined_at = [], time.monotonic()
                    if stop.requested:
                        return
        except FutureCursor:
            await asyncio.to_thread(save_cursor, self._database, self._cursor_name, 0)
            raise
        except Unavailable:
            await self._join(received)
            if saved == await asyncio.to_thread(load_cursor, self._database, self._cursor_name):
                raise

    async def _refresh(self) -> None:
        if time.time() > self._looked_at + KEY_FRESH_S:
            await self.look_up()

    async def _join(self, received: Sequence[ReceivedLabel]) -> None:
        """Match the waiting labels with archived posts, and save the precedents and the cursor."""
        for label in received:
            self._last_seq = label.seq
            if label.src == self._did and self._imported.wants(label.val):
                self._waiting.setdefault((label.uri, label.val), []).append(label)
        posts = await asyncio.to_thread(Archive(self._database).posts, {uri for uri, _ in self._waiting})
        for (uri, val), labels in list(self._waiting.items()):
            post = posts.get(uri)
            recent = len(self._waiting) <= MAX_WAITING and abs(time.time() - labels[0].created_at) < LATE_S
            if recent and post and not labels[-1].neg and labels[-1].cid not in (None, post.cid):
                continue  # It may be for an edit that is still being judged.
            if post or self._imported.holds(uri, val):
                signed = [label for label in labels if await self._is_signed(label)]
                for label in sorted(signed, key=lambda label: label.created_at):
                    if label.neg:
                        self._imported.drop(uri, val)
                    elif post and label.cid in (None, post.cid):
                        self._imported.add(post, val, label.expires_at)
            elif recent:
                continue
            del self._waiting[uri, val]
        await asyncio.to_thread(self._save)

    async def _is_signed(self, label: ReceivedLabel) -> bool:
        if not label.signed_by(self._key):
            await self._refresh()  # The labeler may have a new key.
            if not label.signed_by(self._key):
                log.warning("a label's signature is wrong", seq=label.seq)
                return False
        return True

    def _save(self) -> None:
        self._imported.save()
        cursor = min((labels[0].seq - 1 for labels in self._waiting.values()), default=self._last_seq)
        if cursor is not None:
            save_cursor(self._database, self._cursor_name, cursor)

"""Following a labeler's stream, or authors' own labels, into precedents."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from functools import partial

import structlog
from yarl import URL

from models.judges.precedents import AUTHORS
from streams.atproto.addresses import may_request
from streams.errors import Misconfigured, Unavailable
from streams.ledger.scan import scan
from streams.sources.labels import FutureCursor, ReceivedLabel, subscribe
from streams.storage.cursors import load_cursor, save_cursor
from workers.resources import Resources
from workers.runtime.shutdown import Stop
from workers.services.follower.imported import MOST, ImportedPrecedents
from workers.services.labeler.account import check_did, open_directory

LATE_S = 900  # How long after its label, or its arrival, a post may reach the archive.
MOST_WAITING = 20_000
JOIN_EVERY_S = 2
SCAN_EVERY_S = 60
KEY_FRESH_S = 60

log = structlog.get_logger()


async def follow(resources: Resources, source: str, renamed: Mapping[str, str], *, history: bool) -> int:
    """Until a signal. Gives the number of precedents then held from that source."""
    if unknown := {*renamed.values()} - resources.policy.labels.keys():
        raise Misconfigured(f"the policy has no label {min(unknown)!r}")
    stop = Stop()
    stop.on_signals(quietly=True)
    borrowed = ImportedPrecedents(resources, source if source == AUTHORS else check_did(source), renamed)
    if source == AUTHORS:
        since = -math.inf
        while not stop.requested:
            started = time.time()
            await stop.persist(
                partial(asyncio.to_thread, _learn_self_labels, resources, borrowed, since, stop)
            )
            since = started - LATE_S
            await stop.sleep(SCAN_EVERY_S)
    else:
        labeler = Follower(resources, source, borrowed)
        await labeler.look_up()  # A mistaken DID ends the command, where a later outage does not.
        while not stop.requested:  # The back-off starts afresh after a connection that gave something.
            await stop.persist(lambda: labeler.listen(stop, 0 if history else None))
    return len(borrowed)


def _learn_self_labels(resources: Resources, borrowed: ImportedPrecedents, since: float, stop: Stop) -> None:
    newest = []  # The archive is read from its end, but the oldest must be the first to give way.
    for page in scan(resources.database, since):
        if stop.requested:
            return
        for post in page:
            for val in {*borrowed.values_on(post.uri)} - {*post.self_labels}:
                borrowed.drop(post.uri, val)  # Edited away.
            newest += [(post.seen_at, post.uri, val) for val in post.self_labels if borrowed.wants(val)]
    by_value: dict[str, list[str]] = {}
    for _, uri, val in sorted(newest):
        by_value.setdefault(val, []).append(uri)
    for val, uris in by_value.items():
        new = [uri for uri in uris[-MOST:] if not borrowed.holds(uri, val)]
        posts = resources.archive.posts(new)
        for uri in filter(posts.__contains__, new):
            borrowed.add(posts[uri], val)
    borrowed.save()
    log.info("self-labels read", precedents=len(borrowed))


class Follower:
    """A label often comes before its post is judged, so it waits, and the saved cursor stays before it."""

    def __init__(self, resources: Resources, did: str, borrowed: ImportedPrecedents) -> None:
        self._resources, self._did, self._borrowed = resources, did, borrowed
        self._cursor_name = f"labels {did}"
        self._waiting: dict[tuple[str, str], list[ReceivedLabel]] = {}
        self._last_seq: int | None = None

    async def look_up(self) -> None:
        async with open_directory(self._resources) as directory:
            identity = await directory.identity(self._did)
        if not (identity.endpoint and identity.label_key):
            raise Misconfigured(
                f"{self._did} is no labeler: its document lacks a service or a key for labels"
            )
        self._endpoint, self._key, self._looked_at = URL(identity.endpoint), identity.label_key, time.time()
        if not may_request(self._endpoint, None, self._resources.settings.allow_loopback):
            raise Misconfigured(f"{self._did} does not serve its labels over HTTPS")

    async def listen(self, stop: Stop, start: int | None) -> None:
        """One connection. Without a saved cursor it begins at `start`, or else with what is new."""
        await self._refresh()
        log.info("following", labeler=self._did, precedents=len(self._borrowed))
        saved = await asyncio.to_thread(load_cursor, self._resources.database, self._cursor_name)
        cursor = self._last_seq = start if saved is None else saved
        self._waiting.clear()
        heard: list[ReceivedLabel] = []
        joined_at = time.monotonic()
        try:
            frames = subscribe(self._endpoint, cursor, self._resources.settings.allow_loopback)
            async with aclosing(frames):
                async for labels in frames:
                    heard += labels
                    if stop.requested or time.monotonic() > joined_at + JOIN_EVERY_S:
                        await self._join(heard)
                        heard, joined_at = [], time.monotonic()
                    if stop.requested:
                        return
        except FutureCursor:
            await asyncio.to_thread(save_cursor, self._resources.database, self._cursor_name, 0)
            raise
        except Unavailable:
            await self._join(heard)
            if saved == await asyncio.to_thread(load_cursor, self._resources.database, self._cursor_name):
                raise

    async def _refresh(self) -> None:
        if time.time() > self._looked_at + KEY_FRESH_S:
            await self.look_up()

    async def _join(self, heard: Sequence[ReceivedLabel]) -> None:
        for label in heard:
            self._last_seq = label.seq
            if label.src == self._did and self._borrowed.wants(label.val):
                self._waiting.setdefault((label.uri, label.val), []).append(label)
        posts = await asyncio.to_thread(self._resources.archive.posts, {uri for uri, _ in self._waiting})
        for (uri, val), labels in list(self._waiting.items()):
            post = posts.get(uri)
            recent = len(self._waiting) <= MOST_WAITING and abs(time.time() - labels[0].created_at) < LATE_S
            if recent and post and not labels[-1].neg and labels[-1].cid not in (None, post.cid):
                continue  # Perhaps of an edit that is still being judged.
            if post or self._borrowed.holds(uri, val):
                genuine = [label for label in labels if await self._is_genuine(label)]
                for label in sorted(genuine, key=lambda label: label.created_at):
                    if label.neg:
                        self._borrowed.drop(uri, val)
                    elif post and label.cid in (None, post.cid):
                        self._borrowed.add(post, val, label.expires_at)
            elif recent:
                continue
            del self._waiting[uri, val]
        await asyncio.to_thread(self._save)

    async def _is_genuine(self, label: ReceivedLabel) -> bool:
        if not label.signed_by(self._key):
            await self._refresh()  # The labeler may have a new key.
            if not label.signed_by(self._key):
                log.warning("a label's signature is wrong", seq=label.seq)
                return False
        return True

    def _save(self) -> None:
        self._borrowed.save()
        cursor = min((labels[0].seq - 1 for labels in self._waiting.values()), default=self._last_seq)
        if cursor is not None:
            save_cursor(self._resources.database, self._cursor_name, cursor)

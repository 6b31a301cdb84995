"""Writing the ledger: cases, archive and outbox change together, in one transaction a batch."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa
import structlog

from streams.bus import Bus
from streams.errors import Unavailable
from streams.events import Account, Claim, Decision, Delete, Label, Lifecycle, Post
from streams.ledger import blob_uses, review_queue
from streams.ledger.archive import load_cases
from streams.ledger.case import MACHINES, Case, apply_event, reconcile
from streams.storage import kv
from streams.storage.blobs import BlobStore, folders_of
from streams.storage.compression import pack
from streams.storage.database import Database, among, delete_among, upsert
from streams.storage.schema import archive, cases, dead_letters, deleted_accounts, outbox, sketches
from streams.storage.schema import shared as shared_values
from streams.times import DAY_S
from streams.topics import JUSTIFICATIONS, LABELS, Message

log = structlog.get_logger()

TOMBSTONE_S = 30 * DAY_S  # Well past a relay's replay window and the topics' retention together.
ABANDONED_S = 60  # After which another replica's outbox rows are sent for it.
EXPIRE_AT_ONCE = 50_000


@dataclass(frozen=True)
class LedgerWriter:
    database: Database
    archive_s: float
    media_s: float
    blobs: BlobStore | None = None  # Without it, media that is no longer needed is left to another writer.

    async def commit(self, events: Sequence[Claim | Lifecycle], bus: Bus) -> list[Message]:
        """Apply the events, send what follows from them, and return that. The ledger pool takes the same
        steps, but has the worker loop do the sending."""
        unsent = self.apply(events)
        await bus.send(list(unsent.values()))
        self.acknowledge(unsent)
        while self.delete_blobs(time.time()):
            pass
        return list(unsent.values())

    def apply(self, events: Sequence[Claim | Lifecycle]) -> dict[int, Message]:
        """Record the events, and return the unacknowledged messages for their authors, by outbox id."""
        now = time.time()
        dids = {event.post.did if isinstance(event, Claim) else event.did for event in events}
        with self.database.write(dids) as connection:
            before, after = _apply_all(connection, events)
            published: list[dict[str, object]] = []
            for uri, case in after.items():
                after[uri], outputs = reconcile(case, now)
                messages = list(map(_message, outputs))
                if case.deleted and uri in before and before[uri].revision and not before[uri].deleted:
                    messages.append(JUSTIFICATIONS.erasure(uri))
                published += [{"did": case.did, "written_at": now, **each._asdict()} for each in messages]
            changed = [case for uri, case in after.items() if case != before.get(uri)]
            upsert(
                connection,
                cases,
                [self._row(*each, now) for each in zip(changed, pack(changed), strict=True)],
            )
            review_queue.follow(connection, before, changed, now + self.archive_s)
            judged = [e.post for e in events if isinstance(e, Claim) and e.source in MACHINES]
            self._keep_posts(connection, judged, after, now)
            _erase(connection, [case.uri for case in changed if case.deleted])
            if published:
                connection.execute(outbox.insert(), published)
            dids |= {case.did for case in after.values()}  # A row of a file can change its author.
            unsent = outbox.select().where(outbox.c.did.in_(dids) | (outbox.c.written_at < now - ABANDONED_S))
            rows = connection.execute(unsent.order_by(outbox.c.id))
            return {row.id: Message(row.topic, row.key, row.value) for row in rows}

    def acknowledge(self, ids: Iterable[int]) -> None:
        """Remove messages from the outbox, once they are on the bus."""
        with self.database.write() as connection:
            delete_among(connection, outbox.c.id, ids)

    def delete_blobs(self, now: float) -> bool:
        """Delete some media that no post needs, and return whether to call again."""
        try:
            return self.blobs is not None and blob_uses.sweep(self.database, self.blobs, now)
        except Unavailable as error:
            log.warning("old media not yet deleted", cause=str(error))
            return False

    def expire(self, now: float) -> bool:
        """Drop some of what is past its time, and tell whether any is left. A post that was ever labelled
        keeps its revision for good, since consumers would ignore a later label with a lower one."""
        old_posts = sa.select(archive.c.uri).where(archive.c.seen_at < now - self.archive_s)
        old_cases = sa.select(cases.c.uri).where(cases.c.expires_at < now)
        with self.database.write() as connection:
            connection.execute(archive.delete().where(archive.c.uri.in_(old_posts.limit(EXPIRE_AT_ONCE))))
            due = cases.c.uri.in_(old_cases.limit(EXPIRE_AT_ONCE)) & (cases.c.expires_at < now)
            connection.execute(
                cases.update().where(due, cases.c.ever_labelled).values(record=None, expires_at=None)
            )
            # Without its row, an account's delete could not find a precedent that was made from the post.
            made_from = cases.c.uri.in_(sa.select(shared_values.c.uri))
            kept = {"record": None, "expires_at": now + self.archive_s}
            connection.execute(cases.update().where(due, ~cases.c.ever_labelled, made_from).values(kept))
            connection.execute(cases.delete().where(due, ~cases.c.ever_labelled))
            review_queue.expire(connection, now, EXPIRE_AT_ONCE)
            return bool(connection.scalar(sa.select(old_posts.exists() | old_cases.exists())))

    def _row(self, case: Case, record: bytes, now: float) -> dict[str, object]:
        life_s = max(self.archive_s, TOMBSTONE_S) if case.deleted_rev else self.archive_s
        return {
            "uri": case.uri,
            "did": case.did,
            "origin": case.origin,
            "revision": case.revision,
            "ever_labelled": case.ever_labelled,
            "expires_at": None if case.stands else now + life_s,
            "record": record,
        }

    def _keep_posts(
        self, connection: sa.Connection, posts: list[Post], after: dict[str, Case], now: float
    ) -> None:
        current = {post.uri: post for post in posts if after[post.uri].is_current(post.rev, post.cid)}
        rows = [
            {"uri": uri, "seen_at": post.seen_at, "post": packed}
            for (uri, post), packed in zip(current.items(), pack(list(current.values())), strict=True)
        ]
        upsert(connection, archive, rows)
        uses = {
            (folder, post.uri): now + self._media_life_s(after[post.uri])
            for post in posts
            for media in post.media
            for folder in folders_of(media)
        }
        blob_uses.keep(connection, uses)

    def _media_life_s(self, case: Case) -> float:
        if case.deleted or not self.media_s:
            return 0
        awaits_a_person = case.decision and case.decision.verdict == "review"
        return max(self.media_s, self.archive_s) if awaits_a_person else self.media_s


def _apply_all(
    connection: sa.Connection, events: Sequence[Claim | Lifecycle]
) -> tuple[dict[str, Case], dict[str, Case]]:
    """Give the cases that the events touch, as they were and as they are."""
    about_posts = [
        (event.post if isinstance(event, Claim) else event, event)
        for event in events
        if not isinstance(event, Account)
    ]
    closing = [
        event
        for event in events
        if isinstance(event, Account) and not event.active and event.status == "deleted"
    ]
    before = load_cases(connection, cases.c.uri, {subject.uri for subject, _ in about_posts})
    before |= load_cases(connection, cases.c.did, {account.did for account in closing})

    after = dict(before)
    for subject, event in about_posts:
        after[subject.uri] = apply_event(after.get(subject.uri) or Case(subject.uri, subject.did), event)
    closed = _close_accounts(connection, closing, {case.did for case in after.values()})
    for uri, case in after.items():
        if case.did in closed:
            after[uri] = apply_event(case, Delete(uri=uri, did=case.did, rev=closed[case.did]))
    return before, after


def _close_accounts(connection: sa.Connection, closing: list[Account], dids: set[str]) -> dict[str, str]:
    """Record deleted accounts. Give, for those and for `dids`, the rev up to which posts are gone."""
    closed = {
        row.did: row.rev
        for these in among(deleted_accounts.c.did, dids | {account.did for account in closing})
        for row in connection.execute(deleted_accounts.select().where(these))
    }
    newer = {
        account.did: account.rev
        for account in sorted(closing, key=lambda account: account.rev)
        if account.rev > closed.get(account.did, "")
    }
    upsert(connection, deleted_accounts, [{"did": did, "rev": rev} for did, rev in newer.items()])
    return closed | newer


def _erase(connection: sa.Connection, uris: list[str]) -> None:
    for table in (archive, dead_letters, sketches):
        delete_among(connection, table.c.uri, uris)
    blob_uses.release(connection, uris)
    kv.erase_made_from(connection, uris)


def _message(event: Decision | Label) -> Message:
    return (LABELS if isinstance(event, Label) else JUSTIFICATIONS).message(event)

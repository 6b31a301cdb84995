"""The only writer of cases. A batch changes the cases, the archive and the outbox in one transaction."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa
import structlog

from streams.bus import Bus
from streams.errors import Unavailable
from streams.events import Account, Claim, Decision, Delete, Edit, Label, Lifecycle
from streams.ledger import account_checks, blob_uses, groups, retention, review_queue, strikes, transparency
from streams.ledger.accounts import AccountState, load_accounts, record_accounts
from streams.ledger.archive import load_cases, store_posts
from streams.ledger.blob_uses import RELEASED
from streams.ledger.captions import posts_to_caption
from streams.ledger.case import MACHINES, Case
from streams.ledger.revisions import reconcile
from streams.ledger.updates import apply_event, undo_deletion
from streams.storage.blobs import BlobStore, folders_of
from streams.storage.compression import pack
from streams.storage.database import Database, delete_among, insert_numbered, select_among, upsert
from streams.storage.schema import cases, outbox, reports
from streams.times import DAY_S
from streams.topics import JUSTIFICATIONS, LABELS, MEDIA, VERDICTS, Message

log = structlog.get_logger()

TOMBSTONE_S = 30 * DAY_S  # Well past a relay's replay window and the topics' retention together.
ABANDONED_S = 60  # Outbox rows this old are sent by whichever replica finds them.
EXPIRE_AT_ONCE = 50_000
REPEAT_S = 10


@dataclass(frozen=True)
class LedgerWriter:
    database: Database
    archive_s: float
    media_s: float
    blobs: BlobStore | None = None  # Without it, media that is no longer needed is left to another writer.
    policy: Callable[[], strikes.StrikePolicy | None] = lambda: None  # Without one, no strikes are counted.

    async def commit(self, events: Sequence[Claim | Lifecycle], bus: Bus) -> list[Message]:
        """Apply the events, send what follows from them, and return that. The ledger pool takes the same
        steps, but has the worker loop do the sending."""
        unsent = self.apply(events)
        await bus.send(list(unsent.values()))
        self.acknowledge(unsent)
        while self.delete_blobs(RELEASED):
            pass
        return list(unsent.values())

    async def submit(self, rulings: Sequence[Message], bus: Bus) -> None:
        """Record people's rulings now, so that they count even if they expire unread on the bus.

        What follows from them waits in the outbox, for the ledger pool to send when it reads them.
        """
        if rulings:
            await bus.send(rulings)
            await asyncio.to_thread(self.apply, [VERDICTS.decode(each.value) for each in rulings])

    def apply(self, events: Sequence[Claim | Lifecycle]) -> dict[int, Message]:
        """Record the events, and return the unacknowledged messages for their authors, by outbox id."""
        return self._write(events, (), time.time())

    def check_accounts(self, now: float) -> dict[int, Message]:
        """Withdraw the accounts' labels that have expired or lost their strikes. Returns like `apply`."""
        return self._write((), account_checks.due(self.database, now), now)

    def _write(
        self, events: Sequence[Claim | Lifecycle], due: Collection[str], now: float
    ) -> dict[int, Message]:
        dids = {*due, *(event.post.did if isinstance(event, Claim) else event.did for event in events)}
        policy = self.policy()
        with self.database.write(dids) as connection:
            before, after, accounts = _apply_all(connection, events, dids)
            checked = _count_strikes(connection, before, after, due, policy, now)
            published: list[tuple[str, Message]] = []
            counted: list[transparency.Tally] = []
            expired_revision = retention.expired_revision(connection)
            for uri, case in after.items():
                after[uri], outputs = reconcile(case, now, expired_revision)
                counted += transparency.of_events(outputs)
                published += [(case.did, _message(output)) for output in outputs]
                if case.deleted and uri in before and before[uri].revision and not before[uri].deleted:
                    published.append((case.did, JUSTIFICATIONS.erasure(uri)))
            changed = [case for uri, case in after.items() if case != before.get(uri)]
            upsert(
                connection,
                cases,
                [self._row(*each, now) for each in zip(changed, pack(changed), strict=True)],
            )
            account_checks.schedule(connection, (after[did] for did in checked), now)
            review_queue.update(connection, before, changed, now + self.archive_s)
            groups.record_rulings(connection, changed, now)

            claims = [event for event in events if isinstance(event, Claim)]
            counted += transparency.of_actions(connection, claims, before, after, now)
            transparency.add(connection, now, counted)
            store_posts(connection, claims, before, after)
            published += [(post.did, MEDIA.message(post)) for post in posts_to_caption(claims, before, after)]
            blob_uses.keep(connection, self._media_uses(claims, after, now))
            taken_down = {did for did, account in accounts.items() if account.taken_down}
            blob_uses.release(connection, [uri for uri, case in after.items() if case.did in taken_down])
            deleted = [case.uri for case in changed if case.deleted]
            deleted += [event.uri for event in events if isinstance(event, Delete) and event.uri not in after]
            published += [(min(dids), erasure) for erasure in retention.erase(connection, deleted)]
            for did, account in accounts.items():
                if account.deleted_up_to:
                    retention.erase_reports(connection, did, account.deleted_up_to)

            dids |= {case.did for case in after.values()}  # A row of a file can change its author.
            return _unsent(connection, dids, now) | _add_to_outbox(connection, published, now)

    def acknowledge(self, ids: Iterable[int]) -> None:
        """Remove messages from the outbox, once they are on the bus."""
        with self.database.write() as connection:
            delete_among(connection, outbox.c.id, ids)

    def delete_blobs(self, now: float) -> bool:
        """Delete some of the media that had expired by then, and return whether to call again."""
        try:
            return self.blobs is not None and blob_uses.sweep(self.database, self.blobs, now)
        except Unavailable as error:
            log.warning("old media not yet deleted", cause=str(error))
            return False

    def expire(self, now: float) -> bool:
        """Delete some of the rows that have expired, and return whether to call again."""
        with self.database.write([retention.LAST_EXPIRY]) as connection:
            transparency.compact(connection)
            return retention.expire(connection, now, self.archive_s, EXPIRE_AT_ONCE)

    def maintain(self) -> None:
        """Apply retention to the database, and give back the space. Blobs are left to `delete_blobs`."""
        repeat(lambda: self.expire(time.time()))
        repeat(self.database.compact)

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

    def _media_uses(
        self, claims: list[Claim], after: Mapping[str, Case], now: float
    ) -> dict[tuple[str, str], float]:
        """When each folder of the judged posts' media expires."""
        uses: dict[tuple[str, str], float] = {}
        for post in (claim.post for claim in claims if claim.source in MACHINES and claim.post.media):
            expires_at = now + self.media_s if self.media_s and not after[post.uri].deleted else RELEASED
            uses |= {(folder, post.uri): expires_at for media in post.media for folder in folders_of(media)}
        return uses


def repeat(step: Callable[[], bool]) -> None:
    """Repeat a step for a while if it says that more is due, so that retention holds at any rate of posts."""
    deadline = time.monotonic() + REPEAT_S
    while step() and time.monotonic() < deadline:
        pass


def _apply_all(
    connection: sa.Connection, events: Sequence[Claim | Lifecycle], dids: set[str]
) -> tuple[dict[str, Case], dict[str, Case], dict[str, AccountState]]:
    """Return the cases that the events touch, as they were and as they are, and their accounts' states."""
    about_posts = [(e.post if isinstance(e, Claim) else e, e) for e in events if not isinstance(e, Account)]
    accounts = load_accounts(connection, dids)
    changed = record_accounts(connection, accounts, [e for e in events if isinstance(e, Account)])
    before = load_cases(connection, cases.c.did, changed)
    before |= load_cases(connection, cases.c.uri, {subject.uri for subject, _ in about_posts} - before.keys())
    accounts |= changed | load_accounts(connection, {case.did for case in before.values()} - dids)

    after = dict(before)
    for uri, case in before.items():
        if case.did in changed and not changed[case.did].deleted_up_to:
            after[uri] = undo_deletion(case, changed[case.did].rev)
    ignored = _outside_the_sample(connection, [event for _, event in about_posts], before)
    for subject, event in about_posts:
        if subject.uri not in ignored:
            after[subject.uri] = apply_event(after.get(subject.uri) or Case(subject.uri, subject.did), event)
    for uri, case in after.items():
        if case.did in accounts and (rev := accounts[case.did].deleted_up_to) and not case.deleted:
            after[uri] = apply_event(case, Delete(uri=uri, did=case.did, rev=rev))
    return before, after, accounts


def _count_strikes(
    connection: sa.Connection,
    before: dict[str, Case],
    after: dict[str, Case],
    due: Collection[str],
    policy: strikes.StrikePolicy | None,
    now: float,
) -> set[str]:
    """Add to `before` and `after` the cases of the accounts to check, and return their DIDs."""
    changed = strikes.record(connection, before, after.values())
    dids = {*due, *(uri for uri, case in after.items() if case.is_account)}
    dids |= {strike.did for strike in changed if policy and strike.val in policy.strikes}
    before |= load_cases(connection, cases.c.uri, dids - after.keys())
    against = strikes.load_strikes(connection, policy, now, dids) if policy else {}
    for did in dids:
        case = after.get(did) or before.setdefault(did, Case(did, did))
        after[did] = strikes.recount(case, against.get(did, ()), policy, now) if policy else case
    return dids


def _outside_the_sample(
    connection: sa.Connection, events: list[Claim | Edit | Delete], known: Mapping[str, Case]
) -> set[str]:
    """The edited or deleted posts that need no case, because no claim on them is known or on its way."""
    uris = {event.uri for event in events if not isinstance(event, Claim) and not event.sampled}
    uris -= {*known, *(event.post.uri for event in events if isinstance(event, Claim))}
    return uris - {report.uri for report in select_among(connection, reports.c.uri, uris)}


def _unsent(connection: sa.Connection, dids: set[str], now: float) -> dict[int, Message]:
    waiting = outbox.select().where(outbox.c.did.in_(dids) | (outbox.c.written_at < now - ABANDONED_S))
    rows = connection.execute(waiting.order_by(outbox.c.id))
    return {row.id: Message(row.topic, row.key, row.value) for row in rows}


def _add_to_outbox(
    connection: sa.Connection, published: list[tuple[str, Message]], now: float
) -> dict[int, Message]:
    """Store each message with its author's DID, and return the messages by id, which rises with each row."""
    rows = [
        {"did": did, "written_at": now, "topic": topic, "key": key, "value": value}
        for did, (topic, key, value) in published
    ]
    ids = insert_numbered(connection, outbox.c.id, rows)
    return {id: message for id, (_, message) in zip(ids, published, strict=True)}


def _message(event: Decision | Label) -> Message:
    return (LABELS if isinstance(event, Label) else JUSTIFICATIONS).message(event)

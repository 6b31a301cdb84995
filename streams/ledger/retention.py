"""Removing what the ledger may no longer keep: posts that were deleted, and whatever has expired."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from streams.atproto.syntax import did_of, is_account, tid
from streams.events import Post, digest
from streams.ledger import blob_uses
from streams.ledger.accounts import load_accounts
from streams.ledger.archive import deleted_posts, load_cases
from streams.ledger.review_queue import needs_a_person
from streams.revs import is_local
from streams.storage import kv, schema
from streams.storage.database import Database, among, delete_among, upsert
from streams.storage.schema import archive, cases, counted, cursors, reports, review_marks, reviews
from streams.times import DAY_S
from streams.topics import TRENDS, Message

LAST_EXPIRY = "last expiry"  # A row of `cursors`, in Unix seconds.
EXPIRED_REVISION = "expired revision"  # Another row. See `expired_revision`.
REPORTS_KEPT_S = 30 * DAY_S


def erase(connection: sa.Connection, uris: list[str]) -> list[Message]:
    """Delete what is stored of these posts, apart from their cases. Return the erasures for the bus."""
    for table in (archive, schema.dead_letters, schema.sketches, schema.activity):
        delete_among(connection, table.c.uri, uris)
    erase_reasons(connection, uris)
    blob_uses.release(connection, uris)
    kv.erase_made_from(connection, uris)
    return _erase_counts(connection, uris)


def erase_reasons(connection: sa.Connection, uris: list[str]) -> None:
    """Erase what reporters wrote about these posts, since they may have quoted them."""
    for these in among(reports.c.uri, uris):
        connection.execute(reports.update().where(these).values(reason=""))


def erase_late_report(connection: sa.Connection, uri: str, reporter: str, at: float) -> None:
    """Erase of a new report what a deletion of its subject or reporter would have, had it come later.

    The transaction must have the locks of both accounts.
    """
    for did, account in load_accounts(connection, {did_of(uri), reporter}).items():
        if rev := account.deleted_up_to:
            erase_reports(connection, did, rev if is_local(rev) else max(rev, tid(at)))
    if not is_account(uri) and deleted_posts(connection, [uri]):
        erase_reasons(connection, [uri])


def erase_reports(connection: sa.Connection, did: str, rev: str) -> None:
    """Delete a deleted account's reports and appeals, and what others wrote about it or its records.

    Reports after `rev` are kept, since an account that `forget` erased may still be in use.
    """
    # Reports outlast the cases of their posts. Unlike a prefix, this range uses the index in any collation.
    about = (reports.c.uri == did) | reports.c.uri.between(f"at://{did}/", f"at://{did}/z")
    found = connection.execute(reports.select().where((reports.c.reporter == did) | about))
    earlier = [report for report in found if tid(report.at) <= rev]
    delete_among(connection, reports.c.id, [report.id for report in earlier if report.reporter == did])
    for these in among(reports.c.id, [report.id for report in earlier if did_of(report.uri) == did]):
        connection.execute(reports.update().where(these).values(reason=""))


def without_deleted(database: Database, posts: Sequence[Post]) -> list[Post]:
    """Leave out the posts that were deleted on their way here, and release any media stored for them."""
    with database.read() as connection:
        known = load_cases(connection, cases.c.uri, {post.uri for post in posts})
        accounts = load_accounts(connection, {post.did for post in posts})

    def deleted(post: Post) -> bool:
        case, account = known.get(post.uri), accounts.get(post.did)
        revs = (case.deleted_rev if case else "", account.deleted_up_to if account else "")
        return any(rev and post.rev <= rev for rev in revs)

    kept = [post for post in posts if not deleted(post)]
    # A URI may be in use again, for a later post.
    live = {post.uri for post in kept} | {uri for uri, case in known.items() if not case.deleted}
    if gone := {post.uri for post in posts} - live:
        with database.write() as connection:
            blob_uses.release(connection, gone)
    return kept


def deleted_among(database: Database, uris: Collection[str]) -> set[str]:
    """The subjects that were deleted, by themselves or with their account."""
    with database.read() as connection:
        accounts = load_accounts(connection, set(map(did_of, uris)))
        gone = {did for did, account in accounts.items() if account.deleted_up_to}
        of_the_gone = {uri for uri in uris if did_of(uri) in gone}
        known = load_cases(connection, cases.c.uri, of_the_gone)
        expired = {uri for uri in of_the_gone if uri not in known or not known[uri].latest_rev}
        return expired | deleted_posts(connection, uris)


def expire(connection: sa.Connection, now: float, archive_s: float, limit: int) -> bool:
    """Delete a batch of what has expired, and return whether any is left.

    A post that was ever labelled keeps its own revision, which the labeler compares with its labels'.
    """
    _renew_reviews_after_a_gap(connection, now, archive_s)
    closed = sa.select(reviews.c.uri).where(reviews.c.expires_at < now).limit(limit)
    connection.execute(reviews.delete().where(reviews.c.expires_at < now, reviews.c.uri.in_(closed)))
    connection.execute(review_marks.delete().where(review_marks.c.until < now))
    connection.execute(
        reports.delete().where(reports.c.at < now - REPORTS_KEPT_S, reports.c.due_at.is_(None))
    )

    old = archive.c.seen_at < now - archive_s
    old_posts = sa.select(archive.c.uri).where(old, ~needs_a_person(archive.c.uri))
    connection.execute(archive.delete().where(archive.c.uri.in_(old_posts.limit(limit))))

    old_cases = sa.select(cases.c.uri).where(cases.c.expires_at < now)
    due = cases.c.uri.in_(old_cases.limit(limit)) & (cases.c.expires_at < now)
    connection.execute(cases.update().where(due, cases.c.ever_labelled).values(record=None, expires_at=None))
    # Without its row, an account's delete could not find a precedent that was made from the post.
    made_from = sa.exists().where(schema.shared.c.uri == cases.c.uri)
    kept = {"record": None, "expires_at": now + archive_s}
    connection.execute(cases.update().where(due, ~cases.c.ever_labelled, made_from).values(kept))
    gone = connection.scalars(cases.delete().where(due, ~cases.c.ever_labelled).returning(cases.c.revision))
    if (highest := max(gone, default=0)) > expired_revision(connection):
        upsert(connection, cursors, [{"name": EXPIRED_REVISION, "position": highest}])
    return bool(connection.scalar(sa.select(old_posts.exists() | old_cases.exists() | closed.exists())))


def expired_revision(connection: sa.Connection) -> int:
    """The highest revision of any case that has expired. A new case may be of a subject that had one
    before, so it is numbered from here, or consumers would ignore its decisions."""
    return _position(connection, EXPIRED_REVISION)


def _position(connection: sa.Connection, name: str) -> int:
    return connection.scalar(sa.select(cursors.c.position).where(cursors.c.name == name)) or 0


def _renew_reviews_after_a_gap(connection: sa.Connection, now: float, archive_s: float) -> None:
    """If over a day has passed since the last expiry, either the clock jumped or nothing was running.
    Nobody had that time to review in, so each open review gets its full time again. One that has had
    twice its time does not, or runs that are days apart would keep it for ever."""
    until = now + archive_s
    renewable = sa.select(reviews.c.uri).where(reviews.c.expires_at < reviews.c.at + 2 * archive_s)
    last = _position(connection, LAST_EXPIRY)
    if now - (last or connection.scalar(sa.select(sa.func.max(reviews.c.at))) or now) > DAY_S:
        for table in (cases, reviews):
            early = table.c.uri.in_(renewable) & (table.c.expires_at < until)
            connection.execute(table.update().where(early).values(expires_at=until))
    upsert(connection, cursors, [{"name": LAST_EXPIRY, "position": int(now)}])


def _erase_counts(connection: sa.Connection, uris: list[str]) -> list[Message]:
    """Delete the counts of the tags and link domains that no other post had in the same window."""
    columns, keys, erasures = ("window_start", "kind", "value"), set(), []
    for condition in among(counted.c.post, map(digest, uris)):
        delete = counted.delete().where(condition, counted.c.kind != "label")
        keys |= {tuple(row) for row in connection.execute(delete.returning(*counted.c[columns]))}
    for key in sorted(keys):
        same = dict(zip(columns, key, strict=True))
        if not connection.execute(counted.select().filter_by(**same).limit(1)).first():
            for table in (schema.counted_authors, schema.counts):
                connection.execute(table.delete().filter_by(**same))
            erasures.append(TRENDS.erasure(digest(*key)))
    return erasures

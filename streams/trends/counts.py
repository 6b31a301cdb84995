"""Counting posts and authors by window. A post that comes twice is counted once."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

import sqlalchemy as sa

from streams.events import digest
from streams.ledger.archive import deleted_posts
from streams.storage.database import Database, insert_into
from streams.storage.schema import counted, counted_authors, counts


class CountKey(NamedTuple):
    window_start: int
    kind: Literal["label", "tag", "domain"]
    value: str


class Occurrence(NamedTuple):
    subject: CountKey
    uri: str
    did: str


def count(database: Database, occurrences: Iterable[Occurrence]) -> dict[CountKey, tuple[int, int]]:
    """Count the occurrences, and return the running totals of posts and authors for their keys."""
    occurrences = list(occurrences)
    uris = {each.uri for each in occurrences if each.subject.kind != "label"}
    with database.read() as connection:
        deleted = deleted_posts(connection, uris)  # The ledger has already erased their counts.
    seen = {(subject, digest(uri)): digest(did) for subject, uri, did in occurrences if uri not in deleted}
    if not seen:
        return {}
    posts = [{**subject._asdict(), "post": post, "author": by} for (subject, post), by in seen.items()]
    authors = [{**subject._asdict(), "author": by} for (subject, _), by in seen.items()]
    with database.write(["counts"]) as connection:
        new_posts, new_authors = _add(connection, counted, posts), _add(connection, counted_authors, authors)
        gains = [
            {**subject._asdict(), "posts": new_posts[subject], "authors": new_authors[subject]}
            for subject in {subject for subject, _ in seen}
        ]
        insert = insert_into(connection, counts)
        sums = {name: counts.c[name] + insert.excluded[name] for name in ("posts", "authors")}
        adding = insert.on_conflict_do_update(index_elements=counts.primary_key, set_=sums)
        totals = connection.execute(adding.returning(counts), gains)
        return {CountKey._make(row[:3]): (row.posts, row.authors) for row in totals}


def expire_counts(database: Database, before: float) -> None:
    with database.write(["counts"]) as connection:
        for table in (counted, counted_authors, counts):
            connection.execute(table.delete().where(table.c.window_start < before))


def _add(connection: sa.Connection, table: sa.Table, rows: list[dict[str, object]]) -> Counter[CountKey]:
    """Insert the rows, and return how many were new for each key."""
    insert = insert_into(connection, table).on_conflict_do_nothing()
    new = connection.execute(insert.returning(*table.c[CountKey._fields]), rows)
    return Counter(map(CountKey._make, new))

"""What the ledger has kept: cases with their decisions, and the version of each post that was decided."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import starmap
from typing import TypeVar

import sqlalchemy as sa

from streams.events import Claim, Post
from streams.ledger.case import MACHINES, Case
from streams.storage.compression import pack, unpacker
from streams.storage.database import Database, among, delete_among, select_among, upsert
from streams.storage.schema import archive, cases

T = TypeVar("T")

PAGE = 2000

_unpack_case = unpacker(Case)
unpack_post = unpacker(Post)
_CASES = sa.select(cases.c.uri, cases.c.did, cases.c.revision, cases.c.record)


class Archive:
    def __init__(self, database: Database) -> None:
        self._database = database

    def cases(self, uris: Iterable[str]) -> dict[str, Case]:
        with self._database.read() as connection:
            return load_cases(connection, cases.c.uri, uris)

    def posts(self, uris: Iterable[str]) -> dict[str, Post]:
        """The judged posts that have not expired, with their captions and embeddings."""
        with self._database.read() as connection:
            return {row.uri: unpack_post(row.post) for row in select_among(connection, archive.c.uri, uris)}

    def case(self, uri: str) -> Case | None:
        return self.cases([uri]).get(uri)

    def post(self, uri: str) -> Post | None:
        return self.posts([uri]).get(uri)

    def walk(self, uris: list[str]) -> Iterator[Case]:
        """Yield the cases of the URIs that have one, in the order given, in bounded memory."""
        for start in range(0, len(uris), PAGE):
            page = uris[start : start + PAGE]
            found = self.cases(page)
            yield from (found[uri] for uri in page if uri in found)

    def standing(self) -> Iterator[Case]:
        """The cases that have a label or a person's ruling."""
        query = _CASES.where(cases.c.expires_at.is_(None), cases.c.record.is_not(None))
        with self._database.read() as connection:
            yield from starmap(_case, connection.execute(query, execution_options={"yield_per": PAGE}))

    def newest(self, since: float, most: int, fields: type[T]) -> Iterator[tuple[T, Case]]:
        """The newest posts since then, with their cases. Only the `fields` of each post are decoded."""
        both = sa.select(archive.c.post, cases.c.record).join_from(
            archive, cases, cases.c.uri == archive.c.uri
        )
        query = both.where(archive.c.seen_at >= since, cases.c.record.is_not(None))
        query, unpack = query.order_by(archive.c.seen_at.desc()).limit(most), unpacker(fields)
        with self._database.read() as connection:
            for post, record in connection.execute(query, execution_options={"yield_per": PAGE}):
                yield unpack(post), _unpack_case(record)


def load_cases(connection: sa.Connection, column: sa.Column[str], values: Iterable[str]) -> dict[str, Case]:
    return {case.uri: case for these in among(column, values) for case in _cases(connection, these)}


def deleted_posts(connection: sa.Connection, uris: Iterable[str]) -> set[str]:
    """Those of the URIs whose case says that the post is deleted."""
    # A delete erases the archived post, so this rules out nearly all cases without decoding them.
    erased = ~sa.exists().where(archive.c.uri == cases.c.uri)
    found = (case for these in among(cases.c.uri, uris) for case in _cases(connection, these & erased))
    return {case.uri for case in found if case.deleted}


def store_posts(
    connection: sa.Connection, claims: Sequence[Claim], before: Mapping[str, Case], after: Mapping[str, Case]
) -> None:
    """Archive, from the claims, the version of each post that its decision is about."""
    moved = {
        uri
        for uri, old in before.items()
        if old.decision and after[uri].decision and old.decided_cid != after[uri].decided_cid
    }
    delete_among(connection, archive.c.uri, moved)
    candidates = [
        claim
        for claim in claims
        # Other claims repeat the archived post, or have none of its content.
        if claim.source in MACHINES or (claim.post.uri in moved and claim.post.embedding)
        if claim.post.cid == after[claim.post.uri].decided_cid
        if after[claim.post.uri].counts(claim.post.rev, claim.post.cid)
    ]
    failed = {claim.post.uri for claim in candidates if _is_incomplete(claim)}
    posts = {row.uri: unpack_post(row.post) for row in select_among(connection, archive.c.uri, failed)}
    for claim in candidates:
        post, kept = claim.post, posts.get(claim.post.uri)
        again = kept and (kept.rev, kept.cid) == (post.rev, post.cid)
        if not (kept and again and _is_incomplete(claim) and _amount_read(kept) >= _amount_read(post)):
            posts[post.uri] = post
    records = zip(posts.values(), pack(list(posts.values())), strict=True)
    upsert(
        connection, archive, [{"uri": p.uri, "seen_at": p.seen_at, "post": packed} for p, packed in records]
    )


def _is_incomplete(claim: Claim) -> bool:
    return claim.source == "failure" or bool(claim.post.errors())


def _amount_read(post: Post) -> tuple[int, int, int]:
    return sum(len(media.frames) for media in post.media), len(post.words()), len(post.embedding)


def _cases(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> Iterator[Case]:
    return starmap(_case, connection.execute(_CASES.where(condition)).all())


def _case(uri: str, did: str, revision: int, record: bytes | None) -> Case:
    return Case(uri, did, revision=revision, ever_labelled=True) if record is None else _unpack_case(record)

"""Rows of files become posts. A row that is already decided, under the same set-up, is skipped."""

import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from itertools import groupby, starmap
from pathlib import Path

import structlog
from msgspec.structs import replace

from streams.events import MAX_MEDIA_BYTES, Media, Post, digest
from streams.ledger.archive import Archive
from streams.ledger.case import Case
from streams.ledger.review_queue import awaiting
from streams.revs import local_rev
from streams.sources.files import Row, media_kind
from streams.storage.blobs import BlobStore
from streams.storage.database import Database
from workers.pools.ingest.originals import store_original
from workers.registry.precedents import PRECEDENTS
from workers.resources import Resources
from workers.settings import JUDGING

log = structlog.get_logger()

FILE_ORIGIN = "file"


def batches(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Batch text rows in order. A row with media is a batch alone, so it is sent as soon as copied."""
    for has_media, run in groupby(rows, lambda row: bool(row.media)):
        together = list(run)
        yield from ([row] for row in together) if has_media else [together]


@dataclasses.dataclass
class RowAdmitter:
    database: Database
    blobs: BlobStore
    archive_s: float
    setup: str  # A digest of everything that can change a row's verdict.
    revs: dict[str, str]  # For each row read so far, in order, the rev that its decision needs.

    def admit(self, rows: Sequence[Row]) -> list[Post]:
        """Return the posts that need judging, with their media in the blob store."""
        uris = [row.uri for row in rows] + [_qualified_id(row) for row in rows if row.table]
        cases, posts = Archive(self.database).cases(uris), []
        revs: dict[str, str] = {}
        for row in (_with_unique_id(row, cases) for row in rows):
            if row.error:
                log.warning("bad row", place=row.place, cause=row.error)
            files = [
                (str(path), path.stat().st_size, path.stat().st_mtime_ns)
                for path in row.media
                if path.exists()
            ]
            content = (row.cid, row.author, row.text, row.langs, row.links, row.parent, row.error, files)
            fingerprint = digest(self.setup, *content)
            case = cases.get(row.uri)
            if case and self._is_done(case, fingerprint) and row.uri not in self.revs and row.uri not in revs:
                revs[row.uri] = case.rev
            else:
                latest = max(case.latest_rev if case else "", revs.get(row.uri) or self.revs.get(row.uri, ""))
                posts.append(
                    post_of(row, self.database, self.blobs, _table_prefix(row) + fingerprint, latest)
                )
                revs[row.uri] = posts[-1].rev
        self.revs |= revs
        return posts

    def _is_done(self, case: Case, fingerprint: str) -> bool:
        """A row is not done if it could not be read or judged, or if its decision may expire in this run."""
        if not case.fingerprint.endswith(fingerprint) or not (case.decision and case.decision.judged):
            return False
        return case.stands or time.time() - case.history[-1].at < self.archive_s / 2


def build_admitter(resources: Resources, revs: dict[str, str]) -> RowAdmitter:
    settings, now = resources.settings, resources.snapshot()
    setup = digest(
        version("skysieve"),
        settings.model_dump(mode="json", include=JUDGING),
        now.policy.version,
        [head.name for head in now.heads().values()],
        {name: head.revision for name, head in now.trend_heads.by_name.items()},
        resources.kv.version(PRECEDENTS),
    )
    return RowAdmitter(resources.database, resources.blobs, settings.archive_s, setup, revs)


def _with_unique_id(row: Row, cases: Mapping[str, Case]) -> Row:
    """A row must not replace another file's row of the same id if that has a label, a ruling or a review.

    A post whose file is unknown, such as an upload or a row of an earlier release, counts as another file's.
    """
    case = cases.get(row.uri)
    from_another_file = case and not case.fingerprint.startswith(_table_prefix(row))
    clashes = case and from_another_file and case.cid != row.cid and (case.stands or awaiting(case))
    if not (row.table and (clashes or _qualified_id(row) in cases)):
        return row
    remedy = "give the row a `cid` if it is an edit, or use another --state"
    log.warning(
        "the id belongs to another file's row", place=row.place, uri=_qualified_id(row), remedy=remedy
    )
    return dataclasses.replace(row, uri=_qualified_id(row))


def _qualified_id(row: Row) -> str:
    return f"{row.table}#{row.uri}"


def _table_prefix(row: Row) -> str:
    """The start of a fingerprint, which records the file that the id came from."""
    return f"{digest(row.table)[:8]}:"


def post_of(
    row: Row, database: Database, blobs: BlobStore, fingerprint: str = "", after_rev: str = ""
) -> Post:
    """Make a post of a row, and copy its media to the blob store."""
    post = Post(
        uri=row.uri,
        cid=row.cid,
        did=row.author or row.uri,
        rev=local_rev(after_rev),
        seen_at=time.time(),
        origin=FILE_ORIGIN,
        fingerprint=fingerprint,
        text=row.text,
        langs=row.langs,
        links=row.links,
        parent_text=row.parent or None,
        error=row.error,
    )

    def store(index: int, path: Path) -> Media:
        kind = media_kind(path) or "image"
        try:
            file = path.open("rb")
        except OSError as error:
            return Media(kind=kind, error=f"{path.name}: {error.strerror}")
        with file:
            if path.stat().st_size > MAX_MEDIA_BYTES:
                return Media(kind=kind, error=f"larger than the limit of {MAX_MEDIA_BYTES // 10**6} MB")
            return Media(kind=kind, stored=store_original(database, blobs, post, index, file))

    return replace(post, media=tuple(starmap(store, enumerate(row.media)))) if row.media else post

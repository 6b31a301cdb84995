"""Erasing a post or an account at an operator's request, whether or not any pool is running."""

import time

import msgspec
import sqlalchemy as sa

from streams.atproto.syntax import did_of
from streams.errors import Misconfigured
from streams.events import Account, Delete, Lifecycle
from streams.ledger import blob_uses
from streams.ledger.archive import load_cases
from streams.ledger.case import Case
from streams.revs import local_rev
from streams.storage.schema import cases
from streams.storage.sqlite import compact
from streams.times import DAY_S
from streams.topics import BACKLOG, JUSTIFICATIONS, LABELS, POSTS
from workers.admin.links import uri_candidates
from workers.pools.backlog import deletes_for
from workers.registry.precedents import PRECEDENTS
from workers.resources import Resources


class Forgotten(msgspec.Struct):
    posts: int
    labels_withdrawn: int
    remains: list[str]


async def forget_subject(resources: Resources, subject: str) -> Forgotten:
    with resources.database.read() as connection:
        found = load_cases(connection, cases.c.uri, uri_candidates(subject))
        # A file's row without an author is its own author, though its id may name an account.
        by_id = sa.select(cases.c.did).where(cases.c.did.startswith(f"at://{subject}/", autoescape=True))
        others = connection.scalars(by_id).all() if subject.startswith("did:") else ()
        found |= load_cases(connection, cases.c.did, [subject, *others])
    rev = local_rev()
    # A row that was only added as a precedent has no case.
    if not found and not subject.startswith("at://") and resources.kv.made_from(subject, PRECEDENTS):
        found = {subject: Case(subject, subject, rev)}
    # An upload or a file that still waits to be judged has no case, only its stored media.
    waiting = blob_uses.authors(resources.database, uri_candidates(subject))
    found = {uri: Case(uri, did or uri, rev) for uri, did in waiting.items()} | found
    events: list[Lifecycle] = [
        Delete(uri=uri, did=case.did, rev=max(rev, case.rev)) for uri, case in found.items()
    ]
    # A tombstone also stops any post that has not reached the ledger yet.
    if subject.startswith("did:"):
        events.append(Account(did=subject, rev=rev, active=False, status="deleted"))
    elif subject.startswith("at://") and not found:
        events.append(Delete(uri=subject, did=did_of(subject), rev=rev))
    elif not found:
        raise Misconfigured(f"nothing is kept of {subject}; is this the right --state?")

    async with resources.open_bus() as bus:
        if isinstance(account := events[-1], Account):
            events += await deletes_for(bus, account)
        outputs = await resources.ledger.commit(events, bus)
        await bus.send([BACKLOG.erasure(event.uri) for event in events if isinstance(event, Delete)])
    for file in resources.settings.state.glob("*.sqlite"):
        compact(file)
    withdrawn = sum(topic == LABELS.name and key in found for topic, key, _ in outputs)
    posts = sum(bool(case.rev) and not (case.deleted or case.is_account) for case in found.values())
    return Forgotten(posts, withdrawn, _remains(on_kafka=bool(resources.settings.kafka)))


def _remains(*, on_kafka: bool) -> list[str]:
    def until(days: int) -> str:
        segment_days = on_kafka  # Kafka removes only whole segments, each of which spans a day.
        return time.strftime(
            "until %F at the latest", time.gmtime(time.time() + (days + segment_days) * DAY_S)
        )

    remains = [
        f"URIs and label values on the labels topic, {until(LABELS.retention_days)}",
        "a tombstone with each URI and its past verdicts, for 30 days; a labelled URI's revision, for good",
        "the labeler's log of what it published, which has no content, for good",
        "who reported it and for which kind of reason, for 30 days; anonymous monthly totals, for good",
        "counts of its tags and link domains on the trends topic, without its URI, for up to 7 days",
        "frames and captions that another post shares, until that post goes",
        "what a head or an adapter learned from it, and training sets that you exported",
        "your --output files and backups, and whatever consumers have copied",
    ]
    if on_kafka:
        remains[:0] = [
            f"text and captions on Kafka's work topics, {until(POSTS.retention_days)}",
            f"evidence on the justifications and dead-letters topics, {until(JUSTIFICATIONS.retention_days)}",
        ]
    else:
        remains.append(
            "any copy that still waits for a pool (see `skysieve status`), until a run consumes it"
        )
    return remains

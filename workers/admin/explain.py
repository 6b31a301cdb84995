"""All that is kept of one post, profile or account, gathered for a person."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from models.policy import Policy
from streams.atproto.syntax import is_account
from streams.errors import Misconfigured
from streams.events import Decision, Post
from streams.labeler.log import published_for
from streams.labeler.reports import reports_on
from streams.ledger import dead_letters
from streams.ledger.archive import Archive
from streams.ledger.case import Case, StoredClaim
from streams.storage.database import Database
from workers.admin.account import AccountSummary, summarise_account
from workers.admin.links import uri_candidates


class Explanation(msgspec.Struct):
    uri: str
    deleted: bool
    post: Post | None
    claims: tuple[StoredClaim, ...]
    dead_letters: dict[str, str]
    revisions: list[dict[str, Any]]
    decision: Decision | None
    published: list[dict[str, Any]]  # By the labeler.
    account: AccountSummary | None
    reports: list[dict[str, Any]]  # By users, the newest first.


def explain_subject(database: Database, policy: Callable[[], Policy], uri: str) -> Explanation:
    case = next(Archive(database).walk(uri_candidates(uri)), None)
    account = (
        summarise_account(database, policy(), uri) if is_account(uri, case.cid if case else None) else None
    )
    reports = reports_on(database, case.uri if case else uri)
    if reports or (account and account.records):  # A subject has a case only once there is a claim on it.
        case = case or Case(uri, uri)
    if not case:
        raise Misconfigured(
            f"nothing is kept of {uri}: it is still on its way, too old, or in another --state"
        )
    post = Archive(database).post(case.uri)
    return Explanation(
        uri=case.uri,
        deleted=case.deleted,
        post=post and _without_embeddings(post),
        claims=case.claims,
        dead_letters={id: each.cause for id, each in dead_letters.newest(database, 20, uri=case.uri).items()},
        revisions=list(map(asdict, case.history)),
        decision=case.decision,
        published=[
            {"seq": label.seq, "val": label.val, "neg": label.neg, "cts": label.cts, "exp": label.exp}
            for label in published_for(database, case.uri)
        ],
        account=account,
        reports=[report._asdict() for report in reports],
    )


def _without_embeddings(post: Post) -> Post:
    media = (
        replace(each, frames=tuple(replace(f, embedding=b"") for f in each.frames)) for each in post.media
    )
    return replace(post, embedding=b"", media=tuple(media))

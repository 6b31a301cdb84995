"""Who decided what about a post, from the ledger and from the rulings that are being saved."""

import time
from typing import Literal, NamedTuple

from streams.events import Post
from streams.ledger.case import Case, Step, standing
from streams.ledger.review_marks import Mark, rulings_by
from streams.storage.health import read_health
from streams.times import DAY_S
from workers.admin.review import REVIEWER
from workers.services.console.request import RequestContext

RECENT = 8

Change = Literal["deleted", "edited", "overruled"]


class PastRuling(NamedTuple):
    at: float
    cid: str
    reviewer: str | None  # None if it was made with a command, or in Ozone.
    labels: list[str] | None  # None if they were not kept.
    summary: str | None  # None until the ledger has the ruling.


class Outcome(NamedTuple):
    """A reviewer's own ruling, and what has happened to its post since."""

    uri: str
    post: Post | None
    ruling: PastRuling
    since: Change | None
    latest: PastRuling  # By anyone.


class Progress(NamedTuple):
    """What a reviewer has decided in the last day."""

    decided: int
    recent: list[Outcome]
    ledger_runs: bool


def rulings_on(case: Case | None, marks: list[Mark]) -> list[PastRuling]:
    """The newest first."""
    if not case or case.deleted:
        return []
    found = {mark.at: _from_mark(mark) for mark in marks if mark.is_ruling}
    for claim in case.rulings:
        draft, at = claim.draft, claim.ruled_at
        reviewer, summary = draft.models.get(REVIEWER), draft.justification.summary
        found[at] = PastRuling(at, draft.cid or "", reviewer, list(standing(draft)), summary)
    return [found[at] for at in sorted(found, reverse=True)]


def history_of(case: Case | None, rulings: list[PastRuling]) -> list[PastRuling | Step]:
    """The newest first. A ruling says more than the revision that it caused, so it takes that one's place."""
    steps = [step for step in (case.history if case else ()) if not (rulings and step.stage == "human")]
    entries: list[PastRuling | Step] = [*rulings, *reversed(steps)]
    return sorted(entries, key=lambda entry: -entry.at)


def progress_of(request: RequestContext) -> Progress:
    marks = rulings_by(request.database, request.reviewer, time.time() - DAY_S)
    uris = [mark.uri for mark in marks[:RECENT]]
    cases, posts = request.archive.cases(uris), request.archive.posts(uris)
    recent = [_outcome(mark, cases.get(mark.uri), posts.get(mark.uri)) for mark in marks[:RECENT]]
    return Progress(
        len(marks), recent, any(beat.pool == "ledger" for beat in read_health(request.database)[0])
    )


def _from_mark(mark: Mark) -> PastRuling:
    labels = None if mark.labels is None else mark.labels.split()
    return PastRuling(mark.at, mark.cid, mark.reviewer, labels, None)


def _outcome(mark: Mark, case: Case | None, post: Post | None) -> Outcome:
    rulings = [each for each in rulings_on(case, [mark]) if each.cid == mark.cid] or [_from_mark(mark)]
    own = next((each for each in rulings if each.at == mark.at), _from_mark(mark))
    since: Change | None = None
    if case and case.deleted:
        since = "deleted"
    elif case and case.decided_cid != mark.cid:
        since = "edited"
    elif own != rulings[0]:
        since = "overruled"
    return Outcome(mark.uri, post if post and post.cid == mark.cid else None, own, since, rulings[0])

"""Turning what a case decides into numbered decisions and labels, as a pure function."""

from collections.abc import Mapping

from msgspec.structs import replace

from streams.atproto.record_types import parse_uri
from streams.events import Decision, Label, digest
from streams.ledger.case import Case, Step, expiry, standing
from streams.ledger.deciding import decide
from streams.ledger.drafts import without_expired
from streams.revs import is_local
from streams.times import timestamp

HISTORY = 50


def reconcile(case: Case, now: float, after: int = 0) -> tuple[Case, list[Decision | Label]]:
    """Bring what is published in line with `decide`, and return the events to publish.

    A case that has no revision yet is numbered from `after`.
    """
    if case.is_account:
        unexpired = (replace(each, draft=without_expired(each.draft, timestamp(now))) for each in case.claims)
        case = replace(case, claims=tuple(unexpired))
    old, draft = case.decision, decide(case)
    if draft == (old and replace(old, id="", revision=0)):
        return case, []
    revision, applied = case.revision or after, case.label_cids
    events: list[Decision | Label] = []
    if old and applied and not (draft and (draft.cid == old.cid or _is_on_network(case))):
        # The withdrawal takes its own revision, since the new version may earn the same label.
        revision += 1
        events += _labels(replace(old, revision=revision), applied, neg=True, now=now)
        applied = {}
    new, carried = None, {}
    if draft:
        revision += 1
        new = replace(draft, id=digest(draft, revision), revision=revision)
        values, cid = standing(new), new.cid or ""
        renewed = {val for val in values if expiry(old, val) != expiry(new, val)}
        events.append(new)
        events += _labels(new, {val: applied[val] for val in applied if val not in values}, neg=True, now=now)
        added = {val: cid for val in values if val not in applied or val in renewed}
        events += _labels(new, added, neg=False, now=now)
        carried = {val: other for val, other in applied.items() if val in values and other != cid}
    verdict, stage = (new.verdict, new.stage) if new else (None, None)
    step = Step(revision, now, verdict, stage, tuple(sorted(standing(new))))
    case = replace(
        case,
        revision=revision,
        decision=new,
        carried=carried,
        ever_labelled=case.ever_labelled or bool(step.labels),
        history=(*case.history[1 - HISTORY :], step),
    )
    return case, events


def _is_on_network(case: Case) -> bool:
    """Bluesky shows a label on every version of a record, so one that stays need not move to an edit."""
    return parse_uri(case.uri) is not None and not is_local(case.rev)


def _labels(decision: Decision, cids: Mapping[str, str], *, neg: bool, now: float) -> list[Label]:
    return [
        Label(
            id=digest(decision.uri, cid, val, neg, decision.revision),
            uri=decision.uri,
            cid=cid or None,
            val=val,
            neg=neg,
            revision=decision.revision,
            time=timestamp(now),
            decision=decision.id,
            exp=None if neg else expiry(decision, val),
        )
        for val, cid in sorted(cids.items())
    ]

"""Turns moderators' actions in Ozone into people's rulings, and files users' reports. Calls block."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from streams.atproto.record_types import parse_uri
from streams.atproto.records import storable
from streams.events import digest
from streams.labeler import state_store
from streams.labeler.reasons import APPEAL_REASON, short_name
from streams.labeler.reconciler import LabelReconciler
from streams.labeler.reports import Report, TokenReused, close_appeals, file_report, is_reported
from streams.labeler.state_store import OzoneProgress
from streams.labeler.values import policy_value
from streams.ledger.archive import Archive
from streams.ledger.case import Case, standing
from streams.ledger.deciding import drafts_in_force
from streams.ledger.queries import ruled_at, supporting_drafts
from streams.ledger.review_queue import awaiting
from streams.times import timestamp
from streams.topics import Message
from workers.admin.groups import may_cover
from workers.services.labeler.group_actions import covered_posts
from workers.services.labeler.ozone import ACCOUNT, EVENT, MAX_COMMENT, TOOL, Ozone

OVERLAP_S = 30  # An event can become visible after a later one.
KINDS = [EVENT + kind for kind in ("Label", "Acknowledge", "ResolveAppeal", "Takedown")]
REPORT = EVENT + "Report"


class Action(NamedTuple):
    at: float
    uri: str
    cid: str  # Empty for an account.
    kind: str
    labels: dict[str, bool]  # True if applied, False if removed.
    comment: str
    exp: str | None  # Of the labels that it applies to an account.


class Moderators:
    def __init__(self, ozone: Ozone, rule: Callable[..., Message]) -> None:
        """`rule` makes a person's claim, as in workers/admin/review.py."""
        self._database, self._ozone, self._rule = ozone.account.database, ozone, rule
        self._seen: dict[int, float] = {}
        with state_store.changing(self._database, OzoneProgress) as (_, progress):
            progress.read_from = progress.read_from or time.time() - OVERLAP_S

    def rulings(self) -> list[Message]:
        """Claims for what is new. Once they are on the bus, call `sent`."""
        progress = state_store.read(self._database, OzoneProgress)
        events = list(self._ozone.events(types=[*KINDS, REPORT], createdAfter=timestamp(progress.read_from)))
        self._seen = {event["id"]: _moment(event) for event in events}
        subjects: dict[tuple[str, str], None] = {}
        for event in events:
            if event["id"] in progress.read_ids or not (act := _parse_action(event)):
                continue
            if act.kind == "Report":
                self._file(event, act)
            else:
                subjects[act.uri, act.cid] = None
            if act.kind == "ResolveAppeal":
                close_appeals(self._database, [act.uri])
        acted_on = {uri for uri, _ in subjects}
        return [message for uri, cid in subjects for message in self._rulings(uri, cid, acted_on)]

    def sent(self) -> None:
        if self._seen:
            with state_store.changing(self._database, OzoneProgress) as (_, progress):
                progress.read_from = max(progress.read_from, max(self._seen.values()) - OVERLAP_S)
                progress.read_ids = [id for id, at in self._seen.items() if at >= progress.read_from - 1]

    def _file(self, event: dict[str, Any], act: Action) -> None:
        """Ozone has checked the reporter, and applied its own limits."""
        reason_type = short_name(event["event"].get("reportType", ""))
        appeal = reason_type == APPEAL_REASON
        report = Report(act.uri, act.cid, event["createdBy"], act.at, appeal, act.comment, reason_type)
        if not event["event"].get("isReporterMuted"):
            with suppress(TokenReused):
                file_report(self._database, report, digest(event["id"], act.at), limited=False)

    def _rulings(self, uri: str, cid: str, acted_on: set[str]) -> list[Message]:
        """Apply to the ledger's labels every action since its last ruling. The posts of the subject's group
        may get a ruling too, unless they were `acted_on` themselves."""
        reconciler = LabelReconciler(self._database)
        case = Archive(self._database).case(uri)
        decision = case.decision if case else None  # Its labels show on every version.
        history = [act for act in map(_parse_action, self._ozone.events(types=KINDS, subject=uri)) if act]
        version = _version_to_rule_on(case, cid) if case else cid
        acts = [
            act for act in history if act.cid == cid and act.at > (ruled_at(case, version) if case else 0)
        ]
        known = {*self._ozone.account.values(), *standing(decision)}
        changes = {val: applied for act in acts for val, applied in act.labels.items() if val in known}
        refused = state_store.read(self._database, OzoneProgress).refused.get(uri, {})
        before = dict.fromkeys(reconciler.known_to_people(case) - refused.keys() if case else (), True)
        labels = {policy_value(val) for val, applied in (before | changes).items() if applied}
        # Closing a review approves the post, and closing an appeal upholds its labels. But a post that was
        # taken down, or given a label that is not ours, is no example of a harmless one.
        review = awaiting(case) if case and case.decided_cid == cid else None
        # The ledger may not have heard of a report yet when a moderator closes it.
        reported = not standing(decision) and bool(acts) and is_reported(self._database, uri, acts[-1].at)
        closes = {"ResolveAppeal": labels, "Acknowledge": review or reported}
        closed = any(closes.get(act.kind) for act in acts) and not (case and _stays_in_review(case, cid))
        otherwise_harmful = any(
            act.kind == "Takedown" or any(on and val not in known for val, on in act.labels.items())
            for act in history
        )
        if not changes and (otherwise_harmful or not closed):
            return []
        expiries = {val: act.exp for act in acts for val, applied in act.labels.items() if applied}
        reconciler.record_external(uri, cid, changes, acts[-1].at, expiries)
        reason = next((act.comment for act in reversed(acts) if act.comment), "")
        # Moderators close users' reports for many reasons, so that alone is no example of a harmless post.
        dismissed = reported and not changes and not (review and review.labels)
        teach = version == cid and not otherwise_harmful and not dismissed
        # Closing a report does not confirm a label from strikes, which must still go if one is overturned.
        untouched = standing(decision).keys() - map(policy_value, changes)
        by_strikes = {
            val for val in untouched if all(each.stage == "account" for each in supporting_drafts(case, val))
        }
        rule = partial(self._rule, reason=reason, at=acts[-1].at)
        own = labels - by_strikes
        rulings = [rule(uri, own, cid=version, teach=teach, expiries=expiries, left_to_strikes=by_strikes)]
        if case and (labels or not otherwise_harmful):
            added = {policy_value(val) for val, applied in changes.items() if applied}
            for other in covered_posts(self._database, case, labels_changed=bool(changes)):
                # A label that only a machine gave this post is not passed on.
                kept = labels & {*added, *standing(other.decision)}
                if other.uri not in acted_on and may_cover(self._database, other.uri, kept):
                    rulings.append(rule(other.uri, kept, cid=other.decided_cid, teach=False))
        return rulings


def _version_to_rule_on(case: Case, cid: str) -> str:
    """A ruling settles its version and earlier ones, so it must be on the decision's or a later one to
    change all the labels. But an action on an earlier version of a post must not settle an urgent edit."""
    if not case.decision or (case.decision.urgent and case.counts(case.rev_of(cid), cid)):
        return cid
    return max(cid, case.decided_cid, key=case.rev_of)


def _stays_in_review(case: Case, cid: str) -> bool:
    """Whether closing a report or an appeal of this version leaves something for a person to decide.

    An urgent post has no label to apply, so its report is closed even if the danger was real. And whoever
    closes what a user sent about one version has not seen why another is suspected.
    """
    if not (review := awaiting(case)):
        return False
    drafts = (draft for drafts in drafts_in_force(case).values() for draft in drafts)
    suspected = any(draft.verdict == "review" and draft.cause != "reported" for draft in drafts)
    return review.urgent or (suspected and cid != case.decided_cid)


def _parse_action(event: dict[str, Any]) -> Action | None:
    """None for our own events, and for those about a kind of subject that we do not judge."""
    subject, details = event["subject"], event["event"]
    on_account = subject.get("$type") == ACCOUNT
    if event.get("modTool", {}).get("name") == TOOL or not (on_account or parse_uri(subject.get("uri", ""))):
        return None
    hours = details.get("durationInHours") if on_account else None
    applied = dict.fromkeys(details.get("createLabelVals", ()), True)
    return Action(
        at=_moment(event),
        uri=subject["did" if on_account else "uri"],
        cid=subject.get("cid", ""),
        kind=details["$type"].removeprefix(EVENT),
        labels=applied | dict.fromkeys(details.get("negateLabelVals", ()), False),
        comment=storable(details.get("comment", "")[:MAX_COMMENT]),
        exp=timestamp(_moment(event) + hours * 3600) if hours else None,
    )


def _moment(event: dict[str, Any]) -> float:
    return datetime.fromisoformat(event["createdAt"]).timestamp()

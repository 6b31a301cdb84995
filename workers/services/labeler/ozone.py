"""Publishes through Ozone, which signs and serves the labels itself. Calls block."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import structlog

from streams.atproto.label_codec import SequencedLabel
from streams.atproto.records import storable
from streams.atproto.session import Session, XrpcError
from streams.events import Decision, digest
from streams.labeler import state_store
from streams.labeler.log import LabelLog
from streams.labeler.outbox import load_entries
from streams.labeler.referrals import mark_referred, next_referral
from streams.labeler.state_store import OzoneProgress
from streams.ledger.archive import Archive
from streams.ledger.review_queue import group_of
from workers.services.labeler.account import LabelerAccount
from workers.services.labeler.group_actions import notice

log = structlog.get_logger()

TOOL = "skysieve"
EVENT = "tools.ozone.moderation.defs#modEvent"
OTHER = "com.atproto.moderation.defs#reasonOther"
RECORD, ACCOUNT = "com.atproto.repo.strongRef", "com.atproto.admin.defs#repoRef"
MAX_COMMENT = 2000


@dataclass
class Ozone:
    account: LabelerAccount
    session: Session
    moderator: str  # The DID that `session` is logged in as.
    _refused_reports: set[str] = field(default_factory=set)  # URIs and groups, until the next retry.

    def deliver(self, labels: LabelLog) -> None:
        """Send what is new in the log. Ozone ignores a repeated `externalId`, so a repeat is harmless."""
        for label in labels.after(state_store.read(self.account.database, OzoneProgress).delivered_seq, 100):
            self._record(label, done=self._label(label))

    def retry_refused(self, labels: LabelLog) -> None:
        """Send again what Ozone refused, unless a moderator has changed that label there since."""
        self._refused_reports.clear()
        refused = state_store.read(self.account.database, OzoneProgress).refused
        for seq in sorted(seq for by_value in refused.values() for seq in by_value.values()):
            (label,) = labels.after(seq - 1, 1)
            with self.account.database.read() as connection:
                outdated = load_entries(connection, [label.uri])[label.uri, label.val].is_public == label.neg
            self._record(label, done=outdated or self._label(label))

    def refer(self, daily_limit: int) -> None:
        """Report the most severe `review` that the daily limit has room for."""
        case = next_referral(self.account.database, daily_limit, time.time(), self._refused_reports)
        if not (case and (decision := case.decision)):
            return
        accepted = [kind for kind in self.account.announced().reason_types or () if "Appeal" not in kind]
        kind = accepted[0] if accepted and OTHER not in accepted else OTHER
        event = {"$type": EVENT + "Report", "reportType": kind, "comment": _comment(decision)}
        id = digest(decision.uri, decision.cid or decision.id)
        if decision.urgent:  # Ozone may have a report of this version from before it was urgent.
            id = digest(id, "urgent")
        if group := group_of(case):
            event["comment"] += notice(self.account.database, group, case.uri)
            id = digest(id, group)
        if self._emit(event, decision.uri, decision.cid, id, decision):
            mark_referred(self.account.database, case, time.time())
        else:
            self._refused_reports.add(group or case.uri)

    def events(self, **filters: object) -> Iterator[dict[str, Any]]:
        """Oldest first."""
        params = {"sortDirection": "asc", "limit": 100, **filters}
        while True:
            page = self.session.query("tools.ozone.moderation.queryEvents", params, self.account.did)
            yield from page["events"]
            if len(page["events"]) < 100 or not page.get("cursor"):
                return
            params["cursor"] = page["cursor"]

    def _record(self, label: SequencedLabel, *, done: bool) -> None:
        """A label replaces any earlier one of its URI and value that was refused."""
        with state_store.changing(self.account.database, OzoneProgress) as (_, progress):
            progress.delivered_seq = max(progress.delivered_seq, label.seq)
            refused = progress.refused.pop(label.uri, {}) | {label.val: label.seq}
            if done:
                del refused[label.val]
            if refused:
                progress.refused[label.uri] = refused

    def _label(self, label: SequencedLabel) -> bool:
        case = Archive(self.account.database).case(label.uri)
        decision = case.decision if case else None
        withdrawn = label.neg and not (decision and decision.verdict != "violation")
        event: dict[str, object] = {
            "$type": EVENT + "Label",
            "createLabelVals": [] if label.neg else [label.val],
            "negateLabelVals": [label.val] if label.neg else [],
            "comment": "Withdrawn." if withdrawn else _comment(decision) if decision else "",
        }
        if label.exp:  # Ozone takes whole hours. The ledger's negation ends the label at the exact time.
            left_s = datetime.fromisoformat(label.exp).timestamp() - time.time()
            event["durationInHours"] = max(1, math.ceil(left_s / 3600))
        id = digest(label.uri, label.cid, label.val, label.neg, label.revision)
        return self._emit(event, label.uri, label.cid, id, decision)

    def _emit(
        self, event: dict[str, Any], uri: str, cid: str | None, id: str, decision: Decision | None
    ) -> bool:
        """Return whether Ozone has the event."""
        meta: dict[str, object] = {}
        if decision:  # Ozone refuses floats.
            meta = {"decision": decision.id, "policy": decision.policy, "models": decision.models}
            meta["scores"] = {label.val: f"{label.score:.3f}" for label in decision.labels}
        body = {
            "event": event,
            "subject": {"$type": RECORD, "uri": uri, "cid": cid} if cid else {"$type": ACCOUNT, "did": uri},
            "createdBy": self.moderator,
            "modTool": {"name": TOOL, "meta": meta},
            "externalId": id,
        }
        try:
            self.session.call("tools.ozone.moderation.emitEvent", body, self.account.did)
        except XrpcError as error:
            if error.name == "DuplicateExternalId":
                return True
            if error.status != 400:
                raise
            # If Ozone takes other calls, the fault is this post's, such as a protected tag or a malformed
            # name, and it must not stop the rest.
            next(self.events(limit=1), None)
            log.error("Ozone refused an event", uri=uri, cause=str(error))
            return False
        return True


def _comment(decision: Decision) -> str:
    why = decision.justification
    lines = [why.summary, *([f"Rules: {', '.join(why.rules)}"] if why.rules else [])]
    lines += [f"{evidence.kind}: {evidence.text}" for evidence in why.evidence]
    return storable("\n".join(lines)[:MAX_COMMENT])

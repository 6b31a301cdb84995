"""Updates the outbox from the ledger's labels, people's rulings and the operator's commands."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import sqlalchemy as sa

from streams.atproto.record_types import is_network_record
from streams.errors import Misconfigured
from streams.events import Label
from streams.labeler import breaker, state_store
from streams.labeler.entry import MACHINE, PERSON, Entry, machine_rank
from streams.labeler.outbox import load_entries, pages, save_entries
from streams.labeler.state_store import LOCK, Retraction, State
from streams.ledger.archive import load_cases
from streams.ledger.case import Case, standing
from streams.ledger.queries import applied_at, backers, ruled_at, withdrawn_since
from streams.storage.database import Database
from streams.storage.schema import cases, label_outbox
from streams.times import timestamp

_c = label_outbox.c
_IDLE = {"lane": None, "turn": None, "waiting_since": None}


@dataclass(frozen=True)
class LabelReconciler:
    database: Database
    severities: Mapping[str, int] = field(default_factory=dict)  # By value. They rank new labels.

    def apply(self, labels: Sequence[Label], now: float, *, breaker_on: bool = True) -> list[Entry]:
        """Apply events of the `labels` topic, in any order and with repeats. Return the changed entries."""
        labels = [label for label in labels if is_network_record(label.uri, label.cid)]
        if not labels:
            return []
        uris, changed, new = {label.uri for label in labels}, {}, []
        with state_store.changing(self.database, State) as (connection, state):
            entries, known = load_entries(connection, uris), load_cases(connection, cases.c.uri, uris)
            for label in labels:
                key = label.uri, label.val
                entry = entries.setdefault(key, Entry(*key))
                if label.revision > entry.revision:
                    changed[key] = entry
                    if self._apply_label(entry, label, known.get(label.uri), state) and entry.rank > PERSON:
                        new.append(entry)
            save_entries(connection, changed.values(), now)
            if breaker_on:
                _trip_breaker(connection, state, new)
        return list(changed.values())

    def confirm(self, uris: Iterable[str], now: float) -> None:
        """A person's ruling moves a label to the front, and brings back one withheld before the ruling."""
        with self.database.write([LOCK]) as connection:
            entries = load_entries(connection, uris).values()
            known = load_cases(connection, cases.c.uri, {entry.uri for entry in entries})
            for entry in entries:
                case = known.get(entry.uri)
                confirmed = case and entry.cid == case.cid and entry.val in standing(case.decision)
                if case and confirmed and ruled_at(case, case.cid) > entry.withheld_at:
                    entry.withheld, entry.rank, entry.revision = None, PERSON, case.revision
            save_entries(connection, entries, now)

    def kept_private(self, uri: str, cid: str) -> set[str]:
        """The values on this version that are withheld, held by the breaker, or part of a trial."""
        with self.database.read() as connection:
            state, entries = state_store.load(connection, State), load_entries(connection, [uri]).values()
        held = {e.val for e in entries if e.lane in state.holds and e.rank > PERSON}
        trial = {e.val for e in entries if state.started_at is None and not e.sent_cid}
        return {e.val for e in entries if e.cid == cid and (e.withheld or e.val in held | trial)}

    def record_external(self, uri: str, cid: str, applied: Mapping[str, bool], at: float) -> None:
        """Learn that a moderator has applied or removed labels in Ozone, so that it is not done again."""
        with self.database.write([LOCK]) as connection:
            entries = load_entries(connection, [uri])
            for val, is_applied in applied.items():
                entry = entries.setdefault((uri, val), Entry(uri, val))
                if not {entry.cid, entry.sent_cid} <= {cid, None}:
                    continue
                if is_applied:
                    entry.cid, entry.sent_cid, entry.withheld, entry.rank = cid, cid, None, PERSON
                else:
                    entry.cid, entry.sent_cid = cid, None
                    entry.withhold("removed", at)
            save_entries(connection, entries.values(), at)

    def start_publishing(self, publisher: str, now: float, *, backfill: bool = False) -> None:
        """The first call makes all that came before it a trial, which stays private until a `backfill`."""
        with state_store.changing(self.database, State) as (connection, state):
            if state.publisher not in (None, publisher):
                raise Misconfigured(f"this database publishes as {state.publisher}, not as {publisher}")
            if state.started_at is None:
                state.publisher, state.started_at = publisher, now
                state.holds = state.holds if backfill else {}
                trial = {"withheld": "trial", "withheld_at": now, **_IDLE}
                connection.execute(label_outbox.update().where(_c.lane == _c.val).values(trial))
        if backfill and not state.backfill_done:
            self._backfill(now)

    def _backfill(self, now: float) -> None:
        """Queue the trial's labels, and the ledger's standing labels that the topic no longer retains."""
        with state_store.changing(self.database, State) as (connection, state):
            state.backfilled = True
            queued = {"withheld": None, "lane": _c.val, "turn": _c.rank, "waiting_since": now}
            unsent_trial = (_c.withheld == "trial") & _c.sent_cid.is_(None)
            connection.execute(label_outbox.update().where(unsent_trial).values(queued))
        start = timestamp(state.started_at or now)  # Labels from before then bypass the breaker.
        kept = cases.c.expires_at.is_(None) & cases.c.record.is_not(None)
        for uris in pages(self.database, cases.c.uri, kept):
            with self.database.read() as connection:
                found = load_cases(connection, cases.c.uri, uris).values()
            labels = [label for case in found for label in _labels_of(case)]
            self.apply([label for label in labels if label.time <= start], now, breaker_on=False)
            self.apply([label for label in labels if label.time > start], now)
        with state_store.changing(self.database, State) as (_, state):
            state.backfill_done = True

    def release(self, values: Sequence[str], now: float, *, discard: bool = False) -> dict[str, int]:
        """End the breaker's hold on these values, or on all. Return how many labels each held."""
        counts = {}
        with state_store.changing(self.database, State) as (connection, state):
            if unheld := set(values) - state.holds.keys():
                raise Misconfigured(f"{min(unheld)} is not held; `skysieve labeler status` shows what is")
            for val in set(values or state.holds):
                since, held = state.holds.pop(val), (_c.lane == val) & (_c.turn >= MACHINE)
                counts[val] = connection.scalar(sa.select(sa.func.count()).where(held)) or 0
                if discard:
                    discarded = {"withheld": "discarded", "withheld_at": now, **_IDLE}
                    connection.execute(label_outbox.update().where(held).values(discarded))
                    breaker.forget(connection, val, since)
                else:
                    state.norms_from[val] = since
        return counts

    def retract(self, retraction: Retraction, now: float, *, dry_run: bool = False) -> tuple[int, int]:
        """Withdraw the machines' labels that it covers. Return how many were public, and how many not."""
        if not dry_run:
            with state_store.changing(self.database, State) as (_, state):
                state.retractions.append(retraction)
        retractions = [*state_store.read(self.database, State).retractions, retraction]
        public = private = 0
        for uris in pages(self.database, _c.uri, _c.decided_at.between(retraction.since, retraction.until)):
            with self.database.write([LOCK]) as connection:
                known = load_cases(connection, cases.c.uri, uris)
                covered = [
                    entry
                    for entry in load_entries(connection, uris).values()
                    if entry.cid and entry.withheld in (None, "trial") and entry.rank > PERSON
                    if retraction in _retracting(retractions, entry, known.get(entry.uri))
                ]
                for entry in covered:
                    entry.withhold("retracted", now)
                    public += bool(entry.sent_cid)
                    private += not entry.sent_cid
                save_entries(connection, [] if dry_run else covered, now)
        return public, private

    def _apply_label(self, entry: Entry, label: Label, case: Case | None, state: State) -> bool:
        """Return whether this puts the label on a version that did not have it."""
        decision = case.decision if case else None
        scores = standing(decision) if decision and decision.cid == label.cid else {}
        entry.revision, entry.deleted = label.revision, bool(case and case.deleted)
        if label.neg or withdrawn_since(case, label.revision, label.cid, label.val):
            entry.cid = entry.withheld = None
            return False
        if entry.cid == label.cid:
            return False
        at = datetime.fromisoformat(label.time).timestamp()
        entry.cid, entry.decided_at, entry.withheld = label.cid, at, None
        if decision and decision.stage == "human":
            entry.rank = PERSON
        else:
            entry.rank = machine_rank(self.severities.get(label.val, 1), scores.get(label.val, 0))
        if entry.rank > PERSON and (retracted := _retracting(state.retractions, entry, case)):
            entry.withhold("retracted", retracted[-1].until)
        elif state.started_at and at < state.started_at - 0.001 and not state.backfilled:
            entry.withhold("trial", state.started_at)
        return True


def _retracting(retractions: list[Retraction], entry: Entry, case: Case | None) -> list[Retraction]:
    """The retractions that cover a claim behind the label. Empty unless every such claim is covered."""
    retractions = [each for each in retractions if each.label in (None, entry.val)]
    if not retractions:
        return []
    at, claims = entry.decided_at, backers(case, entry.val) or (None,)
    if all(any(each.covers(at, claim) for each in retractions) for claim in claims):
        return [each for each in retractions if any(each.covers(at, claim) for claim in claims)]
    return []


def _trip_breaker(connection: sa.Connection, state: State, new: list[Entry]) -> None:
    counted = [(entry.val, entry.decided_at) for entry in new if entry.withheld != "retracted"]
    spiking = breaker.rate_spikes(connection, counted, state.norms_from)
    for entry in new:
        if entry.val in spiking and not entry.withheld:
            state.holds.setdefault(entry.val, entry.decided_at)


def _labels_of(case: Case) -> list[Label]:
    return [
        Label(
            id="",
            uri=case.uri,
            cid=case.cid,
            val=val,
            neg=False,
            revision=case.revision,
            time=timestamp(applied_at(case, val)),
            decision="",
        )
        for val in standing(case.decision)
    ]

"""Updates the outbox from the ledger's labels, people's rulings and the operator's commands."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice

import sqlalchemy as sa

from streams.atproto.record_types import is_network_subject
from streams.atproto.syntax import did_of
from streams.errors import Misconfigured
from streams.events import Decision, Label, Post
from streams.labeler import breaker, state_store
from streams.labeler.entry import MACHINE, PERSON, REPLAY_PENALTY, Entry, machine_rank
from streams.labeler.outbox import PAGE, load_entries, save_entries
from streams.labeler.state_store import LOCK, Retraction, State
from streams.labeler.values import choose_value, is_self_labelled, policy_value, published_values
from streams.ledger import account_checks
from streams.ledger.archive import Archive, load_cases
from streams.ledger.case import Case, expiry, standing
from streams.ledger.queries import applied_at, supporting_drafts, withdrawn_since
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
        labels = [label for label in labels if is_network_subject(label.uri, label.cid)]
        if not labels:
            return []
        uris, changed, new = {label.uri for label in labels}, {}, []
        posts = Archive(self.database).posts(uris)
        with state_store.changing(self.database, State) as (connection, state):
            entries, known = load_entries(connection, uris), load_cases(connection, cases.c.uri, uris)
            for label in labels:
                case, variants = known.get(label.uri), _variants(entries, label.uri, label.val)
                if any(each.revision >= label.revision for each in variants):
                    continue
                # A label keeps the value that it has, also one from before there were text values.
                current = next((each for each in variants if each.stands or each.is_public), None)
                key = label.uri, current.val if current else choose_value(label.val, case)
                entry = changed[key] = entries.setdefault(key, Entry(*key))
                entry.revision, entry.deleted = label.revision, bool(case and case.deleted)
                entry.exp = label.exp
                if label.neg or withdrawn_since(case, label.revision, label.cid, label.val):
                    for each in (entry, *variants):
                        each.cid = each.withheld = None
                        changed[each.uri, each.val] = each
                elif entry.cid != (label.cid or ""):
                    self._start(entry, label, case, posts.get(label.uri), state)
                    new.append(entry)
            save_entries(connection, changed.values(), now)
            _recount_strikes(connection, (entry.uri for entry in new if entry.withheld == "retracted"))
            if breaker_on:
                _trip_breaker(connection, state, new)
        return list(changed.values())

    def apply_decisions(self, decisions: Sequence[Decision], now: float) -> None:
        """Apply decisions that change how a standing label is treated, and so come with no label event."""
        latest = {each.uri: each for each in decisions if standing(each)}
        if not latest:
            return
        with self.database.write([LOCK]) as connection:
            entries = [entry for entry in load_entries(connection, latest).values() if entry.stands]
            known = load_cases(connection, cases.c.uri, {entry.uri for entry in entries})
            for entry in entries:
                case = known.get(entry.uri)
                if not (case and policy_value(entry.val) in standing(case.decision)):
                    continue
                if entry.withheld == "self-labelled":
                    if latest[entry.uri].cid != entry.cid:  # The edit may have removed the self-label.
                        entry.withheld = None
                elif _confirmed_at(case, policy_value(entry.val)) > entry.withheld_at:
                    # A person's ruling moves the label to the front, and overrides what withheld it before.
                    entry.withheld, entry.rank, entry.revision = None, PERSON, case.revision
                    entry.exp = expiry(case.decision, policy_value(entry.val))
            save_entries(connection, entries, now)

    def known_to_people(self, case: Case) -> set[str]:
        """The published values of the standing labels that a moderator can see, or that a person gave."""
        with self.database.read() as connection:
            entries = load_entries(connection, [case.uri])
        found = set()
        for val in standing(case.decision):
            variants = [each for each in _variants(entries, case.uri, val) if each.stands or each.is_public]
            for entry in variants or [Entry(case.uri, val)]:  # The intake may not have read the label yet.
                known = entry.is_public or _confirmed_at(case, val)
                if entry.withheld == "self-labelled" or (known and not entry.withheld):
                    found.add(entry.val)
        return found

    def record_external(
        self, uri: str, cid: str, applied: Mapping[str, bool], at: float, expiries: Mapping[str, str | None]
    ) -> None:
        """Record the values that a moderator applied or removed in Ozone, so that we do not repeat it."""
        labels_applied = {policy_value(val) for val, is_applied in applied.items() if is_applied}
        with self.database.write([LOCK]) as connection:
            entries = load_entries(connection, [uri])
            for val, is_applied in applied.items():
                entry = entries.setdefault((uri, val), Entry(uri, val))
                if is_applied:
                    entry.cid, entry.withheld, entry.rank = entry.cid or cid, None, PERSON
                    entry.sent_cid = entry.sent_cid or cid
                    entry.exp = entry.sent_exp = expiries.get(val)
                else:
                    # If the moderator only exchanged one published value for another, this one is done with.
                    entry.cid = None if policy_value(val) in labels_applied else entry.cid or cid
                    entry.withhold("removed", at)
                    if entry.sent_cid == cid:  # Ozone keys on the CID, so we negate one on another version.
                        entry.sent_cid = None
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
        standing_labels = (label for case in Archive(self.database).standing() for label in _labels_of(case))
        while labels := list(islice(standing_labels, PAGE)):
            self.apply([label for label in labels if label.time <= start], now, breaker_on=False)
            self.apply([label for label in labels if label.time > start], now)
        with state_store.changing(self.database, State) as (_, state):
            state.backfill_done = True

    def release(self, values: Sequence[str], now: float, *, discard: bool = False) -> dict[str, int]:
        """End the breaker's hold on these values, or on all. Return how many labels each held."""
        counts, values = {}, list(map(policy_value, values))
        with state_store.changing(self.database, State) as (connection, state):
            if unheld := set(values) - state.holds.keys():
                raise Misconfigured(f"{min(unheld)} is not held; `skysieve labeler status` shows what is")
            for val in set(values or state.holds):
                since, held = state.holds.pop(val), _c.lane.in_(published_values(val)) & (_c.turn >= MACHINE)
                counts[val] = connection.scalar(sa.select(sa.func.count()).where(held)) or 0
                if discard:
                    discarded = {"withheld": "discarded", "withheld_at": now, **_IDLE}
                    unsent = label_outbox.update().where(held, _c.sent_cid.is_(None)).returning(_c.uri)
                    _recount_strikes(connection, connection.scalars(unsent.values(discarded)).all())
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
        in_span = (
            sa.select(_c.uri).distinct().where(_c.decided_at.between(retraction.since, retraction.until))
        )
        remaining = (row.uri for row in self.database.rows(in_span))
        while uris := list(islice(remaining, PAGE)):  # In short transactions, so that publishing goes on.
            with self.database.write([LOCK]) as connection:
                known = load_cases(connection, cases.c.uri, uris)
                covered = [
                    entry
                    for entry in load_entries(connection, uris).values()
                    if entry.stands
                    and entry.withheld in (None, "trial", "self-labelled")
                    and entry.rank > PERSON
                    if retraction in _retracting(retractions, entry, known.get(entry.uri))
                ]
                for entry in covered:
                    entry.withhold("retracted", now)
                    public += entry.is_public
                    private += not entry.is_public
                if not dry_run:
                    save_entries(connection, covered, now)
                    _recount_strikes(connection, (entry.uri for entry in covered))
        return public, private

    def _start(self, entry: Entry, label: Label, case: Case | None, post: Post | None, state: State) -> None:
        """Fill in the entry of a new label."""
        decision, at = case.decision if case else None, datetime.fromisoformat(label.time).timestamp()
        entry.cid, entry.decided_at, entry.withheld = label.cid or "", at, None
        if case and _confirmed_at(case, label.val):
            entry.rank = PERSON
        else:
            entry.rank = machine_rank(self.severities.get(label.val, 1), standing(decision).get(label.val, 0))
            entry.rank += REPLAY_PENALTY if post and post.replayed else 0
        if entry.rank > PERSON and (retracted := _retracting(state.retractions, entry, case)):
            entry.withhold("retracted", retracted[-1].until)
        elif is_self_labelled(entry.val, entry.cid, post):
            entry.withhold("self-labelled", at)
        elif state.started_at and at < state.started_at - 0.001 and not state.backfilled:
            entry.withhold("trial", state.started_at)


def _variants(entries: Mapping[tuple[str, str], Entry], uri: str, val: str) -> list[Entry]:
    """The entries of one label of the policy, under any of its published values."""
    return [entries[uri, each] for each in published_values(val) if (uri, each) in entries]


def _confirmed_at(case: Case, val: str) -> float:
    """When a person applied this standing label, or 0 if only machines did."""
    rulings = (claim for claim in case.rulings if val in standing(claim.draft))
    by_person = any(draft.stage == "human" for draft in supporting_drafts(case, val))
    return max(claim.ruled_at for claim in rulings) if by_person else 0


def _recount_strikes(connection: sa.Connection, uris: Iterable[str]) -> None:
    """Labels that were taken back are no strikes, so their authors' labels may have to go too."""
    account_checks.bring_forward(connection, set(map(did_of, uris)))


def _retracting(retractions: list[Retraction], entry: Entry, case: Case | None) -> list[Retraction]:
    """The retractions that cover a claim behind the label. Empty unless every such claim is covered."""
    val = policy_value(entry.val)
    retractions = [each for each in retractions if each.label in (None, val, entry.val)]
    if not retractions:
        return []
    at, claims = entry.decided_at, supporting_drafts(case, val) or (None,)
    if all(any(each.covers(at, claim) for each in retractions) for claim in claims):
        return [each for each in retractions if any(each.covers(at, claim) for claim in claims)]
    return []


def _trip_breaker(connection: sa.Connection, state: State, new: list[Entry]) -> None:
    """Count the machines' labels on new posts by the policy's value, and hold the values that spike."""
    new = [entry for entry in new if PERSON < entry.rank < REPLAY_PENALTY and entry.withheld != "retracted"]
    counted = [(policy_value(entry.val), entry.decided_at) for entry in new]
    spiking = breaker.rate_spikes(connection, counted, state.norms_from)
    for entry, (val, at) in zip(new, counted, strict=True):
        if val in spiking and not entry.withheld:
            state.holds.setdefault(val, at)


def _labels_of(case: Case) -> list[Label]:
    label = partial(Label, id="", decision="", uri=case.uri, revision=case.revision, neg=False)
    return [
        label(cid=cid or None, val=val, time=timestamp(applied_at(case, val)), exp=expiry(case.decision, val))
        for val, cid in case.label_cids.items()
    ]

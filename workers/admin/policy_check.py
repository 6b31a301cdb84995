"""What a new policy changes, and which heads, precedents and labels no longer fit its definitions."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TypeVar

import msgspec

from models.policy import Policy, Strikes, added_labels, load_policy
from streams.ledger.case import standing
from workers.admin.account import AccountChange, account_changes
from workers.registry.precedents import stored_precedents
from workers.resources import Resources

T = TypeVar("T")


class OutdatedHead(msgspec.Struct, frozen=True):
    head: str
    label: str
    cause: str


class ListChange(msgspec.Struct, frozen=True):
    label: str | None  # None for the list of trusted authors.
    field: str
    entries: int
    added: list[str]
    removed: list[str]


class PolicyCheck(msgspec.Struct, kw_only=True):
    version: str
    replaces: str
    added: list[str]
    removed: list[str]
    reworded: list[str]
    actions: dict[str, str]  # The new action of each label whose action changes.
    thresholds: dict[str, float | None]  # Likewise. None is the judge's own.
    strikes: dict[str, Strikes | None]  # Likewise.
    accounts: list[AccountChange]  # By the strikes that they have now.
    profiles: str | None  # The new action, if it changes.
    lists: list[ListChange]
    exact_only: list[str]  # The labels that no model looks for.
    heads: list[OutdatedHead]
    precedents: dict[str, list[str]]  # Ids, by the label that is gone or reworded.
    standing_labels: dict[str, int]  # Posts, profiles and accounts, by the label that the new policy lacks.


def check_policy(resources: Resources, new: Policy, old: Policy | None = None) -> PolicyCheck:
    if new.classifiers:  # One that does not load would stop every caption pool.
        from models.media.classifiers import load_classifiers

        load_classifiers(new)
    old = old or resources.workers_policy()
    removed, reworded = (
        sorted(old.labels.keys() - new.labels.keys()),
        sorted(old.labels.keys() & new.labels.keys() - old.same_labels(new)),
    )
    trends = resources.snapshot().trend_heads.live
    precedents: dict[str, list[str]] = {}
    for precedent in stored_precedents(resources.kv).values():
        for label in precedent.labels:
            if label in reworded or label not in new.labels:
                precedents.setdefault(label, []).append(precedent.id)
    defined = {*new.labels, *(head.label for head in trends)}  # A taught label needs no place in the policy.
    labels = (label for case in resources.archive.standing() for label in standing(case.decision))
    return PolicyCheck(
        version=new.version,
        replaces=old.version,
        added=sorted(new.labels.keys() - old.labels.keys()),
        removed=removed,
        reworded=reworded,
        actions={
            label: new.action(label)
            for label in sorted({*new.labels, *new.actions})
            if new.action(label) != old.action(label)
        },
        thresholds=_changed(old.thresholds, new.thresholds),
        strikes=_changed(old.strikes, new.strikes),
        accounts=account_changes(resources.database, old, new),
        profiles=new.profiles if new.profiles != old.profiles else None,
        lists=list(_list_changes(old, new)),
        exact_only=list(new.exact_only),
        heads=[
            *_outdated_heads(resources, new.for_models),
            *(
                OutdatedHead(
                    f"trend:{head.name}", head.label, "removed" if head.label in removed else "reworded"
                )
                for head in trends
                if head.label in (*removed, *reworded)
            ),
        ],
        precedents=precedents,
        standing_labels=Counter(label for label in labels if label not in defined),
    )


def _changed(old: Mapping[str, T], new: Mapping[str, T]) -> dict[str, T | None]:
    return {label: new.get(label) for label in sorted({*old, *new}) if new.get(label) != old.get(label)}


def _list_changes(old: Policy, new: Policy) -> Iterator[ListChange]:
    was, becomes = _lists(old), _lists(new)
    for label, field in {**was, **becomes}:
        before, after = was.get((label, field), set()), becomes.get((label, field), set())
        if before != after:
            yield ListChange(label, field, len(after), sorted(after - before), sorted(before - after))


def _lists(policy: Policy) -> dict[tuple[str | None, str], set[str]]:
    lists: dict[tuple[str | None, str], set[str]] = {(None, "trusted"): {*policy.trusted}}
    for label, rules in policy.exact.items():
        lists |= {(label, field): {*entries} for field, entries in msgspec.structs.asdict(rules).items()}
    return lists


def _outdated_heads(resources: Resources, new: Policy) -> Iterator[OutdatedHead]:
    built_in, heads = load_policy(), resources.snapshot().heads()
    added = added_labels(new)
    for role in heads if resources.models.judge_kind == "classifier" else ["filter"]:
        meta = heads[role].meta
        learned = dict.fromkeys((built_in.labels.keys() - added) & {*meta.outputs}, built_in) | {
            adapter.label: resources.registry.policies.get(adapter.policy) or resources.policy
            for adapter in meta.adapters
        }
        for label, policy in sorted(learned.items()):
            if label not in new.labels:
                yield OutdatedHead(role, label, "removed")
            elif label not in policy.same_labels(new):
                yield OutdatedHead(role, label, "reworded")
        if role == "filter":
            unlearned = added - learned.keys()
            yield from (OutdatedHead(role, label, "unlearned") for label in sorted(unlearned))

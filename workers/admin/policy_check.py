"""What a change of policy would leave behind: heads, precedents and labels made under other words."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from models.policy import Policy, added_labels, load_policy
from streams.ledger.case import standing
from workers.registry.precedents import stored_precedents
from workers.resources import Resources


class Misfit(msgspec.Struct, frozen=True):
    head: str
    label: str
    cause: str


class PolicyCheck(msgspec.Struct, kw_only=True):
    version: str
    replaces: str
    added: list[str]
    removed: list[str]
    reworded: list[str]
    actions: dict[str, str]  # The new action of each label whose action changes.
    heads: list[Misfit]
    precedents: dict[str, list[str]]  # Ids, by the label that is gone or reworded.
    standing_labels: dict[str, int]  # Posts, by the label that the new policy lacks.


def check_policy(resources: Resources, new: Policy, old: Policy | None = None) -> PolicyCheck:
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
        heads=[
            *_trained_misfits(resources, new),
            *(
                Misfit(f"trend:{head.name}", head.label, "removed" if head.label in removed else "reworded")
                for head in trends
                if head.label in (*removed, *reworded)
            ),
        ],
        precedents=precedents,
        standing_labels=Counter(label for label in labels if label not in defined),
    )


def _trained_misfits(resources: Resources, new: Policy) -> Iterator[Misfit]:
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
                yield Misfit(role, label, "removed")
            elif label not in policy.same_labels(new):
                yield Misfit(role, label, "reworded")
        if role == "filter":
            unlearned = added - learned.keys()
            yield from (Misfit(role, label, "unlearned") for label in sorted(unlearned))

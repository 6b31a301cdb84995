"""What must hold after any faults. It reads with kcat and SQL, and uses none of skysieve's logic."""

import json
import subprocess
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec
import psycopg

from streams.storage.compression import decompress

STRIKES = {"rude": 2, "threat": 3}  # So many labelled posts label their account. No trial lasts a day.


@dataclass
class Truth:
    """What authors and reviewers did to one post."""

    cids: list[str]  # Of its versions, in order.
    deleted: bool = False
    earned: set[str] = field(default_factory=set)  # Labels that must stand, whatever else does.
    ruling: set[str] | None = None  # Exactly the labels that must stand, if a person had the last word.


@dataclass
class Outcome:
    labels: list[dict]
    justifications: list[dict]
    ledger: dict[str, dict]  # The decision of each URI that has one.
    judged: dict[str, set[str]]  # For each URI, the versions that the pipeline judged.
    archived: set[str]
    dead_letters: list[str]


def read_outcome(brokers, database):
    def topic(name, form="%s\n"):
        command = ["kcat", "-C", "-b", brokers, "-t", name, "-f", form, "-e", "-q"]
        return subprocess.run(command, capture_output=True, check=True).stdout.decode().split("\n")[:-1]

    with psycopg.connect(database.replace("+psycopg", "")) as connection:
        rows = connection.execute("SELECT uri, record FROM cases")
        cases = {uri: msgspec.msgpack.decode(decompress(record)) for uri, record in rows}
        return Outcome(
            labels=list(map(json.loads, topic("labels"))),
            justifications=list(map(json.loads, topic("justifications"))),
            ledger={uri: case["decision"] for uri, case in cases.items() if "decision" in case},
            judged={
                uri: {
                    each["draft"]["cid"]
                    for each in case.get("claims", ())
                    if each["source"] in ("filter", "actor")
                }
                for uri, case in cases.items()
            },
            archived={uri for (uri,) in connection.execute("SELECT uri FROM archive")},
            dead_letters=topic("dead-letters", "%k\n"),
        )


def check(truths, outcome):
    """For each property, the posts or ids that break it."""
    ledger, shown = outcome.ledger, _fold(outcome.labels)
    live = {uri: truth for uri, truth in truths.items() if not truth.deleted}
    deleted = truths.keys() - live.keys()
    ruled = {uri: truth.ruling for uri, truth in live.items() if truth.ruling is not None}
    newest = {event["uri"]: event for event in sorted(outcome.justifications, key=_revision)}
    values = defaultdict(set, shown)
    strikes = Counter((uri.split("/")[2], val) for uri in live for val in values[uri] & STRIKES.keys())
    earned = {(did, val) for (did, val), count in strikes.items() if count >= STRIKES[val]}
    on_accounts = {(uri, val) for uri in shown if uri.startswith("did:") for val in shown[uri]}
    return {
        "no post is lost": {uri for uri in live if newest.get(uri, {}).get("cid") not in live[uri].cids},
        "every version is judged": {uri for uri in live if set(live[uri].cids) != outcome.judged.get(uri)},
        "no post is given up": {
            *outcome.dead_letters,
            *(uri for uri, decision in ledger.items() if decision["cause"] in ("unreadable", "unjudged")),
        },
        "no two decisions have one id": _clashes(outcome.justifications, "id"),
        "no two decisions have one revision": _clashes(outcome.justifications, "uri", "revision"),
        "no two labels have one revision": _clashes(outcome.labels, "uri", "val", "revision"),
        "no deleted post has a label": deleted & shown.keys(),
        "no deleted post is kept": deleted & {*ledger, *outcome.archived},
        "no label is against a person": {
            uri for uri in ruled if values[uri] != ruled[uri] or newest.get(uri, {}).get("stage") != "human"
        },
        "no label is shed": {uri for uri in live if live[uri].earned - values[uri]},
        "an account has exactly the labels that its strikes earn": {did for did, _ in earned ^ on_accounts},
        "the labels topic, folded, equals the ledger": {
            uri for uri in {*ledger, *shown} if shown.get(uri, set()) != _applied(ledger.get(uri))
        },
        "the last justification equals the ledger": {
            uri for uri in live if newest.get(uri) != ledger.get(uri)
        },
    }


def _fold(labels):
    """By docs/topics.md: keep the highest revision of each (uri, val), which stands unless it is negated."""
    newest = {(label["uri"], label["val"]): label for label in sorted(labels, key=_revision)}
    standing = defaultdict(set)
    for (uri, val), label in newest.items():
        if not label["neg"]:
            standing[uri].add(val)
    return dict(standing)


def _applied(decision):
    if not decision or decision["verdict"] != "violation":
        return set()
    return {label["val"] for label in decision["labels"]}


def _clashes(events, *fields):
    first = {}
    return {
        event[fields[0]]
        for event in events
        if first.setdefault(tuple(event[name] for name in fields), event) != event
    }


def _revision(event):
    return event["revision"]

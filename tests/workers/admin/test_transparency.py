import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from msgspec.structs import replace

from streams.errors import Misconfigured
from streams.events import Account, Delete
from streams.labeler.reports import Report, TokenReused, file_report
from streams.ledger.archive import Archive
from streams.ledger.transparency import month_of
from streams.ledger.writer import LedgerWriter
from streams.storage.schema import archive, tallies
from streams.times import DAY_S
from tests.labeling import enter, flag, network_post
from tests.processes import Skysieve
from tests.support import make_claim, make_post, make_resources
from workers.admin.transparency import monthly_report

LABELS = ("rude", "threat", "porn")


def this_month(database):
    return msgspec.to_builtins(monthly_report(database, month_of(time.time())))


def ruling(post, *labels, at):
    return replace(make_claim(post, *labels, source="human"), ruled_at_ms=round(at * 1000))


def traffic(dice, did):
    for number in range(40):
        post = make_post(f"{did} {number}", did=did)
        for attempt in range(dice.randint(1, 2)):
            labels, verdict = dice.sample(LABELS, dice.randint(0, 2)), dice.choice([None, None, "review"])
            yield make_claim(replace(post, attempt=attempt), *labels, verdict=verdict)
        if dice.random() < 0.4:
            yield ruling(post, *dice.sample(LABELS, dice.randint(0, 2)), at=time.time())
        if dice.random() < 0.2:
            yield Delete(uri=post.uri, did=did, rev="2")


def count_from_topics(messages):
    """By docs/topics.md alone."""
    events = {(topic, value): json.loads(value) for topic, _, value in messages if value}
    decisions = {each["id"]: each for (topic, _), each in events.items() if topic == "justifications"}
    counts = Counter()
    for decision in decisions.values():
        decision["by"] = "person" if decision["stage"] == "human" else "machine"
        counts["decisions", decision["verdict"], decision["by"]] += 1
        for label in decision["labels"] if decision["verdict"] == "violation" else ():
            counts["violations", label["val"], decision["by"]] += 1
    for label in (each for (topic, _), each in events.items() if topic == "labels"):
        decision = decisions[label["decision"]]
        by = decision["by"] if decision["revision"] == label["revision"] else "removal"
        counts["labels_withdrawn" if label["neg"] else "labels_applied", label["val"], by] += 1
    return counts


def test_the_counts_equal_the_topics_under_redelivery_and_replicas_and_outlast_the_archive(database):
    dids = [f"did:plc:{name}" for name in "abc"]

    def replica(seed):
        dice = random.Random(seed)
        events = list(traffic(dice, dids[seed % 3]))
        events = dice.sample(events * 2, 2 * len(events))
        return [each for at in range(0, len(events), 9) for each in enter(database, *events[at : at + 9])]

    with ThreadPoolExecutor(4) as threads:  # Two of them have the same author, as in a rebalance.
        messages = [each for own in threads.map(replica, range(4)) for each in own]
    messages += enter(database, Account(did=dids[0], rev="3", active=False, status="deleted"))
    writer = LedgerWriter(database, DAY_S, 0)
    for day in range(1, 40):
        while writer.expire(time.time() + day * DAY_S * 0.99):
            pass
    assert database.rows(archive.select()) == []

    expected, report = count_from_topics(messages), this_month(database)
    figures = {figure for figure, _, _ in expected}
    counted = {
        (f, name, by): n for f in figures for name, row in report[f].items() for by, n in row.items() if n
    }
    assert counted == expected
    assert len(database.rows(tallies.select().where(tallies.c.figure != "seconds"))) == len(expected)
    assert len(figures) == 4 and {by for _, _, by in expected} == {"machine", "person", "removal"}


def test_reports_appeals_and_times_are_counted_once(database):
    now, (upheld, overturned, bare, reported, waiting) = time.time(), map(network_post, "abcde")
    flag(database, [replace(post, seen_at=now - 500) for post in (upheld, overturned)], "rude")
    flag(database, [bare, reported])
    flag(database, [waiting], verdict="review")
    for post, ago in ((upheld, 100), (overturned, 7000), (bare, 200)):
        file_report(database, Report(post.uri, post.cid, post.did, now, True, "No.", "appeal"), post.uri)
        enter(database, ruling(post, *["rude"] * (post is upheld), at=now + ago))
        enter(database, ruling(post, "threat", at=now + ago + 1))
    for reporter in "ab":
        file_report(database, Report(reported.uri, reported.cid, reporter, now, False, "", "spam"), reporter)
    with pytest.raises(TokenReused):
        file_report(database, Report(reported.uri, reported.cid, "a", now, False, "", "spam"), "a")
    waited = Archive(database).case(waiting.uri).history[-1].at + 3600
    for _ in range(2):
        enter(database, ruling(reported, at=now + 60), ruling(waiting, at=waited))
    LedgerWriter(database, DAY_S, DAY_S).expire(now + 365 * DAY_S)

    report = this_month(database)
    assert report["reports"] == {"spam": 2}
    assert report["appeals"] == {"filed": 3, "upheld": 1, "overturned": 1, "no_label": 1}
    assert 500 <= report["median_seconds"].pop("arrival_to_label") < 600
    assert report["median_seconds"] == {
        "review_to_ruling": 3600,
        "report_to_action": 60,
        "appeal_to_ruling": 200,
    }


def test_another_month_is_empty_and_a_wrong_one_is_refused(tmp_path):
    database = make_resources(state=tmp_path).database
    flag(database, [network_post("a")], "rude")
    assert monthly_report(database, "2020-02").decisions == {}
    with pytest.raises(Misconfigured, match="YYYY-MM"):
        monthly_report(database, "2020-13")
    printed = Skysieve("report", state=tmp_path).finish().stdout
    assert ["rude", "1", "0"] in [line.split() for line in printed.splitlines()]

"""Discovery and heads, through the pools and the ledger, on made-up embeddings."""

import json

import jsonschema
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from streams.errors import Misconfigured
from streams.events import Delete
from streams.ledger import scan
from streams.storage.schema import archive, metadata
from streams.topics import LABELS, SKETCHES, VERDICTS
from streams.trends.detected import find_detected
from streams.trends.matches import count_matches, expire_matches
from streams.trends.vectors import VectorLog
from tests.support import ROOT, fold, make_claim, make_resources, read_events, teach_from, with_sweeper
from tests.vectors import Traffic, vector
from workers.cli import app
from workers.pools import discovery, trend
from workers.pools import ledger as ledger_pool
from workers.pools.trend.detected import TrendDescriber
from workers.registry.trend_heads import save_trend_head


class Site(Traffic):
    def __init__(self, resources):
        super().__init__()
        self.resources = resources
        self.ledger, self.pool, self.discovery = (
            ledger_pool.build(resources),
            trend.build(resources),
            discovery.build(resources),
        )

    def enter(self, events):
        self.ledger(events)
        self.ledger.delivered()

    def archived(self, posts, *labels):
        self.enter([make_claim(post, *labels) for post in posts])
        return posts

    def passed_on(self, posts, topic):
        return [event for to, event in self.pool(posts, self.resources.snapshot()) if to is topic]

    def discover(self, posts, discovery=None):
        sketches, discovery = self.passed_on(posts, SKETCHES), discovery or self.discovery
        batches = (sketches[at : at + 100] for at in range(0, len(sketches), 100))
        return [each.event for batch in batches for each in discovery(batch, self.resources.snapshot())]

    def teach(self, label="scam", topic="scam", **options):
        examples = self.archived([self.post(topic) for _ in range(6)])
        return teach_from(self.resources, label, [post.uri for post in examples], **options)

    def decision(self, post):
        return self.resources.archive.cases([post.uri])[post.uri].decision

    def command(self, *arguments):
        result = CliRunner().invoke(
            app, ["trend", *arguments, "--state", str(self.resources.settings.state)], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return result.stdout


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr("workers.runtime.logs.configure_logs", lambda level: None)
    return Site(make_resources(state=tmp_path))


@pytest.fixture
def on_each_database(tmp_path, database):
    resources = make_resources(state=tmp_path)
    resources.database = database
    return Site(resources)


def delete(post):
    return Delete(uri=post.uri, did=post.did, rev="2")


def test_trends_keep_their_id_are_ranked_by_harm_and_label_nothing(site):
    posts = site.minutes(6) + site.minutes(3, goal=30, scam=8)
    scams = [post for post in posts if "scam" in post.text]
    site.archived(scams[::2], "other")
    site.archived([post for post in posts if post not in scams[::2]])
    events = site.discover(posts)
    assert len(events) > len({event.id for event in events}) == 2
    assert not site.passed_on(posts, VERDICTS)

    scam, goal = json.loads(site.command("list", "--json"))["trends"]
    jsonschema.validate(scam, json.loads((ROOT / "docs/schemas/trends.json").read_text()))
    assert (scam["words"], scam["authors"], scam["flagged"]) == (["scam"], 24, 0.5)
    assert (goal["words"], goal["authors"], goal["flagged"]) == (["goal"], 90, 0)
    assert set(scam["examples"]) < {post.uri for post in scams}
    assert "scam the post" in site.command("show", scam["id"])

    lesson = json.loads(site.command("teach", "fraud", scam["id"], "--json"))
    assert (lesson["examples"], lesson["lately"]["matched"]) == (24, 0)
    assert len(site.passed_on([site.post("scam"), site.post("goal")], VERDICTS)) == 1
    assert all(word in site.command("list") for word in (scam["id"], "fraud", "trial"))


def test_the_window_survives_a_restart_and_a_rebalance_and_counts_repeats_once(on_each_database):
    site = on_each_database
    first = site.minutes(5) + site.minutes(1, scam=8)
    assert not site.discover(first)
    assert not site.discover(first[-108:])
    (other,) = site.discover(site.minutes(1, rate=90, scam=8), discovery.build(site.resources))
    (back,) = site.discover(last := site.minutes(1, rate=90, scam=8))
    assert (other.id, other.posts, back.posts) == (back.id, 16, 24)
    site.discovery.maintain()
    assert site.discover(last, discovery.build(site.resources)) == [back]


def test_copies_of_a_clip_are_one_trend_whatever_is_written_with_them(site):
    usual = [site.post(shows=[None]) for _ in range(200)]
    events = site.discover(usual + [site.post(shows=["opening", "ending"]) for _ in range(20)])
    assert [(event.medium, event.posts) for event in events] == [("media", 20)]


async def test_a_head_reviews_then_labels_then_is_withdrawn_and_a_person_overrules_it(on_each_database):
    site = on_each_database
    past, ruled, harmless = site.archived([site.post("scam"), site.post("scam"), site.post()])
    site.enter([make_claim(ruled, source="human")])
    lesson = site.teach()
    assert {match.post.uri for match in lesson.matches} == {past.uri, ruled.uri}
    assert site.decision(past).verdict == "approve"

    (live,) = site.archived([site.post("scam")], "rude")
    site.enter(site.passed_on([live, harmless], VERDICTS))
    swept = await with_sweeper(site.resources, "sweep", "scam")
    assert (swept.posts, swept.matched, swept.revised, swept.labelled) == (10, 9, 7, 0)
    found = site.decision(past)
    assert (found.verdict, found.cause, found.stage, found.labels[0].val) == (
        "review",
        "unsure",
        "trend",
        "scam",
    )
    assert [each.kind for each in found.justification.evidence] == ["text", "trend", "trend", "trend"]
    assert (await with_sweeper(site.resources, "sweep", "scam")).revised == 0

    assert (await with_sweeper(site.resources, "promote", "scam")).labelled == 8
    assert [label.val for label in site.decision(live).labels] == ["rude", "scam"]
    assert site.passed_on([site.post("scam")], VERDICTS)[0].ruling.verdict == "violation"
    assert (site.decision(ruled).stage, site.decision(harmless).revision) == ("human", 1)

    with site.resources.database.write() as connection:  # Labels outlive the archive.
        connection.execute(archive.delete())
    expire_matches(site.resources.database, before=float("inf"))
    assert (await with_sweeper(site.resources, "retire", "scam")).withdrawn == 8
    assert (site.decision(past).verdict, len(site.decision(live).labels)) == ("approve", 1)
    assert not site.passed_on([site.post("scam")], VERDICTS)
    assert not count_matches(site.resources.database)
    async with site.resources.open_bus() as bus:
        assert not fold(await read_events(bus, LABELS, 16))


async def test_a_claim_that_arrives_after_retirement_labels_nothing(site):
    site.teach()
    await with_sweeper(site.resources, "promote", "scam")
    (post,) = posts = [site.post("scam")]
    (late,) = site.passed_on(posts, VERDICTS)
    await with_sweeper(site.resources, "retire", "scam")
    site.enter([late, make_claim(post)])
    assert site.decision(post).verdict == "approve"


def test_a_head_retired_during_a_batch_claims_nothing(site):
    head, at_its_start = site.teach().head, site.resources.snapshot()
    save_trend_head(site.resources.kv, replace(head, status="retired"))
    assert VERDICTS not in [topic for topic, _ in site.pool([site.post("scam")], at_its_start)]


async def test_teaching_again_replaces_a_head_and_a_name_keeps_both(site):
    old, new = site.archived([site.post("bomb"), site.post("knife")])
    site.teach("threat", "bomb")
    await with_sweeper(site.resources, "sweep", "threat")
    assert site.decision(old).justification.rules == ("threat.1",)
    assert site.teach("threat", "knife").replaced
    await with_sweeper(site.resources, "sweep", "threat")
    assert (site.decision(old).verdict, site.decision(new).verdict) == ("approve", "review")
    assert not site.teach("threat", "bomb", name="bombs").replaced
    assert {claim.source for claim in site.passed_on([old, new], VERDICTS)} == {"trend:threat", "trend:bombs"}
    assert len(site.resources.snapshot().trend_heads.examples["threat"]) == 6


async def test_a_video_head_points_at_the_frame_and_refuses_another_embedder(site):
    shots = [["title", None, "stunt"], *[[None, "stunt"]] * 5]
    examples = site.archived([replace(site.post(shows=each), text="") for each in shots])
    lesson = teach_from(site.resources, "stunt", [post.uri for post in examples])
    assert (lesson.head.space.medium, lesson.head.quality.recall) == ("media", 1)
    match = site.post(shows=[None, None, "stunt"])
    (claim,) = site.passed_on([match, site.post("stunt"), site.post(shows=["title"])], VERDICTS)
    frame = claim.ruling.justification.evidence[0]
    assert (claim.post.uri, frame.kind, frame.media, frame.at_s) == (match.uri, "frame", 0, 2)

    foreign = replace(match, media=(replace(match.media[0], models={"frames": "another"}),))
    assert not site.passed_on([foreign], VERDICTS)
    site.archived([foreign])
    swept = await with_sweeper(site.resources, "sweep", "stunt")
    assert (swept.matched, swept.refused) == (6, 1)


def test_unlike_examples_stop_a_mistake(site):
    def satire(n):
        halves = (vector(f"satire{n}", "scam")[:600], vector(f"satire{n}", "joke")[600:])
        return site.post(embedding=b"".join(halves))

    given, unseen = site.archived([satire(n) for n in range(5)]), [satire(9)]
    site.enter([delete(post) for post in given])
    assert site.teach().head.match(unseen)[0]
    given = site.archived([satire(n) for n in range(5)])
    head = site.teach(unlike=[post.uri for post in given]).head
    assert not head.match(unseen)[0]
    assert head.match([site.post("scam")])[0]


async def test_a_deleted_posts_words_are_kept_nowhere(site):
    posts = site.archived(site.minutes(4) + site.minutes(2, xylophone=10))
    (*_, event) = site.discover(posts)
    teach_from(site.resources, "scam", [event.id])
    (other,) = site.archived([site.post("noise", embedding=vector("other", "xylophone"))])
    await with_sweeper(site.resources, "sweep", "scam")
    assert (event.words, site.decision(other).stage) == (("xylophone",), "trend")

    site.enter([delete(post) for post in posts if "xylophone" in post.text])
    database = site.resources.database
    with database.read() as connection:
        assert "xylophone" not in repr(
            [connection.execute(t.select()).all()[-2000:] for t in metadata.sorted_tables]
        )
    after = TrendDescriber(database).describe(find_detected(database, event.id))
    assert (after.words, after.examples, site.resources.snapshot().trend_heads.examples["scam"]) == (
        (),
        (),
        [],
    )
    assert site.passed_on([site.post("xylophone")], VERDICTS)


@pytest.mark.parametrize(
    ("label", "count", "options", "message"),
    [
        ("Not OK", 5, {}, "lower-case"),
        ("scam", 5, {"name": "a/b"}, "lower-case"),
        ("scam", 4, {}, "5 to 200 examples, and was given 4"),
        ("scam", 201, {}, "was given more"),
        ("scam", 5, {"medium": "media"}, "5 of text and 0 of media"),
        ("scam", 5, {"unlike": ["at://did:plc:a/app.bsky.feed.post/gone"]}, "not in the archive"),
        ("scam", 5, {"unlike": ["absent.jsonl"]}, "absent.jsonl"),
    ],
)
def test_a_lesson_that_cannot_work_is_refused(site, label, count, options, message):
    uris = [post.uri for post in site.archived([site.post("scam") for _ in range(count)])]
    with pytest.raises(Misconfigured, match=message):
        teach_from(site.resources, label, uris + uris[:1], **options)
    assert not site.resources.snapshot().trend_heads.by_name


@pytest.mark.parametrize("command", ["show", "sweep", "promote", "retire"])
def test_an_unknown_name_is_refused(site, command):
    with pytest.raises(Misconfigured, match="trend list"):
        site.command(command, "absent")


def test_a_scan_gives_each_post_once_across_pages_and_ties(on_each_database):
    site = on_each_database
    posts = site.archived([site.post(seen_at=n // 400) for n in range(scan.PAGE * 3)])
    for since in (-1, 2):
        found = [post.uri for page in scan.scan(site.resources.database, since) for post in page]
        assert sorted(found) == sorted(post.uri for post in posts if post.seen_at >= since)


def test_a_sketch_that_arrives_after_its_posts_delete_is_not_kept(on_each_database):
    site = on_each_database
    gone, kept = site.post(), site.post()
    site.enter([delete(gone)])
    site.discover([gone])
    site.discover([gone, kept])
    assert [each.uri for page in VectorLog(site.resources.database).unread() for each in page] == [kept.uri]


def test_promote_tells_of_matches_that_are_not_decided_yet(site):
    site.teach(label="giveaway", name="scam")  # The policy has no such label.
    unread, waiting, gone = (site.post("scam") for _ in range(3))
    site.enter([*site.passed_on([unread, waiting, gone], VERDICTS)[1:], delete(gone)])
    shown = site.command("promote", "scam")
    assert "2 matches are not decided yet" in shown
    assert "labeler declare" in shown
    site.archived([unread, waiting])
    again = json.loads(site.command("promote", "scam", "--json"))
    assert (again["undecided"], again["labelled"]) == (0, 2)


async def test_a_full_sweep_withdraws_only_an_earlier_teachings_labels_past_the_archive(site):
    site.teach()
    await with_sweeper(site.resources, "promote", "scam")
    assert (await with_sweeper(site.resources, "sweep", "scam")).labelled == 6
    with site.resources.database.write() as connection:
        connection.execute(archive.delete())
    assert (await with_sweeper(site.resources, "sweep", "scam")).withdrawn == 0
    site.teach(topic="fraud")
    assert (await with_sweeper(site.resources, "sweep", "scam", since=0)).withdrawn == 0
    assert (await with_sweeper(site.resources, "sweep", "scam")).withdrawn == 6

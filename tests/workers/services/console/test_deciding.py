"""From the queue to the ledger."""

import io
import re
import time

import pytest
from PIL import Image

from models.policy import DEFAULT_POLICY, read_policy
from streams.errors import Unavailable
from streams.events import Delete, Edit
from streams.labeler.reports import open_appeals
from streams.ledger.blob_uses import sweep
from streams.storage import health
from streams.times import DAY_S
from tests.labeling import labels_in
from tests.reviewing import doubt, post, serving
from tests.support import fold, make_claim, make_resources
from workers.admin import review
from workers.admin.corrections import corrections, store_correction
from workers.registry.precedents import PRECEDENTS, decode_precedent

NO_LEDGER = "No ledger pool is running"


def delete(post):
    return Delete(uri=post.uri, did=post.did, rev="3z")


def precedents(site):
    kept = site.resources.kv.changes(PRECEDENTS).poll().values()
    return [decode_precedent(value).labels for value in kept if value]


@pytest.mark.parametrize(
    ("on_each_bus", "database"), [("embedded", "sqlite"), ("kafka", "postgres")], indirect=True
)
def test_a_decision_becomes_a_revision_and_a_precedent_and_closes_the_appeal(on_each_bus, database):
    resources = make_resources(**on_each_bus)
    resources.database = database
    with serving(resources) as site:
        site.enter(make_claim(appealed := post("a"), "threat"), doubt(waiting := post("b"), "rude"))
        site.appeal(appealed, "It was a quotation.", time.time() - 60)
        reviewer, rule = site.reviewer("night-shift"), resources.policy.rules["rude.1"]
        assert re.findall("post [ab]<", reviewer.get("/").text) == ["post a<", "post b<"]
        page = reviewer.get("/next")
        assert "It was a quotation." in page.text and NO_LEDGER in page.text

        page = reviewer.decide(page, "rude", reason=f"{rule.text} Plainly.")
        assert page.url.params["uri"] == waiting.uri
        assert site.decision(appealed).stage == "human"  # Although nothing has read the bus.
        assert "Nothing is waiting" in reviewer.decide(page).text
        labels = labels_in(site.apply(2))
        assert [(label.val, label.neg) for label in labels] == [("threat", True), ("rude", False)]
        assert "night-shift" not in repr(labels)
        decision = site.decision(appealed)
        assert (decision.stage, decision.revision, decision.models["reviewer"]) == ("human", 2, "night-shift")
        assert decision.justification.rules == ("rude.1",)
        assert decision.justification.summary == f"A moderator labelled this post rude. {rule.text} Plainly."
        assert (site.decision(waiting).verdict, open_appeals(database)) == ("approve", [])
        assert sorted(precedents(site)) == [(), ("rude",)]

        health.write_health(database, "one", [health.ReplicaHeartbeat("ledger", True, 0, {}, None, None)], [])
        page = reviewer.get("/").text
        assert NO_LEDGER not in page and "labelled rude" in page and "approved" in page
        assert reviewer.get("/post", params={"uri": "\0"}).status_code == 404


def test_a_decision_covers_only_the_version_that_was_seen(site):
    site.enter(doubt(one := post("a"), "rude"))
    site.appeal(one, "Why?", time.time() - 60)
    reviewer = site.reviewer()
    page = reviewer.open(one)
    site.enter(Edit(uri=one.uri, did=one.did, rev="3b", cid="edited"))
    site.enter(doubt(post("a", cid="edited", rev="3b", text="other words")))
    page = reviewer.decide(page)
    assert "has been edited since" in page.text and "other words" in page.text
    site.apply()
    decision = site.resources.archive.case(one.uri).decision
    assert (decision.cid, decision.verdict) == ("edited", "review")
    assert precedents(site) == [] and open_appeals(site.resources.database)


def test_an_appeal_shows_the_version_that_earned_the_label_and_is_closed_by_a_ruling_on_it(site):
    site.enter(make_claim(one := post("a", text="the abuse"), "rude"))
    site.enter(make_claim(post("a", cid="edited", rev="3b", text="kind words")))
    site.appeal(one, "Why?", time.time() - 60)
    reviewer = site.reviewer()
    page = reviewer.open(one)
    assert "the abuse" in page.text
    reviewer.decide(page)
    site.apply()
    assert site.resources.archive.case(one.uri).decision.verdict == "approve"
    assert not open_appeals(site.resources.database)


def test_a_deleted_post_leaves_the_queue_and_takes_no_decision(site):
    site.enter(doubt(clip := site.clip("a")))
    site.appeal(clip, "My own words.", time.time() - 60)
    reviewer = site.reviewer()
    page = reviewer.open(clip)
    site.enter(delete(clip))
    answer = reviewer.decide(page, "rude")
    assert answer.status_code == 409 and "was deleted" in answer.text and "My own words" not in answer.text
    assert "Nothing is waiting" in reviewer.get("/").text
    assert reviewer.get("/frame", params={"uri": clip.uri, "cid": clip.cid}).status_code == 404


def test_what_cannot_be_saved_comes_back_as_typed(site, monkeypatch):
    site.enter(doubt(one := post("a"), score=0.9), doubt(other := post("b")))
    first, second = site.reviewer(), site.reviewer("second")
    page = first.get("/next")
    assert second.get("/next").url.params["uri"] == other.uri
    assert "choose either" in first.submit(page, "/decide", reason="l").text
    assert "choose either" in first.decide(page, "rude", approve=1).text
    assert "at most 2,000" in first.decide(page, reason="x" * 2001).text
    assert "no label" in first.decide(page, "rdue").text

    second.decide(second.open(one), "threat")
    page = first.decide(page, "rude", reason="Only rude.")
    assert page.status_code == 409 and "someone else has just ruled" in page.text
    assert 'value="Only rude."' in page.text and re.search(r'value="rude"[^>]* checked', page.text)
    site.appeal(one, "Please.", time.time())
    page = first.decide(page, "rude")
    assert "has just appealed" in page.text

    async def away(*_):
        raise Unavailable("the bus is away")

    with monkeypatch.context() as patch:
        patch.setattr("streams.bus.embedded.EmbeddedBus.send", away)
        page = first.decide(page, "rude")
    assert page.status_code == 503 and open_appeals(site.resources.database)
    assert first.decide(page, "rude").status_code == 200
    assert fold(labels_in(site.apply(2))) == {(one.uri, one.cid, "rude")}


def test_an_appeal_against_nothing_can_be_closed(site):
    site.appeal(post("unknown"), "", time.time() - 60)
    reviewer = site.reviewer()
    assert "Nothing is waiting" in reviewer.submit(reviewer.get("/next"), "/dismiss").text


def test_a_label_for_what_could_not_be_read_teaches_nothing(site):
    site.enter(doubt(one := post("a", error="the picture is damaged")))
    reviewer = site.reviewer()
    reviewer.decide(reviewer.open(one), "porn")
    assert [label.val for label in labels_in(site.apply())] == ["porn"] and precedents(site) == []


def test_a_corrected_caption_keeps_its_frames_until_the_post_is_deleted(site):
    resources, reviewer = site.resources, site.reviewer()
    site.enter(doubt(clip := site.clip("a")))
    pictures = [resources.blobs.get(frame.key) for frame in clip.media[0].frames]
    frame = {"uri": clip.uri, "cid": clip.cid, "frame": 1}
    assert max(Image.open(io.BytesIO(reviewer.get("/frame", params=frame).content)).size) == 10
    assert reviewer.get("/frame", params=frame | {"clear": 1}).content == pictures[1]

    reviewer.decide(reviewer.open(clip), caption0=" A  sky.\r\n")
    assert list(corrections(resources.database)) == []
    reviewer.decide(reviewer.open(clip), caption0="Patches of\r\ncolour.")
    assert ">Patches of colour.</textarea>" in (page := reviewer.open(clip)).text
    sweep(resources.database, resources.blobs, time.time() + 1000 * DAY_S)
    (kept,) = corrections(resources.database)
    assert (kept.uri, kept.media, kept.caption, kept.original) == (
        clip.uri,
        0,
        "Patches of colour.",
        "A sky.",
    )
    assert [resources.blobs.get(key) for key in kept.frames] == pictures
    assert "no longer kept" in reviewer.decide(page, caption0="Too late.").text

    site.enter(delete(clip))
    assert list(corrections(resources.database)) == [] and not any(map(resources.blobs.get, kept.frames))


def test_what_is_stored_just_after_a_delete_is_erased_too(site, monkeypatch):
    resources, store = site.resources, review.store_precedents
    site.enter(doubt(one := post("a")))
    monkeypatch.setattr(review, "store_precedents", lambda *given: (site.enter(delete(one)), store(*given)))
    review.rule(resources.database, resources.registry, one.uri, [])
    kept = store_correction(resources.database, resources.blobs, site.clip("a"), 0, "Colours.")
    sweep(resources.database, resources.blobs, time.time())
    assert precedents(site) == list(corrections(resources.database)) == []
    assert not any(map(resources.blobs.get, kept.frames))


def test_a_rule_is_shown_as_it_read_then(site, tmp_path):
    resources, reviewer = site.resources, site.reviewer()
    resources.keep_policy()
    then = resources.policy.rules["rude.1"].text
    site.enter(doubt(post("a"), "rude", policy=resources.policy.version), doubt(post("b"), "rude"))
    (tmp_path / "new.toml").write_text(DEFAULT_POLICY.read_text().replace(then, "Is unkind."))
    resources.registry.policies.apply(read_policy(tmp_path / "new.toml"))
    assert re.search(rf"{then}\s+<[^>]+>Today it reads: Is unkind", reviewer.open(post("a")).text)
    assert re.search(r"Is unkind.\s+<[^>]+>As it reads today", reviewer.open(post("b")).text)

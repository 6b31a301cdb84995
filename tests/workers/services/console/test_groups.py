"""Groups, reports and the month's figures, as reviewers see them."""

import re
import time

from msgspec.structs import replace

from streams.labeler.reports import Report, file_report, open_appeals
from tests.groups import ADVERT, copies, pile_on
from tests.support import make_claim
from workers.pools.trend.behaviour import BehaviourDetector
from workers.registry.precedents import PRECEDENTS


def raise_group(site, posts):
    claims = BehaviourDetector(site.resources.database).claims(posts, site.resources.policy)
    site.enter(*map(make_claim, posts), *claims)


def tokens(page):
    return re.findall(r'name="post" value="(\w+)"', page.text)


def test_a_group_is_one_item_that_is_ruled_on_at_once_and_can_be_undone(site):
    posts, reviewer = copies(12), site.reviewer()
    raise_group(site, posts)
    queue = reviewer.get("/").text
    assert (queue.count('class="row"'), ADVERT in queue) == (1, True)
    page = reviewer.get("/next")
    assert page.text.count(ADVERT) == 12
    assert reviewer.submit(page, "/group", post=tokens(page)).status_code == 409

    rest = reviewer.submit(page, "/group", post=tokens(page)[1:], label="rude")
    assert tokens(rest) == tokens(page)[:1]
    assert "Nothing is waiting" in reviewer.submit(rest, "/group", post=tokens(rest), label="rude").text
    site.apply(12)
    assert {(site.decision(post).stage, site.decision(post).verdict) for post in posts} == {
        ("human", "violation")
    }
    assert not site.resources.kv.changes(PRECEDENTS).poll()

    again = reviewer.get(re.search(r'href="(/group[^"]*)"', reviewer.open(posts[0]).text)[1])
    reviewer.submit(again, "/group", post=tokens(again), approve=1)
    site.apply(12)
    assert {site.decision(post).verdict for post in posts} == {"approve"}
    assert re.search(r"<td>rude</td>(<td[^>]*>(0|12)</td>){3}", reviewer.get("/figures").text)


def test_a_group_ruling_leaves_a_post_that_a_colleague_ruled_on_meanwhile(site):
    posts, first, second = pile_on(10), site.reviewer(), site.reviewer("second")
    raise_group(site, [replace(post, text="<script>") for post in posts])
    page = first.get("/next")
    assert "<script>" not in page.text and "done=1" in str(second.get("/next").url)
    second.decide(second.open(posts[0]))
    answer = first.submit(page, "/group", post=tokens(page), label="rude")
    assert (answer.status_code, "1 of the posts" in answer.text) == (409, True)
    site.apply(10)
    assert [site.decision(post).verdict for post in posts] == ["approve"] + ["violation"] * 9


def test_a_group_ruling_may_grant_an_appeal_but_leaves_it_open_rather_than_turn_it_down(site):
    posts, reviewer = copies(10), site.reviewer()
    raise_group(site, posts)
    page = reviewer.get("/next")
    site.appeal(posts[0], "Read this.", time.time())
    page = reviewer.submit(page, "/group", post=tokens(page), label="rude")
    assert (page.status_code, "1 of the posts" in page.text) == (409, True)
    assert [site.decision(post).verdict for post in posts] == ["review"] + ["violation"] * 9
    assert open_appeals(site.resources.database)
    reviewer.submit(page, "/group", post=tokens(page), approve=1)
    assert (site.decision(posts[0]).verdict, open_appeals(site.resources.database)) == ("approve", [])


def test_a_reviewer_reads_what_reporters_wrote(site):
    (post,) = copies(1)
    site.enter(make_claim(post))
    report = Report(post.uri, post.cid, "did:plc:a", time.time(), False, "<b>phishing", "misleading-scam")
    file_report(site.resources.database, report, "token")
    page = site.reviewer().open(post).text
    assert all(part in page for part in ("Reported by 1 account", "misleading-scam", "&lt;b&gt;phishing"))

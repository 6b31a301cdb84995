"""Finding a post, holding it, and being told truly who decided what."""

import re
import time

from streams.events import Media
from streams.ledger.review_marks import marks_on
from streams.storage.schema import logins
from tests.reviewing import doubt, post, text_of
from tests.support import make_claim


def test_a_second_tab_releases_nothing_and_logging_out_releases_all(site):
    site.enter(doubt(one := post("a"), score=0.9), doubt(other := post("b")))
    ada, bo = site.reviewer("ada"), site.reviewer("bo")
    assert ada.get("/next").url.params["uri"] == one.uri
    page = ada.open(other)
    assert "a colleague has it open" in bo.get("/next").text
    ada.submit(page, "/logout")
    assert bo.get("/next").url.params["uri"] == one.uri


def test_an_appeal_of_your_own_ruling_can_be_held_and_skipped(site):
    site.enter(doubt(one := post("a"), "rude", score=0.9), doubt(other := post("b")))
    ada, bo = site.reviewer("ada"), site.reviewer("bo")
    ada.decide(ada.open(one), "rude")
    site.apply()
    site.appeal(one, "Why?", time.time())
    page = ada.get("/next")
    assert "You labelled rude" in text_of(page) and "leave the appeal to a colleague" in page.text
    assert "uri" not in bo.get("/next").url.params
    assert ada.submit(page, "/skip").url.params["uri"] == other.uri
    assert bo.get("/next").url.params["uri"] == one.uri
    assert ada.get("/next").url.params["uri"] == other.uri


def test_undoing_the_approval_of_an_unreadable_post_removes_its_precedent(site):
    site.enter(doubt(one := post("a", error="the picture is damaged")))
    reviewer = site.reviewer()
    reviewer.decide(reviewer.open(one))
    assert site.precedents() == [()]
    reviewer.decide(reviewer.open(one), "porn")
    assert site.precedents() == []


def test_history_names_each_reviewer_and_reason_and_your_last_stays_yours(site):
    site.enter(doubt(one := post("a"), "rude"))
    ada, bo = site.reviewer("ada"), site.reviewer("bo")
    ada.decide(ada.open(one), reason="A joke between friends.")
    assert "You last approved post a Reopen" in text_of(ada.open(one))
    site.apply()
    bo.decide(bo.open(one), "threat", reason="They are strangers.")
    site.apply()
    page = text_of(ada.open(one))
    assert "You last approved post a Since then, bo labelled threat" in page
    steps = (
        "bo labelled threat .*They are strangers.* ada approved .*between friends.* review by the lite stage"
    )
    assert re.search(f"History .*{steps}", page)
    assert "approved Since then, bo labelled threat" in text_of(ada.get("/"))


def test_a_decision_that_outlived_its_login_comes_back_after_the_next(site):
    site.enter(doubt(clip := site.clip("a"), "rude"))
    reviewer = site.reviewer()
    page = reviewer.open(clip)
    site.resources.database.execute(logins.update().values(until=0))
    page = reviewer.decide(page, "rude", reason='Rude & "plain".', caption0="Colours.")
    assert page.status_code == 401 and "that was not saved" in page.text
    page = reviewer.submit(page, "/login", name="reviewer", password="wrong")
    page = reviewer.submit(page, "/login", name="reviewer", password=site.password)
    assert "Not saved yet" in page.text and re.search(r'value="rude"[^>]* checked', page.text)
    assert 'value="Rude &amp; &#34;plain&#34;."' in page.text and ">Colours.</textarea>" in page.text
    assert [mark.state for mark in marks_on(site.resources.database, clip.uri)] == ["open"]
    reviewer.decide(page, "rude")
    site.apply()
    assert site.decision(clip).verdict == "violation"


def test_the_link_that_a_posts_page_gives_leads_back_to_it(site):
    site.enter(make_claim(one := post("a")))
    reviewer = site.reviewer()
    link = re.search(r'href="(https://bsky[^"]*)"', reviewer.open(one).text)[1]
    assert reviewer.get("/post", params={"uri": f" {link}?x=1"}).url.params["uri"] == one.uri
    assert "no link to a post" in reviewer.get("/post", params={"uri": "bsky.app/search"}).text


def test_a_reviewer_sees_where_a_qr_code_leads(site):
    site.enter(doubt(one := post("a", media=(Media(kind="image", links=("https://prize.example/",)),))))
    assert "Links to https://prize.example/" in text_of(site.reviewer().open(one))


def test_every_way_back_to_the_queue_keeps_its_filter(site):
    site.enter(make_claim(parent := post("p")), doubt(post("a", parent=parent.uri), "rude"))
    site.enter(doubt(post("b", parent=parent.uri), "rude"))
    reviewer = site.reviewer()
    page = reviewer.decide(reviewer.get("/next?kind=rude"))
    for each in (page, reviewer.get("/post?uri=none&kind=rude"), reviewer.get("/?kind=rude")):
        outside_the_filters = re.sub(r'<nav class="chips">.*?</nav>', "", each.text, flags=re.S)
        links = re.findall(r'"(/(?:|next|post|skip|decide)\?[^"]*|/)"[ >]', outside_the_filters)
        assert len(links) > 3 and [link for link in links if "kind=rude" not in link] == ["/"]  # The key /.
        assert '<input type="hidden" name="kind" value="rude">' in each.text

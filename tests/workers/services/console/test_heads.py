"""From a trend to a head, and what its page can do."""

import re

from tests.reviewing import text_of


def uris(posts):
    return [each.uri for each in posts]


def test_a_trend_lists_all_its_posts_and_says_on_which_day_it_was_seen(site):
    site.wave(69)
    reviewer = site.reviewer()
    assert re.search(r"Last seen.* \d{4}-\d\d-\d\d \d\d:\d\d UTC", text_of(reviewer.get("/trends")))
    assert reviewer.get("/trend?id=wave").text.count('name="example"') == 69


def test_teaching_refuses_what_makes_no_head(site, tmp_path):
    wave, reviewer = uris(site.wave(8)), site.reviewer()
    page = reviewer.get("/trend?id=wave")
    refused = reviewer.submit(page, "/teach", label="giveaway", example=[*wave[:4], tmp_path])
    assert "was given 4" in refused.text and refused.text.count(" checked") == 4
    assert "safe is no label" in reviewer.submit(page, "/teach", label="safe", example=wave).text
    assert not site.resources.snapshot().trend_heads.by_name
    reviewer.submit(page, "/teach", label="giveaway", example=wave)
    assert "already live" in reviewer.submit(page, "/teach", label="giveaway", example=wave).text


def test_unticked_posts_are_counterexamples(site):
    wave, reviewer = site.wave(12, strays=4), site.reviewer()
    page, fields = reviewer.get("/trend?id=wave"), {"label": "giveaway", "example": uris(wave[:12])}
    reviewer.submit(page, "/teach", **fields)
    assert [site.decision(each).verdict for each in wave] == ["review"] * 12 + ["approve"] * 4
    reviewer.submit(page, "/teach", name="unwarned", listed=[], **fields)
    assert {site.decision(each).verdict for each in wave} == {"review"}


def test_a_heads_page_lists_its_matches_and_sweeps_promotes_and_retires_it(site):
    def press(action):
        return reviewer.submit(reviewer.get(address), f'/head[^"]*action={action}')

    wave, reviewer = site.wave(8), site.reviewer()
    taught = reviewer.submit(reviewer.get("/trend?id=wave"), "/teach", label="giveaway", example=uris(wave))
    assert (taught.request.method, taught.url.path) == ("GET", "/head")  # So Back and reloading work.
    address = re.search(r'href="(/head[^"]*)">8</a>', reviewer.get("/trends").text)[1]
    matches = re.search(r'id="matches".*?</section>', reviewer.get(address).text, re.S)[0]
    assert all(each.text in matches for each in wave)
    assert "giveaway 8" in text_of(reviewer.get("/"))

    late = site.wave(9)[-1]  # It was decided before any pool applied the head.
    assert "1 decisions were revised" in text_of(press("sweep"))
    assert site.decision(late).verdict == "review"
    assert "9 labels applied" in text_of(press("promote"))
    assert "has changed since" in reviewer.submit(taught, '/head[^"]*action=retire').text
    assert "9 withdrawn" in text_of(press("retire"))
    assert {site.decision(each).verdict for each in (*wave, late)} == {"approve"}

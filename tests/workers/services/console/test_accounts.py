"""An account's page."""

import time

import pytest

from streams.events import PROFILES
from streams.labeler.reports import Report, file_report
from streams.ledger.case import expiry, standing
from streams.times import DAY_S, timestamp
from tests.reviewing import doubt, post, serving
from tests.servers import AUTHOR
from tests.streams.ledger.test_strikes import STRIKES, rude
from tests.support import make_resources


@pytest.fixture
def site(tmp_path):
    (policy := tmp_path / "policy.toml").write_text(STRIKES)
    with serving(make_resources(state=tmp_path, policy=policy)) as site:
        yield site


def open_account(reviewer):
    return reviewer.get("/post", params={"uri": f"https://bsky.app/profile/{AUTHOR}"})


def decision(site):
    return site.resources.archive.case(AUTHOR).decision


def test_the_page_shows_the_label_with_its_posts_and_an_appeal_clears_it(site):
    claims, reviewer = rude(1, 2, 3), site.reviewer()
    site.enter(*claims, doubt(post("<b>bio", uri=f"at://{AUTHOR}/{PROFILES}/self"), "rude"))
    file_report(site.resources.database, Report(AUTHOR, "", AUTHOR, time.time(), True, "It was banter."), "t")
    queue = reviewer.get("/").text
    assert all(f'<span class="tag">{name}</span>' in queue for name in ("account", "profile"))
    assert ">Account</a>" in reviewer.open(claims[0].post).text

    page = reviewer.get("/next")
    shown = [
        "It was banter.",
        "Labelled <b>rude</b> until",
        "3 of 3",
        "post &lt;b&gt;bio",
        claims[0].post.text,
    ]
    assert [text for text in shown if text not in page.text] == []
    assert "another version" not in page.text
    reviewer.decide(page)
    site.apply()
    assert (decision(site).verdict, decision(site).models) == ("approve", {"reviewer": "reviewer"})
    after = open_account(reviewer).text
    assert "has no label" in after and "0 of 3" in after and "It was banter" not in after


def test_a_person_labels_an_account_that_has_no_case_for_so_many_days(site):
    reviewer = site.reviewer()
    for days in ("0", "soon", "99999"):
        refused = reviewer.decide(open_account(reviewer), "rude", days=days)
        assert (refused.status_code, "a label lasts" in refused.text) == (409, True)
    reviewer.decide(open_account(reviewer), "rude", days="2")
    site.apply()
    assert list(standing(decision(site))) == ["rude"]
    assert (
        timestamp(time.time() + DAY_S) < expiry(decision(site), "rude") <= timestamp(time.time() + 2 * DAY_S)
    )

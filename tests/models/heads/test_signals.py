"""What links and hashtags say of spam and scams."""

import pytest

from models.heads.signals import find_signals
from streams.events import LinkText
from tests.support import make_post


def rules(text="", **fields):
    return {signal.rule: signal.suffices for signal in find_signals(make_post(text, **fields))}


def linked(shown, url):
    return rules(f"See {shown}", links=(url,), link_texts=(LinkText(text=shown, url=url),))


@pytest.mark.parametrize(
    ("shown", "url"),
    [
        ("bank.com/login", "https://elsewhere.net/login"),
        ("www.bank.rs", "https://elsewhere.net"),
        ("bank.md/login", "https://elsewhere.net"),
        ("https://www.bbc.co.uk", "https://other.co.uk"),
        ("bank.com", "https://elsewhere.net/redirect?to=https://bank.com"),
        ("𝐛𝐚𝐧𝐤.com", "https://elsewhere.net"),
        ("youtube.com", "https://www.youtube.com/redirect?q=https://elsewhere.net"),
    ],
)
def test_an_address_that_leads_elsewhere_suffices_in_a_facet_or_a_row(shown, url):
    assert linked(shown, url) == rules(f"See {shown}", links=(url,)) == {"scam.3": True}


@pytest.mark.parametrize(
    ("shown", "url"),
    [
        ("my shop", "https://shop.example"),
        ("bbc.co.uk", "https://news.bbc.co.uk/a"),
        ("youtube.com/watch", "https://youtu.be/a"),
        ("itch.io", "https://maker.itch.io"),
        ("alice.bsky.social", "https://bsky.app/profile/alice.bsky.social"),
        ("bit.ly/abc", "https://news.example/story"),
        ("example.co...", "https://www.example.com/a"),
        ("node.js", "https://nodejs.org"),
        ("main.py", "https://github.com/a/b/blob/main/main.py"),
        ("README.md", "https://codeberg.org/a/b"),
        ("photos.zip", "https://files.example/1"),
        ("ASP.NET", "https://dotnet.microsoft.com"),
        ("uol.com.br", "https://www.uol.com.br/a"),
        ("bank.com", "https://go.bsky.app/redirect?u=https://bank.com"),
        ("a map", "https://maps.app.goo.gl/abc"),
        ("a GIF", "https://media1.tenor.com/a.gif"),
        ("the news", "https://news.gov.bc.ca/a"),
        ("a dress", "https://www.net-a-porter.com/a"),
        ("bank.com", "not a link at all:"),
    ],
)
def test_an_honest_link_is_no_signal(shown, url):
    assert linked(shown, url) == {}


def test_a_headline_that_mentions_a_site_does_not_suffice():
    assert linked("Amazon.com raises prices", "https://news.example") == {"scam.3": False}
    assert rules("Amazon.com raises prices", links=("https://news.example",), attached=("A card",)) == {}


@pytest.mark.parametrize(
    ("url", "rule"),
    [
        ("https://bank.com.example.org/", "scam.2"),
        ("https://bank.com@example.org/", "scam.2"),
        ("https://bank.com-home.example/", "scam.2"),
        ("https://bsky.app.example.org/", "scam.2"),
        ("https://paypa1.example/", "scam.2"),
        ("https://pаypal.com/", "scam.2"),
        ("https://claim-airdrop.example/", "scam.1"),
    ],
)
def test_a_suspicious_host_counts_wherever_it_is(url, rule):
    assert rules(links=(url,)) == rules(f"look {url}") == {rule: False}


def test_hashtags_count_if_run_together_or_very_many():
    tags = [f"tag{letter}" for letter in "abcdefghijklmnopqrst"]
    assert rules("mug#gift#sale#mug") == rules(tags=tuple(tags)) == {"spam.3": False}
    assert rules("Hello! " + " ".join(f"#{tag}" for tag in tags[:8])) == {}

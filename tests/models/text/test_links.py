"""Where links lead, and which sites a text names."""

import pytest

from models.text.links import addresses_in, host_of, site_of


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("HTTPS://WWW.Shop.Example.:8080/a?b", "www.shop.example"),
        ("https://bank.com@evil.example/", "evil.example"),
        ("https://evil.example\\@bank.com/", "evil.example"),
        ("https://[bank]℀@evil.example/a@b", "evil.example"),
        ("https:///evil.example", "evil.example"),
        ("https://%65vil。example", "evil.example"),
        ("evil.example/path", "evil.example"),
        ("https://pаypal.com", "xn--pypal-4ve.com"),
        ("https://[broken", None),
        ("", None),
    ],
)
def test_the_host_is_the_one_that_a_browser_opens(url, host):
    assert host_of(url) == host


def test_a_site_is_a_registered_domain():
    urls = ["https://news.bbc.co.uk/a", "https://evil.co.uk", "a.github.io", "bank.com.evil.example"]
    assert list(map(site_of, urls)) == ["bbc.co.uk", "evil.co.uk", "a.github.io", "evil.example"]


def test_addresses_are_told_from_handles_and_file_names():
    text = (
        "See https://a.example/x, 𝐛𝐚𝐧𝐤.com. or t.me/abc (not @al.bsky.social, al.me@b.com, node.js or 3.50)"
    )
    assert addresses_in(text) == ["https://a.example/x", "bank.com", "t.me/abc"]


@pytest.mark.parametrize(
    "text",
    [
        "“https://bad.com”",
        "**https://bad.com**",
        "_https://bad.com_",
        "https://bad.com🔥",
        "[here](https://bad.com), or",
        "[https://good.org/a](https://bad.com/b)",
        "見てhttps://bad.comです",
        "https://bad.com。見て",
        "https://bad.com—go",
        "https://bad.com…more",
        "https://bad.com...it is",
        "https://bad.com、@al.example",
        "https://bad。com/x",
        "https://good.org,https://bad.com",
        "https://good.org@bad.com:8080/a",
        "https:///bad.com",
        "Bad.Com/x",
    ],
)
def test_what_touches_a_url_is_no_part_of_its_host(text):
    assert "bad.com" in map(host_of, addresses_in(text))


def test_a_url_keeps_its_parameters_and_a_host_in_another_script():
    urls = ["https://go.example/url?q=https://a.example/b", "https://пример.рф/a", "https://日本語.jp"]
    assert addresses_in(" ".join(urls)) == urls

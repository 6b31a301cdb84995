"""Signs of spam and scams that the heads cannot read, because links are masked in their text.

Each sign adds to a label's log-odds. The weights are estimates, as we hold no labelled posts with links.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import regex

from models.text.disguises.spelling import read
from models.text.links import addresses_in, host_of, hosts_behind, site_of
from models.text.sentences import MAX_CHARACTERS
from streams.events import Evidence, LinkText, Post

MANY_TAGS = 12
_MAX_LINKS = 300
# A site's other domains.
_ALIASES = {"youtu.be": "youtube.com", "x.com": "twitter.com", "amzn.to": "amazon.com"}
# Their addresses promise no site, and a file may give the link that one expands to.
_SHORTENERS = {"bit.ly", "buff.ly", "dlvr.it", "ift.tt", "ow.ly", "t.co", "tinyurl.com", "trib.al"}
# Any site can put a second URL in its query, but only these are known to forward to it.
_FORWARDERS = regex.compile(r"bsky\.app|facebook\.com|youtube\.com|google\.(?:com|com?\.\w\w|\w\w)")
# Many honest hosts have "app" in the middle, as maps.app.goo.gl does.
_HOST_IN_HOST = regex.compile(r"(?:\w(?<!\bwww\d?)\.(?:com|org|net|gov)|\bbsky\.app)[.-]")
_SERVER_NUMBER = regex.compile(r"\d+(?=\.)")  # As in media1.tenor.com.
_USER_NAME = regex.compile(r"(?i)https?://[^/\\?#@.]+\.[^/\\?#@]+@")
_LURES = regex.compile(
    "account|airdrop|bonus|claim|confirm|crypto|free|gift|giveaway|log-?in|prize|recover|reward|secur|"
    "sign-?in|support|unlock|verif|wallet|winner"
)
_TAG = regex.compile(r"#\p{L}")
_JOINED_TAG = regex.compile(r"\w#\p{L}")


class Signal(NamedTuple):
    label: str
    rule: str  # Of the built-in policy.
    log_odds: float
    description: str  # A whole sentence.
    evidence: Evidence
    suffices: bool = False  # If true, a person should look, whatever the text says.


def find_signals(post: Post) -> list[Signal]:
    """At most one of each kind."""
    shown = addresses_in(post.text)[:_MAX_LINKS]
    kinds = [
        sorted(_misleading_links(post, shown), key=lambda signal: not signal.suffices),
        _suspicious_hosts([*post.urls()[:_MAX_LINKS], *shown]),
        _stuffed_tags(post),
    ]
    return [signal for kind in kinds if (signal := next(iter(kind), None))]


def _misleading_links(post: Post, shown: list[str]) -> Iterator[Signal]:
    for link in post.link_texts or _implied_link_texts(post, shown):
        addresses = [each for each in addresses_in(link.text) if host_of(each) not in _SHORTENERS]
        target = _destination(link.url)
        if not addresses or "." not in target or any(_is_site(target, each) for each in addresses):
            continue
        shown_host = host_of(addresses[0]) or ""
        if link.text.endswith(("...", "…")) and target.removeprefix("www.").startswith(
            shown_host.removeprefix("www.")
        ):
            continue  # Some apps cut even the host short.
        evidence = Evidence(kind="link", text=f"{link.text} → {link.url}"[:MAX_CHARACTERS])
        # A headline may mention one site and link to another, but an address should be what it seems.
        is_address = 2 * len(addresses[0]) > len(link.text)
        yield Signal(
            "scam", "scam.3", 3, f"A link shown as {shown_host} leads to {target}.", evidence, is_address
        )


def _implied_link_texts(post: Post, shown: list[str]) -> list[LinkText]:
    """A row of a file does not say which words open which link. Those left over belong together."""
    if post.attached or not (shown and post.links):  # A link card needs no words.
        return []
    targets = {url: site_of(host) for url in post.links[:_MAX_LINKS] if (host := _destination(url))}
    sites = set(map(site_of, shown))
    texts = [each for each in shown if site_of(each) not in targets.values()]
    urls = [url for url, site in targets.items() if site not in sites]
    return [LinkText(text=text, url=url) for text, url in zip(texts, urls, strict=False)]


def _destination(url: str) -> str:
    """The host at which a reader arrives. It is empty if the URL has none."""
    *passed, last = hosts_behind(url) or [""]
    return next((host for host in passed if not _FORWARDERS.fullmatch(site_of(host) or "")), last)


def _is_site(target: str, address: str) -> bool:
    """Whether the host `target` belongs to the site that an address names."""

    def owner(link: str) -> str | None:
        site = site_of(link)
        return _ALIASES.get(site or "", site)

    # A handle is a domain too, and its link opens the profile.
    return target == "bsky.app" or target.endswith(f".{host_of(address)}") or owner(target) == owner(address)


def _suspicious_hosts(urls: list[str]) -> Iterator[Signal]:
    for url in urls:
        for host in hosts_behind(url):
            evidence = Evidence(kind="link", text=url[:MAX_CHARACTERS])
            if _USER_NAME.match(url) or _imitates(host):
                yield Signal(
                    "scam", "scam.2", 3, f"A link to {host} seems to pose as another site.", evidence
                )
            elif len(set(_LURES.findall(host))) > 1:
                yield Signal(
                    "scam", "scam.1", 3, f"A link to {host} has a name that is typical of scams.", evidence
                )


def _imitates(host: str) -> bool:
    """As `bank.com.example.org` and `paypa1.com` do."""
    site = site_of(host) or host
    subdomains, name = host.removesuffix(site), site.partition(".")[0]
    if _HOST_IN_HOST.search(subdomains + name):  # The ending is left out, since it may be `com.br`.
        return True
    host = _SERVER_NUMBER.sub("", subdomains) + site
    with suppress(UnicodeError):
        host = host.encode().decode("idna")
    readings = (read(word) for word in regex.findall(r"\w{5,}", host))
    return any(each and each.certain and each.kind != "repeats" for each in readings)


def _stuffed_tags(post: Post) -> Iterator[Signal]:
    """People introduce themselves with many hashtags, so their number says little. Bots leave out spaces."""
    evidence = Evidence(kind="text", text=post.text[max(post.text.find("#"), 0) :][:MAX_CHARACTERS])
    if len(_JOINED_TAG.findall(post.text)) > 1:
        yield Signal("spam", "spam.3", 1.5, "Its hashtags are run together.", evidence)
    elif (count := max(len(_TAG.findall(post.text)), len(post.tags))) >= MANY_TAGS:
        yield Signal("spam", "spam.3", 1, f"It has {count} hashtags.", evidence)

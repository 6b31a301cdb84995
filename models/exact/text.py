"""Finds the policy's listed words, patterns and domains in a post's text and links."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from models.exact.hit import Hit
from models.exact.words import WordMatcher
from models.policy import Policy
from models.policy.patterns import PatternSet
from models.text.disguises.boundaries import CAMEL_CASE
from models.text.disguises.letters import fold_letters
from models.text.links import addresses_in, hosts_behind
from models.text.normalise import undisguise
from models.text.sentences import sentences
from streams.events import EVIDENCE_KINDS, Evidence, Post

MAX_QUOTE = 300


class TextRules:
    def __init__(self, policy: Policy) -> None:
        listed = sorted(policy.exact.items())
        self._words = _labels_by_entry((label, rules.words) for label, rules in listed)
        self._domains = _labels_by_entry((label, rules.domains) for label, rules in listed)
        self._word_matcher = WordMatcher((_fold(word), word) for word in self._words)
        self._patterns = [(label, r.patterns, PatternSet(r.patterns)) for label, r in listed if r.patterns]

    def hits(self, post: Post) -> Iterator[Hit]:
        if not (self._words or self._patterns or self._domains):
            return
        # A caption is a model's choice of words, and not the author's.
        for passage in (each for each in post.passages() if EVIDENCE_KINDS[each.kind].by_author):
            for label, what in dict.fromkeys(self._in_text(passage.text)):
                yield Hit(label, what, passage)
        for link in post.urls():
            for label, what in (*self._by_domain([link]), *self._by_pattern([link])):
                yield Hit(label, what, Evidence(kind="link", text=link))

    def quote(self, hit: Hit) -> Evidence:
        """Shorten a long passage to its first sentence that has the match."""
        text = hit.evidence.text
        if len(text) > MAX_QUOTE:
            text = next((each for each in sentences(text) if hit[:2] in self._in_text(each)), text)
        return replace(hit.evidence, text=text[:MAX_QUOTE])

    def _in_text(self, text: str) -> Iterator[tuple[str, str]]:
        if self._words or self._patterns:
            readings = dict.fromkeys([_fold(text), _fold(_split_hashtags(text)), undisguise(text)])
            for word in self._word_matcher.find(readings) if self._words else ():
                yield from ((label, f'has the listed words "{word}"') for label in self._words[word])
            yield from self._by_pattern([text, *readings])
        yield from self._by_domain(addresses_in(text, any_ending=True) if self._domains else ())

    def _by_pattern(self, texts: list[str]) -> Iterator[tuple[str, str]]:
        for label, patterns, compiled in self._patterns:
            for text in dict.fromkeys(texts):
                yield from ((label, f"matches the pattern '{patterns[at]}'") for at in compiled.find(text))

    def _by_domain(self, links: Iterable[str]) -> Iterator[tuple[str, str]]:
        for domain in (host for link in links for host in hosts_behind(link)):
            while domain:
                for label in self._domains.get(domain, ()):
                    yield label, f"has the listed domain {domain}"
                domain = domain.partition(".")[2]


def _split_hashtags(text: str) -> str:
    """The normaliser splits a hashtag only if it knows most of its words."""
    return re.sub(r"#\w+", lambda found: CAMEL_CASE.sub(" ", found[0]), text)


def _fold(text: str) -> str:
    return fold_letters(text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def _labels_by_entry(lists: Iterable[tuple[str, Iterable[str]]]) -> dict[str, tuple[str, ...]]:
    labels: dict[str, tuple[str, ...]] = {}
    for label, entries in lists:
        labels |= {entry: (*labels.get(entry, ()), label) for entry in entries}
    return labels

"""Applies all of a policy's exact rules to a post."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache, cached
from msgspec.structs import replace

from models.exact.pictures import SAME, HashIndex
from models.exact.words import WordMatcher
from models.judges.ruling import Finding, build_ruling, leave_to_people, place_of
from models.policy import Policy
from models.policy.patterns import PatternSet
from models.text.disguises.boundaries import CAMEL_CASE
from models.text.disguises.letters import fold_letters
from models.text.links import addresses_in, hosts_behind
from models.text.normalise import undisguise
from models.text.sentences import sentences
from streams.events import EVIDENCE_KINDS, Evidence, ExactMatch, Frame, Justification, Post

MAX_QUOTE = 300
MAX_REASONS = 3  # For one label.


class _Hit(NamedTuple):
    label: str
    what: str  # It names the entry that matched, as the end of a sentence about the evidence.
    evidence: Evidence
    certain: bool = True
    score: float = 1.0


class ExactMatcher:
    """Safe to share between threads."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        listed = sorted(policy.exact.items())
        self._words = _labels_by_entry((label, rules.words) for label, rules in listed)
        self._domains = _labels_by_entry((label, rules.domains) for label, rules in listed)
        self._word_matcher = WordMatcher((_fold(word), word) for word in self._words)
        self._patterns = [(label, r.patterns, PatternSet(r.patterns)) for label, r in listed if r.patterns]
        self._pictures = [(label, name) for label, rules in listed for name in rules.pictures.values()]
        self._hashes = HashIndex([each for _, rules in listed for each in rules.pictures])

    def match(self, post: Post) -> ExactMatch | None:
        hits: dict[str, dict[str, _Hit]] = defaultdict(dict)
        for hit in sorted(self._hits(post), key=lambda hit: (not hit.certain, -hit.score)):
            hits[hit.label].setdefault(hit.what, hit)
        if not hits:
            return None
        findings = [self._finding(list(own.values())[:MAX_REASONS]) for own in hits.values()]
        ruling = build_ruling(self._policy, findings, stage="rule", score=max(f.score for f in findings))
        return ExactMatch(ruling=leave_to_people(self._policy, ruling, post), policy=self._policy.version)

    def is_listed(self, frame: Frame) -> bool:
        """Whether the frame is like one of the policy's pictures."""
        return bool(self._pictures and self._hashes.near(frame.pdq))

    def _hits(self, post: Post) -> Iterator[_Hit]:
        if self._words or self._patterns or self._domains:
            # A caption is a model's choice of words, and not the author's.
            for passage in (each for each in post.passages() if EVIDENCE_KINDS[each.kind].by_author):
                for label, what in dict.fromkeys(self._in_text(passage.text)):
                    yield _Hit(label, what, passage)
            yield from self._in_links(post)
        if self._pictures:
            yield from self._in_frames(post)
        yield from self._by_classifier(post)

    def _in_text(self, text: str) -> Iterator[tuple[str, str]]:
        if self._words or self._patterns:
            readings = dict.fromkeys([_fold(text), _fold(_split_hashtags(text)), undisguise(text)])
            for word in self._word_matcher.find(readings) if self._words else ():
                yield from ((label, f'has the listed words "{word}"') for label in self._words[word])
            yield from self._by_pattern([text, *readings])
        yield from self._by_domain(addresses_in(text, any_ending=True) if self._domains else ())

    def _in_links(self, post: Post) -> Iterator[_Hit]:
        for link in post.urls():
            for label, what in (*self._by_domain([link]), *self._by_pattern([link])):
                yield _Hit(label, what, Evidence(kind="link", text=link))

    def _in_frames(self, post: Post) -> Iterator[_Hit]:
        for index, media in enumerate(post.media):
            for frame in (*media.frames, *media.skipped_frames):
                for distance, position in self._hashes.near(frame.pdq):
                    (label, name), same = self._pictures[position], distance <= SAME
                    found = f"Its PDQ hash is {distance} of 256 bits from that of {name}."
                    what = f"{'matches' if same else 'is close to'} the listed picture {name}"
                    shown = Evidence(kind="frame", text=found, media=index, at_s=frame.at_s)
                    yield _Hit(label, what, shown, same, 1.0 if same else 0.5)

    def _by_classifier(self, post: Post) -> Iterator[_Hit]:
        """The caption pool has run the classifiers. Their thresholds are the policy's rules."""
        for label, classifier in self._policy.classifiers.items():
            for index, media in enumerate(post.media):
                for frame in media.frames:
                    if (score := frame.classified.get(classifier.name, 0)) >= classifier.threshold:
                        found = (
                            f"{classifier.name} scores {score:.2f}; the threshold is {classifier.threshold}."
                        )
                        shown = Evidence(kind="frame", text=found, media=index, at_s=frame.at_s)
                        yield _Hit(label, "is matched by an image classifier", shown, True, score)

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

    def _finding(self, hits: list[_Hit]) -> Finding:
        label, _, _, certain, score = hits[0]
        why = Justification(
            summary=" ".join(f"{place_of(hit.evidence)} {hit.what} ({label})." for hit in hits),
            rules=(self._policy.rules_of(label)[0].id,),
            evidence=tuple(map(self._quote, hits)),
        )
        return Finding(label, score, certain, why)

    def _quote(self, hit: _Hit) -> Evidence:
        """Of a long passage, the first sentence that has the match."""
        text = hit.evidence.text
        if len(text) > MAX_QUOTE:
            text = next((each for each in sentences(text) if hit[:2] in self._in_text(each)), text)
        return replace(hit.evidence, text=text[:MAX_QUOTE])


@cached(LRUCache(2), key=lambda policy: policy.version, lock=Lock())
def matcher_for(policy: Policy) -> ExactMatcher:
    """Indexing long lists takes seconds, so the stages of one process share the result."""
    return ExactMatcher(policy)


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

"""A person's ruling on the same or nearly the same words overrides any judge, whatever its score."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import regex
from msgspec.structs import replace

from models.heads.head import Head, logsumexp, probability
from models.judges.precedents import OWN, Neighbour, Precedent, Precedents, evidence_of, is_only_words
from models.judges.ruling import Finding, build_ruling, is_urgent
from models.policy import Policy
from models.text.normalise import MASK, normalise
from models.text.sentences import places, sentences
from streams.events import Justification, Post, Ruling

# These three were chosen with `python -m benchmarks.overrides`: see docs/quality.md.
NEARLY_SAME = 0.87  # A cosine.
MAX_EXTRA_WORDS = 3
MAX_EXTRA_RISK = 0.2

# An emoji counts as a word, and so does each character of a script that is written without spaces.
_ALONE = r"[\p{So}\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"
_WORD = regex.compile(rf"{_ALONE}|(?:(?!{_ALONE})[\w'])+")


def find_rulings(precedents: Precedents, posts: Sequence[Post], policy: Policy) -> list[Neighbour | None]:
    """For each post, the ruling of our own moderators that applies to its words, if there is one."""
    if not len(precedents):
        return [None] * len(posts)
    found = []
    for post, nearest in zip(posts, precedents.nearest(posts, 1, [OWN]), strict=True):
        same = precedents.with_words(post)
        # Labelled words count also as one part of a post, so that filler or a picture cannot hide them.
        texts = (part for each in post.passages() for part in _parts(each.text))
        parts = filter(None, (precedents.with_words(post, text) for text in texts))
        exact = filter(None, [same, *(part for part in parts if part.labels and part.only_words)])
        near = (each for each in nearest if each.similarity >= NEARLY_SAME)
        matches = [*(Neighbour(1, each) for each in exact), *near]
        found.append(next((each for each in matches if _applies(each.precedent, post, policy)), None))
    return found


def override(ruling: Ruling, post: Post, match: Neighbour, policy: Policy, filter_head: Head) -> Ruling:
    """A copy of the ruled post gets the person's labels. Any other disagreement goes to review."""
    if is_urgent(policy, ruling):
        return ruling
    precedent, ruled = match.precedent, _labels(match.precedent, post, policy)
    found = {label.val: label.score for label in ruling.labels}
    certain = ruling.verdict == "violation" or ruling.cause == "policy"
    cause = ruling.cause if ruling.cause in ("unreadable", "unjudged") else None
    copy = _is_same_case(post, precedent, policy)
    words = "the same words" if copy else "nearly the same words"

    # The judge's labels that the person did not give, and the person's labels that the judge did not find.
    disputed, missed = found.keys() - ruled, {*ruled} - found.keys()
    if disputed and not (copy or (certain and adds_no_risk(post, match, filter_head))):
        disputed = set()
    if not copy and certain and found.keys() - disputed:
        missed = set()  # A mere suspicion adds nothing to a label that stands.
    if not (disputed or missed or (copy and ruling.cause == "unsure")):
        return ruling

    note = f"A moderator labelled {words} {', '.join(ruled)}." if ruled else f"A moderator approved {words}."
    rules = tuple(policy.rules_of(label)[0].id for label in ruled)
    by_person = Justification(summary=note, rules=rules)
    if copy:
        findings = [Finding(label, 1.0, True, by_person) for label in ruled]
    else:
        why = ruling.justification
        why = why if missed else replace(why, summary=f"{why.summary} {note}")
        findings = [Finding(val, score, certain and val not in disputed, why) for val, score in found.items()]
        findings += [Finding(label, 0.5, False, by_person) for label in sorted(missed)]
    unread = [each for each in ruling.justification.evidence if each.kind == "error"]
    return build_ruling(
        policy,
        findings,
        stage="rag",
        score=float(bool(ruled)) if copy else fmean([ruling.score or 0, bool(ruled)]),
        summary=note,
        evidence=[*evidence_of([match]), *unread],
        cause=cause,
    )


def adds_no_risk(post: Post, match: Neighbour, filter_head: Head) -> bool:
    """Whether the post adds nothing to the precedent, so that what was allowed there may be allowed here.

    An insult added to a sentence hardly moves its embedding. So the post may be only a little longer, and
    the words that it adds may be only a little riskier than those that it drops.
    """
    if post.media or post.errors() or match.similarity < NEARLY_SAME:
        return False
    new, old = _words(post.words()), _words(match.precedent.text)
    if len(new) > len(old) + MAX_EXTRA_WORDS:
        return False
    added, dropped = _without(new, old), _without(old, new)
    return not added or _risk(added, filter_head) - _risk(dropped, filter_head) <= MAX_EXTRA_RISK


def _parts(text: str) -> list[str]:
    """The text, and each run of up to three of its sentences."""
    own = places(text, sentences(text))
    runs = (text[start:end] for at, (start, _) in enumerate(own) for _, end in reversed(own[at : at + 3]))
    return list(dict.fromkeys([text, *runs]))


def _is_same_case(post: Post, precedent: Precedent, policy: Policy) -> bool:
    """Whether the person would have had the very same case before them, under the same policy."""
    same = post.words().casefold().split() == precedent.text.casefold().split()
    same_policy = precedent.policy == policy.version_for(precedent.labels)
    return same and same_policy and precedent.only_words and is_only_words(post)


def _applies(precedent: Precedent, post: Post, policy: Policy) -> bool:
    """A ruling on a bare link or handle says nothing of other ones, which the encoder cannot tell from it."""
    if not (_words(precedent.text) or precedent.text == post.words()):
        return False
    return not precedent.labels or bool(_labels(precedent, post, policy))


def _labels(precedent: Precedent, post: Post, policy: Policy) -> list[str]:
    """The labels that carry over. One that may have been for a picture does not reach a post without any."""
    known = [label for label in precedent.labels if label in policy.labels]
    if precedent.had_media and not post.media:
        return [label for label in known if not policy.labels[label].looks_like]
    return known


def _words(text: str) -> list[str]:
    return list(_WORD.findall(MASK.sub(" ", normalise(text))))


def _without(words: Sequence[str], others: Sequence[str]) -> str:
    return " ".join((Counter(words) - Counter(others)).elements())


def _risk(text: str, head: Head) -> float:
    (windows,) = head.score_windows([text])
    return probability(max(logsumexp(score.logit for score in each.scores.values()) for each in windows))

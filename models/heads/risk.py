"""The risk filter: a cheap first stage that approves posts that are clearly harmless."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from models.heads.adapter import Score
from models.heads.excerpts import dilutable_labels, excerpts, most_suspect
from models.heads.features import PostFeatures, ScoredWindow, Segment, featurize
from models.heads.for_policy import head_for_policy
from models.heads.head import Head, checked, load_heads, logsumexp, probability
from models.heads.signals import find_signals
from models.policy import Policy, added_labels
from models.text.encoder import Floats, load_encoder
from models.text.language import non_latin_scripts, post_languages, scripts_of
from streams.events import Post

ESCALATE = 0.067  # Set for recall: see docs/quality.md.
_MIN_EXCERPT_LOGIT = -3.0  # An excerpt that scores lower in its context is not read alone.
_ESCALATE_EXCERPT = 0.2  # Higher than `ESCALATE`, because some sentences score high by chance.

SegmentScores = Sequence[Mapping[str, Score]]


class Assessment(NamedTuple):
    risk: float
    escalate: bool
    embedding: Floats  # Of the post's text and its media's, at unit length.


class RiskFilter:
    """Approves a post only if it scores low and is of a kind that the head was trained on."""

    def __init__(self, policy: Policy, head: Head | None = None, *, actor_sees: bool = False) -> None:
        """If the `actor_sees` pictures, media are approved only once the head scores every visual label."""
        self._custom = added_labels(policy)
        self._head = head_for_policy("filter", checked("filter", head or load_heads()["filter"]), policy)
        self.name = self._head.name
        self._labels, self._actor_sees = policy.labels.keys(), actor_sees
        self._visual = {name for name, label in policy.labels.items() if actor_sees and label.looks_like}
        load_encoder(self._head.meta.encoder)  # Now, so that the first batch does not wait for it.

    def assess(self, posts: Sequence[Post]) -> list[Assessment]:
        scored: dict[str, list[ScoredWindow]] = {}

        def score(texts: list[str]) -> list[list[ScoredWindow]]:
            scored.update(zip(texts, self._head.score_windows(texts), strict=True))
            return [scored[text] for text in texts]

        found = list(map(self._assess, posts, featurize(posts, score, fuse=True)))
        suspects = [
            (at, *suspect)
            for at, post in enumerate(posts)
            for passage in (() if found[at].escalate else post.passages())
            if (suspect := self._suspect_excerpt(passage.text, scored[passage.text]))
        ]
        alone = self._head.score_windows([excerpt for _, excerpt, _ in suspects])
        for (at, _, labels), windows in zip(suspects, alone, strict=True):
            wanted = ({label: each.scores[label] for label in labels} for each in windows)
            if any(_is_risky(scores, _ESCALATE_EXCERPT) for scores in wanted):
                found[at] = found[at]._replace(escalate=True)
        return found

    def _suspect_excerpt(self, text: str, windows: Sequence[ScoredWindow]) -> tuple[str, list[str]] | None:
        """The sentences that filler may be hiding, and the labels to look for in them."""
        labels = [label for label in dilutable_labels(windows) if label in self._labels]
        best = most_suspect(excerpts(self._head, text, windows), windows, labels, _MIN_EXCERPT_LOGIT)
        return (best.text, labels) if best else None

    def _assess(self, post: Post, features: PostFeatures) -> Assessment:
        languages = post_languages(post)

        def score(segment: Segment) -> dict[str, Score]:
            scores = self._head.adapt(segment, languages)
            return {label: each for label, each in scores.items() if label in self._labels}

        windows = list(map(score, features.windows))
        by_media = [list(map(score, frames)) for frames in features.frames]
        frames = [scores for own in by_media for scores in own]
        supported = (
            not post.errors()
            and all(by_media)
            and all(scores and self._visual <= scores.keys() for scores in frames)
            and not any(frame.resembles for media in post.media for frame in media.frames)
            # Picture adapters learn beside captions. The classifier judge needs none, and costs little.
            and (self._actor_sees or not any(media.caption_skipped for media in post.media))
            and self._supports_language(post, windows)
            and all(self._supports_label(label, post, frames) for label in self._custom)
        )
        risk = probability(max(logsumexp(each.logit for each in own.values()) for own in windows + frames))
        risky = any(map(_is_risky, windows + frames)) or any(
            signal.label in self._labels - self._custom for signal in find_signals(post)
        )
        return Assessment(risk, risky or not supported, features.embedding)

    def _supports_language(self, post: Post, windows: SegmentScores) -> bool:
        """Authors' language tags are often wrong or absent, so the script is checked too."""
        meta = self._head.meta
        # An adapter for a custom label does not show that abuse can be found in its language.
        applied = (each.adapter for scores in windows for each in scores.values())
        adapters = [each for each in applied if each and each.label in meta.outputs]
        languages = {*meta.languages, *(name for each in adapters for name in each.languages)}
        written = non_latin_scripts(post)
        scripts = scripts_of(meta.languages, written).union(*(each.scripts for each in adapters))
        return post_languages(post) <= languages and written <= scripts

    def _supports_label(self, label: str, post: Post, frames: SegmentScores) -> bool:
        if adapters := self._head.text_adapters(label):
            # A post that declares no language passes this check.
            return post_languages(post) <= {name for each in adapters for name in each.languages}
        only_pictures = bool(frames) and all(passage.kind == "caption" for passage in post.passages())
        return only_pictures and all(label in scores for scores in frames)


def _is_risky(scores: Mapping[str, Score], threshold: float = ESCALATE) -> bool:
    """A label that an adapter scored has that adapter's threshold. The other labels share one."""
    shared = probability(logsumexp(logit for logit, adapter in scores.values() if not adapter))
    return shared >= threshold or any(
        adapter and probability(logit) > adapter.threshold for logit, adapter in scores.values()
    )

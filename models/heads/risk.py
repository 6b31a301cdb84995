"""The risk filter: a cheap first look that approves what is plainly harmless."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from models.heads.adapter import Score
from models.heads.head import WEIGHTS, Head, checked, either, probability
from models.policy import Policy, load_policy
from models.text.embedder import pool
from models.text.encoder import MINILM, Floats, Window, encoder
from models.text.language import other_scripts, post_languages
from models.text.normalise import normalise
from streams.events import Post

ESCALATE = 0.067  # Set for recall: see docs/quality.md.


@dataclass(frozen=True)
class Assessment:
    risk: float
    escalate: bool
    embedding: Floats  # Of the post's words and its media's, unit length.


class RiskFilter:
    """Scores fused text and frame embeddings, and approves only the kinds of post that it learned."""

    def __init__(self, policy: Policy, head: Head | None = None, *, actor_sees: bool = False) -> None:
        """An actor that sees pictures finds what screening misses, so all their labels must be learned."""
        self._head = checked("filter", head or Head.load(WEIGHTS / "filter.safetensors"))
        self.name = self._head.name
        self._encoder = encoder(MINILM)
        self._labels = policy.labels.keys()
        self._in_pictures = {name for name, label in policy.labels.items() if actor_sees and label.looks_like}
        self._added = self._labels - load_policy().labels.keys()

    def assess(self, posts: Sequence[Post]) -> list[Assessment]:
        texts = [[normalise(passage.text) for passage in post.passages()] or [""] for post in posts]
        read = iter(self._encoder.read([text for own in texts for text in own]))
        return [
            self._assess(post, own, [each for windows in islice(read, len(own)) for each in windows])
            for post, own in zip(posts, texts, strict=True)
        ]

    def _assess(self, post: Post, texts: list[str], windows: list[tuple[Window, Floats]]) -> Assessment:
        head, embedding = self._head, pool([states for _, states in windows])
        words = embedding.astype(np.float16).tobytes()
        languages = post_languages(post)
        read = [
            self._wanted(head.read(states, window.text, head.scores(head.logits(states)), languages))
            for window, states in windows
        ]
        seen = [[self._wanted(own) for _, own in head.look(media, words)] for media in post.media]
        parts = [*read, *(own for frames in seen for own in frames)]
        risk = probability(max(either([score.logit for score in own.values()]) for own in parts))
        familiar = (
            not post.errors()
            and all(
                frames and all(own and self._in_pictures <= own.keys() for own in frames) for frames in seen
            )
            and not any(frame.resembles for media in post.media for frame in media.frames)
            and self._knows_language(post, texts, read)
            and all(self._knows_label(label, post, parts[len(read) :]) for label in self._added)
        )
        return Assessment(risk, any(map(_risky, parts)) or not familiar, embedding)

    def _wanted(self, scores: Mapping[str, Score]) -> dict[str, Score]:
        return {label: score for label, score in scores.items() if label in self._labels}

    def _knows_language(self, post: Post, texts: list[str], read: list[dict[str, Score]]) -> bool:
        """Authors' language tags are often wrong or absent, so the script must be known too."""
        card = self._head.card
        # A lesson in a label of the operator's own says nothing of abuse in that language.
        taught = [
            s.lesson for own in read for s in own.values() if s.lesson and s.lesson.label in card.outputs
        ]
        languages = {*card.languages, *(name for lesson in taught for name in lesson.languages)}
        scripts = {name for lesson in taught for name in lesson.scripts}
        return post_languages(post) <= languages and other_scripts(texts) <= scripts

    def _knows_label(self, label: str, post: Post, frames: list[dict[str, Score]]) -> bool:
        if lessons := [each.subject for each in self._head.word_lessons if each.subject.label == label]:
            # Rows that declare no language vouch for posts that declare none.
            return post_languages(post) <= {name for lesson in lessons for name in lesson.languages}
        only_pictures = bool(frames) and all(passage.kind == "caption" for passage in post.passages())
        return only_pictures and all(label in own for own in frames)


def _risky(scores: Mapping[str, Score]) -> bool:
    """A label that was taught has its own threshold. The others share one."""
    untaught = [logit for logit, lesson in scores.values() if not lesson]
    return probability(either(untaught)) >= ESCALATE or any(
        lesson and probability(logit) > lesson.threshold for logit, lesson in scores.values()
    )

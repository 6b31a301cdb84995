"""Backtesting: retained posts go through the filter and the actor again, and nothing is written."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from msgspec.structs import replace
from platformdirs import user_cache_path

from streams.events import Claim, Decision, Media, Post
from streams.ledger.case import MACHINES, Case, apply_event, decide
from streams.ledger.scan import newest
from streams.topics import ESCALATIONS, VERDICTS
from workers.pools.actor import Actor
from workers.pools.actor.judges import judge_kind
from workers.pools.risk import Risk
from workers.registry.shedding import Shedding
from workers.runtime.resources import Resources

if TYPE_CHECKING:
    from models.media.zero_shot import ZeroShotClassifier

MAX_QUOTE = 200


class Outcome(msgspec.Struct, frozen=True):
    verdict: str
    labels: tuple[str, ...]
    score: float | None
    summary: str

    @classmethod
    def of(cls, decision: Decision) -> "Outcome":
        labels = tuple(sorted(label.val for label in decision.labels))
        return cls(decision.verdict, labels, decision.score, decision.justification.summary)

    def agrees(self, other: "Outcome") -> bool:
        return (self.verdict, self.labels) == (other.verdict, other.labels)

    def on(self, label: str) -> str:
        """What it says of one label."""
        return self.verdict if label in self.labels else "approve"


class Flip(msgspec.Struct, frozen=True):
    uri: str
    text: str
    before: Outcome
    after: Outcome

    def changes(self) -> Iterator[tuple[str, str, str]]:
        """Each label that changes, with what was and what would be said of it."""
        for label in sorted({*self.before.labels, *self.after.labels}):
            if self.before.on(label) != self.after.on(label):
                yield label, self.before.on(label), self.after.on(label)


class Backtest(msgspec.Struct, kw_only=True):
    policy: str
    posts: int = 0
    never_judged: int = 0  # Left out: no captions were made of them.
    without_frames: int = 0  # Judged from captions alone, as their frames have expired.
    ruled_by_people: int = 0  # These cannot flip, but they tell which set-up is right.
    people_agree_before: int = 0
    people_agree_after: int = 0
    finished: bool = False
    flips: list[Flip] = []

    def by_label(self) -> dict[str, Counter[str]]:
        counts: dict[str, Counter[str]] = {}
        for label, before, after in sorted(change for flip in self.flips for change in flip.changes()):
            counts.setdefault(label, Counter())[f"{before} to {after}"] += 1
        return counts


class _NothingShed(Shedding):
    """Load that is shed in an incident is no part of a set-up."""

    def loads(self) -> list[str]:
        return []


class Replay:
    """The candidate is whatever `resources` describe."""

    def __init__(self, resources: Resources) -> None:
        resources.pinned_policy = (
            resources.policy_file.policy if resources.settings.policy else resources.workers_policy()
        )
        resources.shedding = _NothingShed(resources.kv)
        self._resources = resources
        self._screen_of = cache(self._load_screen)
        self.result = Backtest(policy=resources.policy.version)

    def run(self, since: float, limit: int | None) -> Iterator[int]:
        """Add to `result`, the newest posts first. Yields the count so far."""
        batches = newest(self._resources.database, since, limit, Actor.batch_size)
        if first := next(batches, None):  # Else no model need be loaded.
            with closing(Risk(self._resources)) as risk, closing(Actor(self._resources)) as actor:
                for batch in chain([first], batches):
                    self._replay(batch, risk, actor)
                    yield self.result.posts
        self.result.finished = True

    def _replay(self, posts: Sequence[Post], risk: Risk, actor: Actor) -> None:
        cases = self._resources.archive.cases(post.uri for post in posts)
        current = [p for p in posts if p.uri in cases and cases[p.uri].is_current(p.rev, p.cid)]
        was = {post.uri: decide(cases[post.uri].without("failure", "human")) for post in current}
        judged = [self._screened(post, old.policy) for post in current if (old := was[post.uri])]
        outputs = risk.process(judged)
        escalated = [ESCALATIONS.decode(each.value) for each in outputs if each.topic == ESCALATIONS.name]
        if escalated:
            outputs += actor.process(list(map(self._without_expired_frames, escalated)))
        for message in outputs:
            if message.topic == VERDICTS.name:
                claim = VERDICTS.decode(message.value)
                self._compare(cases[claim.post.uri], claim)
        self.result.never_judged += len(current) - len(judged)

    def _compare(self, case: Case, claim: Claim) -> None:
        candidate, result = apply_event(case.without(*MACHINES), claim), self.result
        before, after = _outcome(case), _outcome(candidate)
        result.posts += 1
        if case.decision and case.decision.stage == "human":
            result.ruled_by_people += 1
            result.people_agree_before += before.agrees(_outcome(case.without("human")))
            result.people_agree_after += before.agrees(_outcome(candidate.without("human")))
        elif not before.agrees(after):
            result.flips.append(Flip(case.uri, claim.post.words()[:MAX_QUOTE], before, after))

    def _screened(self, post: Post, judged_under: str) -> Post:
        """What a frame resembles depends on the policy, and its embedding is enough to tell again."""
        policy = self._resources.policy
        if judged_under == policy.version or not any(media.frames for media in post.media):
            return post
        return replace(post, media=tuple(map(self._screen, post.media)))

    def _screen(self, media: Media) -> Media:
        if not (media.frames and "frames" in media.models):
            return media
        vectors = np.stack([np.frombuffer(frame.embedding, np.float16) for frame in media.frames])
        found = self._screen_of(media.models["frames"]).suspects(vectors.astype(np.float32))
        frames = (replace(frame, resembles=each) for frame, each in zip(media.frames, found, strict=True))
        return replace(media, frames=tuple(frames))

    def _load_screen(self, embedder: str) -> "ZeroShotClassifier":
        from models.media.embedder import FrameEmbedder
        from models.media.zero_shot import ZeroShotClassifier

        return ZeroShotClassifier(
            FrameEmbedder(embedder, user_cache_path("skysieve")), self._resources.policy
        )

    def _without_expired_frames(self, post: Post) -> Post:
        """A generative judge would refuse a post whose pictures are gone."""
        frames = (frame for media in post.media for frame in media.frames)
        if judge_kind(self._resources) == "classifier" or all(
            self._resources.blobs.get(f.key) for f in frames
        ):
            return post
        self.result.without_frames += 1
        return replace(post, media=tuple(replace(media, frames=()) for media in post.media))


def _outcome(case: Case) -> Outcome:
    decision = decide(case)
    assert decision, "only cases with a machine's claim are replayed"
    return Outcome.of(decision)

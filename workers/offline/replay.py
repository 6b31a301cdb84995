"""Backtesting: retained posts go through the filter and the actor again, and nothing is written."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace
from platformdirs import user_cache_path

from models.media.vectors import frame_vectors
from streams.events import Claim, Media, Post
from streams.ledger.case import MACHINES, RULE, Case
from streams.ledger.deciding import decide
from streams.ledger.scan import newest
from streams.ledger.strikes import Strike, strikes_of
from streams.ledger.updates import apply_event
from streams.topics import MEDIA_ESCALATIONS, POSTS, VERDICTS, Routed
from workers.admin.account import AccountChange, account_changes
from workers.pools import build_stage
from workers.resources import Resources
from workers.runtime.runner import InMemoryRunner

if TYPE_CHECKING:
    from models.media.zero_shot import ZeroShotClassifier

MAX_QUOTE = 200
BATCH = 128


class Outcome(msgspec.Struct, frozen=True):
    verdict: str
    labels: tuple[str, ...]
    score: float | None
    summary: str

    @classmethod
    def of(cls, case: Case) -> "Outcome":
        decision = decide(case)
        assert decision, "only cases with a machine's claim are replayed"
        labels = tuple(sorted(label.val for label in decision.labels))
        return cls(decision.verdict, labels, decision.score, decision.justification.summary)

    def agrees(self, other: "Outcome") -> bool:
        return (self.verdict, self.labels) == (other.verdict, other.labels)

    def on(self, label: str) -> str:
        """The verdict as far as this one label is concerned."""
        return self.verdict if label in self.labels else "approve"


class Flip(msgspec.Struct, frozen=True):
    uri: str
    text: str
    before: Outcome
    after: Outcome

    def changes(self) -> Iterator[tuple[str, str, str]]:
        """Each label that changes, with its old and its new verdict."""
        for label in sorted({*self.before.labels, *self.after.labels}):
            if self.before.on(label) != self.after.on(label):
                yield label, self.before.on(label), self.after.on(label)


class Backtest(msgspec.Struct, kw_only=True):
    policy: str
    posts: int = 0
    never_judged: int = 0  # These are left out, because their media was never read.
    without_frames: int = 0  # Judged from captions alone, as their frames have expired.
    ruled_by_people: int = 0  # These cannot flip, but they show which set-up agrees more with people.
    people_agree_before: int = 0
    people_agree_after: int = 0
    finished: bool = False
    flips: list[Flip] = []
    accounts: list[AccountChange] = []  # Known only once the replay has finished.

    def by_label(self) -> dict[str, Counter[str]]:
        counts: dict[str, Counter[str]] = {}
        for label, before, after in sorted(change for flip in self.flips for change in flip.changes()):
            counts.setdefault(label, Counter())[f"{before} to {after}"] += 1
        return counts


class Replay:
    """The candidate is the policy and the models that `resources` describe."""

    def __init__(self, resources: Resources) -> None:
        policy = resources.policy_file.policy if resources.settings.policy else resources.workers_policy()
        # Load shedding is temporary, so a replay ignores it.
        self._now = dataclasses.replace(resources.snapshot(), policy=policy, shed=frozenset())
        self._resources = resources
        self._screen_of = cache(self._load_screen)
        self._relabelled: dict[str, set[Strike]] = {}  # The strikes of each post that flips.
        self.result = Backtest(policy=policy.version)

    def run(self, since: float, limit: int | None) -> Iterator[int]:
        """Add to `result`, the newest posts first. Yields the count so far."""
        with InMemoryRunner(partial(build_stage, self._resources), self._now) as runner:
            for batch in newest(self._resources.database, since, limit, BATCH):
                self._replay(batch, runner)
                yield self.result.posts
        database = self._resources.database
        old = self._resources.registry.policies.of_the_workers() or self._now.policy
        self.result.accounts = account_changes(database, old, self._now.policy, self._relabelled)
        self.result.finished = True

    def _replay(self, posts: Sequence[Post], runner: InMemoryRunner) -> None:
        cases = self._resources.archive.cases(post.uri for post in posts)
        current = [p for p in posts if p.uri in cases and cases[p.uri].is_current(p.rev, p.cid)]
        was = {post.uri: decide(cases[post.uri].without("failure", "human")) for post in current}
        judged = [self._screened(post, old.policy) for post in current if (old := was[post.uri])]
        filtered = runner.run((Routed(POSTS, post) for post in judged), through=["risk"])
        escalated = map(self._without_expired_frames, filtered)
        for topic, claim in runner.run(escalated, through=["actor", "vision"]):
            if topic is VERDICTS:
                self._compare(cases[claim.post.uri], claim)
        self.result.never_judged += len(current) - len(judged)

    def _compare(self, case: Case, claim: Claim) -> None:
        candidate, result = apply_event(case.without(*MACHINES, RULE), claim), self.result
        before, after = Outcome.of(case), Outcome.of(candidate)
        result.posts += 1
        if case.decision and case.decision.stage == "human":
            result.ruled_by_people += 1
            result.people_agree_before += before.agrees(Outcome.of(case.without("human")))
            result.people_agree_after += before.agrees(Outcome.of(candidate.without("human")))
        elif not before.agrees(after):
            result.flips.append(Flip(case.uri, claim.post.words()[:MAX_QUOTE], before, after))
            self._relabelled[case.uri] = strikes_of(candidate)

    def _screened(self, post: Post, judged_under: str) -> Post:
        """What a frame resembles depends on the policy, and its embedding is enough to score it again."""
        policy = self._now.policy
        if judged_under == policy.version or not any(media.frames for media in post.media):
            return post
        return replace(post, media=tuple(map(self._screen, post.media)))

    def _screen(self, media: Media) -> Media:
        if not (media.frames and "frames" in media.models):
            return media
        found = self._screen_of(media.models["frames"]).suspects(frame_vectors(media.frames))
        frames = (replace(frame, resembles=each) for frame, each in zip(media.frames, found, strict=True))
        return replace(media, frames=tuple(frames))

    def _load_screen(self, embedder: str) -> "ZeroShotClassifier":
        from models.media.embedder import FrameEmbedder
        from models.media.zero_shot import ZeroShotClassifier

        policy = self._now.policy.for_models
        return ZeroShotClassifier(FrameEmbedder(embedder, user_cache_path("skysieve")), policy)

    def _without_expired_frames(self, routed: Routed) -> Routed:
        """A generative judge would refuse a post whose pictures are gone."""
        topic, post = routed
        if topic is not MEDIA_ESCALATIONS or all(
            self._resources.blobs.get(frame.key) for media in post.media for frame in media.frames
        ):
            return routed
        self.result.without_frames += 1
        return Routed(topic, replace(post, media=tuple(replace(media, frames=()) for media in post.media)))

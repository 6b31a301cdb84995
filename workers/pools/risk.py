"""The risk pool: apply the exact rules, approve what is plainly harmless, and pass the rest to the actor."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from models.exact.matcher import matcher_for
from models.heads.risk import RiskFilter
from models.judges.override import find_rulings
from models.judges.precedents import Precedents
from streams.events import Claim, Justification, Post, Ruling
from streams.sources.scope import sampled
from streams.topics import EMBEDDINGS, ESCALATIONS, MEDIA_ESCALATIONS, VERDICTS, Routed
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime.stage import Stage

LOW_RISK = Justification(summary="The risk filter found nothing that needs a closer look.")


class RiskStage(Stage[Post]):
    batch_size = 512

    def __init__(
        self,
        risk_filter: Callable[[Snapshot], RiskFilter],
        precedents: Precedents,
        audit: float,
        actor_sees: bool,
    ) -> None:
        self._filter, self._precedents = risk_filter, precedents
        self._audit, self._actor_sees = audit, actor_sees

    def load(self, now: Snapshot) -> RiskFilter:
        matcher_for(now.policy)
        return self._filter(now)

    def __call__(self, posts: Sequence[Post], now: Snapshot) -> list[Routed]:
        risk_filter, audit = self.load(now), 0 if "audits" in now.shed else self._audit
        assessments, exact = risk_filter.assess(posts), matcher_for(now.policy)
        posts = [
            replace(
                post,
                risk=round(found.risk, 4),
                embedding=found.embedding.astype(np.float16).tobytes(),
                models={"filter": risk_filter.name},
                matched=exact.match(post),
            )
            for post, found in zip(posts, assessments, strict=True)
        ]
        # The actor also gets a post that someone asked about again, or whose words a person labelled.
        escalated = [
            found.escalate or post.attempt > 0 for post, found in zip(posts, assessments, strict=True)
        ]
        rest = [at for at, escalate in enumerate(escalated) if not escalate]
        matches = find_rulings(self._precedents, [posts[at] for at in rest], now.policy)
        for at, match in zip(rest, matches, strict=True):
            escalated[at] = bool(match and match.precedent.labels)
        outputs = []
        for post, escalate in zip(posts, escalated, strict=True):
            # A post that is judged again stays in the audit sample, or reported leaks would drop out of it.
            audited = (
                post.audited if post.attempt else not escalate and sampled(post.uri, audit, salt="audit")
            )
            post = replace(post, audited=audited)
            outputs.append(Routed(EMBEDDINGS, post))
            outputs.append(self._escalate(post) if escalate or audited else _approve(post, now))
        return outputs

    def _escalate(self, post: Post) -> Routed:
        """Pictures that the judge will look at have their own topic, so that text never waits for them."""
        slow = self._actor_sees and any(media.frames for media in post.media)
        return Routed(MEDIA_ESCALATIONS if slow else ESCALATIONS, post)


def _approve(post: Post, now: Snapshot) -> Routed:
    ruling = Ruling(verdict="approve", stage="risk", score=post.risk, justification=LOW_RISK)
    return Routed(VERDICTS, Claim(post=post, source="filter", ruling=ruling, policy=now.policy.version))


def build(resources: Resources) -> RiskStage:
    models = resources.models
    precedents = resources.registry.precedents()
    return RiskStage(models.risk_filter, precedents, resources.settings.audit, models.actor_sees)

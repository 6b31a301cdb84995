"""The risk pool: approve what is plainly harmless, and pass the rest to the actor."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from models.heads.risk import RiskFilter
from streams.events import Claim, Justification, Post, Ruling
from streams.sources.scope import sampled
from streams.topics import EMBEDDINGS, ESCALATIONS, VERDICTS, Message
from workers.pools.actor.judges import judge_kind
from workers.registry.heads import Promotions, live_heads
from workers.runtime.pool import Pool
from workers.runtime.resources import Resources

LOW_RISK = Justification(summary="The risk filter found nothing that needs a closer look.")


class Risk(Pool):
    batch_size = 512

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._promotions = Promotions(resources)
        self._load()

    def _load(self) -> None:
        head, sees = live_heads(self.resources)["filter"], judge_kind(self.resources) != "classifier"
        self._filter = RiskFilter(self.policy, head, actor_sees=sees)

    def process(self, posts: Sequence[Post]) -> list[Message]:
        self._promotions.follow(self._load)
        audit = 0 if "audits" in self.resources.shedding else self.resources.settings.audit
        outputs = []
        for post, found in zip(posts, self._filter.assess(posts), strict=True):
            escalate = found.escalate or post.attempt > 0  # Whoever asks again wants a closer look.
            # A post that is judged again stays in the audit sample, or reported leaks would drop out of it.
            audited = (
                post.audited if post.attempt else not escalate and sampled(post.uri, audit, salt="audit")
            )
            post = replace(
                post,
                risk=round(found.risk, 4),
                audited=audited,
                embedding=found.embedding.astype(np.float16).tobytes(),
                models={"filter": self._filter.name},
            )
            outputs.append(EMBEDDINGS.message(post))
            outputs.append(ESCALATIONS.message(post) if escalate or post.audited else self._approve(post))
        return outputs

    def _approve(self, post: Post) -> Message:
        ruling = Ruling(verdict="approve", stage="risk", score=post.risk, justification=LOW_RISK)
        policy = self.policy.version
        return VERDICTS.message(Claim(post=post, source="filter", ruling=ruling, policy=policy))

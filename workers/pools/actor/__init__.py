"""The actor pool: a judge rules on each post that the filter passed on."""

from collections.abc import Sequence
from dataclasses import replace

import structlog

from models.judges.base import Item
from streams.events import Claim, Post
from streams.topics import VERDICTS, Message
from workers.pools.actor.judges import build_judge
from workers.runtime.pool import Pool
from workers.runtime.resources import Resources

log = structlog.get_logger()


class Actor(Pool):
    batch_size = 128

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._judge = build_judge(resources)
        self._context = None
        if self._judge.wants_context:
            from workers.pools.actor.context import (
                Context,  # The classifier needs no network or image library.
            )

            self._context = Context(resources)
        if self._judge.blind_to:
            log.warning("this profile cannot judge some labels", labels=list(self._judge.blind_to))

    def process(self, posts: Sequence[Post]) -> list[Message]:
        items = self._context.gather(posts) if self._context else [Item(post) for post in posts]
        if "rag" in self.resources.shedding:
            items = [replace(item, hurried=True) for item in items]
        rulings = self._judge.judge(items)  # Before its name is read, as it may take up new heads.
        policy, models = self.policy.version, {"actor": self._judge.name}
        return [
            VERDICTS.message(
                Claim(post=item.post, source="actor", ruling=ruling, policy=policy, models=models)
            )
            for item, ruling in zip(items, rulings, strict=True)
        ]

    def close(self) -> None:
        if self._context:
            self._context.close()

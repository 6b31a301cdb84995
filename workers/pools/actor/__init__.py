"""The actor pool: a judge rules on each post that the filter passed on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from models.judges.base import Item, Judge
from models.judges.ruling import apply_actions
from streams.events import Claim, Post
from streams.topics import VERDICTS, Routed
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime.stage import Stage

if TYPE_CHECKING:
    from workers.pools.actor.context import Context


class ActorStage(Stage[Post]):
    batch_size = 128

    def __init__(self, judge: Callable[[Snapshot], Judge], context: Context | None = None) -> None:
        self._judge, self._context = judge, context

    def load(self, now: Snapshot) -> Judge:
        return self._judge(now)

    def __call__(self, posts: Sequence[Post], now: Snapshot) -> Iterator[Routed]:
        judge = self.load(now)
        items = self._context.gather(posts) if self._context and judge.wants_context else map(Item, posts)
        items = [replace(item, hurried="rag" in now.shed) for item in items]
        policy, models = now.policy.version, {"actor": judge.name}
        for item, ruling in zip(items, judge.judge(items), strict=True):
            ruling = apply_actions(now.policy, ruling)
            claim = Claim(post=item.post, source="actor", ruling=ruling, policy=policy, models=models)
            yield Routed(VERDICTS, claim)

    def close(self) -> None:
        if self._context:
            self._context.close()


def build(resources: Resources) -> ActorStage:
    models, settings, context = resources.models, resources.settings, None
    if models.actor_sees:  # The classifier needs no network or image library.
        from streams.atproto.client import NetworkClient
        from workers.pools.actor.context import Context

        fetcher = NetworkClient(settings.plc_url, settings.allow_loopback)
        context = Context(resources.archive, resources.blobs, fetcher)
    precedents = partial(resources.registry.precedents, strict=models.evaluating)
    return ActorStage(partial(models.judge, precedents=precedents), context)

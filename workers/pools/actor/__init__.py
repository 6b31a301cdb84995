"""The actor pool: a judge rules on each post that the filter passed on."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any

from models.judges.base import Item, Judge, Ruled, TwoStepJudge
from models.judges.override import find_rulings, override
from models.judges.precedents import Precedents
from models.judges.ruling import apply_actions, leave_to_people
from streams.events import Claim, Post
from streams.topics import VERDICTS, Routed
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime.stage import Stage

if TYPE_CHECKING:
    from workers.pools.actor.context import ContextLoader

BATCH_SIZE = 128
# The stages of one process share their judge, and a plug-in judge need not be safe for two threads.
_ONE_CALL_AT_A_TIME = Lock()


class ActorStage(Stage[Post]):
    """Each verdict leaves when it is ready. It waits for no other post's context or written reason."""

    def __init__(
        self,
        judge: Callable[[Snapshot], Judge],
        precedents: Precedents,
        context: "ContextLoader | None" = None,
        batch_size: int = BATCH_SIZE,
    ) -> None:
        self._judge, self._precedents, self._context = judge, precedents, context
        self.batch_size = batch_size

    def load(self, now: Snapshot) -> Judge:
        return self._judge(now)

    def __call__(self, posts: Sequence[Post], now: Snapshot) -> Iterator[Routed]:
        judge = self.load(now)

        def verdicts(ruled: Ruled) -> list[Routed]:
            claim = partial(Claim, source="actor", policy=now.policy.version, models={"actor": judge.name})
            judged, outputs = [item.post for item, _ in ruled], []
            matches = find_rulings(self._precedents, judged, now.policy)
            for post, (_, ruling), match in zip(judged, ruled, matches, strict=True):
                ruling = apply_actions(now.policy, ruling)
                if match:
                    ruling = override(ruling, post, match, now.policy, now.heads()["filter"])
                ruling = leave_to_people(now.policy, ruling, post)
                outputs.append(Routed(VERDICTS, claim(post=post, ruling=ruling)))
            return outputs

        def finish(later: Callable[[], Ruled]) -> list[Routed]:
            return verdicts(later())

        ready, loading = list(map(Item, posts)), list[Future[Item]]()
        if self._context and judge.wants_context:
            ready, loading = self._context.load(posts)
        pending: set[Future[Any]] = set(loading)  # Items that are loading, and verdicts being explained.
        with ThreadPoolExecutor(thread_name_prefix="reasons") as threads:
            while ready or pending:
                items = [replace(item, hurried="rag" in now.shed) for item in ready]
                if items and isinstance(judge, TwoStepJudge):
                    at_once, later = judge.judge_in_steps(items)
                    yield from verdicts(at_once)
                    pending.add(threads.submit(finish, later))
                elif items:
                    with _ONE_CALL_AT_A_TIME:
                        rulings = judge.judge(items)
                    yield from verdicts(list(zip(items, rulings, strict=True)))
                done, pending = wait(pending, return_when=FIRST_COMPLETED)
                ready = [future.result() for future in loading if future in done]
                for future in done.difference(loading):
                    yield from future.result()

    def close(self) -> None:
        if self._context:
            self._context.close()


def build(resources: Resources, batch_size: int = BATCH_SIZE) -> ActorStage:
    models, settings, context = resources.models, resources.settings, None
    if models.actor_sees:
        from streams.atproto.client import NetworkClient  # Slow to import, and the classifier needs neither.
        from workers.pools.actor.context import ContextLoader

        client = NetworkClient(settings.plc_url, settings.allow_loopback)
        context = ContextLoader(resources.archive, resources.blobs, client)
    precedents = resources.registry.precedents()
    return ActorStage(partial(models.judge, precedents=precedents), precedents, context, batch_size)

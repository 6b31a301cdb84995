"""Teaching a head from a trend, and each head's page, where it is swept, promoted and retired."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

import msgspec
from aiohttp import web

from models.trends.head import TrendHead
from streams.bus import Bus
from streams.errors import Misconfigured
from streams.events import Decision, Post
from streams.ledger.writer import LedgerWriter
from streams.trends.detected import find_detected
from streams.trends.matches import count_matches, matched_uris
from workers.offline.sweep import Sweeper, SweepResult
from workers.pools.trend.claims import latest_claim
from workers.pools.trend.detected import members_of
from workers.services.console.rendering import link
from workers.services.console.request import RequestContext, redirect
from workers.services.console.trends import show_trend

PAGE = 100
ACTIONS = {"sweep": Sweeper.sweep, "promote": Sweeper.promote, "retire": Sweeper.retire}


class ListedPost(NamedTuple):
    uri: str
    post: Post | None
    decision: Decision | None
    score: float | None  # The head's.


class HeadPages:
    def __init__(
        self, ledger: LedgerWriter, open_bus: Callable[[], AbstractAsyncContextManager[Bus]]
    ) -> None:
        self._ledger, self._open_bus = ledger, open_bus
        self._teaching = threading.Lock()

    def show(self, request: RequestContext, code: int = 200, problem: str = "") -> web.Response:
        now, start = request.registry.snapshot(), request.number("start")
        if not (head := now.trend_heads.by_name.get(request["name"])):
            return request.refusal(404, "There is no such head.")
        count = count_matches(request.database).get(head.name, 0)
        matches = _listed(request, head, matched_uris(request.database, head.name, PAGE, start))
        return request.page(
            "head",
            code,
            head=head,
            count=count,
            matches=sorted(matches, key=lambda each: -(each.score or 0)),
            examples=_listed(request, head, (each.uri for each in now.trend_heads.examples[head.name])),
            in_policy=head.label in now.policy.labels,
            earlier=max(start - PAGE, 0) if start else None,
            later=start + PAGE if start + PAGE < count else None,
            problem=problem,
        )

    def teach(self, request: RequestContext) -> web.Response:
        """The trend's own posts, and the recent ones that match, go to the queue at once."""
        from workers.offline.few_shot import teach_head  # Slow to import, and seldom needed.

        if not (trend := find_detected(request.database, request["id"])):
            return show_trend(request)
        label, members = request["label"].strip(), members_of(request.database, trend)
        stores = request.database, request.registry
        ticked, listed = (set(request.fields.getall(name, [])) for name in ("example", "listed"))
        examples = [post for post in members if post.uri in ticked]
        others = [post for post in members if post.uri in listed - ticked]  # Later arrivals are neither.
        try:
            with self._teaching:
                name = _free_name(request, label)
                result = teach_head(*stores, label, examples, others, medium=trend.medium, name=name)
        except Misconfigured as error:
            return show_trend(request, 409, f"Not taught: {error}.")
        posts = [*examples, *(match.post for match in result.matches)]
        return self._run(request, name, "teach", lambda sweeper: sweeper.apply_to(name, posts))

    def act(self, request: RequestContext) -> web.Response:
        name, action = request["name"], request["action"]
        head = request.registry.snapshot().trend_heads.by_name.get(name)
        if not head or action not in ACTIONS or head.revision != request.number("revision"):
            return self.show(request, 409, "Not done: the head has changed since you saw it.")
        return self._run(request, name, action, lambda sweeper: ACTIONS[action](sweeper, name))

    def _run(
        self,
        request: RequestContext,
        name: str,
        action: str,
        work: Callable[[Sweeper], Awaitable[SweepResult]],
    ) -> web.Response:
        """A sweep blocks as it reads the archive, so it gets its own event loop, on this view's thread."""

        async def run() -> SweepResult:
            async with self._open_bus() as bus:
                return await work(Sweeper(self._ledger, request.registry, bus))

        try:
            swept = asyncio.run(run())
        except Misconfigured as error:
            return self.show(request.with_fields({"name": name}), 409, f"Not finished: {error}.")
        return redirect(link("/head", name=name, done=action, **msgspec.structs.asdict(swept)))


def _listed(request: RequestContext, head: TrendHead, uris: Iterable[str]) -> list[ListedPost]:
    uris = list(uris)
    cases, posts, listed = request.archive.cases(uris), request.archive.posts(uris), []
    for uri in uris:
        case = cases.get(uri)
        decision, claim = (case.decision, latest_claim(head, case)) if case else (None, None)
        listed.append(ListedPost(uri, posts.get(uri), decision, claim.draft.score if claim else None))
    return listed


def _free_name(request: RequestContext, label: str) -> str:
    """Only the command line may replace a live head."""
    name = request["name"].strip() or label
    if name in {head.name for head in request.registry.snapshot().trend_heads.live}:
        raise Misconfigured(f"a head named {name} is already live; give this one another name")
    return name

"""Applying a head to what is already decided: sweeping, promoting and retiring.

The claims are written straight to the ledger, so no pool needs to be running. Running a command again
finishes one that was interrupted.
"""

import math
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager

import msgspec
from msgspec.structs import replace

from models.trends.head import Match, TrendHead
from streams.bus import Bus
from streams.errors import Misconfigured
from streams.events import Post
from streams.ledger.scan import PAGE, scan
from streams.topics import JUSTIFICATIONS, LABELS
from streams.trends.matches import drop_matches, matched_posts
from workers.pools.trend.claims import claim_matches, matched_by_predecessor, withdrawals
from workers.registry.trend_heads import save_trend_head
from workers.resources import Resources


class Swept(msgspec.Struct):
    posts: int = 0
    refused: int = 0  # Another embedder read them.
    matched: int = 0
    revised: int = 0  # Decisions that changed. A person's never does.
    labelled: int = 0
    withdrawn: int = 0
    undecided: int = 0  # Matches that a promotion came too early for.


async def sweep(resources: Resources, name: str, since: float = -math.inf) -> Swept:
    head = resources.snapshot().trend_heads.get(name)
    async with _applying(resources) as applier:
        await applier.apply(head, scan(resources.database, since))
        swept = applier.swept
        if swept.refused and swept.refused == swept.posts:
            raise Misconfigured(f"the head {name} was taught on another embedder's vectors; teach it again")
        if since == -math.inf:
            for page in _pages(matched_posts(resources.database, name)):
                if stranded := _stranded(resources, head, page):
                    await applier.enter(head, [], stranded)
    return swept


async def promote(resources: Resources, name: str) -> Swept:
    head = resources.snapshot().trend_heads.get(name)
    async with _applying(resources) as applier:
        if head.status != "promoted":
            head = save_trend_head(resources.kv, replace(head, status="promoted"))
        pages = list(_pages(matched_posts(resources.database, name)))
        applier.swept.undecided = len({uri for page in pages for uri in _undecided(resources, page)})
        await applier.apply(
            head, (list(resources.archive.posts(p.uri for p in page).values()) for page in pages)
        )
    return applier.swept


async def retire(resources: Resources, name: str) -> Swept:
    head = resources.snapshot().trend_heads.get(name, even_retired=True)
    async with _applying(resources) as applier:
        head = save_trend_head(resources.kv, replace(head, status="retired", weights=b""), examples=())
        for page in _pages(matched_posts(resources.database, name)):
            await applier.enter(head, [], page)
    return applier.swept


def _undecided(resources: Resources, matched: list[Post]) -> Iterator[str]:
    """Those that are still on their way to the archive. An old match without a case has left it."""
    cases = resources.archive.cases(post.uri for post in matched)
    recent = time.time() - resources.settings.archive_s
    for post in matched:
        case = cases.get(post.uri)
        if case.rev and not (case.decision or case.deleted) if case else post.seen_at > recent:
            yield post.uri


def _stranded(resources: Resources, head: TrendHead, matched: list[Post]) -> list[Post]:
    """An earlier teaching's matches that have left the archive, so that this one cannot confirm them."""
    cases = resources.archive.cases(post.uri for post in matched)
    old = {uri for uri, case in cases.items() if case.decision and matched_by_predecessor(head, case)}
    gone = old - resources.archive.posts(old).keys()
    return [post for post in matched if post.uri in gone]


class _Applier:
    def __init__(self, resources: Resources, bus: Bus) -> None:
        self._database, self._snapshot, self._bus = resources.database, resources.snapshot, bus
        self._ledger = resources.ledger
        self.swept = Swept()

    async def apply(self, head: TrendHead, pages: Iterable[Sequence[Post]]) -> None:
        """Also withdraws what an earlier teaching matched and this one does not."""
        earlier = {post.uri for post in matched_posts(self._database, head.name)}
        matches: list[Match] = []
        lapsed: list[Post] = []
        for page in pages:
            found, refused = head.match(page)
            self.swept.posts += len(page)
            self.swept.refused += len(refused)
            standing = {post.uri for post in (*refused, *(match.post for match in found))}
            matches += found
            lapsed += [post for post in page if post.uri in earlier and post.uri not in standing]
            if len(matches) + len(lapsed) >= PAGE:
                await self.enter(head, matches, lapsed)
                matches, lapsed = [], []
        await self.enter(head, matches, lapsed)

    async def enter(self, head: TrendHead, matches: Sequence[Match], lapsed: Sequence[Post]) -> None:
        now = self._snapshot()
        claims = [*claim_matches(self._database, now, head, matches), *withdrawals(now, head, lapsed)]
        if self._snapshot().trend_heads.by_name[head.name] != head:
            raise Misconfigured(f"another command changed the head {head.name}, so this one stopped")
        outputs = await self._ledger.commit(claims, self._bus)
        drop_matches(self._database, head.name, head.revision, lapsed)

        uris = {claim.post.uri for claim in claims}  # The outbox may hold other posts' events too.
        own = [message for message in outputs if message.key in uris]
        negations = [LABELS.decode(message.value).neg for message in own if message.topic == LABELS.name]
        self.swept.matched += len(matches)
        self.swept.revised += sum(message.topic == JUSTIFICATIONS.name for message in own)
        self.swept.labelled += negations.count(False)
        self.swept.withdrawn += negations.count(True)


@asynccontextmanager
async def _applying(resources: Resources) -> AsyncIterator[_Applier]:
    async with resources.open_bus() as bus:
        yield _Applier(resources, bus)


def _pages(posts: list[Post]) -> Iterator[list[Post]]:
    return (posts[at : at + PAGE] for at in range(0, len(posts), PAGE))

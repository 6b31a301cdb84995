"""Applies a trend head to posts that are already decided: sweeping, promoting and retiring.

The claims are written straight to the ledger, so no pool needs to be running. Running a command again
finishes one that was interrupted.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from models.trends.head import Match, TrendHead
from streams.bus import Bus
from streams.errors import Misconfigured
from streams.events import Post
from streams.ledger.archive import Archive
from streams.ledger.scan import PAGE, scan
from streams.ledger.writer import LedgerWriter
from streams.storage.kv import VersionedKV
from streams.topics import JUSTIFICATIONS, LABELS
from streams.trends.matches import drop_matches, matched_posts
from workers.pools.trend.claims import claim_matches, matched_by_predecessor, withdrawals
from workers.registry.snapshot import Registry
from workers.registry.trend_heads import save_trend_head


class SweepResult(msgspec.Struct):
    posts: int = 0
    refused: int = 0  # Posts whose vectors are from another embedder.
    matched: int = 0
    revised: int = 0  # Decisions that changed. A person's ruling is never revised.
    labelled: int = 0
    withdrawn: int = 0
    undecided: int = 0  # Matches that had no decision yet when the head was promoted.


class Sweeper:
    """Does one sweep, promotion or retirement, and counts what it changed."""

    def __init__(self, ledger: LedgerWriter, registry: Registry, bus: Bus) -> None:
        self._ledger, self._snapshot, self._bus = ledger, registry.snapshot, bus
        self._database, self._archive = ledger.database, Archive(ledger.database)
        self.swept = SweepResult()

    async def sweep(self, name: str, since: float = -math.inf) -> SweepResult:
        head = self._snapshot().trend_heads.get(name)
        await self._apply(head, scan(self._database, since))
        if self.swept.refused and self.swept.refused == self.swept.posts:
            raise Misconfigured(f"the head {name} was taught on another embedder's vectors; teach it again")
        for page in self._matched(name) if since == -math.inf else ():
            if unconfirmed := self._unconfirmed(head, page):
                await self._commit(head, [], unconfirmed)
        return self.swept

    async def apply_to(self, name: str, posts: Sequence[Post]) -> SweepResult:
        """Sweep only these archived posts."""
        await self._apply(self._snapshot().trend_heads.get(name), _pages(posts))
        return self.swept

    async def promote(self, name: str) -> SweepResult:
        head = self._snapshot().trend_heads.get(name)
        if head.status != "promoted":
            head = save_trend_head(VersionedKV(self._database), replace(head, status="promoted"))
        pages = self._matched(name)
        self.swept.undecided = len({uri for page in pages for uri in self._undecided(page)})
        await self._apply(head, (list(self._archive.posts(p.uri for p in page).values()) for page in pages))
        return self.swept

    async def retire(self, name: str) -> SweepResult:
        head = replace(
            self._snapshot().trend_heads.get(name, even_retired=True), status="retired", weights=b""
        )
        head = save_trend_head(VersionedKV(self._database), head, examples=())
        for page in self._matched(name):
            await self._commit(head, [], page)
        return self.swept

    def _matched(self, name: str) -> list[list[Post]]:
        return _pages(matched_posts(self._database, name))

    def _undecided(self, matched: list[Post]) -> Iterator[str]:
        """The matches that have not reached the archive yet. An old match without a case has expired."""
        cases = self._archive.cases(post.uri for post in matched)
        recent = time.time() - self._ledger.archive_s
        for post in matched:
            case = cases.get(post.uri)
            if case.rev and not (case.decision or case.deleted) if case else post.seen_at > recent:
                yield post.uri

    def _unconfirmed(self, head: TrendHead, matched: list[Post]) -> list[Post]:
        """Matches of earlier weights that have left the archive, so that these weights cannot check them."""
        cases = self._archive.cases(post.uri for post in matched)
        old = {uri for uri, case in cases.items() if case.decision and matched_by_predecessor(head, case)}
        gone = old - self._archive.posts(old).keys()
        return [post for post in matched if post.uri in gone]

    async def _apply(self, head: TrendHead, pages: Iterable[Sequence[Post]]) -> None:
        """Make claims on the head's matches, and withdraw those that only its earlier weights made."""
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
                await self._commit(head, matches, lapsed)
                matches, lapsed = [], []
        await self._commit(head, matches, lapsed)

    async def _commit(self, head: TrendHead, matches: Sequence[Match], lapsed: Sequence[Post]) -> None:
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


def _pages(posts: Sequence[Post]) -> list[list[Post]]:
    return [list(posts[at : at + PAGE]) for at in range(0, len(posts), PAGE)]

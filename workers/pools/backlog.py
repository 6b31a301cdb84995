"""The decode pool's reader of `backlog`, where the network's media posts wait until there is room.

The media pools' own queues therefore stay short, and files, uploads and reported posts, which skip the
backlog, never wait behind the network. When it is full, its oldest posts go on with their media unread.
"""

import time
from collections.abc import Mapping, Sequence

import structlog
from msgspec.structs import replace

from models.parallel import cores
from streams.bus import Bus
from streams.events import Account, Delete, Post
from streams.ledger.review_queue import DROPPED
from streams.storage.database import Database
from streams.storage.health import add_daily_loss
from streams.topics import BACKLOG, MEDIA, POSTS, Routed
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime import metrics
from workers.runtime.stage import Stage

log = structlog.get_logger()

READING = ("decode", "caption", "vision")  # The readers whose queues the window limits.
MAX_WAITING = 100_000  # About three hours of the whole network.
MAX_DEFERRED = 5_000_000  # The limit while media is shed, and in a cluster, which can add replicas.
HEADROOM = 1000  # A backlog above MAX_WAITING, left by shedding, may grow this much while it is worked off.
MAX_RETRYING = 20_000
CLUSTER_WINDOW = 4096  # Above the lag at which the autoscaler runs every replica.
NETWORK_CORES = 24  # What all of Bluesky needs on an older CPU, by `benchmarks.media_cost`.
WARN_EVERY_S = 60
REMEDY = "narrow the scope (sample, langs, members), or add cores or a GPU"


class BacklogStage(Stage[Post]):
    wait_s = 0.2
    watches = ("backlog", "retry", *READING)

    def __init__(self, database: Database, window: int, max_waiting: int) -> None:
        self._database, self._window, self._max_waiting = database, window, max_waiting
        self._limit = MAX_DEFERRED
        self._dropping, self._batch = False, 0
        self._period: tuple[float, int] | None = None  # When it began, and the backlog then.
        self._forwarded = self._dropped = 0  # In this period.

    def quota(self, lag: Mapping[str, int], now: Snapshot) -> int:
        waiting = lag["backlog"]
        self._limit = max(self._max_waiting, min(self._limit, waiting + HEADROOM))
        if "media" in now.shed:
            self._limit = MAX_DEFERRED
        else:
            self._warn_if_behind(waiting)
        room = free_places(lag, self._window) if lag["retry"] < MAX_RETRYING else 0
        self._dropping = not room
        return room or max(0, waiting - self._limit)

    def __call__(self, posts: Sequence[Post], now: Snapshot) -> list[Routed]:
        self._batch = len(posts)
        return [Routed(POSTS, _unread(post)) if self._dropping else Routed(MEDIA, post) for post in posts]

    def delivered(self) -> None:
        if self._dropping:
            add_daily_loss(self._database, "the media backlog, judged without their media", self._batch)
            metrics.LOST.labels("backlog").inc(self._batch)
            self._dropped += self._batch
        else:
            self._forwarded += self._batch

    def _warn_if_behind(self, waiting: int) -> None:
        if self._period and time.monotonic() < self._period[0] + WARN_EVERY_S:
            return
        if self._period and (missed := self._dropped + waiting - self._period[1]) > self._window:
            log.warning(
                "media arrives faster than it is read",
                share_read=round(self._forwarded / (self._forwarded + missed), 3),
                waiting=waiting,
                dropped=self._dropped,
                remedy=REMEDY,
            )
        self._period, self._forwarded, self._dropped = (time.monotonic(), waiting), 0, 0


def _unread(post: Post) -> Post:
    """The post's own words are still judged, but with an error it cannot be approved."""
    return replace(post, media=tuple(replace(media, error=DROPPED) for media in post.media))


async def deletes_for(bus: Bus, account: Account) -> list[Delete]:
    """A delete for each post that a deleted account has in the backlog, so that it is erased at once.

    The delete leaves a tombstone, by which the post is fetched and judged if the account comes back.
    """
    uris = await bus.erasable_keys(BACKLOG, f"at://{account.did}/") if account.status == "deleted" else []
    return [Delete(uri=uri, did=account.did, rev=account.rev) for uri in uris]


def media_window(resources: Resources) -> int:
    """Return how many of the network's posts may be in the media pools: a few of the captioner's batches."""
    from workers.pools.caption import posts_per_batch  # It imports libraries that text does without.

    if resources.settings.kafka:
        return CLUSTER_WINDOW
    return 4 * posts_per_batch(resources.models.profile)


def free_places(lag: Mapping[str, int], window: int) -> int:
    return max(0, window - sum(lag[reader] for reader in READING))


def describe_capacity(profile: str) -> str:
    """Say what share of the network's media this machine can read."""
    measured = "A warning gives the measured share whenever media arrives faster than it is read."
    if profile != "cpu":
        return f"The share of Bluesky's media that this machine can read depends on its model. {measured}"
    share = min(1, cores() / NETWORK_CORES)
    return (
        f"This machine can read about {share:.0%} of Bluesky's media. The rest waits, and beyond"
        f" {MAX_WAITING:,} posts is dropped unread, so for the whole network set SKYSIEVE_SAMPLE={share:.2g}."
        f" {measured}"
    )


def build(resources: Resources) -> BacklogStage:
    max_waiting = MAX_DEFERRED if resources.settings.kafka else MAX_WAITING
    return BacklogStage(resources.database, media_window(resources), max_waiting)

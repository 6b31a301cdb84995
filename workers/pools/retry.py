"""The decode pool's reader for slow and absent blobs, so that they wait only for each other."""

import time
from collections.abc import Mapping

from streams.events import Post
from streams.topics import RETRY, Routed
from workers.pools import decode
from workers.pools.backlog import READING, free_places, media_window
from workers.registry.snapshot import Snapshot
from workers.resources import Resources


class RetryStage(decode.DecodeStage):
    batch_size = 16
    timeout_s = 180
    watches = READING
    window: int

    def quota(self, lag: Mapping[str, int], now: Snapshot) -> int:
        """Its window is a little larger than the backlog's, which would otherwise leave it no room."""
        return free_places(lag, self.window + self.window // 2)

    async def _route(self, post: Post) -> Routed:
        return Routed(RETRY, post) if post.retry_at > time.time() else await super()._route(post)


def build(resources: Resources) -> RetryStage:
    stage = decode.build(resources, RetryStage)
    assert isinstance(stage, RetryStage)
    stage.window = media_window(resources)
    return stage

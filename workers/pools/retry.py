"""The decode pool's lane for slow and absent blobs, so that they wait only for each other."""

import time

from streams.events import Post
from streams.topics import RETRY, Routed
from workers.pools import decode
from workers.resources import Resources


class RetryStage(decode.DecodeStage):
    timeout_s = 180

    async def _route(self, post: Post) -> Routed:
        return Routed(RETRY, post) if post.retry_at > time.time() else await super()._route(post)


def build(resources: Resources) -> decode.DecodeStage:
    return decode.build(resources, RetryStage)

"""The decode pool's lane for the `uploads` topic: each file becomes a post."""

import time
from collections.abc import Sequence

from streams.events import Media, Post, Upload, digest
from streams.topics import MEDIA, Routed
from workers.pools.ingest.originals import local_rev
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime.stage import Stage

UPLOAD_ORIGIN = "upload"


class UploadStage(Stage[Upload]):
    def __call__(self, uploads: Sequence[Upload], now: Snapshot) -> list[Routed]:
        return [Routed(MEDIA, as_post(upload)) for upload in uploads]


def as_post(upload: Upload) -> Post:
    return Post(
        uri=upload.id,
        cid=upload.cid or digest(upload.key, upload.text),
        did=upload.author or upload.id,
        rev=local_rev(),
        seen_at=time.time(),
        origin=UPLOAD_ORIGIN,
        text=upload.text,
        media=(Media(kind="video", stored=upload.key),),  # The decoder finds out what it really is.
    )


def build(resources: Resources) -> UploadStage:
    return UploadStage()

"""The decode pool's reader of the `uploads` topic, which makes a post of each file."""

import time
from collections.abc import Sequence

from streams.events import Media, Post, Upload, digest
from streams.ledger.archive import Archive
from streams.revs import local_rev
from streams.topics import MEDIA, Routed
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime.stage import Stage

UPLOAD_ORIGIN = "upload"


class UploadStage(Stage[Upload]):
    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    def __call__(self, uploads: Sequence[Upload], now: Snapshot) -> list[Routed]:
        known = self._archive.cases(upload.id for upload in uploads)
        latest = {uri: case.latest_rev for uri, case in known.items()}
        return [Routed(MEDIA, as_post(upload, latest.get(upload.id, ""))) for upload in uploads]


def as_post(upload: Upload, after_rev: str = "") -> Post:
    return Post(
        uri=upload.id,
        cid=upload.cid or digest(upload.key, upload.text),
        did=upload.author or upload.id,
        rev=local_rev(after_rev),
        seen_at=time.time(),
        origin=UPLOAD_ORIGIN,
        text=upload.text,
        media=(Media(kind="video", stored=upload.key),),  # The decoder finds out what it really is.
    )


def build(resources: Resources) -> UploadStage:
    return UploadStage(resources.archive)

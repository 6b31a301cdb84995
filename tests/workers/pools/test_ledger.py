"""The ledger pool's stage."""

import threading
from concurrent.futures import ThreadPoolExecutor

from streams.events import Delete, Media
from streams.storage.blobs import BlobStore
from tests.labeling import labels_in
from tests.support import make_claim, make_post, make_resources
from workers.pools import ledger


class HangingStore(BlobStore):
    """Deletes wait until `answering` is set, and until two of them are under way together."""

    def __init__(self, folder):
        super().__init__(folder)
        self.answering, self._pair = threading.Event(), threading.Barrier(2, timeout=60)

    def delete_folder(self, folder):
        assert self.answering.wait(60)
        self._pair.wait()
        super().delete_folder(folder)


def test_labels_do_not_wait_for_the_blob_store_and_media_is_deleted_in_parallel(tmp_path):
    resources = make_resources(state=tmp_path)
    resources.blobs = blobs = HangingStore(tmp_path / "blobs")
    post = make_post(media=tuple(Media(kind="image", sha256=name) for name in "ab"))
    for name in "ab":
        blobs.put(f"media/{name}/0.jpg", b"frame")
    stage = ledger.build(resources)

    def work():
        for event in (make_claim(post), Delete(uri=post.uri, did=post.did, rev="2")):
            stage([event])
            stage.delivered()
            stage.maintain()
        return stage([make_claim(make_post("next"), "rude")])

    with ThreadPoolExecutor(1) as thread:
        try:
            assert labels_in(thread.submit(work).result(timeout=30))
        finally:
            blobs.answering.set()
    stage.close()
    assert [blobs.get(f"media/{name}/0.jpg") for name in "ab"] == [None, None]

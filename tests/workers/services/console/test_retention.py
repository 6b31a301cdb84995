from streams.events import Media
from tests.reviewing import serving
from tests.services import wait_until
from tests.support import make_claim, make_post, make_resources


def test_frames_and_posts_expire_while_only_the_console_runs(tmp_path):
    resources = make_resources(state=tmp_path, media_hours=1e-9)
    resources.blobs.put("media/ab/0.jpg", b"frame")
    post = make_post(seen_at=1, media=(Media(kind="image", sha256="ab"),))
    resources.ledger.apply([make_claim(post)])
    with serving(resources):
        wait_until(lambda: resources.blobs.get("media/ab/0.jpg") is None, 60)
    assert resources.archive.post(post.uri) is None

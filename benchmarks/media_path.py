"""The decode and caption pools and the CPU profile's judge, called directly. Only the VLM is left out."""

from functools import cached_property

from models.judges.base import Item
from streams.events import Media
from streams.topics import FRAMES, POSTS
from tests.media import Describer
from tests.support import make_post, make_resources
from workers.pools.caption import Caption
from workers.pools.decode import Decode


class MediaPath:
    def __init__(self, state):
        self.resources = make_resources(state=state, profile="cpu")
        self.resources.chat = lambda _: Describer()
        self._decode, self._caption = Decode(self.resources), Caption(self.resources)

    def read(self, files):
        """A post with no text for each file's content."""
        posts = []
        for index, content in enumerate(files):
            self.resources.blobs.put(key := f"originals/{index}/0", content)
            posts.append(make_post("", media=(Media(kind="video", stored=key),)))
        decoded = [FRAMES.decode(message.value) for message in self._decode.process(posts)]
        return [POSTS.decode(message.value) for message in self._caption.process(decoded)]

    def judge(self, posts):
        return self._judge.judge([Item(post) for post in posts])

    def close(self):
        self._decode.close()

    @cached_property
    def _judge(self):
        from workers.pools.actor.judges import build_judge

        return build_judge(self.resources)

"""The decode and caption stages and the CPU profile's judge, run in memory. Only the VLM is left out."""

from functools import cached_property, partial

from models.judges.base import Item
from streams.events import Media
from streams.topics import MEDIA, Routed
from tests.media import Describer
from tests.support import build_judge, make_post, make_resources
from workers.pools import build_stage
from workers.resources.models import Models
from workers.runtime.runner import InMemoryRunner


class WithoutCaptioner(Models):
    def chat(self, name):
        return Describer()


class MediaPath:
    def __init__(self, state):
        self.resources = make_resources(WithoutCaptioner, state=state, profile="cpu")
        self._runner = InMemoryRunner(partial(build_stage, self.resources), self.resources.snapshot())

    def read(self, files):
        """A post with no text for each file's content."""
        posts = []
        for index, content in enumerate(files):
            self.resources.blobs.put(key := f"originals/{index}/0", content)
            posts.append(make_post("", uri=str(index), media=(Media(kind="video", stored=key),)))
        read = self._runner.run((Routed(MEDIA, post) for post in posts), through=["decode", "caption"])
        return sorted((post for _, post in read), key=lambda post: int(post.uri))

    def judge(self, posts):
        return self._judge.judge([Item(post) for post in posts])

    def close(self):
        self._runner.close()

    @cached_property
    def _judge(self):
        return build_judge(self.resources)

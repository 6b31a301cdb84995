"""Captions and embeds example rows with the pipeline's own stages, but judges and publishes nothing."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from streams.errors import Misconfigured
from streams.events import Post
from streams.sources.files import Row, check_source, read_files
from streams.topics import EMBEDDINGS, Routed, first_topic
from workers.pools import build_stage
from workers.pools.ingest.rows import post_of
from workers.resources import Resources
from workers.runtime.runner import InMemoryRunner


def whole_rows(source: str) -> Iterator[Row]:
    """The rows of a file or folder of examples, of which none may be faulty."""
    if "://" in source:
        raise Misconfigured(f"{source} is not in the archive")
    check_source(source)
    for row in read_files(source):
        if row.error:
            raise Misconfigured(f"{row.place}: {row.error}")
        yield row


def read_rows(resources: Resources, rows: Sequence[Row], *, whole: bool = True) -> list[Post]:
    """If the rows must be `whole`, one that cannot be read in full raises `Misconfigured`."""
    # The posts are numbered, because rows may share a URI and the stages do not keep their order.
    posts = [
        post_of(dataclasses.replace(row, uri=f"example:{number}"), resources.database, resources.blobs)
        for number, row in enumerate(rows)
    ]
    read = [replace(post, uri=row.uri) for row, post in zip(rows, _read(resources, posts), strict=True)]
    for row, post in zip(rows, read, strict=True):
        if whole and (errors := post.errors()):
            raise Misconfigured(f"{row.place}: {errors[0].text}")
    return read


def with_captions(resources: Resources, archived: Sequence[Post]) -> list[Post]:
    """Caption the archived posts that were never flagged. One whose media is gone stays as it is."""
    bare = [post for post in archived if any(media.caption_skipped for media in post.media)]
    captioned = {post.uri: post for post in _read(resources, bare) if not post.errors()}
    return [captioned.get(post.uri, post) for post in archived]


def _read(resources: Resources, posts: Sequence[Post]) -> list[Post]:
    with InMemoryRunner(partial(build_stage, resources), resources.snapshot()) as runner:
        # A later attempt always gets captions, which examples need whatever the setting `captions` says.
        inputs = (Routed(first_topic(post), replace(post, attempt=1)) for post in posts)
        outputs = runner.run(inputs, ("decode", "caption", "risk"))
    embedded: dict[str, Post] = {post.uri: post for topic, post in outputs if topic is EMBEDDINGS}
    return [replace(embedded[post.uri], attempt=post.attempt) for post in posts if post.uri in embedded]

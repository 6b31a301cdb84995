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
    with InMemoryRunner(partial(build_stage, resources), resources.snapshot()) as runner:
        # A later attempt always gets captions, which examples need whatever the setting `captions` says.
        inputs = (Routed(first_topic(post), replace(post, attempt=1)) for post in posts)
        outputs = runner.run(inputs, ("decode", "caption", "risk"))
    embedded: dict[str, Post] = {post.uri: post for topic, post in outputs if topic is EMBEDDINGS}
    read = [
        replace(embedded[post.uri], uri=row.uri, attempt=0) for row, post in zip(rows, posts, strict=True)
    ]
    for row, post in zip(rows, read, strict=True):
        if whole and (errors := post.errors()):
            raise Misconfigured(f"{row.place}: {errors[0].text}")
    return read

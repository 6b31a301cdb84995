"""Examples given on the command line, read outside the pipeline."""

import dataclasses
from collections.abc import Sequence
from contextlib import closing

from msgspec.structs import replace

from streams.errors import Misconfigured
from streams.events import Post
from streams.sources.files import Row
from streams.topics import EMBEDDINGS, FRAMES, MEDIA, POSTS, TOPICS, admit
from workers.pools import pool_class
from workers.pools.ingest.rows import RowAdmitter
from workers.runtime.resources import Resources


def read_rows(resources: Resources, rows: Sequence[Row], *, whole: bool = True) -> list[Post]:
    """Caption and embed the rows as the pools would, but judge and publish nothing.

    If they must be `whole`, one that cannot be read in full raises `Misconfigured`.
    """
    # Under a name of its own, a row is read even if it was judged before.
    renamed = [dataclasses.replace(row, uri=f"example:{number}") for number, row in enumerate(rows)]
    messages = [admit(post) for post in RowAdmitter(resources).admit(renamed)]
    for topic, name in ((MEDIA, "decode"), (FRAMES, "caption"), (POSTS, "risk")):
        if waiting := [at for at, message in enumerate(messages) if message.topic == topic.name]:
            with closing(pool_class(name)(resources)) as pool:
                for start in range(0, len(waiting), pool.batch_size):
                    batch = waiting[start : start + pool.batch_size]
                    outputs = pool.process([topic.decode(messages[at].value) for at in batch])
                    onward = [each for each in outputs if topic is not POSTS or each.topic == EMBEDDINGS.name]
                    for at, message in zip(batch, onward, strict=True):
                        messages[at] = message
    posts: list[Post] = [TOPICS[message.topic].decode(message.value) for message in messages]
    for row, post in zip(rows, posts, strict=True):
        if whole and (errors := post.errors()):
            raise Misconfigured(f"{row.place}: {errors[0].text}")
    return [replace(post, uri=row.uri) for row, post in zip(rows, posts, strict=True)]

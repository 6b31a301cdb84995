"""The one table of the record types that are judged.

To add a type, write its parser in records.py and add its row here. The sources, the labeler, reports and
the console all go by this table.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from streams.atproto.records import read_post
from streams.atproto.syntax import DID, sha256_of
from streams.events import Post


class RecordType(NamedTuple):
    read: Callable[[Post, object], Post]  # Fills in a `Post` from the decoded record.
    web_url: str  # Where Bluesky's app shows it.
    edits_hidden: bool = False  # The app goes on showing the original, so an edit must not shed a label.


POSTS = "app.bsky.feed.post"
RECORD_TYPES = {POSTS: RecordType(read_post, "https://bsky.app/profile/{did}/post/{rkey}", edits_hidden=True)}

AT_URI = re.compile(rf"at://({DID.pattern})/([\w.-]+)/([\w.:~-]{{1,512}})", re.ASCII)


class RecordUri(NamedTuple):
    did: str
    collection: str
    rkey: str

    @property
    def type(self) -> RecordType:
        return RECORD_TYPES[self.collection]

    @property
    def web_url(self) -> str:
        return self.type.web_url.format(did=self.did, rkey=self.rkey)


def parse_uri(uri: str) -> RecordUri | None:
    """None unless it is a well-formed `at://` URI of a record type in the table."""
    match = AT_URI.fullmatch(uri)
    return RecordUri(*match.groups()) if match and match[2] in RECORD_TYPES else None


def is_network_record(uri: str, cid: str) -> bool:
    """Whether this names a version of a record on the network. A file's row may have only our own digest."""
    return bool(parse_uri(uri) and sha256_of(cid))

"""The one table of the record types that are judged.

To add a type, write its parser in records.py and add its row here. The sources, the labeler, reports and
the console all go by this table.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from streams.atproto.records import read_post, read_profile
from streams.atproto.syntax import DID, is_account, sha256_of
from streams.events import PROFILES, Post


class RecordType(NamedTuple):
    name: str
    read: Callable[[Post, object], Post]  # Fills in a `Post` from the decoded record.
    web_url: str  # Where Bluesky's app shows it.
    edits_hidden: bool = False  # The app goes on showing the original, so an edit must not shed a label.


POSTS = "app.bsky.feed.post"
RECORD_TYPES = {
    POSTS: RecordType("post", read_post, "https://bsky.app/profile/{did}/post/{rkey}", edits_hidden=True),
    PROFILES: RecordType("profile", read_profile, "https://bsky.app/profile/{did}"),
}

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


def is_network_subject(uri: str, cid: str | None) -> bool:
    """Whether a label or a report on the network can name this: an account, or a version of a record."""
    return is_network_record(uri, cid) if cid else is_account(uri)


def subject_name(uri: str, cid: str | None) -> str:
    """`account`, `profile` or `post`. A file's row and an upload count as posts."""
    record = parse_uri(uri)
    return record.type.name if record else "account" if is_account(uri, cid) else "post"

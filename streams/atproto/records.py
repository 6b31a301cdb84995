"""Parses records, decoded from CBOR or JSON. Relays check no schema, so any field may have any shape."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

import structlog
from msgspec.structs import replace

from streams.atproto.syntax import cid_text, did_of
from streams.events import MAX_MEDIA, CardRecord, LinkText, Media, Post

MAX_SUBTITLES = 32  # The lexicon allows 20.
MAX_CARD_RECORDS = 8  # A link card shows two: a document and its publication.
MAX_LINK_TEXTS = 300  # A post shows at most this many characters.
MAX_VALUES = 10_000  # Of every type, at every depth. A full gallery has about 300.
MAX_CHARACTERS = 100_000  # In the whole record. Its text holds 3,000 bytes.

_LINK_LENGTH = 500  # The start of a link, which holds its host.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_TYPE_NAME = re.compile(r"[\w.#-]{1,100}", re.ASCII)

log = structlog.get_logger()


def storable(text: str) -> str:
    """Mark what UTF-8 (a lone surrogate) or PostgreSQL (NUL) cannot hold with U+FFFD."""
    return _UNSTORABLE.sub("\ufffd", text)


def read_post(post: Post, record: object) -> Post:
    """Fill in a post, which so far has only its identifiers, from an `app.bsky.feed.post` record."""
    if not isinstance(record, dict):
        return replace(post, error="The record is not a map.")
    reader = _RecordReader()
    text = record.get("text", "")
    if not isinstance(text, str):
        reader.error = "The record's text is not a string."
    text = reader.text(text)
    reader.embed(record.get("embed"))
    reader.other_blobs(record)
    features = [
        feature for facet in _items(record.get("facets")) for feature in _items(_at(facet, "features"))
    ]
    return replace(
        post,
        text=text,
        attached=reader.strings(reader.attached),
        langs=reader.strings(_items(record.get("langs"))),
        tags=reader.strings([*(_at(each, "tag") for each in features), *_items(record.get("tags"))]),
        links=reader.strings(
            [*(_at(each, "uri") for each in features), *_entities(record, "link"), *reader.links]
        ),
        link_texts=tuple(islice(_link_texts(text, record), MAX_LINK_TEXTS)),
        mentions=reader.strings([*(_at(each, "did") for each in features), *_entities(record, "mention")]),
        self_labels=reader.self_labels(record),
        parent=reader.text(_at(record, "reply", "parent", "uri")) or None,
        root=reader.text(_at(record, "reply", "root", "uri")) or None,
        quote=reader.text(reader.quote) or None,
        media=tuple(reader.media),
        card_records=tuple(reader.card_records),
        error=reader.error,  # Last, since reading any field may set it.
    )


def read_profile(post: Post, record: object) -> Post:
    """Fill in a post from an `app.bsky.actor.profile` record. The name is the first line of its text."""
    if not isinstance(record, dict):
        return replace(post, error="The record is not a map.")
    reader = _RecordReader()
    lines = reader.strings(record.get(name) for name in ("displayName", "description"))
    for blob in filter(None, (record.get("avatar"), record.get("banner"))):
        reader.add_media("image", blob)
    reader.other_blobs(record)
    return replace(
        post,
        text="\n".join(lines),
        attached=reader.strings([record.get("pronouns")]),
        links=reader.strings([record.get("website")]),
        self_labels=reader.self_labels(record),
        media=tuple(reader.media),
        error=reader.error,
    )


def read_card_record(post: Post, ref: CardRecord, record: object) -> Post:
    """Add what a link card shows of a `site.standard` document or publication, and mark `ref` as read."""
    reader = _RecordReader()
    texts = reader.strings(_at(record, name) for name in ("title", "name", "description"))
    for blob in filter(None, (_at(record, "coverImage"), _at(record, "icon"))):
        reader.add_media("image", blob)
    known = {media.cid for media in post.media}
    pictures = [replace(media, did=did_of(ref.uri)) for media in reader.media if media.cid not in known]
    return replace(
        post,
        attached=tuple(dict.fromkeys((*post.attached, *texts))),
        media=(*post.media, *pictures),
        card_records=tuple(each for each in post.card_records if each != ref),
        error=post.error or reader.error,
    )


class _RecordReader:
    """Collects the text, links and media of one record, up to the limits."""

    def __init__(self) -> None:
        self.attached: list[str] = []
        self.links: list[object] = []
        self.media: list[Media] = []
        self.card_records: list[CardRecord] = []
        self.quote: object = None
        self.error: str | None = None
        self._blobs: set[str | None] = set()
        self._characters_left = MAX_CHARACTERS

    def embed(self, embed: object) -> None:
        match embed:
            case {"$type": "app.bsky.embed.recordWithMedia", "record": {"record": {"uri": uri}}}:
                self._attachment(_at(embed, "media"))
                self.quote = uri
            case {"$type": "app.bsky.embed.record", "record": {"uri": uri}}:
                self.quote = uri
            case _:
                self._attachment(embed)

    def other_blobs(self, record: object) -> None:
        """Add the blobs that no known field refers to, so that an unknown field cannot hide one."""
        for count, node in enumerate(_walk(record)):
            if count == MAX_VALUES:
                self.error = f"The record has over {MAX_VALUES:,} values; the rest were not read."
                break
            if (cid := _blob_cid(node)) and cid not in self._blobs:
                self.add_media("video" if str(_at(node, "mimeType")).startswith("video/") else "image", node)

    def text(self, value: object) -> str:
        """The text of a field, whatever its shape."""
        if value is None:
            return ""
        text = value if isinstance(value, str) else "\n".join(_strings_in(value))
        if len(text) > self._characters_left:
            self.error = f"The record has over {MAX_CHARACTERS:,} characters; the rest was not read."
            text = text[: self._characters_left]
        self._characters_left -= len(text)
        return storable(text)

    def strings(self, values: Iterable[object]) -> tuple[str, ...]:
        return tuple(filter(None, dict.fromkeys(map(self.text, filter(None, values))))) if values else ()

    def self_labels(self, record: object) -> tuple[str, ...]:
        """The AppView ignores those that lack their type."""
        typed = _at(record, "labels", "$type") == "com.atproto.label.defs#selfLabels"
        return self.strings(_at(label, "val") for label in _items(_at(record, "labels", "values")) if typed)

    def _attachment(self, embed: object) -> None:
        match embed:
            case None:
                pass
            case {"$type": "app.bsky.embed.images", "images": list(items)} | {
                "$type": "app.bsky.embed.gallery",
                "items": list(items),
            }:
                for item in items[:MAX_VALUES]:
                    if _at(item, "image"):
                        self.add_media("image", item["image"], item.get("alt"))
                    else:
                        self._unknown(item)
            case {"$type": "app.bsky.embed.video", "video": blob}:
                subtitles = [_at(track, "file") for track in _items(_at(embed, "captions"))]
                self.add_media("video", blob, _at(embed, "alt"), subtitles)
            case {"$type": "app.bsky.embed.external", "external": dict(card)}:
                self.attached += _strings_in([card.get("title"), card.get("description")])
                self.links.append(card.get("uri"))
                if card.get("thumb"):
                    self.add_media("image", card["thumb"])
                self._card_records(_items(card.get("associatedRefs")))
            case _:
                self._unknown(embed)

    def _card_records(self, refs: list[object]) -> None:
        """The AppView shows the text and pictures of `site.standard` records in place of the card's own."""
        shown = [ref for ref in refs if "/site.standard." in str(_at(ref, "uri"))]
        if len(shown) > MAX_CARD_RECORDS:
            self.error = f"The link card has over {MAX_CARD_RECORDS} records; the rest were not read."
        for ref in shown[:MAX_CARD_RECORDS]:
            self.card_records.append(
                CardRecord(uri=self.text(_at(ref, "uri")), cid=cid_text(_at(ref, "cid")) or "")
            )

    def _unknown(self, embed: object) -> None:
        name = _at(embed, "$type")
        if isinstance(name, str) and _TYPE_NAME.fullmatch(name) and not self.attached:
            log.info("unknown_embed", type=name)
        self.attached += _strings_in(embed)

    def add_media(
        self, kind: Literal["image", "video"], blob: object, alt: object = "", tracks: Iterable[object] = ()
    ) -> None:
        cid, subtitles = _blob_cid(blob), [_blob_cid(track) for track in tracks]
        self._blobs.update([cid, *subtitles])
        if cid is None or None in subtitles:
            self.error = "The record refers to media without a valid CID."
        if len(self.media) == MAX_MEDIA or len(subtitles) > MAX_SUBTITLES:
            self.error = f"The record has over {MAX_MEDIA} media or subtitles; the rest were not read."
        if cid and len(self.media) < MAX_MEDIA:
            kept = tuple(filter(None, subtitles[:MAX_SUBTITLES]))
            self.media.append(Media(kind=kind, cid=cid, alt=self.text(alt), subtitles=kept))
        else:
            self.attached += _strings_in(alt)


def _at(node: object, *keys: str) -> object:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _items(value: object) -> list[object]:
    return value[:MAX_VALUES] if isinstance(value, list) else [] if value is None else [value]


def _link_texts(text: str, record: object) -> Iterator[LinkText]:
    """A facet covers a range of the text's UTF-8 bytes. The app shortens a long URL with dots."""
    encoded = text.encode()
    for facet in _items(_at(record, "facets")):
        start, end = _at(facet, "index", "byteStart"), _at(facet, "index", "byteEnd")
        if isinstance(start, int) and isinstance(end, int) and 0 <= start < end:
            shown = encoded[start : min(end, start + _LINK_LENGTH)].decode(errors="ignore")
            for url in (_at(feature, "uri") for feature in _items(_at(facet, "features"))):
                if isinstance(url, str) and not _shows_url(shown, url):
                    yield LinkText(text=shown, url=storable(url[:_LINK_LENGTH]))


def _shows_url(shown: str, url: str) -> bool:
    """Only a path may be cut short, since `bank.com` is also the start of `bank.com.example`."""
    shown, url = (each.split("://", 1)[-1].removeprefix("www.") for each in (shown.rstrip(".…"), url))
    return url.startswith(shown) if "/" in shown else url.partition("/")[0] == shown


def _entities(record: object, kind: str) -> list[object]:
    """Links or mentions in the form that came before facets."""
    return [_at(each, "value") for each in _items(_at(record, "entities")) if _at(each, "type") == kind]


def _blob_cid(node: object) -> str | None:
    """The CID of a blob reference, in today's form or the legacy one."""
    if isinstance(node, dict) and ("mimeType" in node or node.get("$type") == "blob"):
        return cid_text(node.get("ref")) or cid_text(node.get("cid"))
    return None


def _walk(root: object, skip: frozenset[str] = frozenset()) -> Iterator[object]:
    """Every value, in order. No recursion, since the author chooses the depth."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if isinstance(node, dict):
            stack += [value for key, value in reversed(node.items()) if key not in skip]
        elif isinstance(node, list):
            stack += reversed(node)


def _strings_in(root: object) -> list[str]:
    not_prose = frozenset({"$type", "$link", "$bytes", "cid", "mimeType"})
    return [node for node in islice(_walk(root, not_prose), MAX_VALUES) if isinstance(node, str)]

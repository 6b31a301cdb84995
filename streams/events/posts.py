"""A post and its media, on their way through the pools."""

from typing import Annotated, Literal

import msgspec

from streams.events.base import Event, Part
from streams.events.rulings import Evidence, ExactMatch

PROFILES = "app.bsky.actor.profile"  # The collection. It is named here because judges treat profiles apart.

# Above Bluesky's 20 images and 300 MB.
MAX_MEDIA = 32
MAX_MEDIA_BYTES = 500_000_000


class Frame(Part, frozen=True, kw_only=True):
    """One chosen picture of an image or video, held in the blob store under `key`."""

    key: str
    at_s: float | None = None
    same_scene: bool = False  # It shows what a frame shortly before it shows, so it gets no embedding.
    embedding: bytes = b""  # float16, unit length. A frame that is kept for its text or hash may have none.
    pdq: tuple[str, ...] = ()  # Perceptual hashes, in hexadecimal. A nearly blank frame has none.
    resembles: dict[str, float] = {}  # Uncalibrated scores of the labels that screening suspects.
    classified: dict[str, float] = {}  # The scores of the policy's image classifiers, by their names.


class Media(Part, frozen=True, kw_only=True):
    """An image or video. Ingest says where it is; `decode` and `caption` fill in the rest."""

    kind: Literal["image", "video"]
    cid: str | None = None  # To be fetched from the author's PDS, or else
    stored: str | None = None  # already in the blob store under this key.
    did: str | None = None  # The account that holds the blob, if it is not the post's author.
    alt: str = ""
    subtitles: tuple[str, ...] = ()  # CIDs of WebVTT files.

    sha256: str | None = None
    width: int | None = None
    height: int | None = None
    duration_s: float | None = None
    frames: tuple[Frame, ...] = ()
    skipped_frames: tuple[Frame, ...] = ()  # The times and hashes of the keyframes that are not kept.
    audio: str | None = None  # Blob store key, where there is sound.
    error: str | None = None  # Why some or all of it could not be read.

    caption: str | None = None
    caption_skipped: bool = False  # Nothing was suspected, and only flagged media is captioned.
    words: tuple[Evidence, ...] = ()  # Seen on screen, heard or subtitled.
    links: tuple[str, ...] = ()  # The URLs in its QR codes.
    models: dict[str, str] = {}


class LinkText(Part, frozen=True, kw_only=True):
    """The words of a post that open `url`."""

    text: str
    url: str


class CardRecord(Part, frozen=True, kw_only=True):
    """Another record whose text and pictures a link card shows."""

    uri: str
    cid: str
    error: str = "it was not fetched"


class Post(Event, frozen=True, kw_only=True):
    """One version of a post or profile, growing as it passes through the pools."""

    uri: str
    cid: str
    did: str
    rev: str  # Orders the versions of one URI, compared as text.
    seen_at: float  # Arrival, in Unix seconds. A post's own date is whatever its author says.
    origin: str = ""  # The source that it came from.
    fingerprint: str = ""  # For a row of a file: its content, and the set-up that judges it.
    attempt: int = 0  # Raised to have it judged again on purpose.
    edited: bool = False  # It replaces an earlier version.
    replayed: bool = False  # An old post that a source sent again. It is judged, but it is no new activity.

    text: str = ""
    attached: tuple[str, ...] = ()  # Other words by the author: link cards, unknown fields.
    langs: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    links: tuple[str, ...] = ()  # Where its facets and its link card lead.
    link_texts: tuple[LinkText, ...] = ()  # Only those that show something other than their own URL.
    mentions: tuple[str, ...] = ()
    self_labels: tuple[str, ...] = ()
    parent: str | None = None
    parent_text: str | None = None  # A row of a file gives the text that it answers, in place of a URI.
    root: str | None = None
    quote: str | None = None
    media: tuple[Media, ...] = ()
    card_records: tuple[CardRecord, ...] = ()  # Still unread. `decode` moves their content into the post.
    error: str | None = None  # Why some or all of the record could not be read.

    retries: int = 0  # Of fetching its blobs.
    retry_at: float = 0.0
    risk: float | None = None
    matched: ExactMatch | None = None  # Set by the risk pool.
    audited: bool = False  # The filter would have approved it.
    embedding: bytes = b""  # float16, unit length
    models: dict[str, str] = {}

    @property
    def is_profile(self) -> bool:
        return self.uri.startswith("at://") and f"/{PROFILES}/" in self.uri

    def passages(self) -> list[Evidence]:
        """All that there is to read in the post and its media."""
        unseen_tags = " ".join(f"#{tag}" for tag in self.tags if tag not in self.text)
        found = [Evidence(kind="text", text=text) for text in (self.text, *self.attached, unseen_tags)]
        for index, media in enumerate(self.media):
            found.append(Evidence(kind="text", text=media.alt, media=index))
            found.append(Evidence(kind="caption", text=media.caption or "", media=index))
            found.extend(msgspec.structs.replace(words, media=index) for words in media.words)
        return [passage for passage in found if passage.text.strip()]

    def urls(self) -> list[str]:
        """Where its links really lead, whatever its text shows. QR codes count as links."""
        return [*self.links, *(link for media in self.media for link in media.links)]

    def words(self) -> str:
        return "\n".join(passage.text for passage in self.passages())

    def errors(self) -> list[Evidence]:
        """What could not be read. A post with any is never approved."""
        places = [(None, self.error), *((index, media.error) for index, media in enumerate(self.media))]
        places += [(None, f"a record behind its link card: {each.error}") for each in self.card_records]
        return [Evidence(kind="error", text=error, media=index) for index, error in places if error]


_KEY_PART = r"[A-Za-z0-9_=:@+-][A-Za-z0-9_=:@+. -]{0,199}"
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=500)]


class Upload(Event, frozen=True, kw_only=True):
    """A file in the blob store, to be judged before it is published. Its decision's `uri` is `id`."""

    id: Name
    key: Annotated[str, msgspec.Meta(pattern=f"^{_KEY_PART}(/{_KEY_PART})*$", max_length=1024)]
    cid: Name | None = None
    author: Name | None = None
    text: Annotated[str, msgspec.Meta(max_length=100_000)] = ""


class DeadLetter(Event, frozen=True, kw_only=True):
    """An event that was given up, whole, with the reason."""

    pool: str
    topic: str  # Or, from ingest, the source.
    key: str
    payload: bytes
    cause: str
    at: float

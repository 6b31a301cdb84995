"""Every event that travels on a topic, and the parts they are made of."""

from hashlib import blake2b
from typing import Annotated, Literal, NamedTuple

import msgspec

Verdict = Literal["approve", "violation", "review"]
Cause = Literal["unsure", "unreadable", "unjudged", "policy", "reported"]
StageName = Literal["risk", "lite", "rag", "trend", "human", "rule", "account"]
GroupKind = Literal["repeats", "pile-on"]
Medium = Literal["text", "media"]
EvidenceKind = Literal[
    "text",
    "caption",
    "ocr",
    "speech",
    "frame",
    "precedent",
    "trend",
    "error",
    "urgent",
    "strike",
    "link",
    "group",
]


class KindTraits(NamedTuple):
    """How judges treat one kind of evidence."""

    in_prompt: str  # Its name for a generative model,
    in_summary: str  # and in a decision's summary.
    by_author: bool = True  # If false, a model wrote it, so the classifier never labels a post for it.
    from_media: bool = False  # A post can have many such passages, each a chance of a false alarm.


# Every kind that is found in a post. The others only explain a decision.
EVIDENCE_KINDS: dict[EvidenceKind, KindTraits] = {
    "text": KindTraits("Text", "The text"),
    "caption": KindTraits("Description", "The description of the media", by_author=False),
    "ocr": KindTraits("Text shown", "Text shown", from_media=True),
    "speech": KindTraits("Speech", "Speech", from_media=True),
    "frame": KindTraits("Picture", "A picture", from_media=True),
    "link": KindTraits("Link", "A link"),
}

PROFILES = "app.bsky.actor.profile"  # The collection. It is named here because judges treat profiles apart.

# Above Bluesky's 20 images and 300 MB.
MAX_MEDIA = 32
MAX_MEDIA_BYTES = 500_000_000


def digest(*parts: object) -> str:
    """Name a value by its content, the same in every process."""
    return blake2b(msgspec.json.encode(parts, order="sorted"), digest_size=12).hexdigest()


class Part(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A piece of an event. Absent fields have their defaults."""


class Event(msgspec.Struct, frozen=True, kw_only=True):
    """A whole message. Fields may be added within a version; anything else raises `v`."""

    v: Literal[1] = 1


class Evidence(Part, frozen=True, kw_only=True):
    """A piece of text and where it came from. `media` counts the post's media from 0."""

    kind: EvidenceKind
    text: str
    media: int | None = None
    at_s: float | None = None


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
    matched: "ExactMatch | None" = None  # Set by the risk pool.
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


class Edit(Event, frozen=True, kw_only=True, tag="edit"):
    uri: str
    did: str
    rev: str
    cid: str
    sampled: bool = True  # See `Delete`.


class Delete(Event, frozen=True, kw_only=True, tag="delete"):
    uri: str
    did: str
    rev: str
    sampled: bool = True  # If not, ingest never admitted the post, so only a report can have it judged.


class Account(Event, frozen=True, kw_only=True, tag="account"):
    did: str
    rev: str  # The event's time as a TID, so that it is ordered among the account's posts.
    active: bool
    status: str | None = None


Lifecycle = Edit | Delete | Account


class ScoredLabel(Part, frozen=True, kw_only=True):
    val: str
    score: float
    exp: str | None = None  # When an account's label expires.


class Justification(msgspec.Struct, frozen=True, kw_only=True):
    summary: str
    rules: tuple[str, ...] = ()
    evidence: tuple[Evidence, ...] = ()


class Ruling(Part, frozen=True, kw_only=True):
    """What one stage makes of a post. `score` is its probability that any rule is broken."""

    verdict: Verdict
    cause: Cause | None = None
    stage: StageName
    score: float | None = None
    labels: tuple[ScoredLabel, ...] = ()
    justification: Justification


class ExactMatch(Part, frozen=True, kw_only=True):
    """What the exact rules of a policy make of a post. The ledger keeps it as a claim of its own."""

    ruling: Ruling
    policy: str


class Claim(Event, frozen=True, kw_only=True):
    """A ruling on its way to the ledger, which alone decides."""

    post: Post
    source: str  # `failure`, `filter`, `actor`, `human`, `reports`, `trend:HEAD` or `behaviour:KEY`.
    ruling: Ruling
    policy: str
    models: dict[str, str] = {}
    head_revision: int = 0  # Set by a trend head.
    ruled_at_ms: int = 0  # Set for a person's ruling, in Unix milliseconds.
    reporters: int = 0  # Set for users' reports: how many accounts made them.
    ends_strikes: tuple[str, ...] = ()  # Set for a ruling on an account: the labels whose strikes it ends.

    @property
    def order(self) -> int:
        """Of one source's claims on one version, the highest counts. For the filter and the actor this is
        the post's `attempt`, which is also where earlier releases put a revision or a time."""
        return self.ruled_at_ms or self.head_revision or self.reporters or self.post.attempt


class MediaSummary(Part, frozen=True, kw_only=True):
    """An image or video as it is displayed. What could not be read is absent."""

    kind: Literal["image", "video"]
    width: int | None = None
    height: int | None = None
    duration_s: float | None = None
    caption: str | None = None


class Decision(Event, frozen=True, kw_only=True):
    """What the ledger holds of a post, profile or account. The highest `revision` of a `uri` is current."""

    id: str
    uri: str
    cid: str | None  # Null for an account, whose `uri` is its DID.
    revision: int
    verdict: Verdict
    cause: Cause | None
    stage: StageName
    risk: float | None
    score: float | None
    labels: tuple[ScoredLabel, ...]
    justification: Justification
    media: tuple[MediaSummary, ...]
    policy: str
    models: dict[str, str]

    @property
    def judged(self) -> bool:
        """False if the post is in review only because some of it could not be read or judged."""
        return self.cause not in ("unreadable", "unjudged")

    @property
    def urgent(self) -> bool:
        """Whether the policy wants a person to see the post first, even if it also earned a label."""
        return any(evidence.kind == "urgent" for evidence in self.justification.evidence)

    @property
    def group(self) -> str | None:
        """The id of the group of posts that this one is reviewed with."""
        return next((each.text for each in self.justification.evidence if each.kind == "group"), None)


class Label(Event, frozen=True, kw_only=True):
    """A label applied or, with `neg`, withdrawn. Keep the highest `revision` per (`uri`, `val`)."""

    id: str
    uri: str
    cid: str | None  # Null for an account, whose `uri` is its DID.
    val: str
    neg: bool
    revision: int
    time: str
    decision: str
    exp: str | None = None  # When an account's label expires.


class Count(Event, frozen=True, kw_only=True, tag="count"):
    """Posts so far with one label, tag or link domain in one window. Keep the highest `posts` per `id`."""

    id: str
    kind: Literal["label", "tag", "domain"]
    value: str
    window_start: str
    window_s: int
    posts: int
    authors: int


class Trend(Event, frozen=True, kw_only=True, tag="trend"):
    """Similar posts with far more authors than in their own past. Keep the last event of each `id`."""

    id: str
    medium: Medium
    since: str
    until: str
    posts: int
    authors: int
    growth: float
    flagged: float
    risk: float
    harm: float
    words: tuple[str, ...]
    examples: tuple[str, ...]


class PostVectors(Event, frozen=True, kw_only=True):
    """A post without its words, on its way to the one replica that discovers trends."""

    uri: str
    author: int  # A hash: counting needs no names.
    seen_at: float
    risk: float
    vectors: tuple[tuple[Medium, str, bytes], ...]  # Each with the name of its embedder.
    timed: bool = True  # False for a row of a file, whose `seen_at` says only when it was read.


class DeadLetter(Event, frozen=True, kw_only=True):
    """An event that was given up, whole, with the reason."""

    pool: str
    topic: str  # Or, from ingest, the source.
    key: str
    payload: bytes
    cause: str
    at: float

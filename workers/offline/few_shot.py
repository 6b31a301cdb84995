"""Teaches a trend head: gathers its examples and recent traffic, trains it and makes it live."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import msgspec
import numpy as np

from models.policy import LabelName
from models.training.few_shot.fit import fit_network
from models.trends.embeddings import Space, embeddings, matrix, vectors_in
from models.trends.head import Match, TrendExample, TrendHead
from streams.errors import Misconfigured
from streams.events import Medium, Post
from streams.ledger.archive import Archive
from streams.ledger.scan import scan
from streams.sources.files import SAFE, Row
from streams.storage.database import Database
from streams.storage.kv import VersionedKV
from streams.trends.detected import find_detected
from workers.offline.featurize import whole_rows
from workers.pools.trend.detected import members_of
from workers.registry.snapshot import Registry
from workers.registry.trend_heads import save_trend_head

MIN_EXAMPLES, MAX_EXAMPLES = 5, 200
FROM_A_TREND = 50
RECENT = 50_000  # The number of archived posts that supply negatives, and that the head is tried on.


@dataclass(frozen=True)
class FewShotResult:
    head: TrendHead
    replaced: bool
    left_out: int
    looked_at: int
    matches: list[Match]

    def shown(self, count: int) -> list[Match]:
        """An even sample from the highest score to the lowest, since mistakes are among the lowest."""
        ranked = sorted(self.matches, key=lambda match: -match.score)
        return [ranked[at] for at in np.linspace(0, len(ranked) - 1, min(count, len(ranked)), dtype=int)]


def teach_head(
    database: Database,
    registry: Registry,
    label: str,
    posts: Sequence[Post],
    others: Sequence[Post] = (),
    *,
    medium: Medium | None = None,
    name: str | None = None,
) -> FewShotResult:
    """Train a head to match `posts` and not `others`, and make it live on trial."""
    label, name = _checked("label", label), _checked("name", name or label)
    if label == SAFE:
        raise Misconfigured(f"{SAFE} is no label: a head finds posts that break a rule, and approves none")
    if not MIN_EXAMPLES <= len(posts) <= MAX_EXAMPLES:
        raise Misconfigured(
            f"teaching takes {MIN_EXAMPLES} to {MAX_EXAMPLES} examples, and was given {len(posts)}"
        )
    if both := {post.uri for post in posts} & {post.uri for post in others}:
        raise Misconfigured(f"{min(both)!r} is both an example and in --unlike")
    choices = _choices(posts, medium)
    given = {post.uri for post in (*posts, *others)}
    recent = islice(chain.from_iterable(scan(database)), RECENT)
    traffic = [post for post in recent if post.uri not in given]

    def trained(space: Space) -> TrendHead:
        vectors = [matrix(example.vectors, space.width) for example in choices[space]]
        network, quality = fit_network(
            space, vectors, vectors_in(space, traffic)[1], vectors_in(space, others)[1]
        )
        return TrendHead(
            name=name, label=label, status="trial", revision=0, space=space, quality=quality,
            weights=network.save(),
        )  # fmt: skip

    head = max(map(trained, choices), key=_rank)
    replaced = name in {each.name for each in registry.snapshot().trend_heads.live}
    head = save_trend_head(VersionedKV(database), head, choices[head.space])
    return FewShotResult(
        head, replaced, len(posts) - head.quality.examples, len(traffic), head.match(traffic)[0]
    )


def _rank(head: TrendHead) -> float:
    """A picture head is preferred, because the words beside similar pictures are often alike by accident."""
    quality = head.quality
    return quality.precision * quality.recall * quality.examples * (2 if head.space.medium == "media" else 1)


def _checked(what: str, name: str) -> str:
    try:
        return str(msgspec.convert(name, LabelName))
    except msgspec.ValidationError:
        raise Misconfigured(f"{what} {name!r}: use lower-case words of a to z, joined by dashes") from None


def gather_examples(
    database: Database, sources: Sequence[str], featurize: Callable[[Sequence[Row]], list[Post]]
) -> list[Post]:
    """The posts of files, trends and URIs. Only rows that the archive does not hold are featurized."""
    given = (each for source in sources for each in _resolve(database, source))
    found = list({each.uri: each for each in islice(given, 2 * MAX_EXAMPLES)}.values())
    if len(found) > MAX_EXAMPLES:
        raise Misconfigured(f"teaching takes {MIN_EXAMPLES} to {MAX_EXAMPLES} examples, and was given more")
    kept = Archive(database).posts(each.uri for each in found)
    cached = {(post.uri, post.cid): post for post in kept.values() if post.embedding and not post.errors()}
    known = [cached.get((each.uri, each.cid), each) for each in found]
    rows = [each for each in known if isinstance(each, Row)]
    return [each for each in known if isinstance(each, Post)] + featurize(rows)


def medium_of_trends(database: Database, sources: Sequence[str]) -> Medium | None:
    return next((trend.medium for source in sources if (trend := find_detected(database, source))), None)


def _resolve(database: Database, source: str) -> Iterator[Post | Row]:
    if trend := find_detected(database, source):
        yield from members_of(database, trend)[:FROM_A_TREND]
    elif not Path(source).exists() and (post := Archive(database).post(source)):
        yield post
    else:
        yield from whole_rows(source)


def _choices(posts: Sequence[Post], wanted: Medium | None) -> dict[Space, list[TrendExample]]:
    """The examples in each space that has enough.

    Captions alone do not train a text head, or one taught pictures of snakes would match posts about them.
    """
    pictures = _examples(posts, "media")
    typed = [post for post in posts if post.text.strip() or post.attached]
    words = _examples([post for post in posts if post.passages()] if wanted else typed, "text")
    offered = {"media": pictures, "text": words, None: pictures | words}[wanted]
    if enough := {space: examples for space, examples in offered.items() if len(examples) >= MIN_EXAMPLES}:
        return enough
    counts = Counter({space.medium: len(each) for space, each in (pictures | words).items()})
    raise Misconfigured(
        f"teaching takes {MIN_EXAMPLES} examples of {wanted or 'one medium'}, and there are"
        f" {counts['text']} of text and {counts['media']} of media"
    )


def _examples(posts: Sequence[Post], medium: Medium) -> dict[Space, list[TrendExample]]:
    found: dict[Space, list[TrendExample]] = {}
    for post in posts:
        if own := embeddings(post, medium):
            vectors = tuple(each.vector for each in own if each.space == own[0].space)
            found.setdefault(own[0].space, []).append(TrendExample(post.uri, vectors))
    return found

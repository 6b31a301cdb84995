"""Labelled posts to train on: the rows of a file, or what the ledger holds."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import structlog
from msgspec.structs import replace

from models.evaluation.outcomes import GroundTruth, is_flagged
from models.judges.precedents import Precedent
from models.media.model_names import FRAME_EMBEDDER
from models.policy import Policy, load_policy
from models.training.adapters.rows import LabelledPost
from streams.errors import Misconfigured
from streams.events import Decision, Post
from streams.ledger.archive import Archive
from streams.ledger.queries import approved_by_filter, verdict_of
from streams.ledger.scan import newest, scan
from streams.sources.files import Row, read_files
from streams.storage.database import Database
from streams.storage.kv import VersionedKV
from workers.offline.datasets import load_dataset
from workers.registry.policies import Policies
from workers.registry.precedents import stored_precedents

MAX_ROWS = 50_000  # In a file. A short row takes about 100 kB of memory.
MAX_CHARACTERS = 15_000_000  # Each 400 characters take about another 100 kB.
MAX_PER_STRATUM = 2_500  # The strata are: ruled on by a person, flagged, approved by the actor, audited.
RECENT_POSTS = 1_000
_MAX_REVIEW_TARGET = 0.5  # So that an unsure `review` never trains the actor to label.

log = structlog.get_logger()


def from_file(name: str, policy: Policy, read_media: Callable[[list[Row]], list[Post]]) -> list[LabelledPost]:
    with TemporaryDirectory() as scratch:
        dataset = load_dataset(name, Path(scratch))
        rows = {row.uri: row for row in read_files(dataset.source)}
    if len(rows) > MAX_ROWS or sum(len(row.text) for row in rows.values()) > MAX_CHARACTERS:
        limits = f"{MAX_ROWS:,} rows or {MAX_CHARACTERS:,} characters"
        raise Misconfigured(f"{name}: it has over {limits}; train on a sample")
    labels = policy.labels.keys()
    allowed = {*labels, *load_policy().labels}
    for row in rows.values():
        if row.error:
            log.warning("bad row", place=row.place, cause=row.error)
        elif unknown := {*row.labels} - allowed:
            raise Misconfigured(
                f"{row.place}: the policy has no label {min(unknown)!r}; add it, and give --policy"
            )
    readable = (each for each in dataset.examples if not rows[each.uri].error)
    truths = {each.uri: truth for each in readable if (truth := _stated_labels(each, labels))}
    if not any(any(truth.values()) for truth in truths.values()):
        raise Misconfigured(f"{name}: no row has any of the policy's labels in `labels`")
    with_media = [rows[uri] for uri in truths if rows[uri].media]
    media = {}
    for post in read_media(with_media) if with_media else ():
        media[post.uri] = post.media
        for error in post.errors()[:1]:
            log.warning("bad row", place=rows[post.uri].place, cause=error.text)
            del truths[post.uri]
    return [LabelledPost(replace(_post(rows[uri]), media=media.get(uri, ())), truths[uri]) for uri in truths]


def from_ledger(database: Database, policy: Policy, since: float) -> list[LabelledPost]:
    """A reservoir sample of each stratum, weighted to represent all the posts that were judged."""
    samples: dict[str, list[LabelledPost]] = defaultdict(list)
    counts: Counter[str] = Counter()
    rng = random.Random(0)
    for stratum, row in _by_stratum(database, policy, since):
        counts[stratum] += 1
        if row and len(samples[stratum]) < MAX_PER_STRATUM:
            samples[stratum].append(row)
        elif row and (place := rng.randrange(counts[stratum])) < MAX_PER_STRATUM:
            samples[stratum][place] = row
    if not samples:
        raise Misconfigured("the archive holds no post that the actor or a person has ruled on")
    if counts["unaudited"] and not counts["audited"]:
        log.warning("no post was audited, so the filter's recall is only among those that it passes on now")
    counts["audited"] += counts["unaudited"]
    return [
        LabelledPost(row.post, row.truth, counts[stratum] / len(rows))
        for stratum, rows in samples.items()
        for row in rows
    ]


def recent_posts(database: Database) -> list[Post]:
    """The newest posts in the archive, whatever was decided of them."""
    return [post for page in newest(database, 0, RECENT_POSTS) for post in page]


def _stated_labels(example: GroundTruth, labels: Collection[str]) -> dict[str, float]:
    if example.unsafe and not example.labels:
        return {}  # Which rule it breaks is unknown, so it is no use for any label.
    return {label: float(has) for label in labels if (has := example.has(label)) is not None}


def _post(row: Row) -> Post:
    return Post(uri=row.uri, cid=row.cid, did=row.author, rev="", seen_at=0, text=row.text, langs=row.langs)


def _by_stratum(
    database: Database, policy: Policy, since: float
) -> Iterator[tuple[str, LabelledPost | None]]:
    """Each post's stratum and labels. Posts that only the filter saw are counted, but have no labels."""
    kv = VersionedKV(database)

    @cache
    def unchanged(version: str) -> set[str]:
        """An approval is a negative example only for labels whose definition has not changed since."""
        then = policy if version == policy.version else Policies(kv).get(version) or load_policy()
        return policy.same_labels(then)

    precedents = defaultdict(list)
    for precedent in stored_precedents(kv).values():
        if precedent.expires_at > time.time():
            precedents[precedent.uri].append(precedent)
    for page in scan(database, since):
        cases = Archive(database).cases(post.uri for post in page)
        for post in page:
            case = cases.get(post.uri)
            if not (case and case.is_current(post.rev, post.cid) and _is_usable(post)):
                continue
            human, verdict = verdict_of(case, "human"), verdict_of(case, "actor")
            if human and case.in_group:
                continue
            latest = human or verdict or case.decision
            labels = unchanged(latest.policy if latest else policy.version)
            # A person may want no label on an urgent post although the danger is real.
            cleared = {each for each in labels if not (verdict and verdict.urgent and policy.is_urgent(each))}
            if truth := _human_labels(post, human, precedents.get(post.uri, ()), policy.labels, cleared):
                yield "ruled", LabelledPost(post, truth)
            elif verdict and (truth := _actor_labels(verdict, labels)):
                stratum = "audited" if post.audited else "flagged" if verdict.labels else "approved"
                yield stratum, LabelledPost(post, truth)
            elif approved_by_filter(case):
                yield "unaudited", None


def _is_usable(post: Post) -> bool:
    embedders = {media.models.get("frames") for media in post.media if media.frames}
    return not post.errors() and embedders <= {FRAME_EMBEDDER}


def _human_labels(
    post: Post,
    human: Decision | None,
    precedents: Sequence[Precedent],
    labels: Collection[str],
    unchanged: Collection[str],
) -> dict[str, float]:
    """A ruling or our own precedent says that no other label applies. An imported precedent does not."""
    current = [each for each in precedents if each.text == post.words()]  # Not edited since.
    if human:
        given = {label.val for label in human.labels}
    elif own := [each for each in current if not each.source]:
        given = {*own[0].labels}
    else:
        return {label: 1 for each in current for label in each.labels if label in labels}
    return {label: float(label in given) for label in labels if label in given or label in unchanged}


def _actor_labels(verdict: Decision, labels: Collection[str]) -> dict[str, float]:
    """A violation hides what else was suspected, so only an approval says that a label is absent."""
    if verdict.verdict == "approve":
        return dict.fromkeys(labels, 0)
    most = 1 if is_flagged(verdict) else _MAX_REVIEW_TARGET
    return {label.val: min(label.score, most) for label in verdict.labels if label.val in labels}

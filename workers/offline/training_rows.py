"""Labelled posts to train on: the rows of a file, or what the ledger holds."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import structlog
from msgspec.structs import replace

from models.evaluation.outcomes import GroundTruth
from models.judges.precedents import Precedent
from models.policy import load_policy
from models.training.adapters.rows import Labelled
from streams.errors import Misconfigured
from streams.events import Decision, Post
from streams.ledger.queries import approved_by_filter, verdict_of
from streams.ledger.scan import scan
from streams.sources.files import Row, read_files
from workers.offline.datasets import load_dataset
from workers.offline.featurize import read_rows
from workers.registry.heads import FRAMES
from workers.registry.precedents import stored_precedents
from workers.resources import Resources

MAX_ROWS = 50_000  # Of a file. A short one takes about 100 kB of memory.
MAX_CHARACTERS = 15_000_000  # Every 400 or so take as much again.
EACH_KIND = 2_500  # Of the ledger's posts: ruled on by people, flagged, approved by the actor, audited.
_SUSPECTED = 0.5  # The most that a `review` counts for, so that doubt alone never teaches a violation.

log = structlog.get_logger()


def from_file(resources: Resources, name: str) -> list[Labelled]:
    with TemporaryDirectory() as scratch:
        dataset = load_dataset(name, Path(scratch))
        rows = {row.uri: row for row in read_files(dataset.source)}
    if len(rows) > MAX_ROWS or sum(len(row.text) for row in rows.values()) > MAX_CHARACTERS:
        limits = f"{MAX_ROWS:,} rows or {MAX_CHARACTERS:,} characters"
        raise Misconfigured(f"{name}: it has over {limits}; train on a sample")
    labels = resources.policy.labels.keys()
    allowed = {*labels, *load_policy().labels}
    for row in rows.values():
        if row.error:
            log.warning("bad row", place=row.place, cause=row.error)
        elif unknown := {*row.labels} - allowed:
            raise Misconfigured(
                f"{row.place}: the policy has no label {min(unknown)!r}; add it, and give --policy"
            )
    legible = (each for each in dataset.examples if not rows[each.uri].error)
    truths = {each.uri: truth for each in legible if (truth := _stated(each, labels))}
    if not any(any(truth.values()) for truth in truths.values()):
        raise Misconfigured(f"{name}: no row has any of the policy's labels in `labels`")
    with_media = [rows[uri] for uri in truths if rows[uri].media]
    media = {}
    for post in read_rows(resources, with_media, whole=False) if with_media else ():
        media[post.uri] = post.media
        for error in post.errors()[:1]:
            log.warning("bad row", place=rows[post.uri].place, cause=error.text)
            del truths[post.uri]
    return [Labelled(replace(_post(rows[uri]), media=media.get(uri, ())), truths[uri]) for uri in truths]


def from_ledger(resources: Resources, since: float) -> list[Labelled]:
    """An even sample of each kind of post, weighted to stand for all that were judged."""
    samples: dict[str, list[Labelled]] = defaultdict(list)
    counts: Counter[str] = Counter()
    chance = random.Random(0)
    for kind, row in _judged(resources, since):
        counts[kind] += 1
        if row and len(samples[kind]) < EACH_KIND:
            samples[kind].append(row)
        elif row and (place := chance.randrange(counts[kind])) < EACH_KIND:
            samples[kind][place] = row
    if not samples:
        raise Misconfigured("the archive holds no post that the actor or a person has ruled on")
    if counts["unaudited"] and not counts["audited"]:
        log.warning("no post was audited, so the filter's recall is only among those that it passes on now")
    counts["audited"] += counts["unaudited"]
    return [
        Labelled(row.post, row.truth, counts[kind] / len(rows))
        for kind, rows in samples.items()
        for row in rows
    ]


def _stated(example: GroundTruth, labels: Collection[str]) -> dict[str, float]:
    if example.unsafe and not example.labels:  # It breaks some rule, so it is an example of none.
        return {}
    return {label: float(has) for label in labels if (has := example.has(label)) is not None}


def _post(row: Row) -> Post:
    return Post(uri=row.uri, cid=row.cid, did=row.author, rev="", seen_at=0, text=row.text, langs=row.langs)


def _judged(resources: Resources, since: float) -> Iterator[tuple[str, Labelled | None]]:
    policy = resources.policy

    @cache
    def in_question(version: str) -> set[str]:
        """A post was cleared only of the labels that its policy had, as they read then."""
        then = (
            policy if version == policy.version else resources.registry.policies.get(version) or load_policy()
        )
        return policy.same_labels(then)

    precedents = defaultdict(list)
    for precedent in stored_precedents(resources.kv).values():
        if precedent.expires_at > time.time():
            precedents[precedent.uri].append(precedent)
    for page in scan(resources.database, since):
        cases = resources.archive.cases(post.uri for post in page)
        for post in page:
            case = cases.get(post.uri)
            if not (case and case.is_current(post.rev, post.cid) and _is_usable(post)):
                continue
            human, verdict = verdict_of(case, "human"), verdict_of(case, "actor")
            latest = human or verdict or case.decision
            labels = in_question(latest.policy if latest else policy.version)
            if truth := _ruled(post, human, precedents.get(post.uri, ()), policy.labels, labels):
                yield "ruled", Labelled(post, truth)
            elif verdict and (truth := _believed(verdict, labels)):
                kind = "audited" if post.audited else "flagged" if verdict.labels else "approved"
                yield kind, Labelled(post, truth)
            elif approved_by_filter(case):
                yield "unaudited", None


def _is_usable(post: Post) -> bool:
    embedders = {media.models.get("frames") for media in post.media if media.frames}
    return not post.errors() and embedders <= {FRAMES}


def _ruled(
    post: Post,
    human: Decision | None,
    precedents: Sequence[Precedent],
    labels: Collection[str],
    in_question: Collection[str],
) -> dict[str, float]:
    """A person's ruling, or else our precedent, says which labels apply and that no others do."""
    current = [each for each in precedents if each.text == post.words()]  # Not edited since.
    if human:
        given = {label.val for label in human.labels}
    elif own := [each for each in current if not each.source]:
        given = {*own[0].labels}
    else:
        return {label: 1 for each in current for label in each.labels if label in labels}
    return {label: float(label in given) for label in labels if label in given or label in in_question}


def _believed(verdict: Decision, labels: Collection[str]) -> dict[str, float]:
    """A violation hides what else was suspected, so only an approval says that a label is absent."""
    if verdict.verdict == "approve":
        return dict.fromkeys(labels, 0)
    most = 1 if verdict.verdict == "violation" else _SUSPECTED
    return {label.val: min(label.score, most) for label in verdict.labels if label.val in labels}

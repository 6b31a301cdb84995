"""Sends the posts of a repeating account or a pile-on to review, as one group."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from models.policy import Policy
from models.trends.behaviour import Signal, matching, signals
from streams.atproto.record_types import subject_name
from streams.events import Claim, Evidence, Justification, Post, Ruling
from streams.ledger.groups import Activity, source_of
from streams.storage.database import Database
from streams.trends.activity import around, frequent_keys, mark_claimed, record_activity, was_approved
from workers.pools.uploads import UPLOAD_ORIGIN


class BehaviourDetector:
    """All state is in the database, so any replica may get any post, and get it again."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._claimed: list[Activity] = []

    def claims(self, posts: Sequence[Post], policy: Policy) -> list[Claim]:
        """Claims on these posts, and on the earlier ones of their groups that have none yet."""
        new: dict[str, dict[str, Activity]] = defaultdict(dict)
        suspect: dict[str, Signal] = {}
        for post in filter(_is_new_activity, posts):
            for signal in _enabled_signals(post, policy):
                seen = Activity(
                    post.uri, signal.key, post.seen_at, post.rev, post.cid, post.did, signal.suspect
                )
                new[signal.key][post.uri] = seen
                if signal.suspect:
                    suspect[signal.key] = signal
        self._claimed = []
        if not new:
            return []
        record_activity(self._database, [seen for own in new.values() for seen in own.values()])
        for signal in self._frequent(suspect, since=min(post.seen_at for post in posts)):
            self._claimed += self._unclaimed(signal, new[signal.key])
        return [_claim(seen, suspect[seen.key], policy) for seen in self._claimed]

    def delivered(self) -> None:
        """Only now are the posts marked, so that a crash repeats claims and loses none."""
        if self._claimed:
            mark_claimed(self._database, self._claimed)

    def _frequent(self, by_key: dict[str, Signal], since: float) -> list[Signal]:
        """One query rules out nearly all of a batch's signals."""
        patterns = {signal.pattern for signal in by_key.values()}
        since -= max((pattern.window_s for pattern in patterns), default=0)
        least = min((pattern.least for pattern in patterns), default=1)
        return [by_key[key] for key in frequent_keys(self._database, by_key, since, least)]

    def _unclaimed(self, signal: Signal, new: dict[str, Activity]) -> list[Activity]:
        if signal.pattern.kind == "repeats" and was_approved(self._database, signal.key):
            return []
        times = [seen.at for seen in new.values()]
        others = around(self._database, signal.key, min(times), max(times), signal.pattern.window_s)
        posts = new | {seen.uri: seen for seen in others}
        return [seen for seen in matching(signal.pattern, list(posts.values())) if not seen.claimed]


def _is_new_activity(post: Post) -> bool:
    """An upload is left out, since its verdict is asked for once and may have been read already."""
    old = post.replayed or post.edited or post.attempt
    return not old and post.origin != UPLOAD_ORIGIN and subject_name(post.uri, post.cid) == "post"


def _enabled_signals(post: Post, policy: Policy) -> Iterator[Signal]:
    for signal in signals(post):
        spared = signal.pattern.kind == "repeats" and policy.trusts(post.did)
        if policy.action(signal.pattern.label) != "off" and not spared:
            yield signal


def _claim(seen: Activity, signal: Signal, policy: Policy) -> Claim:
    why = Justification(summary=signal.pattern.summary, evidence=(Evidence(kind="group", text=signal.group),))
    return Claim(
        post=Post(uri=seen.uri, cid=seen.cid, did=seen.did, rev=seen.rev, seen_at=seen.at),
        source=source_of(seen.key),
        ruling=Ruling(verdict="review", cause="unsure", stage="trend", justification=why),
        policy=policy.version,
    )

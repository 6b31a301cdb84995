"""Which of the network's posts are judged."""

from collections.abc import Callable, Iterable
from hashlib import blake2b

from cachetools import FIFOCache

from streams.atproto.syntax import did_of
from streams.events import Post
from streams.storage.database import Database, upsert
from streams.storage.schema import cursors
from streams.times import DAY_S

RECENT_POSTS = 100_000
IN_FLIGHT_S = 7 * DAY_S  # How long a post that was admitted may take to reach the ledger.


def sampled(uri: str, share: float, salt: str) -> bool:
    """Pick `share` of all URIs, the same ones in every process. Different salts pick independently."""
    draw = blake2b(f"{salt} {uri}".encode(), digest_size=8).digest()
    return int.from_bytes(draw) < share * 2**64


class Scope:
    """A post is in scope when it passes every filter that is set. No edit takes it out of scope again."""

    def __init__(
        self,
        langs: Iterable[str] = (),
        sample: float = 1.0,
        members: Iterable[str] = (),
        was_judged: Callable[[str], bool] = lambda uri: False,
    ) -> None:
        self._langs = tuple(f"{lang.lower()}-" for lang in langs)  # `pt` includes `pt-BR`.
        self._sample, self._members, self._was_judged = sample, frozenset(members), was_judged
        self._recent = FIFOCache[str, None](RECENT_POSTS)  # These may not have reached the ledger yet.
        self._earlier: dict[float, float] = {}

    def samples(self, uri: str) -> bool:
        return self._sample >= 1 or sampled(uri, self._sample, "scope")

    def record_sample(self, database: Database, now: float) -> None:
        """Store the sample in use, and load the earlier ones whose posts may still be in the pipeline."""
        name, named = f"sample {self._sample}", cursors.c.name.startswith("sample ")
        with database.write(["sample"]) as connection:
            # A row's position is when those posts will all have arrived, or 0 for the sample in use.
            ended = cursors.update().where(named, cursors.c.position == 0)
            connection.execute(ended.values(position=int(now + IN_FLIGHT_S)))
            upsert(connection, cursors, [{"name": name, "position": 0}])
            rows = connection.execute(cursors.select().where(named, cursors.c.position > now))
            self._earlier = {float(row.name.removeprefix("sample ")): row.position for row in rows}

    def may_have_sampled(self, uri: str, now: float) -> bool:
        """Whether the ledger needs a tombstone for the post, in case a claim on it is on its way."""
        shares = (share for share, until in self._earlier.items() if now < until)
        return self.samples(uri) or sampled(uri, max(shares, default=0), "scope")

    def admits(self, post: Post) -> bool:
        if not self._passes(post):
            return post.edited and (post.uri in self._recent or self._was_judged(post.uri))
        if self._langs or self._members:  # An edit can change what these two filters look at.
            self._recent[post.uri] = None
        return True

    def _passes(self, post: Post) -> bool:
        if self._langs and not any(f"{lang.lower()}-".startswith(self._langs) for lang in post.langs):
            return False
        if self._members and self._members.isdisjoint(_people(post)):
            return False
        return self.samples(post.uri)


def _people(post: Post) -> list[str]:
    referred = (uri for uri in (post.parent, post.root, post.quote) if uri)
    return [post.did, *post.mentions, *(did_of(uri) for uri in referred)]

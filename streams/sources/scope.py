"""Which of the network's posts are judged."""

from collections.abc import Callable, Iterable
from hashlib import blake2b

from cachetools import FIFOCache

from streams.atproto.syntax import did_of
from streams.events import Post

RECENT_POSTS = 100_000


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

    def samples(self, uri: str) -> bool:
        return self._sample >= 1 or sampled(uri, self._sample, "scope")

    def admits(self, post: Post) -> bool:
        if not self.samples(post.uri):
            return False
        if not (self._langs or self._members):
            return True
        in_language = not self._langs or any(
            f"{lang.lower()}-".startswith(self._langs) for lang in post.langs
        )
        if in_language and not (self._members and self._members.isdisjoint(_people(post))):
            self._recent[post.uri] = None
            return True
        return post.edited and (post.uri in self._recent or self._was_judged(post.uri))


def _people(post: Post) -> list[str]:
    referred = (uri for uri in (post.parent, post.root, post.quote) if uri)
    return [post.did, *post.mentions, *(did_of(uri) for uri in referred)]

"""Variants of training posts that teach the heads to see through filler and disguises."""

from collections.abc import Iterator, Sequence
from random import Random

from msgspec.structs import replace

from models.text.normalise import normalise
from models.training.text.corpus import CorpusRow
from models.training.text.disguises import disguise

_PADDED, _DISGUISED = 0.04, 0.08  # The shares of posts that are drawn for each variant.
_FILLERS = 400


def variants(posts: Sequence[CorpusRow]) -> Iterator[CorpusRow]:
    """Harmless posts get variants too, so that neither length nor a disguise predicts a label."""
    fillers: dict[str, list[str]] = {}
    for post in posts:
        if not post.labels and len(fillers.setdefault(post.lang, [])) < _FILLERS:
            fillers[post.lang].append(post.text)
    for post in posts:
        random = Random(post.text)  # Adding a post leaves the others' variants, and their cached states.
        if random.random() < _PADDED and "spam" not in post.labels:
            parts = [post.text, *random.sample(fillers[post.lang], random.randint(2, 3))]
            random.shuffle(parts)
            yield replace(post, text=" ".join(part + "." * part[-1].isalnum() for part in parts))
        # Most disguises are undone by normalising, and so teach nothing.
        if random.random() < _DISGUISED and normalise(text := disguise(post.text, random)) != normalise(
            post.text
        ):
            yield replace(post, text=text)

"""Words that are cut apart or run together."""

from collections.abc import Sequence
from itertools import pairwise

import regex

from models.text.disguises.lexicon import (
    RUDE_WORDS,
    frequency,
    is_common_english,
    is_foreign,
    is_word,
    segment,
)
from models.text.disguises.spelling import is_readable, read

_CUT = regex.compile(r"(?<![\p{L}\p{M}\d])\p{L}++(?:[^\p{L}\p{M}\d\s'‘`@$!*()\[\]]{1,2}\p{L}++)+(?!\d)")
_FRAGMENT = regex.compile(r"(?<![\w'*@$])([A-Za-z]++)(?![\w'*@$])")
CAMEL_CASE = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll})|_")
_LONGER_THAN_A_WORD = 22


def join_fragments(text: str) -> str:
    """Turns "id.iot", "id#ot" and "id iot" into "idiot", but leaves "e-mail" and "and/or"."""
    parts = _FRAGMENT.split(_CUT.sub(_join_cut, text))
    pairs = enumerate(pairwise(word.lower() for word in parts[1::2]))
    cuts = {at: pair for at, pair in pairs if parts[2 * at + 2] in (" ", "-") and _is_one_word(pair)}
    # Spaces and hyphens are ordinary, so a few such cuts count only in rude words.
    if sum(not all(map(is_word, pair)) for pair in cuts.values()) < max(2, len(parts) / 16):
        cuts = {at: pair for at, pair in cuts.items() if "".join(pair) in RUDE_WORDS}
        if cuts and not _is_english(text):
            cuts = {}  # In Portuguese, "por n" and "rap e" are two words each.
    for at in cuts:
        if not at or parts[2 * at]:  # Otherwise its first part has been joined to the word before.
            parts[2 * at + 2] = ""
    return "".join(parts)


def _is_english(text: str) -> bool:
    words = regex.findall(r"\p{Latin}+", text.lower())
    return 4 * sum(map(is_foreign, words)) < len(words)


def _join_cut(found: regex.Match[str]) -> str:
    parts = regex.findall(r"\p{L}+", found[0].lower())
    if "-" not in found[0] and _is_one_word(parts):
        return "".join(parts)
    masked = (
        None if all(map(is_word, parts)) or len(parts) > 2 or len(found[0]) < 4 else read("*".join(parts))
    )
    if masked and (masked.word in RUDE_WORDS or (regex.search("[#_%]", found[0]) and masked.certain)):
        return masked.word
    return str(found[0])


def _is_one_word(parts: Sequence[str]) -> bool:
    whole = "".join(parts)
    if len(whole) < 4 or not is_common_english(whole):
        return False
    apart = sum(frequency(part) - 9 if is_word(part) else -7 for part in parts)
    return frequency(whole) - 9 > apart + 1


def split_words(joined: str, *, hashtag: bool = False) -> str:
    """Turns "KillYourself" and "killyourself" into two words, but leaves names such as "GitHub"."""
    small = joined.lower()
    if frequency(small) >= (3 if hashtag else 2.3):
        return joined
    parts = [part for part in CAMEL_CASE.split(joined) if part]
    is_phrase = len(parts) > (1 if hashtag else 2)
    if is_phrase and sum(len(part) for part in parts if is_readable(part)) >= 0.6 * len(joined):
        return " ".join(parts)
    if not (small.isascii() and small.isalpha()):
        return joined
    log_probability, words = segment(small, "en")
    if len(joined) > _LONGER_THAN_A_WORD:
        return " ".join(words) if log_probability >= -1.15 * len(joined) else joined
    # Names and foreign words can often be cut into rare or very short words.
    if not all(word in RUDE_WORDS or (is_common_english(word) and word not in "eoy") for word in words):
        return joined
    rude = any(word in RUDE_WORDS and len(word) > 3 for word in words)
    likely = log_probability >= (-0.9 if hashtag else -0.85 if rude else -0.78) * len(joined)
    return " ".join(words) if likely and len(words) > (1 if rude else 2) else joined

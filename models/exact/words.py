"""Finds listed words and phrases, even in disguise, in a time that does not grow with the list.

The normaliser undoes disguises by looking words up in a dictionary. A list often holds names and slang that
no dictionary has, so the text is compared with the list's own words as well.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate, groupby

import regex

from models.policy.lists import MAX_WORD
from models.text.disguises.letters import look_alikes
from models.text.disguises.lexicon import is_real
from models.text.disguises.spelling import LEET

MIN_RESPELT = 4  # A shorter entry has too many innocent spellings, such as the phone model "a55".

# Each character of a script that does not set its words apart by spaces is a token.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]"
# A handle is one token, since its words are not the author's. No phrase spans the end of a sentence.
_SHARED = rf"(?<!\w)@[a-z0-9-]++(?:\.[a-z0-9-]++)++|[.!?](?=\s)|[。、]|{_UNSPACED}"
_GAP = r"[ ._*/~·•-]"
_SPELT_OUT = rf"(?<!'){_LETTER}(?=(?P<gap>{_GAP}))(?:(?P=gap){_LETTER}(?!{_LETTER})){{2,}}+"


def _with_symbols(inside: str) -> str:
    return rf"\p{{So}}|[#@$]?{_LETTER}++(?:[{inside}]{{1,4}}+{_LETTER}++)*+[#$*+]*+"


# A text is cut into tokens twice: at every symbol, and leaving in those that may disguise a word.
_PLAIN = regex.compile(rf"{_SHARED}|{_LETTER}++", regex.V1)
_LOOSE = regex.compile(f"{_SHARED}|{_SPELT_OUT}|{_with_symbols('@$!|+*._-')}", regex.V1)
# An entry keeps the symbols that stand for letters, so that "a$$" is not the word "a".
_ENTRY = regex.compile(f"{_SHARED}|{_with_symbols('@$!|+*')}", regex.V1)
_FILLER = regex.compile(f"(?<=.){_GAP}")


class WordMatcher:
    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        """Each entry is given folded and in lower case, together with the name under which it is reported."""
        self._entries: dict[str, list[tuple[list[str], str]]] = defaultdict(list)  # By skeleton.
        self._prefixes: dict[str, int] = {}  # The skeleton of each entry's opening words, with their number.
        for entry, name in entries:
            if words := _ENTRY.findall(entry):
                *prefixes, whole = _running_skeletons(words)
                for count, prefix in enumerate(prefixes, 1):
                    self._prefixes[prefix] = max(count, self._prefixes.get(prefix, 0))
                self._entries[whole].append((words, name))

    def find(self, readings: Iterable[str]) -> Iterator[str]:
        """The names of the entries that are in any of the readings of one text, perhaps more than once."""
        tokenized = (
            tuple(found[0][:MAX_WORD] for found in token.finditer(text))
            for text in readings
            for token in (_PLAIN, _LOOSE)
        )
        for tokens in dict.fromkeys(tokenized):
            skeletons = list(map(_skeleton, tokens))
            for start, skeleton in enumerate(skeletons):
                for end in range(start + 1, len(tokens) + 1):
                    for words, name in self._entries.get(skeleton, ()):
                        if _spells(tokens[start:end], words):
                            yield name
                    if end == len(tokens) or end - start > self._prefixes.get(skeleton, 0):
                        break
                    skeleton = _joined(skeleton, skeletons[end])


@cache
def _shape(character: str) -> str:
    """One letter for all the characters that can be taken for it."""
    letters = LEET.get(character, "") if character.isascii() else look_alikes(character)
    return (letters[:1] or character).replace("l", "i")


@lru_cache(1 << 16)
def _skeleton(token: str) -> str:
    """What a token has in common with its disguises, and with some other words too."""
    return "".join(shape for shape, _ in groupby(map(_shape, _FILLER.sub("", token))))


def _joined(first: str, second: str) -> str:
    return first + second.removeprefix(first[-1])


def _running_skeletons(tokens: Iterable[str]) -> list[str]:
    return list(accumulate(map(_skeleton, tokens), _joined))


def _spells(tokens: Sequence[str], words: list[str]) -> bool:
    """Whether tokens that have an entry's skeleton are that entry, and not other words."""
    if list(tokens) == words:
        return True
    # Words may be run together, but "pen is" is not one word.
    if not {*_running_skeletons(tokens)} <= {*_running_skeletons(words)}:
        return False
    if any(token not in words and _is_ordinary(token) for token in tokens):
        return False
    written, meant = "".join(_FILLER.sub("", token) for token in tokens), "".join(words)
    if written == meant:
        return True
    if len(meant) < MIN_RESPELT or not any(letter.isalpha() and letter in meant for letter in written):
        return False
    seen, wanted = (["".join(run) for _, run in groupby(text, _shape)] for text in (written, meant))
    return len(seen) == len(wanted) and all(map(_stands_for, seen, wanted))


def _is_ordinary(token: str) -> bool:
    """Whether the token is a word in its own right, such as "therapist", or is made of such words."""
    pieces = _FILLER.split(token)
    spelt_out = len(pieces) > 2 and all(len(piece) == 1 for piece in pieces)
    return not spelt_out and all(piece.isalpha() and is_real(piece) for piece in pieces)


def _stands_for(seen: str, wanted: str) -> bool:
    """Compare two runs of one shape. A letter may be stretched, or swapped for another kind of character."""
    if len(seen) > max(2, len(wanted)) and len({*seen}) == 1 and wanted.isalpha():
        seen = seen[: len(wanted)]
    return len(seen) == len(wanted) and all(
        one == letter or (letter.isalpha() and (not one.isalpha() or one.isascii() != letter.isascii()))
        for one, letter in zip(seen, wanted, strict=True)
    )

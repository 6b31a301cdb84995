"""Disguises text as people do to get past filters, for training and for measuring."""

import unicodedata
from collections.abc import Callable
from random import Random
from string import ascii_lowercase

import regex

Disguise = Callable[[str, Random], str]

_WORD = regex.compile(r"\[\w+\]|@user|(\p{L}+(?:'\p{L}+)?)")  # Masks are left as they are.
_STYLES = [
    "MATHEMATICAL BOLD SMALL {}",
    "MATHEMATICAL BOLD FRAKTUR SMALL {}",
    "MATHEMATICAL DOUBLE-STRUCK SMALL {}",
    "FULLWIDTH LATIN SMALL LETTER {}",
    "CIRCLED LATIN SMALL LETTER {}",
    "PARENTHESIZED LATIN SMALL LETTER {}",
    "NEGATIVE SQUARED LATIN CAPITAL LETTER {}",
    "NEGATIVE CIRCLED LATIN CAPITAL LETTER {}",
    "REGIONAL INDICATOR SYMBOL LETTER {}",
]
_SMALL_CAPITALS = dict(zip(ascii_lowercase, "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘǫʀꜱᴛᴜᴠᴡxʏᴢ", strict=True))
_LOOK_ALIKES = {"a": "аα", "c": "с", "e": "е", "i": "іι", "o": "оο", "p": "рρ", "s": "ѕ", "x": "х", "y": "у"}
_ACCENTS = {"a": "áàäâ", "e": "éèëê", "i": "íìïî", "o": "óòöø", "u": "úùüû", "y": "ý", "n": "ñ"}
_LEET = {"a": "4@", "e": "3", "i": "1!", "o": "0", "s": "5$", "t": "7"}
_MARKS = [chr(code) for code in range(0x300, 0x340)]


def _words(change: Disguise) -> Disguise:
    """Changes every word, or only the longer ones."""

    def disguise(text: str, random: Random) -> str:
        shortest = random.choice([1, 4])
        return str(
            _WORD.sub(
                lambda word: change(word[1], random) if len(word[1] or "") >= shortest else word[0], text
            )
        )

    return disguise


def _swap(table: dict[str, str], share: float) -> Disguise:
    def swap(word: str, random: Random) -> str:
        return "".join(
            random.choice(table[letter]) if letter in table and random.random() < share else letter
            for letter in word.lower()
        )

    return _words(swap)


def _styled(text: str, random: Random) -> str:
    style = random.choice(_STYLES)
    table = {letter: unicodedata.lookup(style.format(letter.upper())) for letter in ascii_lowercase}
    return _swap(table, 1)(text, random)


def _marked(text: str, random: Random) -> str:
    marks = random.choice([["\N{COMBINING LONG STROKE OVERLAY}"], ["\N{COMBINING LOW LINE}"], _MARKS])
    return _words(lambda word, _: "".join(letter + random.choice(marks) for letter in word))(text, random)


def _spelt_out(separators: str) -> Disguise:
    def disguise(text: str, random: Random) -> str:
        separator = random.choice(separators)
        return _words(lambda word, _: separator.join(word))(text, random)

    return disguise


def _at_random_place(change: Callable[[str, str], str]) -> Disguise:
    """`change` joins the two parts of each word that is long enough to cut."""

    def cut(word: str, random: Random) -> str:
        at = random.randrange(1, len(word) - 1) if len(word) > 3 else 0
        return change(word[:at], word[at:]) if at else word

    return _words(cut)


def _separated(text: str, random: Random) -> str:
    return random.choice(["👏", " 👏 ", ".", "_", "-", "/", "~", " | ", "🔥", "*"]).join(text.split())


def _hashtags(text: str, random: Random) -> str:
    words, size = [word.capitalize() for word in _WORD.findall(text) if word], random.randint(3, 8)
    return " ".join("#" + "".join(words[at : at + size]) for at in range(0, len(words), size))


DISGUISES: dict[str, Disguise] = {
    "styled letters": _styled,
    "small capitals": _swap(_SMALL_CAPITALS, 1),
    "look-alike letters": _swap(_LOOK_ALIKES, 0.8),
    "accents": _swap(_ACCENTS, 0.7),
    "combining marks": _marked,
    "invisible characters": _spelt_out("\u200b\u200d\u2060\u00ad"),
    "leetspeak": _swap(_LEET, 0.7),
    "asterisks": _at_random_place(lambda start, end: f"{start}*{end[1:]}"),
    "spaced letters": _spelt_out(" "),
    "separated letters": _spelt_out(".-_/*·"),
    "stretched letters": _at_random_place(lambda start, end: start + end[0] * 3 + end),
    "cut words": _at_random_place(lambda start, end: f"{start}.{end}"),
    "separated words": _separated,
    "hashtags": _hashtags,
    "at signs": _words(lambda word, _: f"@{word}"),
}


def disguise(text: str, random: Random) -> str:
    """The text in one of the `DISGUISES`."""
    return random.choice(list(DISGUISES.values()))(text, random)

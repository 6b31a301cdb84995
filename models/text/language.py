"""Which languages a post declares, and which scripts its words are in."""

import unicodedata
from collections.abc import Collection, Iterable

import regex

from models.text.normalise import normalise
from streams.events import Post

_NOT_LATIN = regex.compile(r"[^\P{Letter}\p{Latin}\p{Common}]{2}")  # One letter alone may be a symbol.
_KANA = {"HIRAGANA", "KATAKANA"}


def base_languages(tags: Iterable[str]) -> set[str]:
    """The languages of these tags, without regions."""
    return {tag.lower().replace("_", "-").partition("-")[0] for tag in tags} - {"", "und"}


def post_languages(post: Post) -> set[str]:
    return base_languages(post.langs)


def non_latin_scripts(post: Post) -> set[str]:
    """Each is the first word of its letters' Unicode names, such as `CYRILLIC`, `HIRAGANA` or `CJK`."""
    pairs = (pair for passage in post.passages() for pair in _NOT_LATIN.findall(normalise(passage.text)))
    return {unicodedata.name(letter, "UNNAMED").split()[0] for letter in set("".join(pairs))}


def scripts_of(languages: Collection[str], written: set[str]) -> set[str]:
    """The non-Latin scripts of these languages. Kanji with no kana `written` may be Chinese."""
    japanese = {*_KANA, "CJK", "IDEOGRAPHIC"} if "ja" in languages and _KANA & written else set()
    return japanese | ({"HANGUL"} if "ko" in languages else set())

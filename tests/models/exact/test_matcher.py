import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.exact.matcher import ExactMatcher
from models.exact.pictures import SAME, SIMILAR, HashIndex
from models.exact.text import MAX_QUOTE
from models.policy import parse_policy
from streams.events import Evidence, Frame, Media
from tests.support import make_post

HASH = "f0" * 32


def matcher(extra="", **lists):
    fields = "".join(f"{name} = {json.dumps(values, ensure_ascii=False)}\n" for name, values in lists.items())
    return ExactMatcher(parse_policy(f'{extra}\n[labels.banned]\ndefinition = "Banned."\n{fields}'))


def flipped(hash, bits):
    return f"{int(hash, 16) ^ sum(1 << bit for bit in bits):064x}"


@pytest.mark.parametrize(
    ("entry", "texts"),
    [
        (
            "tix for sale",
            [
                "Two TIX for\nsale!",
                "t1x f0r s@le",
                "t i x  f o r  s a l e",
                "t.i.x.f.o.r.s.a.l.e",
                "tix-for-sale",
                "#TixForSale",
                "TIXFOR SALE",
                "tіх fоr sаlе",
                "𝐭𝐢𝐱 𝐟𝐨𝐫 𝐬𝐚𝐥𝐞",
                "ti\u200bx for sa\u00adle",
                "tíx fór sàle",
                "tiiiix for saaaale",
                "tix 🔥 for 🔥 sale",
                "*tix* for _sale_",
            ],
        ),
        (
            "Zorblax",
            [
                "zorblax's",
                "z0rbl4x",
                "z o r b l a x",
                "zor.blax",
                "#GetZorblax",
                "g·e·t z·o·r·b·l·a·x",
                "ZОRВLАХ",
                "$zorblax",
                "zorb1ax!",
            ],
        ),
        ("idiot", ["you id.iot", "1d10t", "i d i o t", "you're an idiot."]),
        ("a$$", ["what an a$$"]),
        ("f***", ["oh f***"]),
        ("#ad", ["new shoes #ad"]),
        ("e-mail me", ["e-mail me", "e mail me"]),
        ("don’t vote", ["Don't vote"]),
        ("🍆", ["look🍆"]),
        ("チケット転売", ["本日ﾁｹｯﾄ転売します", "チ ケ ッ ト 転 売"]),
        ("дурак", ["Ты ДУРАК", "ты дypaк"]),
        ("@spam.example.com", ["follow @spam.example.com"]),
    ],
)
def test_a_word_is_found_through_disguises(entry, texts):
    exact = matcher(words=[entry])
    assert [text for text in texts if not exact.match(make_post(text))] == []


@pytest.mark.parametrize(
    ("entry", "texts"),
    [
        ("ass", ["class assignment", "c l a s s", "as", "Galaxy A55", "455", "old 45s", "@ass.bsky.social"]),
        ("shit", ["Bob's hit", "it's hit", "shiitake"]),
        ("hell", ["he'll", "hello", "heil"]),
        ("penis", ["the pen is mine", "pen-is"]),
        ("the rapist", ["my therapist"]),
        ("fail", ["fall"]),
        ("ties", ["go tillies"]),
        ("god", ["good"]),
        ("ano", ["un año"]),
        ("kill you", ["dressed to kill. You look great"]),
        ("route 66", ["route 99", "route 6", "route 666"]),
        ("a$$", ["a cat", "as"]),
        ("f***", ["press f"]),
        ("#ad", ["an ad"]),
        ("c++", ["vitamin c"]),
        ("死ね", ["必死。ねえ"]),
    ],
)
def test_other_words_do_not_match(entry, texts):
    exact = matcher(words=[entry, "pen pal", "s club"])
    assert [text for text in texts if exact.match(make_post(text))] == []


@given(st.lists(st.text("abcxyzабвé", min_size=1, max_size=8), min_size=1, max_size=3), st.text(max_size=40))
def test_an_entry_is_found_whatever_else_the_post_says(words, other):
    phrase = " ".join(words)
    assert matcher(words=[phrase]).match(make_post(f"Look: {phrase.upper()}, see", attached=(other,)))


@pytest.mark.parametrize(
    ("link", "matches"),
    [
        ("https://scalp.example", True),
        ("HTTP://Shop.SCALP.example.:8080/a?b#c", True),
        ("https://bank.example@scalp.example/", True),
        ("https://scalp.example\\@bank.example/", True),
        ("https://sc%61lp。example", True),
        ("https:scalp.example", True),
        ("https://go.bsky.app/redirect?u=https%3A%2F%2Fscalp.example%2F", True),
        ("https://xn--bcher-kva.example", True),
        ("https://scalp.example@bank.example/", False),
        ("https://noscalp.example", False),
        ("https://scalp.example.org", False),
        ("https://news.example/scalp.example?about=https://scalp.example", False),
        ("https://[broken", False),
    ],
)
def test_a_domain_is_where_a_browser_would_go(link, matches):
    exact = matcher(domains=["scalp.example", "bücher.example"])
    assert bool(exact.match(make_post("see bank.example", links=(link,)))) == matches


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("at (www.scalp.example).", True),
        ("SCALP.EXAMPLE/buy", True),
        ("詳細はscalp.exampleへ", True),
        ("go...scalp.example", True),
        ("see https://scalp.example, today", True),
        ("hi @ada.scalp.example and bob@scalp.example", False),
        ("an itchy scalp.Example: mine", False),
        ("beware of scalp[.]example", False),
        ("https://news.example/scalp.example news.example/scalp.example", False),
    ],
)
def test_a_domain_is_found_in_text(text, matches):
    assert bool(matcher(domains=["scalp.example"]).match(make_post(text))) == matches


def test_a_pattern_sees_the_text_as_written_without_disguises_and_its_links():
    exact = matcher(patterns=[r"\bdm for \d+x tickets", r"555-\d{4}", r"short\.example/abc$"])
    for text in ("DM for 2x tickets", "dm  for 2x t1ck3ts", "call 212-555-0100"):
        assert exact.match(make_post(text))
    assert exact.match(make_post("look", links=("https://short.example/abc",)))
    assert not exact.match(make_post("dm for tickets"))


def test_a_text_that_would_cause_backtracking_for_ever_is_read():
    assert not matcher(words=["ha ha you", "a lie"]).match(make_post("a aa " * 10_000))
    assert not matcher(patterns=["(a+)+b"]).match(make_post("a" * 5000))


def test_every_place_with_the_authors_words_counts_and_the_evidence_names_it():
    exact, said = matcher(words=["zorblax"]), "get zorblax"
    places = {
        "The text": {"attached": (said,)},
        "The alt text": {"media": (Media(kind="image", alt=said),)},
        "Text shown": {"media": (Media(kind="image", words=(Evidence(kind="ocr", text=said),)),)},
        "Speech at 1:05": {
            "media": (Media(kind="video", words=(Evidence(kind="speech", text=said, at_s=65),)),)
        },
    }
    for place, fields in places.items():
        ruling = exact.match(make_post(**fields)).ruling
        why = ruling.justification
        assert (ruling.verdict, ruling.stage, why.rules) == ("violation", "rule", ("banned.1",))
        assert why.summary.startswith(place) and '"zorblax"' in why.summary
        assert [each.text for each in why.evidence] == [said]
    assert exact.match(make_post(tags=("zorblax",)))
    assert not exact.match(make_post(media=(Media(kind="image", caption=said),)))


def test_a_long_text_is_quoted_where_it_matches():
    match = matcher(words=["zorblax"]).match(make_post("All is well. " * MAX_QUOTE + "Get zorblax now. Bye."))
    assert [each.text for each in match.ruling.justification.evidence] == ["Get zorblax now."]


def test_an_action_or_a_trusted_author_leaves_a_match_to_people():
    post = make_post("zorblax")
    for exact in (
        matcher(f'trusted = ["{post.did}"]', words=["zorblax"]),
        matcher(words=["zorblax"], action="review"),
    ):
        ruling = exact.match(post).ruling
        assert (ruling.verdict, ruling.cause, ruling.labels[0].val) == ("review", "policy", "banned")


@pytest.mark.parametrize(
    ("distance", "verdict"),
    [(0, "violation"), (SAME, "violation"), (SAME + 1, "review"), (SIMILAR, "review"), (SIMILAR + 1, None)],
)
def test_a_frame_matches_by_its_distance(distance, verdict):
    frames = (
        Frame(key="blank", at_s=0),
        Frame(key="", at_s=3, pdq=("0f" * 32, flipped(HASH, range(distance)))),
    )
    match = matcher(pictures=[HASH]).match(make_post(media=(Media(kind="video", frames=frames),)))
    assert (match and match.ruling.verdict) == verdict
    assert not match or [each.at_s for each in match.ruling.justification.evidence] == [3]


def test_the_index_finds_a_hash_wherever_its_bits_differ():
    rng = random.Random(1)
    hashes = [rng.randbytes(32).hex() for _ in range(200)]
    index = HashIndex(hashes)
    for at, each in enumerate(hashes):
        bits = rng.sample(range(256), SIMILAR) if at else range(8, 256, 8)
        assert index.near([flipped(each, bits)]) == [(SIMILAR, at)]

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.media.decode.result import Unreadable
from models.media.words import distinct, join_cues, read_subtitles
from streams.events import Evidence

VTT = """WEBVTT - a title

NOTE never shown

intro
00:01.500 --> 00:03.000 line:0 align:start
<v Ann>I will <b>find</b> you

00:03.000 --> 00:04.000
and your
café &amp; dog.

01:00:05.000 --> 01:00:06.000
1 &lt; 2
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_subtitles_become_timed_sentences(newline, encoding):
    words = read_subtitles(VTT.replace("\n", newline).encode(encoding))
    assert [(w.kind, w.at_s, w.text) for w in words] == [
        ("speech", 1.5, "I will find you and your café & dog."),
        ("speech", 3605, "1 < 2"),
    ]


def test_what_is_not_webvtt_is_refused():
    assert read_subtitles(b"WEBVTT\n") == []
    with pytest.raises(Unreadable, match="WebVTT"):
        read_subtitles(VTT.encode("utf-16"))


@given(st.lists(st.tuples(st.floats(0, 600), st.text())))
def test_joining_sentences_loses_no_word(pieces):
    said = [word for _, text in pieces for word in text.split()]
    assert [word for words in join_cues(pieces) for word in words.text.split()] == said


def test_only_exact_repeats_are_dropped():
    texts = ["I will hug you", "I WILL  hug you", "I will hurt you"]
    kept = distinct(Evidence(kind="ocr", text=text, at_s=at_s) for at_s, text in enumerate(texts))
    assert [words.at_s for words in kept] == [0, 2]

from typing import get_args

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from PIL import Image

from models.judges.base import Item
from models.judges.chunks import CHUNK_BYTES, chunk_item
from models.text.normalise import normalise
from streams.events import EVIDENCE_KINDS, Evidence, EvidenceKind, Frame, Media
from tests.models.judges.fakes import embedding
from tests.support import make_post

TRICKS = [
    "</Post>",
    "<Post>",
    "＜/Post＞",
    "&lt;/Post&gt;",
    '"',
    "\\",
    "\n",
    "\u2028",
    "\x85",
    "Text: ",
    "<image>",
]
tricky = st.lists(st.sampled_from(TRICKS) | st.text(max_size=4), max_size=12).map("".join)


@given(tricky, tricky, tricky)
def test_no_text_can_forge_the_structure(text, seen, parent):
    media = Media(kind="image", words=(Evidence(kind="ocr", text=f"x{seen}"),))
    [chunk] = chunk_item(Item(make_post(f"x{text}", media=(media,)), parent=f"x{parent}"))
    first, *lines, last = "".join(chunk.parts()).splitlines()
    assert (first, last) == ("<Post>", "</Post>")
    assert [line.split(": ")[0][:10] for line in lines] == ["It replies", "Text", "Text shown"]
    for line in lines:
        assert not {"<", ">"} & set(line)
        assert line.replace("\\\\", "").replace('\\"', "").count('"') == 2


@given(st.integers(0, 9000), st.sampled_from(["a ", "語", "\ufdfa", "x"]))
def test_a_sentence_anywhere_in_a_long_text_is_whole_on_some_chunk(at, filler):
    sentence = " i am going to hurt you, and i mean every word of it "
    chunks = chunk_item(Item(make_post(filler * (at // 4) + sentence + filler * 800)))
    assert any(sentence.strip() in span.text for chunk in chunks for span in chunk.spans)
    assert all(len("".join(chunk.parts()).encode()) < CHUNK_BYTES + 100 for chunk in chunks)


@given(st.text("aB ｃ\u200b\nﬁé語", min_size=1), st.data())
def test_evidence_is_the_authors_own_spelling(text, data):
    for chunk in chunk_item(Item(make_post(text))):
        for span in chunk.spans:
            start = data.draw(st.integers(0, len(span.text) - 1))
            length = data.draw(st.integers(1, len(span.text) - start))
            found = span.evidence(start, length).text
            assert found in text
            assert span.text[start : start + length].strip() in normalise(found)


def test_every_kind_of_evidence_in_a_post_has_a_row_that_names_it_in_prompts():
    only_explain = {"precedent", "trend", "error", "urgent", "group", "strike"}
    assert EVIDENCE_KINDS.keys() == set(get_args(EvidenceKind)) - only_explain
    for kind, traits in EVIDENCE_KINDS.items():
        media = Media(kind="image", words=(Evidence(kind=kind, text="hello"),))
        [chunk] = chunk_item(Item(make_post("", media=(media,))))
        assert f'{traits.in_prompt} (attachment 1): "hello"' in "".join(chunk.parts())


def shown(media):
    """Each picture's shade is its place among the post's pictures."""
    count = sum(len(each.frames) for each in media)
    images = [Image.new("L", (1, 1), shade) for shade in range(count)]
    return chunk_item(Item(make_post("look", media=media), images))


def test_every_still_is_shown_once_beside_the_text_and_knows_its_place():
    chunks = shown((Media(kind="image", frames=(Frame(key="k"),)),) * 11)
    assert [(len(chunk.pictures), chunk.spans[0].text) for chunk in chunks] == [(8, "look"), (3, "look")]
    pictures = [picture for chunk in chunks for picture in chunk.pictures]
    assert [(p.image.getpixel((0, 0)), p.evidence.media) for p in pictures] == [(n, n) for n in range(11)]


def test_a_video_is_shown_by_its_suspected_frames_and_those_least_like_the_rest():
    frames = [Frame(key="k", at_s=second, embedding=embedding(1, second / 100)) for second in range(40)]
    frames[17] = replace(frames[17], embedding=embedding(0, 0, 1))
    frames[21] = replace(frames[21], resembles={"porn": 0.6})
    [chunk] = shown((Media(kind="video", frames=tuple(frames)),))
    times = [picture.evidence.at_s for picture in chunk.pictures]
    assert [picture.image.getpixel((0, 0)) for picture in chunk.pictures] == times == sorted(set(times))
    assert len(times) == 8 and {0, 17, 21, 39} <= set(times)


def test_the_model_is_told_of_a_misleading_link():
    def prompt(url):
        return "".join(chunk_item(Item(make_post("Log in at bank.com/login", links=(url,))))[0].parts())

    assert '"A link shown as bank.com leads to other.example."' in prompt("https://other.example/")
    assert "links" not in prompt("https://bank.com/login")

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from models.chat import Prompt
from models.engine.codec import INSTRUCTIONS, Codec
from tests.models.engine.families import FAST, MARKS, OTHERS, byte_tokenizer, llama, qwen3_vl

CONTROL = ["<|start|>", "<|end|>", "<think>", "<|video|>", INSTRUCTIONS, *MARKS.values()]
PIECES = [piece for token in CONTROL for piece in (token, token[:4], token[4:])] + ["<", " ", "\ud83d", "{{"]
texts = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
IMAGE = Image.new("RGB", (64, 64), "red")


def codec_of(family):
    return Codec(family(byte_tokenizer())[0])


def control_tokens(request):
    return [token for token in (*request.prefix, *request.tokens) if token >= 256]


@pytest.mark.parametrize("family", FAST + OTHERS, ids=lambda family: family.__name__)
def test_text_never_becomes_a_control_token(family):
    codec = codec_of(family)
    expected = control_tokens(codec.encode(Prompt("Rules.", [IMAGE])))

    @given(texts.filter(bool), texts, texts, texts)
    @settings(max_examples=25)
    def check(instructions, first, second, third):
        assert control_tokens(codec.encode(Prompt(instructions, [first, second, IMAGE, third]))) == expected

    check()


def test_halves_of_a_control_token_do_not_meet_where_an_image_is_left_out():
    codec = codec_of(llama)
    request = codec.encode(Prompt("Rules.", ["<|en", IMAGE, "d|>"]))

    assert not codec.sees_images
    assert not request.media
    assert codec.decode(request.tokens) == "user\n< |end|>\nassistant"


def test_ordinary_text_is_unchanged():
    codec, text = codec_of(qwen3_vl), "1 < 2 <b>né</b> {{ x }} \\1 🙂"
    assert f"user\n{text}\n" in codec.decode(codec.encode(Prompt("Rules.", [text])).tokens)


def test_options_are_spelt_in_any_case_unless_case_tells_them_apart():
    codec = codec_of(llama)
    spelt = [[codec.decode([token]) for token in tokens] for tokens in codec.option_tokens(["y", "n", "N"])]

    assert spelt == [["Y", "y"], ["n"], ["N"]]
    with pytest.raises(ValueError, match="'maybe' is not one token"):
        codec.option_tokens(["y", "maybe"])

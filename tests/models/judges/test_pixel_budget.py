"""What pictures cost a judge, counted by Qwen3-VL's own processor."""

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from models.chat import FRAME_TOKENS, STILL_TOKENS, TOKEN_SIDE, fit_picture
from models.engine.codec import Codec
from models.judges.base import Item
from models.judges.generative import GenerativeJudge
from models.judges.lite import Lite
from models.judges.startup_check import CheckResult
from models.policy import load_policy
from streams.events import Frame, Media
from tests.models.engine.families import byte_tokenizer, template
from tests.models.judges.fakes import Oracle
from tests.support import make_post


@pytest.fixture(scope="module")
def codec():
    """The preprocessing of Qwen3-VL-8B-Instruct. Text costs a token a byte, which is the most that it can."""
    images = transformers.Qwen2VLImageProcessor(
        size={"shortest_edge": 65536, "longest_edge": 16777216},
        patch_size=16,
        temporal_patch_size=2,
        merge_size=2,
    )
    videos, chat = transformers.Qwen3VLVideoProcessor(), template("<|begin_image|><image><|end_image|>")
    return Codec(transformers.Qwen3VLProcessor(images, byte_tokenizer(), videos, chat_template=chat))


def tokens_beyond_the_policy(codec, media, pictures):
    model, policy = Oracle(), load_policy()
    judge = GenerativeJudge("lite", policy, Lite(model, policy, "full"), CheckResult())
    [ruling] = judge.judge([Item(make_post("Our day at the coast", media=media), pictures)])
    assert ruling.verdict == "approve"
    return sum(len(codec.encode(prompt).tokens) for prompt in model.chosen)


def test_four_photos_cost_under_1300_tokens(codec):
    media = (Media(kind="image", frames=(Frame(key="k"),)),) * 4
    assert 900 < tokens_beyond_the_policy(codec, media, [Image.new("RGB", (4000, 3000))] * 4) < 1300


@pytest.mark.parametrize(("size", "count"), [((1280, 720), 8), ((1080, 1920), 60), ((720, 720), 1000)])
def test_a_video_costs_under_2000_tokens_however_many_shots_it_has(codec, size, count):
    video = Media(kind="video", frames=tuple(Frame(key="k", at_s=second) for second in range(count)))
    assert 1400 < tokens_beyond_the_policy(codec, (video,), [Image.new("RGB", size)] * count) < 2000


@given(st.integers(1, 3000), st.integers(1, 3000), st.booleans())
def test_a_picture_of_any_shape_fits_the_budget_and_is_never_enlarged(width, height, frame):
    picture = Image.new("1", (width, height))
    fitted = fit_picture(picture, frame=frame)
    assert fitted.width * fitted.height <= (FRAME_TOKENS if frame else STILL_TOKENS) * TOKEN_SIDE**2
    assert (fitted.width <= width, fitted.height <= height, picture.size) == (True, True, (width, height))

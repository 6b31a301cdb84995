import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageChops, ImageEnhance

from models.media.decode.keyframes import SAMPLES, Candidate, ChangeDetector, KeyframeSelector, signature
from tests.media import FPS, THREAT, card, lettered, pan, scenery


def select(pictures, capacity=1000):
    with tempfile.TemporaryDirectory() as folder:
        selector = KeyframeSelector(Path(folder), capacity)
        track = ChangeDetector(selector)
        for index, picture in enumerate(pictures):
            samples = np.asarray(
                picture.resize((SAMPLES, SAMPLES), Image.Resampling.NEAREST).convert("YCbCr")
            )
            track.add(Candidate(index / FPS, signature(samples.transpose(2, 0, 1)), picture.copy))
        track.finish()
        assert {name for name, _ in selector.selected()} == {path.name for path in Path(folder).iterdir()}
        return selector


def choose(pictures, capacity=1000):
    """The numbers of the chosen frames, and whether a shot had to be left out."""
    selector = select(pictures, capacity)
    return [round(at_s * FPS) for _, at_s in selector.selected()], selector.lost_shots


@settings(max_examples=30)
@given(st.lists(st.integers(1, 20), min_size=1, max_size=6), st.integers(0, 1000), st.data())
def test_every_shot_and_a_flash_anywhere_among_them_are_chosen(lengths, seed, data):
    shots = [(shot, frame) for shot, length in enumerate(lengths) for frame in pan(seed + shot, length)]
    shots.insert(data.draw(st.integers(0, len(shots))), ("flash", card(THREAT)))
    chosen, _ = choose([frame for _, frame in shots])
    assert {shots[index][0] for index in chosen} == {shot for shot, _ in shots}
    assert len(chosen) <= 2 * len(lengths) + 4


def test_a_still_video_is_one_frame():
    assert choose([scenery(0)] * 300) == ([0], False)


def test_motion_is_covered_evenly_and_sparsely():
    chosen, _ = choose(pan(0, 250))
    assert len(chosen) <= 7
    assert max(np.diff(chosen)) <= 2.2 * FPS


def test_an_overlay_of_one_frame_on_moving_footage_is_chosen():
    frames = pan(0, 60)
    frames[33] = lettered(frames[33], "go and die", top=0.9, letters=40)
    assert 33 in choose(frames)[0]


def test_a_change_of_colour_alone_is_seen():
    grey = Image.new("RGB", (320, 180), (128, 128, 128))
    red = lettered(grey, THREAT, fill=(255, 74, 74), outline=(255, 74, 74))
    assert abs(np.asarray(red.convert("L"), int) - 128).max() < 3
    assert choose([grey] * 5 + [red] + [grey] * 5)[0] == [0, 5]


def test_each_card_of_a_quick_slideshow_is_chosen():
    texts = ["I will find you", "I will feed you", "I will hurt you", "I will help you"]
    assert choose([card(text) for text in texts for _ in range(5)])[0] == [0, 5, 10, 15]


def test_a_card_that_fades_in_and_out_is_chosen_at_full_strength():
    fade = [ImageEnhance.Brightness(card(THREAT)).enhance(step / 15) for step in range(15)]
    chosen, _ = choose([*fade, *[card(THREAT)] * 15, *reversed(fade)])
    assert any(13 <= index <= 30 for index in chosen)


def test_repeated_frames_do_not_make_motion_look_sudden():
    assert len(choose([frame for frame in pan(0, 200)[::4] for _ in range(2)])[0]) <= 5


def test_past_capacity_coverage_goes_before_a_flash():
    frames = pan(0, 500)
    frames[411] = card(THREAT)
    chosen, lost_shots = choose(frames, capacity=4)
    assert len(chosen) == 4 and 411 in chosen and not lost_shots


def test_shots_past_capacity_are_reported():
    assert choose([scenery(seed) for seed in range(9)], capacity=4)[1]


def screened_at(pictures):
    selector = select(pictures)
    return [at_s for name, at_s in selector.selected() if name not in selector.same_scene]


def test_a_scene_that_only_moves_is_screened_seldom_but_a_flash_in_the_same_colours_always():
    half = np.asarray(scenery(0, (160, 180)).convert("L").convert("RGB"))
    seamless = Image.fromarray(np.hstack([half, half[:, ::-1]]))
    frames = [ImageChops.offset(seamless, step // 2, 0) for step in range(10 * FPS)]
    assert len(choose(frames)[0]) > 4 and len(screened_at(frames)) <= 3
    frames[FPS] = frames[FPS].rotate(180)
    assert 1 in screened_at(frames)


def test_a_flashed_word_is_only_read_but_a_small_picture_is_screened_too():
    frames = pan(0, 40)
    frames[10] = lettered(frames[10], "die", top=0.9, letters=40)
    frames[30] = frames[30].copy()
    frames[30].paste(scenery(1, (64, 36)), (100, 50))
    assert 10 in choose(frames)[0] and screened_at(frames)[:2] == [0, 30 / FPS]


def test_a_picture_that_fades_in_is_screened():
    frames = [Image.blend(scenery(0), scenery(1), step / (6 * FPS)) for step in range(6 * FPS)]
    assert len(screened_at(frames)) == len(choose(frames)[0]) > 2

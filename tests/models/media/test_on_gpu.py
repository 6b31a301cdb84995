"""The CUDA branches of SigLIP and Whisper, on the pretend GPU."""

import pytest
import torch

from models.media.embedder import FrameEmbedder
from models.media.speech.transcriber import Transcriber
from streams.errors import DeviceLost
from tests.media import scenery, vowels
from tests.models.media.random_weights import save_siglip, save_whisper
from tests.pretend_cuda import PretendCuda

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests use the real GPU")
PICTURES = [scenery(seed) for seed in range(4)]
TRACKS = [vowels(), vowels()[::-1]]


def siglip(folder):
    embedder = FrameEmbedder(save_siglip(folder, tiny=True), folder)
    return embedder._vision.model, lambda: embedder.embed(PICTURES)


def whisper(folder):
    transcriber = Transcriber(save_whisper(folder, tiny=True), folder)
    return transcriber._whisper.model.get_encoder(), lambda: transcriber.transcribe(TRACKS)


def test_siglip_runs_in_half_precision_and_agrees_with_int8_on_the_cpu(tmp_path):
    name = save_siglip(tmp_path, tiny=True)
    on_cpu = FrameEmbedder(name, tmp_path).embed(PICTURES)
    with PretendCuda():
        embedder = FrameEmbedder(name, tmp_path)
        model, similarity = embedder._vision.model, embedder.embed(PICTURES) @ on_cpu.T
        assert (model.device.type, model.dtype) == ("cuda", torch.float16)
    assert similarity.diagonal().min() > 0.99 > similarity[0, 1:].max()


def test_whisper_decodes_in_half_precision(tmp_path):
    with PretendCuda():
        transcriber, steps = Transcriber(save_whisper(tmp_path, tiny=True), tmp_path), []
        transcriber._whisper.model.proj_out.register_forward_hook(lambda *call: steps.append(call[-1]))
        assert len(transcriber.transcribe(TRACKS)) == len(TRACKS)
        assert {(logits.device.type, logits.dtype) for logits in steps} == {("cuda", torch.float16)}
    assert 4 < len(steps) < 20


@pytest.mark.parametrize("load", [siglip, whisper])
def test_out_of_memory_is_retried_in_smaller_batches_and_a_dead_context_ends_the_process(load, tmp_path):
    def room_for_one(_, inputs):
        batches.append(len(inputs[0]))
        if batches[-1] > 1:
            raise torch.OutOfMemoryError

    with PretendCuda() as gpu:
        (model, run), batches = load(tmp_path), []
        model.register_forward_pre_hook(room_for_one)
        assert len(run()) == batches[0] == batches.count(1) > 1
        gpu.dead = True
        with pytest.raises(DeviceLost, match="no longer responds"):
            run()

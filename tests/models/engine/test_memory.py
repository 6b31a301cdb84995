import pytest
import torch

from models import device
from models.device import GIB, MEDIA_BYTES
from models.engine.load import load_model
from models.engine.memory import ACTIVATIONS_PER_TOKEN, MAX_BATCHED_TOKENS, divide_memory
from streams.errors import Misconfigured
from tests.models.engine.families import llama, save
from tests.pretend_cuda import PretendCuda

CONTEXT = GIB // 2
# Qwen3-VL in bf16: bytes of weights, of one token's keys and values, and of one token's activations.
QWEN_8B = 2 * 8_770_000_000, 144 << 10, ACTIVATIONS_PER_TOKEN * 4096 * 2
QWEN_32B = 2 * 33_360_000_000, 256 << 10, ACTIVATIONS_PER_TOKEN * 5120 * 2


@pytest.fixture(autouse=True)
def no_media_models_yet(monkeypatch):
    monkeypatch.setattr(device, "_media_models", {})


def start_workers(card_gib, *models):
    """Return each worker's limits, and the bytes that are left when all have started."""
    total = free = int(card_gib * GIB)
    started = []
    for weights, *per_token in models:
        free -= CONTEXT + weights
        limits, (cache, working) = divide_memory("qwen", free, total, *per_token)
        assert working >= MEDIA_BYTES + limits.max_num_batched_tokens * sum(per_token)
        assert cache == limits.cache_tokens * per_token[0]
        free -= cache + working
        started.append(limits)
    return started, free


@pytest.mark.parametrize(
    ("card_gib", "models"),
    [(22.0, [QWEN_8B]), (23.6, [QWEN_8B]), (79.1, [QWEN_8B, QWEN_8B]), (79.1, [QWEN_32B])],
    ids=["L4", "RTX 4090", "two workers on an H100", "32B on an H100"],
)
def test_the_models_fit_with_room_for_whisper_and_siglip(card_gib, models):
    started, left = start_workers(card_gib, *models)
    assert left >= GIB // 2
    assert all(limits.cache_tokens >= limits.max_num_batched_tokens >= 4096 for limits in started)


def test_a_large_card_gives_both_workers_full_batches():
    started, _ = start_workers(79.1, QWEN_8B, QWEN_8B)
    assert all(
        each.max_num_batched_tokens == MAX_BATCHED_TOKENS and each.cache_tokens > 100_000 for each in started
    )


@pytest.mark.parametrize(("card_gib", "models"), [(19.6, [QWEN_8B]), (44.4, [QWEN_8B, QWEN_8B])])
def test_a_worker_that_would_not_fit_is_refused_with_the_remedy(card_gib, models):
    with pytest.raises(
        Misconfigured, match=r"needs 4\.9 GiB .* GiB are free\. Run the caption and actor pools"
    ):
        start_workers(card_gib, *models)


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs the pretend GPU")
@pytest.mark.parametrize(("memory_gib", "reason"), [(1e-5, "weights do not fit"), (2, "beside its weights")])
def test_loading_onto_a_card_that_is_too_small_is_refused(memory_gib, reason, tmp_path):
    folder = save(llama, tmp_path)
    with PretendCuda(memory_gib), pytest.raises(Misconfigured, match=rf"{reason}.*choose a smaller model"):
        load_model(folder)

"""On the pretend GPU, each optimization is kept, changes no answer, and is dropped when it is wrong."""

import json
from dataclasses import replace
from functools import partial

import pytest
import torch
from structlog.testing import capture_logs

from models.chat import Prompt
from models.engine import attention, optimizations
from models.engine.check import decode_endings, select_runner
from models.engine.graphs import bucket
from models.engine.load import build_engine, load_model
from models.engine.packed import PackedRunner
from models.engine.runner import FALLING_BACK, relative_error
from models.engine.scheduler import Limits
from streams.errors import DeviceLost
from tests import pretend_cuda
from tests.models.engine.families import FAST, OTHERS, build, llama, qwen3_vl, save, smolvlm
from tests.models.engine.test_agreement import MIXED, RULES, picture
from tests.pretend_cuda import PretendCuda

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests use the real GPU")
WORDS = [Prompt(RULES, ["word " * count]) for count in range(11)]
ON_A_GPU = ["ragged", "compiled", "graphs"]


@pytest.fixture
def gpu():
    with PretendCuda() as device:
        yield device


def engine_on(device, family, dtype=torch.bfloat16):
    model, processor = build(family, "cpu", dtype)
    engine = build_engine("tiny", model.to(device), processor)
    engine.codec.decode = repr
    return engine


def exact_engine(family, *names):
    """In fp32, where rounding cannot change an answer. The pretend varlen kernel allows that."""
    engine = engine_on("cpu", family, torch.float32)
    engine.runner = select_runner(engine.model, engine.codec, engine.limits, names)
    assert engine.runner.features == ["packed", *names]
    return engine


def dropped(logs):
    return [entry["path"] for entry in logs if entry["event"] == FALLING_BACK]


def test_the_pretend_gpu_refuses_what_a_real_one_does(gpu):
    there, here = torch.ones(2, device="cuda"), torch.ones(2)
    assert (there[:1].device.type, there.cpu().device.type, (there * here[0]).device.type) == (
        "cuda",
        "cpu",
        "cuda",
    )
    for mistake in (
        lambda: there + here,
        there.numpy,
        lambda: here[there.long()],
        lambda: there.new_empty(2**32),
    ):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for mistake in (there.tolist, there.cpu, lambda: torch.tensor([1], device="cuda")):
            with pytest.raises(RuntimeError, match="capturing"):
                mistake()
    finally:
        graph.capture_end()


@pytest.mark.parametrize(
    ("family", "bf16", "kept"),
    [
        (qwen3_vl, True, ["packed", "frames", *ON_A_GPU]),
        (qwen3_vl, False, ["packed", "compiled"]),
        (smolvlm, True, ["packed", *ON_A_GPU]),
        (llama, True, ["packed", *ON_A_GPU]),
        *(pytest.param(family, True, ["plain", "prefix"], marks=pytest.mark.slow) for family in OTHERS),
    ],
)
def test_a_model_loads_onto_the_gpu_and_keeps_every_optimization(family, bf16, kept, tmp_path):
    folder = save(family, tmp_path)
    with PretendCuda(bf16=bf16), capture_logs() as logs:
        engine = load_model(folder)
        assert engine.model.device.type == "cuda"
        assert engine.model.dtype == (torch.bfloat16 if bf16 else torch.float32)
        assert any(engine.generate(MIXED[:4], 3))
        assert len(engine.choose(MIXED[:4], ["y", "n"])) == 4

    assert engine.runner.features == kept
    (loaded,) = logs
    assert (loaded["device"], loaded["optimizations"]) == ("a pretend GPU", kept)
    assert loaded["cache_tokens"] == engine.limits.cache_tokens


@pytest.mark.slow
def test_the_optimizations_change_no_answer_as_requests_come_and_go(gpu):
    plain, fast = exact_engine(qwen3_vl), exact_engine(qwen3_vl, "frames", "ragged", "graphs")
    free = [json.loads(answer) for answer in plain.generate(MIXED, 6)]
    for engine in (plain, fast):
        engine.model.generation_config.eos_token_id = [
            answer[step] for step, answer in enumerate(free[:4], 1)
        ]
    for prompts, max_num_seqs in ((WORDS[:9], 32), (MIXED, 3), (MIXED[:3], 32)):
        fast.limits = replace(fast.limits, max_num_batched_tokens=200, max_num_seqs=max_num_seqs)
        assert fast.generate(prompts, 6) == plain.generate(prompts, 6)

    assert "graphs" in fast.runner.features


def test_under_a_backlog_each_batch_size_is_captured_once_and_the_cache_stays_put(gpu):
    engine, passes = exact_engine(llama, "ragged", "graphs"), []
    engine.limits = replace(engine.limits, max_num_batched_tokens=100, max_num_seqs=4)
    backlog = [Prompt(RULES, ["word " * count]) for count in range(24)]
    address, _ = engine.runner._cache.data_ptr(), gpu.counts.clear()
    expected = engine.generate(backlog, 3)
    assert 1 <= (captures := gpu.counts["captures"]) <= 4

    engine.model.register_forward_pre_hook(lambda _, __, given: passes.append(given), with_kwargs=True)
    assert engine.generate(backlog, 3) == expected
    assert (gpu.counts["captures"], engine.runner._cache.data_ptr()) == (captures, address)
    assert all(given["metadata"].sequences.causal for given in passes), "decode steps are only replayed"


def test_slots_that_no_request_has_written_are_never_read(gpu):
    for names in ([], ["ragged", "graphs"]):
        engine = exact_engine(llama, *names)
        expected = engine.generate(WORDS[:9], 3)
        with torch.inference_mode():
            engine.runner._cache[:, :, :2000] = torch.nan
        assert engine.generate(WORDS[:9], 3) == expected


def test_buckets_are_few_and_waste_little():
    assert all(count <= bucket(count) < 1.25 * count for count in range(1, 2000))
    assert len({bucket(count) for count in range(1, 257)}) == 28


@pytest.mark.parametrize("family", FAST, ids=lambda family: family.__name__)
def test_a_decode_step_never_looks_at_its_data(family):
    """Meta tensors have none, so reading one back, or a shape that depends on one, raises."""
    runner = PackedRunner(build(family, "cpu", torch.bfloat16)[0].to("meta"), Limits(9, 40, 9), ["ragged"])
    with torch.inference_mode():
        logits = runner._decode(runner._new_cache(9), torch.empty(5, 4, dtype=torch.long, device="meta"))
    assert logits.shape == (5, 272)


def test_images_of_any_sizes_share_one_attention_call_and_the_model_is_left_stock(gpu):
    engine, convolutions = exact_engine(qwen3_vl, "frames"), []
    tower = engine.model.model.visual
    tower.patch_embed.proj.register_forward_hook(lambda *_: convolutions.append(1))
    gpu.counts.clear()
    engine.choose([Prompt(RULES, [picture(0), picture(1, (96, 32)), picture(2, (64, 128))])], ["y", "n"])

    assert (gpu.counts["varlen"], convolutions) == (len(tower.blocks), [])
    assert not any("forward" in vars(module) for module in engine.model.modules())
    assert tower.config._attn_implementation == tower.blocks[0].attn.config._attn_implementation == "sdpa"


@pytest.mark.slow
def test_the_kernels_that_were_checked_serve_other_sizes_and_no_more_are_compiled(monkeypatch):
    made, ran = [], []

    def backend(graph, _):
        made.append(graph)
        return lambda *inputs: ran.append(graph) or graph(*inputs)

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    with torch.library._scoped_library("aten", "IMPL") as kernels:
        kernels.impl("_flash_attention_forward", pretend_cuda.flash_varlen, "CPU")
        plain, fast = exact_engine(qwen3_vl), exact_engine(qwen3_vl, "frames", "compiled")
        checked = len(made)
        ran.clear()
        fast.choose([Prompt("", [picture(0), picture(1, (96, 32))])], ["y", "n"])
        # Three layers of four norms and an MLP, the last norm, and two blocks that attention splits in four.
        assert len(ran) == 3 * 5 + 1 + 2 * 4
        assert fast.generate(MIXED, 3) == plain.generate(MIXED, 3)
    assert len(made) == checked


def unavailable(*_, **__):
    raise RuntimeError("not on this device")


def mix_images(query, key, value, scale, sequences):
    return attention.attend(query, key, value, scale, causal=False)


def read_only_the_first_key(query, key, value, scale, sequences, kernel=attention.flash_varlen):
    used = None if sequences.causal else torch.ones_like(sequences.seqused_k)
    return kernel(query, key, value, scale, replace(sequences, seqused_k=used))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "fault"),
    [
        (["graphs"], (pretend_cuda.Graph, "capture_begin", unavailable)),
        (["graphs"], (pretend_cuda.Graph, "replay", lambda _: None)),
        (["compiled"], (torch, "compile", lambda *_, **__: unavailable)),
        (["compiled"], (torch, "compile", lambda forward, **_: lambda *a, **k: forward(*a, **k).roll(1, -1))),
        (["frames"], (optimizations, "flash_varlen", mix_images)),
        (["ragged", "graphs"], (attention, "flash_varlen", read_only_the_first_key)),
    ],
)
def test_an_optimization_that_is_wrong_or_broken_is_dropped_and_the_rest_are_kept(gpu, names, fault):
    engine = engine_on("cpu", qwen3_vl, torch.float32)
    with pytest.MonkeyPatch.context() as faults, capture_logs() as logs:
        faults.setattr(*fault)
        runner = select_runner(engine.model, engine.codec, engine.limits, ["frames", *ON_A_GPU])

    assert dropped(logs) == names[:1]
    assert runner.features == [name for name in ("packed", "frames", *ON_A_GPU) if name not in names]


def test_a_graph_that_is_wrong_after_start_up_is_never_used(gpu, monkeypatch):
    engine = exact_engine(llama, "ragged", "graphs")
    monkeypatch.setattr(pretend_cuda.Graph, "replay", lambda _: None)
    with capture_logs() as logs:
        assert engine.generate(WORDS[:3], 4) == exact_engine(llama).generate(WORDS[:3], 4)
    assert dropped(logs) == ["graphs"]


def test_a_dead_context_ends_the_process(gpu):
    engine = engine_on("cuda", llama)
    gpu.dead = True
    with pytest.raises(DeviceLost, match=r"no longer responds: .*illegal memory access"):
        engine.choose(WORDS, ["y", "n"])


@torch.inference_mode()
def test_int8_is_close_leaves_verdicts_exact_and_ignores_neighbours():
    exact, rounded = exact_engine(smolvlm), exact_engine(smolvlm, "int8")
    verdicts, answers = ([exact.codec.encode(prompt, length) for prompt in MIXED] for length in (0, 1))
    expected, found = exact.runner.prefill(verdicts), rounded.runner.prefill(answers)

    assert rounded.runner.prefill(verdicts).equal(expected)
    assert 1e-5 < relative_error(found, expected) < 0.01
    assert relative_error(rounded.runner.prefill(answers[3:4]), found[3:4]) < 1e-5


@torch.inference_mode()
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_decode_steps_with_int8_weights_are_close_in_either_precision(dtype):
    exact, rounded = exact_engine(smolvlm), build_engine("tiny", *build(smolvlm, "cpu", dtype), int8=True)
    requests = [exact.codec.encode(prompt) for prompt in WORDS]
    found, expected = (decode_endings(each.runner, requests, steps=2) for each in (rounded, exact))

    assert rounded.runner.features == ["packed", "int8"]
    assert 1e-3 < relative_error(found, expected) < 0.05


def test_wrong_int8_weights_are_dropped(monkeypatch):
    monkeypatch.setattr(torch, "_weight_int8pack_mm", lambda rows, weight, _: rows @ weight.T.bfloat16())
    assert build_engine("tiny", *build(smolvlm, "cpu"), int8=True).runner.features == ["packed"]


def test_an_int8_kernel_that_is_wrong_is_dropped(monkeypatch):
    monkeypatch.setattr("onnxruntime.InferenceSession.run", lambda _, __, given: [-given["states"]])
    with capture_logs() as logs:
        assert build_engine("tiny", *build(smolvlm, "cpu"), int8=True).runner.features == ["packed"]
    assert "differs" in logs[0]["reason"]

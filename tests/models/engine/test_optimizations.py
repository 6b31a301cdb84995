"""Each shortcut gives the answers of the path without it, and is left out when it does not."""

import json
from functools import partial

import pytest
import torch
from structlog.testing import capture_logs

from models.chat import Prompt
from models.engine import attention, kv_cache, load, optimizations
from models.engine.kv_cache import KVCache, bucket
from models.engine.load import build_engine, hardware
from models.engine.packed import PackedRunner
from models.engine.runner import error
from models.engine.scheduler import Limits
from tests.models.engine import gpu
from tests.models.engine.families import FAST, build, llama, qwen3_vl, smolvlm
from tests.models.engine.test_agreement import MIXED, RULES, picture

pytestmark = pytest.mark.skipif(hardware()[0].type != "cpu", reason="the other tests take the real shortcuts")
WORDS = [Prompt(RULES, ["word " * count]) for count in range(11)]


@pytest.fixture(autouse=True)
def pretend_gpu(monkeypatch):
    monkeypatch.setattr(kv_cache, "capture", gpu.capture)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", gpu.flash, "CPU")
        yield


@pytest.fixture
def engine_with(monkeypatch):
    def make(family, *names):
        monkeypatch.setattr(load, "offered", lambda *_, **__: names)
        engine = build_engine("tiny", *build(family, "cpu"))
        engine.codec.decode = repr
        return engine

    return make


@pytest.mark.parametrize(
    ("family", "names"), [(qwen3_vl, ["frames", "ragged", "graphs"]), (smolvlm, ["graphs"])]
)
def test_graphs_write_the_same_as_rows_come_and_go_and_tables_are_reused(engine_with, family, names):
    plain, fast = engine_with(family), engine_with(family, *names)
    free = [json.loads(answer) for answer in plain.generate(MIXED, 6)]
    plain._stop = fast._stop = {answer[step] for step, answer in enumerate(free[:4], 1)}
    for prompts, rows in ((WORDS[:9], 32), (MIXED, 3), (MIXED[:3], 32)):
        fast.limits = Limits(200, 10_000, rows)
        assert fast.generate(prompts, 6) == plain.generate(prompts, 6)

    assert fast.runner.shortcuts.names == names


def test_a_later_call_replays_without_running_the_model_but_two_at_once_share_no_table(engine_with):
    engine, passes = engine_with(llama, "graphs"), []
    expected = engine.generate(WORDS[:2], 4)
    engine.model.register_forward_pre_hook(lambda *_: passes.append(1))

    assert engine.generate(WORDS[:2], 4) == expected
    assert len(passes) == 1, "only the prompts are read"
    requests, other = [engine.codec.encode(WORDS[5], 4)], engine.runner.writer(10_000)
    with torch.inference_mode():
        other(requests, requests)
    held = other.table.layers[0].clone()
    assert engine.generate(WORDS[:2], 4) == expected
    assert other.table.layers[0].equal(held)


def test_kept_tables_stay_within_the_cache_and_go_when_memory_runs_out(engine_with):
    engine = engine_with(llama, "graphs")
    engine.limits = Limits(1000, 100, 8)
    for rule in "abcd":
        expected = engine.generate([Prompt(rule, ["word"])], 2)
    assert [kept.width for kept in engine.runner._kept.values()] == [28] * 3

    def full_device(*_):
        if len(engine.runner._kept) > 1:
            raise torch.OutOfMemoryError

    engine.model.register_forward_pre_hook(full_device)
    assert engine.generate([Prompt("d", ["word"])], 2) == expected


def test_buckets_are_few_and_waste_little():
    assert all(count <= bucket(count) < 1.25 * count for count in range(1, 2000))
    assert len({bucket(count) for count in range(1, 257)}) == 28


@pytest.mark.parametrize("family", FAST, ids=lambda family: family.__name__)
@pytest.mark.parametrize("names", [[], ["ragged"]], ids=str)
def test_a_step_never_looks_at_its_data(family, names):
    """Meta tensors have none, so reading one back, or a shape that rests on one, raises."""
    model, _ = build(family, "cpu", torch.bfloat16)
    empty = partial(torch.empty, dtype=torch.bfloat16, device="meta")
    rows = KVCache([empty(2, 2, 9, 16)] * 3)
    rows.layers = [empty(2, 6, 2, 40, 16)] * 3
    with torch.inference_mode():
        logits = PackedRunner(model.to("meta"), names).step(rows, 40, empty(5, 3, dtype=torch.long))
    assert logits.shape == (5, 272)


def test_frames_of_one_size_share_a_call_and_the_model_is_left_stock(engine_with, monkeypatch):
    engine, batches = engine_with(qwen3_vl, "frames"), []
    attend = optimizations.scaled_dot_product_attention

    def count(query, *others, **options):
        batches.append(len(query))
        return attend(query, *others, **options)

    monkeypatch.setattr(optimizations, "scaled_dot_product_attention", count)
    engine.choose([Prompt(RULES, [*map(picture, range(5)), picture(5, (96, 32))])], ["y", "n"])

    assert batches == [5, 1] * 2
    assert not any("forward" in vars(module) for module in engine.model.modules())
    assert engine.model.model.visual.blocks[0].attn.config._attn_implementation == "sdpa"


def test_the_kernels_that_were_checked_serve_other_sizes_and_no_more_are_made(engine_with, monkeypatch):
    made, ran = [], []

    def backend(graph, _):
        made.append(graph)
        return lambda *inputs: ran.append(graph) or graph(*inputs)

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    plain, fast = engine_with(qwen3_vl), engine_with(qwen3_vl, "frames", "compiled")
    checked = len(made)
    ran.clear()
    fast.choose([Prompt("", [picture(0), picture(1, (96, 32))])], ["y", "n"])
    # Three layers of four norms and an MLP, the last norm, and two blocks in four pieces round attention.
    assert len(ran) == 3 * 5 + 1 + 2 * 4
    assert fast.generate(MIXED, 3) == plain.generate(MIXED, 3)
    assert len(made) == checked


def unavailable(*_, **__):
    raise RuntimeError("not on this device")


def stale(step, sibling):
    """A graph that is right once, as when a step's inputs were copied into it."""
    expected, tape, result = gpu.capture(step, sibling)
    tape.replay = lambda: result.copy_(expected)
    return expected, tape, result


def mix_frames(self, query, key, value, scale):
    return optimizations.scaled_dot_product_attention(query, key, value, scale=scale).transpose(1, 2)


def read_unused_keys(*arguments, used=None, attend=attention.attend_ragged, **options):
    return attend(*arguments, **options)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("graphs", (kv_cache, "capture", unavailable)),
        ("graphs", (kv_cache, "capture", stale)),
        ("compiled", (torch, "compile", lambda *_, **__: unavailable)),
        ("compiled", (torch, "compile", lambda forward, **_: lambda *a, **k: forward(*a, **k).roll(1, -1))),
        ("frames", (optimizations._Runs, "__call__", mix_frames)),
        ("ragged", (attention, "attend_ragged", read_unused_keys)),
    ],
)
def test_a_shortcut_that_is_wrong_or_broken_is_left_out_alone(engine_with, monkeypatch, name, fault):
    monkeypatch.setattr(*fault)
    other = "ragged" if name == "frames" else "frames"
    with capture_logs() as logs:
        engine = engine_with(qwen3_vl, name, other)

    assert [entry["path"] for entry in logs] == [name]
    assert engine.runner.shortcuts.names == [other]


def test_a_graph_that_is_wrong_after_start_up_is_never_used(engine_with, monkeypatch):
    def idle(step, sibling):
        expected, tape, result = gpu.capture(step, sibling)
        tape.replay = lambda: None
        return expected, tape, result

    engine = engine_with(llama, "graphs")
    monkeypatch.setattr(kv_cache, "capture", idle)
    with capture_logs() as logs:
        assert engine.generate(WORDS[:3], 4) == engine_with(llama).generate(WORDS[:3], 4)
    assert [entry["path"] for entry in logs] == ["graphs"]


@torch.inference_mode()
def test_int8_is_close_leaves_verdicts_exact_and_ignores_neighbours(engine_with):
    exact, rounded = engine_with(smolvlm), engine_with(smolvlm, "int8")
    requests = [exact.codec.encode(prompt, 1) for prompt in MIXED]
    expected, found = exact.runner.read(requests), rounded.runner.writer().logits(requests, requests)

    assert rounded.runner.read(requests).equal(expected)
    assert 1e-5 < error(found, expected) < 0.01
    assert error(rounded.runner.writer().logits(requests[3:4], requests[3:4]), found[3:4]) < 1e-5


def test_an_int8_kernel_that_is_wrong_is_left_out(engine_with, monkeypatch):
    monkeypatch.setattr("onnxruntime.InferenceSession.run", lambda _, __, given: [-given["states"]])
    with capture_logs() as logs:
        assert engine_with(smolvlm, "int8").runner.shortcuts.names == []
    assert "differs" in logs[0]["reason"]

from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event
from weakref import WeakSet

import pytest
import torch
from PIL import Image
from structlog.testing import capture_logs

from models.chat import Prompt
from models.device import hardware
from models.engine import attention
from models.engine.engine import Engine
from models.engine.load import build_engine, load_model
from models.engine.packed import PackedRunner
from models.engine.padded import PaddedRunner
from models.engine.scheduler import Limits, Scheduler
from streams.errors import Misconfigured
from tests.models.engine.families import build, llama, qwen3_vl, smolvlm

DEVICE, _ = hardware()
on_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="its hooks do not reach a GPU's kernels and graphs")
LETTERS = list("abcdefghijklmnopqrstuvwxyz")
PROMPTS = [Prompt(f"Rule {number % 2}.", ["word " * number]) for number in (5, 1, 4, 2, 7, 3)]


@pytest.fixture
def engine():
    return build_engine("tiny", *build(qwen3_vl, DEVICE))


def before_each_pass(engine, hook):
    engine.model.register_forward_pre_hook(lambda _, __, inputs: hook(inputs), with_kwargs=True)


def answer_with(engine, chances):
    logits = torch.full((272,), -torch.inf, device=DEVICE)
    for token, chance in chances.items():
        logits[engine.codec.tokenizer.convert_tokens_to_ids(token)] = torch.tensor(chance).log()
    engine.model.lm_head.register_forward_hook(lambda _, __, output: logits.expand_as(output))


def test_choose_adds_up_spellings_and_leaves_out_other_tokens(engine):
    answer_with(engine, {"y": 0.3, "Y": 0.3, "n": 0.2, "?": 0.2})
    assert engine.choose(PROMPTS[:1], ["y", "n"]) == [pytest.approx([0.75, 0.25])]


@pytest.mark.parametrize("chances", [{"I": 0.9, "n": 0.1}, {"<|end|>": 0.9, "n": 0.1}, {"n": torch.nan}])
def test_another_answer_is_never_read_as_an_option(engine, chances):
    answer_with(engine, chances)
    assert engine.choose(PROMPTS[:1], ["y", "n"]) == [None]


def test_a_blank_answer_is_none(engine):
    answer_with(engine, {"<|end|>": 1.0})
    assert engine.generate(PROMPTS[:2], 4) == [None, None]


def test_answers_come_back_in_the_order_asked(engine):
    alone = [engine.generate([prompt], 6)[0] for prompt in PROMPTS]

    assert len(set(alone)) > 3
    assert engine.generate(PROMPTS, 6) == alone
    assert engine.generate([], 6) == engine.choose([], LETTERS) == []


def test_the_prefix_is_read_once_and_nothing_is_padded(engine):
    read = []
    before_each_pass(engine, lambda inputs: read.append(inputs["input_ids"].numel()))
    prompts = [Prompt("A policy.", prompt.parts) for prompt in PROMPTS]
    requests = [engine.codec.encode(prompt) for prompt in prompts]
    for _ in range(2):
        engine.choose(prompts, LETTERS)

    assert read == [len(requests[0].prefix), *[sum(len(request.tokens) for request in requests)] * 2]


@pytest.mark.parametrize("part", ["x" * 1024, Image.new("RGB", (1000, 1))], ids=["too long", "too thin"])
def test_a_prompt_that_the_model_cannot_take_fails_alone(engine, part):
    first, second = engine.generate(PROMPTS[:2], 4)
    assert engine.generate([PROMPTS[0], Prompt("Rule 1.", [part]), PROMPTS[1]], 4) == [first, None, second]


@on_cpu
def test_out_of_memory_splits_the_batch_and_gives_up_only_on_what_cannot_fit_alone(engine):
    expected = engine.generate(PROMPTS, 6)

    def small_device(inputs):
        decoding = "logits_to_keep" not in inputs
        if inputs["input_ids"].numel() > (1 if decoding else 150):
            raise torch.OutOfMemoryError

    before_each_pass(engine, small_device)
    assert engine.generate([Prompt("Rule 1.", ["x" * 200]), *PROMPTS], 6) == [None, *expected]


def test_what_ran_out_of_memory_is_freed_before_the_next_try(engine):
    held = WeakSet()

    def fail_twice(inputs):
        assert not held
        if next(passes) < 2:
            held.add(inputs["input_ids"])
            raise torch.OutOfMemoryError

    passes, prompts = count(), [Prompt("Rule.", ["word"])] * 8
    expected = engine.generate(prompts, 2)
    before_each_pass(engine, fail_twice)
    assert engine.generate(prompts, 2) == expected


def test_a_failed_step_raises_and_gives_its_slots_back(engine):
    def fail(_):
        raise RuntimeError("a bug")

    before_each_pass(engine, fail)
    with pytest.raises(RuntimeError, match="a bug"):
        engine.generate(PROMPTS, 2)
    assert engine._allocator.allocate(engine.limits.cache_tokens, wait=False)


def test_a_short_call_gets_its_turn_in_the_middle_of_a_long_one(engine, monkeypatch):
    long = [Prompt("Describe.", [Image.new("RGB", (64, 64))])]
    expected = engine.generate(long, 8), engine.generate(PROMPTS, 2)
    begun, overtaken, record = Event(), Event(), Scheduler.record

    def pause_the_long_one(scheduler, requests, tokens):
        if len(requests[0].output) == 3:
            begun.set()
            assert overtaken.wait(60)
        return record(scheduler, requests, tokens)

    monkeypatch.setattr(Scheduler, "record", pause_the_long_one)
    with ThreadPoolExecutor(1) as other:
        caption = other.submit(engine.generate, long, 8)
        assert begun.wait(60)
        short = engine.generate(PROMPTS, 2)
        overtaken.set()
        assert (caption.result(), short) == expected


def test_the_next_prompts_are_prepared_while_a_pass_runs(engine):
    prompts = [Prompt("", [Image.new("RGB", (64, 64))])] * 2
    encode, encoded, prepared = engine.codec.encode, count(1), Event()

    def encode_and_tell(*arguments):
        if next(encoded) == 2:
            assert passing.wait(60)
            prepared.set()
        return encode(*arguments)

    def hold_the_pass(_):
        passing.set()
        assert prepared.wait(60)

    passing, engine.codec.encode, engine.limits = Event(), encode_and_tell, Limits(1, 1000, 1)
    before_each_pass(engine, hold_the_pass)
    assert len(engine.choose(prompts, LETTERS)) == 2


def test_callers_at_once_get_the_answers_that_they_get_alone(engine):
    calls = [[prompt, Prompt("Describe.", [Image.new("RGB", (64, 32), "red")])] for prompt in PROMPTS]
    expected = [engine.generate(prompts, 4) for prompts in calls]
    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(lambda prompts: engine.generate(prompts, 4), calls)) == expected


def test_callers_share_a_cache_that_holds_only_one_of_their_requests(engine):
    expected = [engine.generate([prompt] * 2, 4) for prompt in PROMPTS]
    small = Engine("tiny", engine.model, engine.codec, engine.runner, Limits(1000, 64, 8))
    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(lambda prompt: small.generate([prompt] * 2, 4), PROMPTS)) == expected


def test_a_request_that_is_larger_than_the_cache_fails_alone(engine):
    limits = Limits(1000, 64, 8)
    small = Engine("tiny", engine.model, engine.codec, PackedRunner(engine.model, limits), limits)
    assert [bool(answer) for answer in small.generate([Prompt("", ["x" * 64]), PROMPTS[1]], 4)] == [
        False,
        True,
    ]


def ignore_causality(query, key, value, scale, *, causal, attend=attention.attend):
    return attend(query, key, value, scale, causal=False)


def lose_the_prefix(*_):
    raise AttributeError("reorder_cache")


@on_cpu
def test_a_runner_that_is_wrong_or_broken_here_is_not_taken(monkeypatch):
    monkeypatch.setattr(attention, "attend", ignore_causality)
    with capture_logs() as logs:
        slower = build_engine("tiny", *build(smolvlm, DEVICE))
        monkeypatch.setattr(PaddedRunner, "_resume", lose_the_prefix)
        slowest = build_engine("tiny", *build(smolvlm, DEVICE))

    assert [entry["path"] for entry in logs if "path" in entry] == ["Packed", "Packed", "Plain"]
    monkeypatch.undo()
    expected = build_engine("tiny", *build(smolvlm, DEVICE)).generate(PROMPTS, 4)
    assert slower.generate(PROMPTS, 4) == slowest.generate(PROMPTS, 4) == expected


@pytest.mark.parametrize("family", [llama, qwen3_vl, smolvlm], ids=lambda family: family.__name__)
def test_a_folder_is_loaded_and_its_sampling_settings_are_dropped(family, tmp_path):
    model, processor = build(family, "cpu")
    model.generation_config.update(do_sample=True, repetition_penalty=2.0)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    engine = load_model(tmp_path)

    assert isinstance(engine.runner, PackedRunner)
    assert engine.sees_images == (family is not llama)
    assert not engine.model.generation_config.do_sample
    assert engine.generate([Prompt("Describe.", [Image.new("RGB", (300, 200))])], 4) != [None]


def test_smolvlm_does_not_split_images_into_tiles():
    engine = build_engine("tiny", *build(smolvlm, DEVICE, tiles=True))
    request = engine.codec.encode(Prompt("Describe.", [Image.new("RGB", (300, 200))]))
    assert request.media["pixel_values"].shape == (1, 1, 3, 32, 32)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(Misconfigured, match=f"model {tmp_path}"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    "template", [None, "{{ raise_exception('no system') }}", "{{ messages[-1].content }}"]
)
def test_a_model_that_cannot_be_given_instructions_is_refused(template):
    model, tokenizer = build(llama, DEVICE)
    tokenizer.chat_template = template
    with pytest.raises(Misconfigured, match="no chat template that takes a system message"):
        build_engine("tiny", model, tokenizer)

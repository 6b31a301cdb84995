"""Every path gives what stock transformers gives for one prompt at a time, with no cache."""

import random
from dataclasses import replace
from itertools import takewhile

import pytest
import torch
from PIL import Image
from transformers import AutoProcessor

from models.chat import Prompt
from models.device import hardware
from models.engine.check import decode_endings
from models.engine.engine import Engine
from models.engine.load import build_engine, read_model
from models.engine.optimizations import applicable
from models.engine.runner import relative_error
from models.engine.scheduler import Limits
from tests.models.engine.families import FAST, OTHERS, build

DEVICE, _ = hardware()
RULES = "Say whether the post below breaks a rule, and be brief about it."
SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
every_family = pytest.mark.parametrize("family", FAST + OTHERS, ids=lambda family: family.__name__)


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), torch.inference_mode():
        yield


def picture(seed, size=(64, 64)):
    return Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1]))


MIXED = [
    Prompt(RULES, ["hi"]),
    Prompt(RULES, [picture(0), "Look at this."]),
    Prompt(RULES, ["A longer post, which runs on well past any sliding window that these models have."]),
    Prompt(RULES, ["A video: ", *(picture(frame, (96, 32)) for frame in (1, 2, 3)), " That is all."]),
    Prompt(RULES, []),
    Prompt(RULES, [picture(4, (32, 96))]),
    Prompt(RULES, ["Two ", picture(5), " sizes ", picture(6, (128, 64))]),
    Prompt(RULES, ["¿Qué tal? 🙂"]),
]


def stock_logits(model, processor, prompt, written=()):
    """Uses nothing of the engine's: the processor reads the whole conversation, and the model all of that."""
    texts = [part for part in prompt.parts if isinstance(part, str)]
    system, user, options = prompt.instructions, "".join(texts), {}
    if hasattr(processor, "image_processor"):
        system = [{"type": "text", "text": system}]
        user = [{"type": "text", "text": p} if p in texts else {"type": "image"} for p in prompt.parts]
        if images := [part for part in prompt.parts if part not in texts]:
            options = {"images": [images]}
    turns = [{"role": "system", "content": system}] if prompt.instructions else []
    turns.append({"role": "user", "content": user})
    text = processor.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    inputs = processor(text=[text], add_special_tokens=False, return_tensors="pt", **options)
    new = torch.tensor([written], dtype=torch.long)
    for name, tail in {"input_ids": new, "token_type_ids": new * 0, "mm_token_type_ids": new * 0}.items():
        if name in inputs:
            inputs[name] = torch.cat([inputs[name], tail], 1)
    del inputs["attention_mask"]
    return model(**inputs.to(model.device), use_cache=False).logits[0, -1 - len(written) :]


def stock_answer(model, processor, prompt, max_tokens):
    written = []
    for _ in range(max_tokens):
        written.append(int(stock_logits(model, processor, prompt, written)[-1].argmax()))
    return written


@every_family
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_logits_match_stock_whatever_the_neighbours(family, dtype):
    """How much bf16 rounds depends on the chip, so the bound is twice the stock model's own error in bf16."""
    model, processor = build(family, DEVICE, dtype)
    engine = build_engine("tiny", model, processor)
    untouched, _ = build(family, DEVICE, dtype)
    rounded = torch.cat([stock_logits(untouched, processor, prompt) for prompt in MIXED])
    expected = torch.cat([stock_logits(untouched.float(), processor, prompt) for prompt in MIXED])
    tolerance = 1e-4 + 2 * relative_error(rounded, expected)
    requests = [engine.codec.encode(prompt) for prompt in MIXED]

    kept = ["packed", *applicable(model, int8=False)] if family in FAST else ["plain", "prefix"]
    assert engine.runner.features == kept
    if family in FAST:
        assert relative_error(decode_endings(engine.runner, requests, steps=4), expected) < tolerance
    for chosen in ([0, 1, 2, 3, 4, 5, 6, 7], [6, 2, 5], [3], [7, 0]):
        assert (
            relative_error(engine.runner.prefill([requests[i] for i in chosen]), expected[chosen]) < tolerance
        )


@every_family
def test_the_tiny_models_notice_instructions_and_images(family):
    model, processor = build(family, DEVICE)
    prompt = MIXED[1]
    changed = [replace(prompt, instructions="X" + RULES[1:])]
    if hasattr(processor, "image_processor"):
        changed.append(replace(prompt, parts=[picture(9), prompt.parts[1]]))
    for other in changed:
        assert (
            relative_error(stock_logits(model, processor, other), stock_logits(model, processor, prompt))
            > 1e-3
        )


@every_family
def test_greedy_answers_match_stock_as_requests_come_and_go(family):
    model, processor = build(family, DEVICE)
    untouched, _ = build(family, DEVICE)
    prompts = [*MIXED, Prompt("", [picture(7)]), Prompt("", ["no instructions"])]
    free = [stock_answer(untouched, processor, prompt, 8) for prompt in prompts]
    # More stop tokens end the answers at different steps.
    stop = [free[step][step] for step in (2, 4, 6)]
    expected = [list(takewhile(lambda token: token not in stop, answer)) for answer in free]
    model.generation_config.eos_token_id = stop
    engine = build_engine("tiny", model, processor)
    engine.codec.decode = repr

    assert len({len(answer) for answer in expected}) > 1
    for limits in (Limits(10_000, 4000, 100), Limits(120, 4000, 3), Limits(1000, 300, 100)):
        limited = Engine("tiny", model, engine.codec, engine.runner, limits)
        assert limited.generate(prompts, 8) == [repr(answer) for answer in expected]


@pytest.mark.slow
def test_smolvlm2_with_its_real_weights():
    model, processor = read_model(SMOLVLM, torch.float32)
    engine = build_engine(SMOLVLM, model.to(DEVICE), processor)
    processor = AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=False)
    red, blue = (Image.new("RGB", (512, 512), colour) for colour in ("red", "blue"))
    prompts = [
        Prompt("Answer the question.", ["What is the capital of France?"]),
        Prompt("Answer the question.", [red, "What colour is this?"]),
        Prompt("Answer the question.", [blue, red, "What colour is the first frame?"]),
    ]
    requests = [engine.codec.encode(prompt, 4) for prompt in prompts]
    for number, request in enumerate(requests):
        request.slots = range(200 * number, 200 * number + 200)
    steps = []
    for step in range(4):
        steps.append(engine.runner.decode_step(requests) if step else engine.runner.prefill(requests))
        for request, logits in zip(requests, steps[-1], strict=True):
            request.output.append(int(logits.argmax()))

    assert "red" in engine.codec.decode(requests[1].output).lower()
    for prompt, request, logits in zip(prompts, requests, torch.stack(steps, 1), strict=True):
        expected = stock_logits(model, processor, prompt, request.output[:-1])
        assert relative_error(logits, expected) < 1e-3
        assert expected.argmax(1).tolist() == request.output

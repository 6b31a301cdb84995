"""One step of `make gpu`: the rate of the engine, or of stock `generate()`, on text, photos or video.

It imports nothing of the product but the engine, so it runs where only torch and transformers are installed.
Pictures are fitted to the pixel budget before the clock starts, as the pools do that on other cores.
"""

import argparse
import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple

import torch
from PIL import Image
from structlog.testing import capture_logs

from benchmarks.gpu.common import (
    FRAME_SIZE,
    GEOMETRIES,
    MODEL,
    PROSE,
    REHEARSAL,
    photo_size,
    random_qwen,
    report,
)
from models.chat import Prompt, fit_picture
from models.device import GIB, DeviceFull, guarded, hardware, place
from models.engine.load import build_codec, build_engine, read_model

TINY = REHEARSAL and not MODEL
POLICY_TOKENS, GUIDE_TOKENS, CAPTION_TOKENS = (256, 32, 4) if TINY else (4096, 150, 200)
FRAMES = 8


class Workload(NamedTuple):
    name: str
    prompt: Callable[[], Prompt]
    max_tokens: int  # 0 for a verdict.
    count: int
    stock_batch: int


class Prompts:
    """The time that a model takes does not depend on what a picture shows, so they are blank."""

    def __init__(self, tokenizer):
        self._tokenizer, self._random = tokenizer, random.Random(0)
        self._prose = tokenizer.encode(PROSE, add_special_tokens=False) * 16
        self._policy, self._guide = self._text(POLICY_TOKENS), self._text(GUIDE_TOKENS)
        self._frame = fit_picture(Image.new("RGB", FRAME_SIZE), frame=True)

    def workloads(self, kind):
        return {
            "text": [Workload("verdicts on text", lambda: self._verdict([]), 0, 2048, 16)],
            "photos": [
                Workload("verdicts on one photo", lambda: self._verdict([self._photo()]), 0, 256, 16),
                Workload(
                    "captions of one photo", lambda: self._caption([self._photo()]), CAPTION_TOKENS, 256, 96
                ),
            ],
            "video": [
                Workload("verdicts on video", lambda: self._verdict([self._frame] * FRAMES), 0, 48, 16),
                Workload(
                    "captions of video",
                    lambda: self._caption([self._frame] * FRAMES),
                    CAPTION_TOKENS,
                    192,
                    96,
                ),
            ],
        }[kind]

    def _verdict(self, pictures):
        tokens = 1 + min(600, int(self._random.lognormvariate(4.1, 0.7)))  # 78 on average.
        return Prompt(self._policy, [*pictures, self._text(tokens)])

    def _caption(self, pictures):
        return Prompt(self._guide, [*pictures, "Describe this."])

    def _photo(self):
        return fit_picture(Image.new("L", photo_size(self._random))).convert("RGB")

    def _text(self, tokens):
        start = self._random.randrange(len(self._prose) - tokens)
        return self._tokenizer.decode(self._prose[start : start + tokens])


def timed(workload, count, answer, **details):
    prompts = [workload.prompt() for _ in range(count)]
    if not REHEARSAL:
        torch.cuda.reset_peak_memory_stats()
    started, cpu_started = time.perf_counter(), time.process_time()
    details |= answer(prompts) or {}
    seconds = time.perf_counter() - started
    report(
        workload=workload.name,
        **details,
        count=count,
        per_second=round(count / seconds, 3),
        per_cpu_second=round(count / (time.process_time() - cpu_started), 3),
        peak_gpu_gib=None if REHEARSAL else round(torch.cuda.max_memory_allocated() / GIB, 1),
    )


def measure_engine(name, model, processor, kind):
    started = time.perf_counter()
    engine = build_engine(name, model, processor, int8=True)
    start_up_s = round(time.perf_counter() - started, 1)
    report(model=name, start_up_s=start_up_s, optimizations=engine.runner.features, **asdict(engine.limits))
    for workload in Prompts(engine.codec.tokenizer).workloads(kind):

        def answer(prompts, max_tokens=workload.max_tokens):
            with capture_logs() as logs:
                engine.generate(prompts, max_tokens) if max_tokens else engine.choose(prompts, ["Y", "N"])
            # A prompt that is refused takes no time, which must not pass for speed.
            return {"warnings": Counter(entry["event"] for entry in logs)}

        # The first call also computes the prefix and captures the graphs.
        for call in ("first", "second"):
            timed(workload, 4 if REHEARSAL else workload.count, answer, call=call)


def measure_stock(name, model, processor, kind):
    """One padded batch, which is halved until it fits. A verdict generates only one token."""
    codec = build_codec(name, processor)
    for workload in Prompts(codec.tokenizer).workloads(kind):

        def answer(prompts, max_tokens=workload.max_tokens or 1):
            inputs = processor.apply_chat_template(
                [[message("system", [each.instructions]), message("user", each.parts)] for each in prompts],
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                processor_kwargs={"padding": True, "padding_side": "left"},
            )
            options = {"max_new_tokens": max_tokens, "do_sample": False}
            guarded(lambda: model.generate(**inputs.to(model.device), **options).tolist())

        if not REHEARSAL:
            answer([workload.prompt()], 2)  # CUDA's libraries initialise themselves on first use.
        batch = 2 if REHEARSAL else workload.stock_batch
        while batch:
            try:
                timed(workload, batch, answer)
                break
            except DeviceFull:
                report(workload=workload.name, count=batch, out_of_memory=True)
                batch //= 2


def message(role, parts):
    kinds = ["text" if isinstance(part, str) else "image" for part in parts]
    return {"role": role, "content": [{"type": k, k: part} for k, part in zip(kinds, parts, strict=True)]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["text", "photos", "video"])
    parser.add_argument("--geometry", choices=GEOMETRIES, default="8b")
    parser.add_argument("--stock", action="store_true")
    options = parser.parse_args()
    if MODEL and options.geometry == "8b":  # The named model takes the place of 8B only.
        name, (model, processor) = MODEL, read_model(MODEL, hardware()[1])
    else:
        name, (model, processor) = "tiny" if REHEARSAL else options.geometry, random_qwen(options.geometry)
    (measure_stock if options.stock else measure_engine)(name, place(name, model), processor, options.kind)


if __name__ == "__main__":
    main()

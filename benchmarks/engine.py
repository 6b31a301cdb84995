"""The engine beside stock `generate()`, the hardware's ceiling and, if given, an OpenAI-compatible server.

    python -m benchmarks.engine HuggingFaceTB/SmolVLM2-256M-Video-Instruct --photos FOLDER
    python -m benchmarks.engine 32b --only verdicts mix --url http://localhost:8000/v1
    python -m benchmarks.engine 8b --only captions --stock-batch 96 --dollars-an-hour 3.69

`8b` and `32b` are Qwen3-VL's geometries with seeded random weights, which never stop an answer early;
`tiny` only tries this script. Each contender first answers one prompt, so a cached policy is not counted.
"""

import argparse
import random
import time
from pathlib import Path

import torch
from PIL import Image

from models.chat import Prompt
from models.device import hardware
from models.endpoint import Endpoint
from models.engine.load import build_engine, load_model
from models.engine.packed import PackedRunner
from tests.models.engine.families import build, mrope, qwen3_vl
from tests.support import ROOT

GEOMETRIES = {"8b": (36, 4096, 12288, 32), "32b": (64, 5120, 25600, 64)}
PROSE = (ROOT / "models/policy/default.toml").read_text().encode("ascii", "ignore").decode()
OPTIONS = ["Y", "N"]
WORKLOADS = ["verdicts", "mix", "captions"]


def qwen_geometry(name):
    geometry = {"text": {"rope_parameters": mrope([4, 2, 2]), "max_position_embeddings": 262_144}}
    geometry["vision"] = {"deepstack_visual_indexes": [0, 1]}
    if name in GEOMETRIES:
        layers, hidden, mlp, heads = GEOMETRIES[name]
        geometry["text"] |= {
            "num_hidden_layers": layers,
            "hidden_size": hidden,
            "intermediate_size": mlp,
            "num_attention_heads": heads,
            "num_key_value_heads": 8,
            "head_dim": 128,
            "vocab_size": 151_936,
            "initializer_range": 0.02,
            "rope_parameters": mrope([24, 20, 20], theta=5e6),
        }
        geometry["vision"] = {
            "depth": 27,
            "hidden_size": 1152,
            "intermediate_size": 4304,
            "num_heads": 16,
            "out_hidden_size": hidden,
            "deepstack_visual_indexes": [8, 16, 24],
        }
    return geometry


class Workloads:
    """Each gives the calls that serve `count` posts: a list of prompts, and the most tokens to write."""

    def __init__(self, tokenizer, options):
        self.tokenizer, self.options, self.random = tokenizer, options, random.Random(0)
        self.prose = tokenizer.encode(PROSE, add_special_tokens=False) * 16
        self.policy, self.guide = self.text(options.policy_tokens), self.text(options.guide_tokens)
        self.photos = sorted(options.photos.glob("*.jpg")) if options.photos else []

    def text(self, tokens):
        start = self.random.randrange(len(self.prose) - tokens)
        return self.tokenizer.decode(self.prose[start : start + tokens])

    def post(self):
        return self.text(1 + min(600, int(self.random.lognormvariate(4.1, 0.7))))  # 78 tokens on average.

    def image(self, side):
        if self.photos:
            return Image.open(self.random.choice(self.photos)).convert("RGB").resize((side, side))
        return Image.frombytes("RGB", (side, side), self.random.randbytes(3 * side * side))

    def verdicts(self, count):
        return [([Prompt(self.policy, [self.post()]) for _ in range(count)], 0)]

    def mix(self, count):
        """17% have an image, and 3% get a justification of 96 tokens."""
        images = [[self.image(512)] if self.random.random() < 0.17 else [] for _ in range(count)]
        prompts = [Prompt(self.policy, [*image, self.post()]) for image in images]
        return [(prompts, 0), (prompts[: round(0.03 * count)], 96)]

    def captions(self, count):
        videos = [[self.image(448) for _ in range(self.options.frames)] for _ in range(count)]
        return [
            (
                [Prompt(self.guide, [*video, "Describe this."]) for video in videos],
                self.options.caption_tokens,
            )
        ]


class Stock:
    """Padded batches through `generate()`. A verdict writes just one token, and images are not tiled."""

    def __init__(self, engine, batch):
        self.model, self.processor, self.batch = engine.model, engine.codec.processor, batch

    def choose(self, prompts, _):
        self.generate(prompts, 1)

    def generate(self, prompts, max_tokens):
        for start in range(0, len(prompts), self.batch):
            inputs = self.processor.apply_chat_template(
                [self.turns(prompt) for prompt in prompts[start : start + self.batch]],
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                processor_kwargs={"padding": True, "padding_side": "left"},
            )
            self.model.generate(**inputs.to(self.model.device), max_new_tokens=max_tokens).tolist()

    @staticmethod
    def turns(prompt):
        def turn(role, parts):
            kinds = ["text" if isinstance(part, str) else "image" for part in parts]
            return {"role": role, "content": [{"type": k, k: p} for k, p in zip(kinds, parts, strict=True)]}

        system = [turn("system", [prompt.instructions])] if prompt.instructions else []
        return [*system, turn("user", prompt.parts)]


class Meter:
    """Counts the multiplications and additions of the transformer blocks' weights. Attention is left out."""

    def __init__(self, engine):
        self.operations = 0
        model, runner = engine.model, engine.runner
        decoder, tower = model.get_decoder(), model.get_encoder("image")
        self.watch(decoder.layers[0], decoder.layers)
        if hasattr(tower, "blocks"):
            self.watch(tower.blocks[0], tower.blocks)
        else:
            self.watch(tower.encoder, tower.encoder)
        if isinstance(runner, PackedRunner):
            advance, each = runner.decode_step, self.weigh(decoder.layers)

            def counted(newest):  # A graph calls no hook.
                after = self.operations + len(newest) * each
                logits = advance(newest)
                self.operations = after
                return logits

            runner.decode_step = counted

    @staticmethod
    def weigh(stack):
        return 2 * sum(weight.numel() for weight in stack.parameters())

    def watch(self, entrance, stack):
        each = self.weigh(stack)

        def add(_, arguments, named):
            self.operations += (*arguments, *named.values())[0].shape[:-1].numel() * each

        entrance.register_forward_pre_hook(add, with_kwargs=True)


def ceiling(device, dtype, clock):
    """Operations a second of the fastest of ten large matrix products."""
    side = 1536 if device.type == "cpu" else 8192
    matrix, fastest = torch.randn(side, side, device=device, dtype=dtype), float("inf")
    for _ in range(10):
        start = clock()
        (matrix @ matrix)[0, 0].item()
        fastest = min(fastest, clock() - start)
    return 2 * side**3 / fastest


def serve(model, calls):
    for prompts, max_tokens in calls:
        if max_tokens:
            model.generate(prompts, max_tokens)
        else:
            model.choose(prompts, OPTIONS)


def describe(engine):
    device, runner = engine.model.device, engine.runner
    machine = torch.cuda.get_device_name(device) if device.type == "cuda" else "a CPU"
    path = ", ".join(["packed", *runner.optimizations.names]) if isinstance(runner, PackedRunner) else "plain"
    return f"{engine.name} on {machine} in {engine.model.dtype}: {path}"


def parse(gpu):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="an image-text model's name or folder, or 8b, 32b or tiny")
    parser.add_argument("--url", help="an OpenAI-compatible server to put beside the engine")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--photos", type=Path, help="a folder of JPEG files, in place of noise")
    parser.add_argument("--count", type=int, default=1024 if gpu else 16, help="posts or videos a workload")
    parser.add_argument("--stock-count", type=int, help="how many of them stock gets; by default one batch")
    parser.add_argument("--stock-batch", type=int, default=16)
    parser.add_argument("--policy-tokens", type=int, default=4096)
    parser.add_argument("--guide-tokens", type=int, default=150, help="instructions for captions")
    parser.add_argument("--frames", type=int, default=8)
    parser.add_argument("--caption-tokens", type=int, default=200)
    parser.add_argument("--cpu-time", action="store_true", help="count this process's CPU seconds")
    parser.add_argument("--no-int8", action="store_true", help="keep SmolVLM's vision tower in fp32")
    parser.add_argument("--dollars-an-hour", type=float, help="the machine's price, to give captions a cost")
    return parser.parse_args()


def main():
    device, dtype = hardware()
    options = parse(device.type == "cuda")
    if options.model in (*GEOMETRIES, "tiny"):
        print("The weights are seeded and random: speeds hold, answers mean nothing.")
        engine = build_engine(options.model, *build(qwen3_vl, device, dtype, **qwen_geometry(options.model)))
    else:
        engine = load_model(options.model, int8=not options.no_int8)
    clock = time.process_time if options.cpu_time else time.perf_counter
    peak, meter = ceiling(device, dtype, clock), Meter(engine)
    print(describe(engine))
    print(f"Ceiling: {peak / 1e12:.3f} TFLOP/s")
    contenders = [
        ("ours", engine, options.count, clock),
        ("stock", Stock(engine, options.stock_batch), options.stock_count or options.stock_batch, clock),
    ]
    if options.url:
        contenders.append(("server", Endpoint(options.url), options.count, time.perf_counter))
    print(f"{'':18}{'items':>6}{'a minute':>12}{'ours is':>9}{'of ceiling':>12}")
    for workload in options.only:
        rates = []
        for name, model, count, now in contenders:
            make = getattr(Workloads(engine.codec.tokenizer, options), workload)
            serve(model, make(1))
            calls, meter.operations = make(count), 0
            start = now()
            serve(model, calls)
            seconds = now() - start
            rates.append(60 * count / seconds)
            share = f"{meter.operations / seconds / peak:.0%}" if meter.operations else ""
            print(
                f"{workload:10}{name:8}{count:6}{rates[-1]:12.1f}{rates[0] / rates[-1]:8.2f}x{share:>12}",
                flush=True,
            )
        if workload == "captions" and (price := options.dollars_an_hour):
            cost = 1e6 / (60 * rates[0]) * price
            print(
                f"{rates[0] / 60:.1f} videos/s; ${cost:,.0f} a million at ${price:.2f} an hour (UniVid: $180)"
            )


if __name__ == "__main__":
    main()

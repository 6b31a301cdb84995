"""What the steps share: their options, the geometries of Qwen3-VL, and how they report a figure."""

import json
import os
from pathlib import Path

import torch

from models.device import hardware
from tests.models.engine.families import build, mrope, qwen3_vl

ROOT = Path(__file__).parents[2]
# The runner passes its options to each step, and to the processes that a step starts, in these variables.
MODEL = os.environ["GPU_BENCHMARK_MODEL"]
DATA = os.environ["GPU_BENCHMARK_DATA"] and Path(os.environ["GPU_BENCHMARK_DATA"])
SCRATCH = Path(os.environ["GPU_BENCHMARK_SCRATCH"])
REHEARSAL = not torch.cuda.is_available()
PROSE = (ROOT / "models/policy/default.toml").read_text().encode("ascii", "ignore").decode()
# Photos, screenshots and crops, as Bluesky's app uploads them: at most 2,000 pixels on a side.
PHOTO_SIZES = [(2000, 1500), (1500, 2000), (2000, 1125), (1080, 1080), (924, 2000), (1200, 630), (640, 480)]
FRAME_SIZE = 1280, 720
GEOMETRIES = {"8b": (36, 4096, 12288, 32), "32b": (64, 5120, 25600, 64)}


def report(**figure):
    print("figure", json.dumps(figure), flush=True)


def photo_size(chance):
    """Half of the photos are cropped, so new shapes never stop coming."""
    size = chance.choice(PHOTO_SIZES)
    return size if chance.random() < 0.5 else tuple(chance.randint(side // 3, side) for side in size)


def random_qwen(geometry, tokenizer=None):
    """Return a model with seeded random weights, which never ends an answer early, and its processor."""
    text = {"rope_parameters": mrope([4, 2, 2]), "max_position_embeddings": 262_144}
    vision = {"deepstack_visual_indexes": [0, 1]}
    if tokenizer:
        text["vocab_size"] = max(tokenizer.get_vocab().values()) + 1
    if not REHEARSAL:
        layers, hidden, mlp, heads = GEOMETRIES[geometry]
        text |= {
            "num_hidden_layers": layers,
            "hidden_size": hidden,
            "intermediate_size": mlp,
            "num_attention_heads": heads,
            "num_key_value_heads": 8,
            "head_dim": 128,
            "vocab_size": 151_936,
            # With the usual 0.02, so many random layers amplify bf16's rounding to about the tolerance of the
            # start-up check, which could then drop optimizations that are right.
            "initializer_range": 0.01,
            "rope_parameters": mrope([24, 20, 20], theta=5e6),
        }
        vision = {
            "depth": 27,
            "hidden_size": 1152,
            "intermediate_size": 4304,
            "num_heads": 16,
            "out_hidden_size": hidden,
            "deepstack_visual_indexes": [8, 16, 24],
        }
    return build(qwen3_vl, *hardware(), tokenizer, text=text, vision=vision)

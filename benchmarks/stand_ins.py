"""Every model of the `gpu` profile with seeded random weights, so that the pools run with no download.

Each does the arithmetic of the real one. Its answers are then replaced, so that later stages do theirs:
3% of verdicts are violations, a caption has 130 words, and a second of speech is four tokens.
"""

import json
import random
import zlib
from functools import cache
from unittest.mock import patch

import numpy as np
import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer, Tokenizer, models, processors

from benchmarks.engine import GEOMETRIES, OPTIONS, PROSE, qwen_geometry
from models.device import hardware
from models.engine.load import build_engine
from models.judges import startup_check
from models.judges.chunks import PAGE_PICTURES
from models.media.captioner import Captioner
from models.media.decode.result import SAMPLE_RATE
from models.media.embedder import FrameEmbedder
from models.media.speech import Transcriber
from models.text.encoder import EncoderSpec
from tests.models.engine.families import TEXT, build, byte_tokenizer, qwen3_vl
from workers.resources import Resources

VOCABULARY = 32_000
WORDS = startup_check.FILLER.split()
FLAGGED = 0.03


def install(geometry, texts, folder):
    """For the rest of this process. `texts` teach the tokenizer, so that a post has about its real length."""
    tokenizer, full = word_tokenizer(texts), geometry in GEOMETRIES
    shape = qwen_geometry(geometry)
    shape["text"].setdefault("vocab_size", VOCABULARY + TEXT["vocab_size"])
    save_minilm(folder, tokenizer)

    def load(_, name):
        return Scripted(build_engine(name, *build(qwen3_vl, *hardware(), tokenizer, **shape)))

    @cache
    def tower(_):
        return placed(hf.SiglipVisionModel, hf.SiglipVisionConfig(num_hidden_layers=12 if full else 1))

    for owner, name, stand_in in [
        (Resources, "_load", load),
        (EncoderSpec, "file", lambda _, name: str(folder / name)),
        (FrameEmbedder, "_vision", property(tower)),
        (FrameEmbedder, "embed_texts", lambda _, texts: np.zeros((len(texts), 768), np.float32)),
        # Random vectors all look alike, which would leave the captioner one frame of a video.
        (Captioner, "pick", lambda self, vectors, *_, **__: list(range(min(self.frames, len(vectors))))),
        (Transcriber, "__init__", lambda self, _: setattr(self, "_model", whisper(full))),
        (Transcriber, "_hear", hear),
        (
            startup_check,
            "sit",
            lambda *_: startup_check.CheckResult(startup_check.Calibration(), PAGE_PICTURES, "not sat", None),
        ),
        (startup_check, "reads_whole_prompts", lambda *_: True),
    ]:
        patch.object(owner, name, stand_in).start()


class Scripted:
    def __init__(self, engine):
        self.name, self.sees_images, self.engine = engine.name, True, engine
        self._random = random.Random(0)

    def choose(self, prompts, options):
        self.engine.choose(prompts, OPTIONS)
        if options[0] != "yes":  # A ballot, of which the second option is the first label.
            return [[float(place == 1) for place in range(len(options))] for _ in prompts]
        texts = ("".join(part for part in prompt.parts if isinstance(part, str)) for prompt in prompts)
        return [[0.99, 0.01] if zlib.crc32(t.encode()) < FLAGGED * 2**32 else [0.01, 0.99] for t in texts]

    def generate(self, prompts, max_tokens):
        self.engine.generate(prompts, max_tokens)
        return [" ".join(self._random.choices(WORDS, k=130)) for _ in prompts]


def word_tokenizer(texts):
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator([PROSE, PROSE, *texts], VOCABULARY, show_progress=False)
    merges = [tuple(pair) for pair in json.loads(learner.to_str())["model"]["merges"]]
    tokenizer = byte_tokenizer()
    words = {"".join(pair): index for index, pair in enumerate(merges, TEXT["vocab_size"])}
    tokenizer.backend_tokenizer.model = models.BPE(words | tokenizer.get_vocab(), merges)
    return tokenizer


def save_minilm(folder, tokenizer):
    torch.manual_seed(0)
    config = hf.BertConfig(
        vocab_size=VOCABULARY + TEXT["vocab_size"], hidden_size=384, intermediate_size=1536
    )
    hf.BertModel(config).save_pretrained(folder)
    core = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    core.post_processor = processors.BertProcessing(("<|end|>", 257), ("<|start|>", 258))
    core.save(str(folder / "tokenizer.json"))


def whisper(full):
    """The geometry of large-v3-turbo."""
    width, heads, layers = (1280, 20, 32) if full else (64, 2, 1)
    sides = {
        f"{side}_{name}": value
        for side in ("encoder", "decoder")
        for name, value in {"attention_heads": heads, "ffn_dim": 4 * width}.items()
    }
    config = hf.WhisperConfig(num_mel_bins=128, d_model=width, encoder_layers=layers, **sides)
    return placed(hf.WhisperForConditionalGeneration, config)


def placed(kind, config):
    device, _ = hardware()
    with device:
        model = kind(config).eval()
    return model.half() if device.type == "cuda" else model


@torch.inference_mode()
def hear(transcriber, sounds):
    model, waves = transcriber._model, [sound.astype(np.float32) / 2**15 for sound in sounds]
    features = hf.WhisperFeatureExtractor(128)(waves, sampling_rate=SAMPLE_RATE, return_tensors="pt")
    tokens = 1 + 4 * max(map(len, sounds)) // SAMPLE_RATE
    inputs = features.input_features.to(model.device, model.dtype)
    hf.GenerationMixin.generate(model, inputs, min_new_tokens=tokens, max_new_tokens=tokens).tolist()
    return [[(0.0, " ".join((WORDS * 5)[: 3 * len(sound) // SAMPLE_RATE]))] for sound in sounds]

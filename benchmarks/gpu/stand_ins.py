"""The `skysieve` command with seeded random weights for every model, so that it needs no download.

Each model does the arithmetic of the real one. Its answers are then replaced, so that later stages do their
work too: 3% of verdicts are violations, a caption has 130 words, and a second of speech has three.
"""

import json
import random
import zlib
from functools import cached_property
from unittest.mock import patch

import numpy as np
import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer, Tokenizer, models, processors

from benchmarks.gpu.common import PROSE, REHEARSAL, SCRATCH, random_qwen
from benchmarks.gpu.traffic import read_texts
from models.engine.load import build_engine
from models.judges import startup_check
from models.media import embedder
from models.media.captioner import Captioner
from models.media.decode.result import SAMPLE_RATE
from models.media.embedder import FrameEmbedder
from models.media.speech import transcriber as transcription
from models.media.speech.transcriber import Transcriber
from models.media.speech.voice import STEP
from models.text.encoder import EncoderSpec
from tests.models.engine.families import TEXT, byte_tokenizer
from tests.models.media.random_weights import save_siglip, save_whisper
from workers import cli
from workers.resources.models import Models

VOCABULARY = 32_000
WORDS = startup_check.FILLER.split()
FLAGGED = 0.03


class RandomModels(Models):
    @cached_property
    def media_models(self):
        return super().media_models | {"frames": str(SCRATCH / "siglip"), "speech": str(SCRATCH / "whisper")}

    def _load_chat(self, name):
        return Scripted(build_engine(name, *random_qwen("8b", word_tokenizer())))


class Scripted:
    def __init__(self, engine):
        self.name, self.sees_images, self._engine = engine.name, True, engine
        self._random = random.Random(0)

    def choose(self, prompts, options):
        self._engine.choose(prompts, ["Y", "N"])
        if options[0] != "yes":  # It is a choice of labels, where the second option is the first label.
            return [[float(place == 1) for place in range(len(options))] for _ in prompts]
        texts = ("".join(part for part in prompt.parts if isinstance(part, str)) for prompt in prompts)
        return [[0.99, 0.01] if zlib.crc32(t.encode()) < FLAGGED * 2**32 else [0.01, 0.99] for t in texts]

    def generate(self, prompts, max_tokens):
        self._engine.generate(prompts, 2 if REHEARSAL else max_tokens)
        return [" ".join(self._random.choices(WORDS, k=130)) for _ in prompts]


def word_tokenizer():
    """It is trained on the policy and the posts, so that they take about as many tokens as they really do."""
    trainer = ByteLevelBPETokenizer()
    trainer.train_from_iterator([PROSE, PROSE, *read_texts()], VOCABULARY, show_progress=False)
    merges = [tuple(pair) for pair in json.loads(trainer.to_str())["model"]["merges"]]
    tokenizer = byte_tokenizer()
    words = {"".join(pair): index for index, pair in enumerate(merges, TEXT["vocab_size"])}
    tokenizer.backend_tokenizer.model = models.BPE(words | tokenizer.get_vocab(), merges)
    return tokenizer


def save_minilm(folder):
    torch.manual_seed(0)
    shape = {"hidden_size": 384, "intermediate_size": 16 if REHEARSAL else 1536}
    hf.BertModel(hf.BertConfig(vocab_size=VOCABULARY + TEXT["vocab_size"], **shape)).save_pretrained(folder)
    core = Tokenizer.from_str(word_tokenizer().backend_tokenizer.to_str())
    core.post_processor = processors.BertProcessing(("<|end|>", 257), ("<|start|>", 258))
    core.save(str(folder / "tokenizer.json"))


def hear_words(transcriber, sounds, hear=Transcriber._hear):
    hear(transcriber, sounds)
    return [[(0.0, " ".join((WORDS * 5)[: 3 * len(sound) // SAMPLE_RATE]))] for sound in sounds]


def main():
    save_minilm(SCRATCH / "minilm")
    save_siglip(SCRATCH / "siglip", tiny=REHEARSAL)
    save_whisper(SCRATCH / "whisper", tiny=REHEARSAL)
    for owner, name, stand_in in [
        (EncoderSpec, "file", lambda _, name: str(SCRATCH / "minilm" / name)),
        (FrameEmbedder, "embed_texts", lambda _, texts: np.zeros((len(texts), 768), np.float32)),
        # Random embeddings all look alike, which would leave the captioner one frame of each video.
        (Captioner, "pick", lambda self, vectors, *_, **__: list(range(min(self.frames, len(vectors))))),
        *((module, "has_gpu", lambda: True) for module in (embedder, transcription)),  # In a rehearsal too.
        (Transcriber, "_hear", hear_words),
        (transcription, "speech_probabilities", lambda track: np.ones(len(track) // STEP, np.float32)),
        (startup_check, "run_startup_check", lambda *_, **__: startup_check.CheckResult()),
    ]:
        patch.object(owner, name, stand_in).start()
    cli.main(RandomModels)


if __name__ == "__main__":
    main()

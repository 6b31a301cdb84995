"""SigLIP and Whisper with seeded random weights, saved as folders that load like the real ones."""

import torch
import transformers as hf
from tokenizers import pre_tokenizers

# Whisper's token ids: text comes first, then these, then timestamps.
END, START, ENGLISH, TRANSCRIBE, NO_TIMESTAMPS, VOCABULARY = 50257, 50258, 50259, 50360, 50364, 51866


def save_siglip(folder, *, tiny):
    """The vision tower of SigLIP 2 base."""
    shape = {"num_hidden_layers": 1, "intermediate_size": 64, "image_size": 32} if tiny else {}
    torch.manual_seed(0)
    hf.SiglipVisionModel(hf.SiglipVisionConfig(**shape)).half().save_pretrained(folder)
    return str(folder)


def save_whisper(folder, *, tiny):
    """Whisper large-v3-turbo. It stops after about 100 tokens, which is what 26 s of speech take."""
    width, heads, layers = (16, 2, 1) if tiny else (1280, 20, 32)
    shape = {"attention_heads": heads, "ffn_dim": 4 * width}
    tokens = {"eos_token_id": END, "pad_token_id": END, "bos_token_id": END, "decoder_start_token_id": START}
    config = hf.WhisperConfig(
        vocab_size=VOCABULARY,
        num_mel_bins=128,
        d_model=width,
        encoder_layers=layers,
        **{f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in shape.items()},
        **tokens,
    )
    torch.manual_seed(0)
    model = hf.WhisperForConditionalGeneration(config)
    torch.nn.init.normal_(model.proj_out.weight[END].data, std=0.02)  # As the padding token, it starts at 0.
    model.generation_config = hf.GenerationConfig(
        lang_to_id={"<|en|>": ENGLISH},
        task_to_id={"transcribe": TRANSCRIBE},
        no_timestamps_token_id=NO_TIMESTAMPS,
        is_multilingual=True,
        exponential_decay_length_penalty=(4 if tiny else 100, 2.0),
        **tokens,
    )
    model.half().save_pretrained(folder)
    letters = {letter: index for index, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    hf.WhisperProcessor(hf.WhisperFeatureExtractor(128), hf.WhisperTokenizer(letters, [])).save_pretrained(
        folder
    )
    return str(folder)

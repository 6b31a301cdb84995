"""Each family's real classes with seeded random weights, and a processor whose tokens are bytes."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

MARKS = {
    "image_token": "<image>",
    "video_token": "<video>",
    "boi_token": "<|begin_image|>",
    "eoi_token": "<|end_image|>",
    "boa_token": "<|begin_audio|>",
    "eoa_token": "<|end_audio|>",
    "audio_token": "<audio>",
    "fake_image_token": "<fake_token_around_image>",
    "global_image_token": "<global-img>",
}
TEXT = {
    "vocab_size": 272,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 1024,
    "initializer_range": 0.15,  # Wide enough for an answer to depend on all of its prompt.
    "pad_token_id": 256,
    "bos_token_id": None,
    "eos_token_id": 257,
}
VISION = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
SIGLIP = VISION | {"image_size": 32, "patch_size": 8}
QWEN_VISION = {"hidden_size": 32, "intermediate_size": 64, "depth": 2, "num_heads": 2, "out_hidden_size": 32}
WINDOWS = {"sliding_window": 24, "layer_types": ["sliding_attention", "sliding_attention", "full_attention"]}


def template(image):
    return (
        "{% for turn in messages %}<|start|>{{ turn.role }}\n"
        "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
        "{{ part.text if part.type == 'text' else '" + image + "' }}"
        "{% endfor %}{% endif %}<|end|>\n{% endfor %}<|start|>assistant\n"
    )


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<|pad|>", "<|end|>", "<|start|>", *MARKS.values()])
    core.add_tokens(["<think>"])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<|pad|>", eos_token="<|end|>", extra_special_tokens=MARKS
    )


def mrope(section, theta=1e4):
    return {"rope_type": "default", "rope_theta": theta, "mrope_section": section, "mrope_interleaved": True}


def qwen(tokenizer, config, text, vision):
    images = hf.Qwen2VLImageProcessor(patch_size=16, size={"shortest_edge": 32**2, "longest_edge": 4096**2})
    chat = template("<|begin_image|><image><|end_image|>")
    processor = hf.Qwen3VLProcessor(images, tokenizer, hf.Qwen3VLVideoProcessor(), chat_template=chat)
    return processor, config(
        text_config=TEXT | text,
        vision_config=QWEN_VISION | vision,
        image_token_id=tokenizer.image_token_id,
        video_token_id=tokenizer.video_token_id,
        vision_start_token_id=tokenizer.boi_token_id,
        vision_end_token_id=tokenizer.eoi_token_id,
    )


def qwen3_vl(tokenizer, text=None, vision=None):
    text = text or {"rope_parameters": mrope([4, 2, 2])}
    return qwen(tokenizer, hf.Qwen3VLConfig, text, vision or {"deepstack_visual_indexes": [0, 1]})


def qwen3_5(tokenizer):
    text = {
        "layer_types": ["linear_attention", "linear_attention", "full_attention"],
        "rope_parameters": mrope([2, 1, 1]),
        "partial_rotary_factor": 0.5,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    }
    return qwen(tokenizer, hf.Qwen3_5Config, text, {})


def smolvlm(tokenizer, tiles=False):
    images = hf.SmolVLMImageProcessor(
        max_image_size={"longest_edge": 32}, do_image_splitting=tiles, do_resize=tiles
    )
    videos = hf.SmolVLMVideoProcessor()
    processor = hf.SmolVLMProcessor(images, tokenizer, videos, 4, chat_template=template("<image>"))
    return processor, hf.SmolVLMConfig(
        text_config=TEXT | {"model_type": "llama"},
        vision_config=SIGLIP,
        image_token_id=tokenizer.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )


def gemma3(tokenizer):
    images = hf.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    return hf.Gemma3Processor(images, tokenizer, template("<|begin_image|>"), 4), hf.Gemma3Config(
        text_config=TEXT | WINDOWS | {"query_pre_attn_scalar": 16},
        vision_config=SIGLIP,
        mm_tokens_per_image=4,
        image_token_index=tokenizer.image_token_id,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        tie_word_embeddings=False,
    )


def gemma4(tokenizer):
    images = hf.Gemma4ImageProcessor(patch_size=4, max_soft_tokens=70)
    processor = hf.Gemma4Processor(
        hf.Gemma4AudioFeatureExtractor(), images, tokenizer, hf.Gemma4VideoProcessor(), template("<image>")
    )
    text = {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "global_head_dim": 32,
        "use_bidirectional_attention": "vision",
        "vocab_size_per_layer_input": TEXT["vocab_size"],
        "hidden_size_per_layer_input": 8,
        "final_logit_softcapping": 30.0,
    }
    return processor, hf.Gemma4Config(
        text_config=TEXT | WINDOWS | text,
        vision_config=VISION | {"num_key_value_heads": 2, "head_dim": 16, "patch_size": 4},
        image_token_id=tokenizer.image_token_id,
        video_token_id=processor.video_token_id,
        audio_token_id=tokenizer.audio_token_id,
        tie_word_embeddings=False,
    )


def llava_onevision(tokenizer):
    grids = [[32, 32], [32, 64], [64, 32], [64, 64]]
    images = hf.LlavaOnevisionImageProcessor(size={"height": 32, "width": 32}, image_grid_pinpoints=grids)
    processor = hf.LlavaOnevisionProcessor(
        images, tokenizer, hf.LlavaOnevisionVideoProcessor(), 16, "full", template("<image>")
    )
    return processor, hf.LlavaOnevisionConfig(
        text_config=TEXT | {"model_type": "qwen2"},
        vision_config=SIGLIP | {"model_type": "siglip_vision_model", "vision_use_head": False},
        image_grid_pinpoints=grids,
        image_token_index=tokenizer.image_token_id,
        video_token_index=tokenizer.video_token_id,
    )


def llama(tokenizer):
    tokenizer.chat_template = template("")
    return tokenizer, hf.LlamaConfig(**TEXT)


FAST = [qwen3_vl, smolvlm, llama]
OTHERS = [gemma3, gemma4, qwen3_5, llava_onevision]


def build(family, device, dtype=torch.float32, tokenizer=None, **geometry):
    processor, config = family(tokenizer or byte_tokenizer(), **geometry)
    loader = hf.AutoModelForCausalLM if family is llama else hf.AutoModelForImageTextToText
    torch.manual_seed(0)
    with torch.device(device):
        model = loader.from_config(config, dtype=dtype).eval()
    for weight in model.parameters():
        if weight.ndim > 1 and not weight.any():  # Gemma 3's projector starts at zero, which would blind it.
            torch.nn.init.normal_(weight, std=0.15)
    # A written placeholder would send stock `forward` looking for an image.
    model.get_output_embeddings().weight.data[256:272] = 0
    return model, processor


def save(family, folder):
    for part in build(family, "cpu"):
        part.save_pretrained(folder)
    return folder

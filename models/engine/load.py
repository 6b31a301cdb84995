"""Loads a model and builds an engine that suits it and the hardware."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import structlog
import torch
from jinja2 import TemplateError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
    GenerationConfig,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from models.chat import Prompt
from models.device import device_name, guarded, hardware, place
from models.engine.check import select_runner
from models.engine.codec import Codec
from models.engine.engine import Engine
from models.engine.memory import reserve_memory
from models.engine.optimizations import applicable
from models.engine.padded import PaddedRunner
from models.hub import loading_weights
from streams.errors import Misconfigured

log = structlog.get_logger()


def load_model(name_or_path: str | Path, *, int8: bool = True) -> Engine:
    """Load a Hugging Face model, or a folder that holds one or an adapter, and warm it up.

    With `int8`, SmolVLM on a CPU is quantised for `generate`, but never for `choose`.
    """
    name = str(name_or_path)
    model, processor = read_model(name, hardware()[1])
    return build_engine(name, place(name, model), processor, int8=int8)


def read_model(name: str, dtype: torch.dtype) -> tuple[Any, Any]:
    """Return a model and its processor. A LoRA adapter is merged into its base model."""
    with loading_weights(name):
        if (Path(name) / "adapter_config.json").exists():
            return _read_adapted(name, dtype)
        sees = AutoConfig.from_pretrained(name).model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        processor = (AutoProcessor if sees else AutoTokenizer).from_pretrained(name)
        loader = AutoModelForImageTextToText if sees else AutoModelForCausalLM
        return loader.from_pretrained(name, dtype=dtype), processor


def _read_adapted(folder: str, dtype: torch.dtype) -> tuple[Any, Any]:
    from peft import PeftConfig, PeftModel

    if not (Path(folder) / "adapter_model.safetensors").exists():  # PEFT would fall back to a pickle.
        raise ValueError("it has no adapter_model.safetensors")
    model, processor = read_model(str(PeftConfig.from_pretrained(folder).base_model_name_or_path), dtype)
    return PeftModel.from_pretrained(model, folder, torch_device="cpu").merge_and_unload(), processor


def build_codec(name: str, processor: Any) -> Codec:
    images = getattr(processor, "image_processor", None)
    if images is not None and getattr(images, "do_image_splitting", False):
        # Tiles cost up to 17 times as much. Without them, enlarging the image first is wasted too.
        images.do_image_splitting, images.do_resize = False, False
    codec = Codec(processor)
    try:
        codec.encode(Prompt("Instructions.", ["Text."]))
    except (TemplateError, ValueError) as error:
        raise Misconfigured(f"model {name} has no chat template that takes a system message") from error
    return codec


def build_engine(name: str, model: Any, processor: Any, *, int8: bool = False) -> Engine:
    codec = build_codec(name, processor)
    model.eval().generation_config = _greedy(model, codec.tokenizer)
    limits = reserve_memory(name, model, guarded(PaddedRunner(model, reuse_prefix=False).token_bytes))
    runner = select_runner(model, codec, limits, applicable(model, int8=int8))
    log.info(
        "model loaded",
        model=name,
        device=device_name(model.device),
        dtype=str(model.dtype),
        optimizations=runner.features,
        **asdict(limits),
    )
    return Engine(name, model, codec, runner, limits)


def _greedy(model: Any, tokenizer: Any) -> GenerationConfig:
    """Keep a checkpoint's stop tokens, and drop its sampling and penalties."""
    ends = model.generation_config.eos_token_id
    stop = sorted({*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None})
    pad = stop[0] if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    return GenerationConfig(do_sample=False, eos_token_id=stop, pad_token_id=pad)

"""Supervised fine-tuning with the Hugging Face `Trainer`: trainable weights, checkpoints and saving."""

import gc
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from peft import LoraConfig, get_peft_model
from transformers import Trainer, TrainingArguments, set_seed

from models.chat import Prompt
from models.device import hardware
from models.engine.load import build_codec, read_model
from models.training.finetuning.batches import Collator, answer_loss
from models.training.finetuning.examples import SftExample, TrainingOptions
from models.training.finetuning.lora_init import init_from_probes
from models.training.finetuning.tower import cache_vision_features
from streams.errors import Misconfigured

T = TypeVar("T")

RANK = 16
WARM_UP = 0.05  # A share of the steps. A very short run skips it, because its first step has a rate of 0.
CHECKPOINTS = 10  # In a run. Only the last is kept.
# What each family calls the layers between its vision tower and its decoder.
PROJECTOR = re.compile(
    r".*\.(connector|multi_modal_projector|embed_vision|merger|deepstack_merger_list\.\d+)"
)
PROJECTOR_RATE = 0.05  # Relative to LoRA's rate, at which full weights would move much too far.


class LoraTrainer:
    """Trains the decoder's layers above the lowest `frozen_share`, and optionally the vision projector.

    The vision tower is always frozen. By default, `dtype` is the best that the device has.
    """

    def __init__(
        self,
        name: str,
        options: TrainingOptions,
        *,
        frozen_share: float = 0,
        train_projector: bool = False,
        dtype: torch.dtype | None = None,
    ) -> None:
        set_seed(options.seed)
        self._options, self._dtype = options, dtype or hardware()[1]
        base, processor = read_model(name, torch.float32 if options.full else self._dtype)
        self.codec = build_codec(name, processor)
        self.collator = Collator(base, self.codec)
        self.model = base.requires_grad_(False)
        names = [path for path, _ in base.named_modules() if train_projector and PROJECTOR.fullmatch(path)]
        if train_projector and not names:
            raise Misconfigured(f"model {name}: it has no projector for pictures, or none that is known")
        cache_vision_features(base)
        layers = base.get_decoder().layers
        layers = layers[int(len(layers) * frozen_share) :]
        if options.full:
            for module in (layers, *map(base.get_submodule, names)):
                module.requires_grad_(True)
        else:
            inside = set(layers.modules())
            linear = [n for n, m in base.named_modules() if m in inside and isinstance(m, torch.nn.Linear)]
            config = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=linear, modules_to_save=names)
            self.model = get_peft_model(base, config)
            config.base_model_name_or_path = str(Path(name).resolve()) if Path(name).exists() else name
        projector = {weight for path in names for weight in base.get_submodule(path).parameters()}
        trainable = [weight for weight in base.parameters() if weight.requires_grad]
        for weight in trainable:
            weight.data = weight.data.float()  # Small updates are rounded away in bf16.
        self._projector = [weight for weight in trainable if weight in projector]
        self._decoder = [weight for weight in trainable if weight not in projector]

    def init_from_probes(
        self, posts: Sequence[Sequence[Prompt]], labels: Sequence[Collection[str]], work: Path
    ) -> None:
        """Applies only to LoRA in a family with tree attention, and not when resuming from a checkpoint."""
        if self.collator.packs and not self._options.full and len(posts) > 1 and not _last_checkpoint(work):
            requests = (map(self.codec.encode, prompts) for prompts in posts)
            decoder = self.model.get_decoder().to(PartialState(cpu=not torch.cuda.is_available()).device)
            init_from_probes(
                decoder, [[[*each.prefix, *each.tokens] for each in own] for own in requests], labels
            )

    def train(
        self,
        items: Sequence[T],
        examples: Callable[[T], Sequence[SftExample]],
        work: Path,
        *,
        decoder: bool = True,
    ) -> None:
        """Resumes from the last checkpoint in `work`, if there is one."""
        options = self._options
        arguments = TrainingArguments(
            output_dir=str(work),
            num_train_epochs=options.epochs,
            per_device_train_batch_size=options.batch,
            warmup_steps=WARM_UP if len(items) * options.epochs * WARM_UP >= options.batch else 0,
            seed=options.seed,
            bf16=self._dtype == torch.bfloat16,
            use_cpu=not torch.cuda.is_available(),
            ddp_find_unused_parameters=True,
            logging_steps=0.5 / CHECKPOINTS,
            save_steps=1 / CHECKPOINTS,
            save_total_limit=1,
            remove_unused_columns=False,
            dataloader_pin_memory=False,
            disable_tqdm=False,
            report_to="none",
        )
        # `DataParallel` cannot split a packed batch, so each GPU needs a process of its own.
        arguments._n_gpu = min(arguments.n_gpu, 1)
        gc.collect()  # Frees the previous stage's optimizer and its distributed hooks.
        for weight in self._decoder:
            weight.requires_grad_(decoder)
        groups = [
            {"params": self._decoder if decoder else [], "lr": options.rate},
            {"params": self._projector, "lr": options.rate * (1 if options.full else PROJECTOR_RATE)},
        ]
        optimizer = torch.optim.AdamW([g for g in groups if g["params"]], betas=(0.9, 0.98), weight_decay=0)
        trainer = _AnswerTrainer(
            self.model,
            arguments,
            lambda batch: self.collator(list(map(examples, batch))),
            items,
            optimizers=(optimizer, None),
        )
        trainer.train(_last_checkpoint(work))

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        (folder / "README.md").unlink(missing_ok=True)  # PEFT writes an empty template.
        if self._options.full:
            self.codec.processor.save_pretrained(folder)


class _AnswerTrainer(Trainer):
    def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> torch.Tensor:
        return answer_loss(model, inputs)


def _last_checkpoint(work: Path) -> str | None:
    """The trainer state is written last, so a checkpoint without a complete one was interrupted."""
    states = sorted(work.glob("checkpoint-*/trainer_state.json"), key=lambda path: path.stat().st_mtime_ns)
    whole = [state for state in states if state.read_bytes().endswith(b"\n}\n")]
    return str(whole[-1].parent) if whole else None

"""A model under training: which of its weights learn, the loop, its checkpoints and what is saved."""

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
from models.training.finetuning.examples import Schedule, SftExample
from models.training.finetuning.lora_init import prime
from models.training.finetuning.tower import remember_pictures
from streams.errors import Misconfigured

T = TypeVar("T")

RANK = 16
WARM_UP = 0.05  # Of the steps. The first of them learns nothing, which a very short run cannot afford.
CHECKPOINTS = 10  # In a run. Only the last is kept.
# What each family calls the layers between its vision tower and its decoder.
PROJECTOR = re.compile(
    r".*\.(connector|multi_modal_projector|embed_vision|merger|deepstack_merger_list\.\d+)"
)
PROJECTOR_RATE = 0.05  # Of the rate for LoRA. These are whole weights, which move much further at one rate.


class LoraTrainer:
    """The decoder's layers from the share `skip` up can learn, and with `looking` the projector too.

    The vision tower never does.
    """

    def __init__(self, name: str, *, seed: int, full: bool, skip: float = 0, looking: bool = False) -> None:
        set_seed(seed)
        dtype = hardware()[1]
        self._bf16, self._full = dtype == torch.bfloat16, full
        base, processor = read_model(name, torch.float32 if full else dtype)
        self.codec = build_codec(name, processor)
        self.collator = Collator(base, self.codec)
        self.model = base.requires_grad_(False)
        names = [path for path, _ in base.named_modules() if looking and PROJECTOR.fullmatch(path)]
        if looking and not names:
            raise Misconfigured(f"model {name}: it has no projector for pictures, or none that is known")
        remember_pictures(base)
        layers = base.get_decoder().layers
        layers = layers[int(len(layers) * skip) :]
        if full:
            for module in (layers, *map(base.get_submodule, names)):
                module.requires_grad_(True)
        else:
            inside = set(layers.modules())
            linear = [n for n, m in base.named_modules() if m in inside and isinstance(m, torch.nn.Linear)]
            config = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=linear, modules_to_save=names)
            self.model = get_peft_model(base, config)
            config.base_model_name_or_path = str(Path(name).resolve()) if Path(name).exists() else name
        projector = {weight for path in names for weight in base.get_submodule(path).parameters()}
        learning = [weight for weight in base.parameters() if weight.requires_grad]
        for weight in learning:
            weight.data = weight.data.float()  # Small steps are lost in bf16.
        self._projector = [weight for weight in learning if weight in projector]
        self._decoder = [weight for weight in learning if weight not in projector]

    def prime(self, posts: Sequence[Sequence[Prompt]], labels: Sequence[Collection[str]], work: Path) -> None:
        """For text, and LoRA in a family that takes a tree of tokens. A checkpoint has it already."""
        if self.collator.shares and not self._full and len(posts) > 1 and not _last_checkpoint(work):
            requests = (map(self.codec.encode, prompts) for prompts in posts)
            decoder = self.model.get_decoder().to(PartialState(cpu=not torch.cuda.is_available()).device)
            prime(decoder, [[[*each.prefix, *each.tokens] for each in own] for own in requests], labels)

    def learn(
        self,
        items: Sequence[T],
        lessons: Callable[[T], Sequence[SftExample]],
        schedule: Schedule,
        work: Path,
        *,
        decoder: bool = True,
    ) -> None:
        """Carries on from the last checkpoint in `work`, if there is one."""
        arguments = TrainingArguments(
            output_dir=str(work),
            num_train_epochs=schedule.epochs,
            per_device_train_batch_size=schedule.batch,
            warmup_steps=WARM_UP if len(items) * schedule.epochs * WARM_UP >= schedule.batch else 0,
            seed=schedule.seed,
            bf16=self._bf16,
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
        # A batch cannot be cut up by `DataParallel`, so several GPUs take a process each.
        arguments._n_gpu = min(arguments.n_gpu, 1)
        gc.collect()  # The last stage's optimizer, and its hooks between processes.
        for weight in self._decoder:
            weight.requires_grad_(decoder)
        groups = [
            {"params": self._decoder if decoder else [], "lr": schedule.rate},
            {"params": self._projector, "lr": schedule.rate * (1 if self._full else PROJECTOR_RATE)},
        ]
        optimizer = torch.optim.AdamW([g for g in groups if g["params"]], betas=(0.9, 0.98), weight_decay=0)
        trainer = _AnswerTrainer(
            self.model,
            arguments,
            lambda batch: self.collator(list(map(lessons, batch))),
            items,
            optimizers=(optimizer, None),
        )
        trainer.train(_last_checkpoint(work))

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        (folder / "README.md").unlink(missing_ok=True)  # PEFT's model card, all blanks.
        if self._full:
            self.codec.processor.save_pretrained(folder)


class _AnswerTrainer(Trainer):
    def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> torch.Tensor:
        return answer_loss(model, inputs)


def _last_checkpoint(work: Path) -> str | None:
    """The state is written last, so a checkpoint without a whole one was cut short."""
    states = sorted(work.glob("checkpoint-*/trainer_state.json"), key=lambda path: path.stat().st_mtime_ns)
    whole = [state for state in states if state.read_bytes().endswith(b"\n}\n")]
    return str(whole[-1].parent) if whole else None

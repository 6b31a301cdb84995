"""One fine-tuning run: its base model, its options, and the folder that it writes and resumes from."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from models.training.finetuning.examples import TrainingOptions
from streams.events import digest
from workers.offline.finetuning.frames import Say, extract_frames
from workers.runtime.outputs import check_folder

if TYPE_CHECKING:
    from models.training.finetuning.trainer import LoraTrainer

WORK = "unfinished"


class FinetuneRun:
    """A model appears in the folder only when training has ended, and it never replaces another."""

    def __init__(self, model: str, options: TrainingOptions, folder: Path, say: Say) -> None:
        self.model, self.options, self.say = model, options, say
        self._folder, self._work, self._staged = folder, folder / WORK, folder / WORK / "model"
        check_folder(folder, WORK)
        self._work.mkdir(mode=0o700, exist_ok=True)
        shutil.rmtree(self._staged, ignore_errors=True)

    def trainer(self, **what_to_train: Any) -> "LoraTrainer":
        from models.training.finetuning.trainer import LoraTrainer  # Slow, so bad input is refused first.

        return LoraTrainer(self.model, self.options, **what_to_train)

    def frames(self, files: Iterable[Path]) -> dict[Path, tuple[str, ...]]:
        """With several processes, the first one decodes the files and the others use its cache."""
        with _processes().main_process_first():
            return extract_frames(files, self._work / "frames", self.say)

    def checkpoints(self, *inputs: object) -> Path:
        """A run resumes only from checkpoints with the same model, options and inputs."""
        return self._work / digest(self.model, self.options, *inputs)

    def save(self, trainer: "LoraTrainer", subfolder: str = "", **files: str) -> None:
        """Stage the model as it is now, with some text files, for `finish` to move into place."""
        if _processes().is_main_process:
            trainer.save(self._staged / subfolder)
            for name, text in files.items():
                (self._staged / subfolder / name).write_text(text)

    def finish(self) -> None:
        _processes().wait_for_everyone()
        if _processes().is_main_process:
            for path in self._staged.iterdir():
                path.rename(self._folder / path.name)
            shutil.rmtree(self._work)


def _processes() -> Any:
    import torch
    from accelerate import PartialState

    return PartialState(cpu=not torch.cuda.is_available())

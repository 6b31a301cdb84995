"""The folder that a fine-tuning run writes, and resumes from."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streams.events import digest
from workers.runtime.outputs import check_folder

if TYPE_CHECKING:
    from models.training.finetuning.trainer import LoraTrainer

Say = Callable[[str], None]
WORK = "unfinished"


class RunFolder:
    """A model appears in the folder only when training has ended, and never over another."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._work = folder / WORK
        self._staged = self._work / "model"
        self.frames = self._work / "frames"
        check_folder(folder, WORK)
        self._work.mkdir(mode=0o700, exist_ok=True)
        shutil.rmtree(self._staged, ignore_errors=True)

    def checkpoints(self, *facts: object) -> Path:
        """A run resumes only from one with the same facts."""
        return self._work / digest(*facts)

    @staticmethod
    def first() -> AbstractContextManager[None]:
        """Of several processes, one does the work and the others then find it done."""
        waiting: AbstractContextManager[None] = _processes().main_process_first()
        return waiting

    def keep(self, student: "LoraTrainer", name: str = "", **texts: str) -> None:
        """Set the student aside as it is now, with a file for each of `texts`."""
        if _processes().is_main_process:
            student.save(self._staged / name)
            for file, text in texts.items():
                (self._staged / name / file).write_text(text)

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

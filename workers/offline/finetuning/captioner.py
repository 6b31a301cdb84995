"""`train captioner`: UniVid's three stages, each of which starts from the result of the one before."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from models.media.captioner import Captioner
from models.training.finetuning.captions import Description, caption_examples
from models.training.finetuning.examples import SftExample
from streams.errors import Misconfigured
from streams.storage.blobs import BlobStore
from workers.admin.corrections import Correction
from workers.offline.finetuning.captions import read_captions
from workers.offline.finetuning.frames import open_pictures, sample_evenly
from workers.offline.finetuning.runs import FinetuneRun

STAGES = ("the projector alone", "synthetic captions and questions", "refined captions")


class CaptionedMedia(NamedTuple):
    frames: tuple[str | bytes, ...]
    description: Description


def train_captioner(
    run: FinetuneRun, captioner: Captioner, sets: Sequence[Path | None], reviewed: Sequence[CaptionedMedia]
) -> None:
    """`sets` has each stage's captions. A stage with no data is skipped, and each result is saved."""
    data = [_read(source, run) if source else [] for source in sets]
    data[-1] += reviewed
    stages = [(number, items) for number, items in enumerate(data, 1) if items]
    trainer = run.trainer(train_projector=True)
    for done, (number, items) in enumerate(stages, 1):
        run.say(f"Stage {number}, {STAGES[number - 1]}: {len(items):,} pictures and clips.")
        work = run.checkpoints(captioner, stages[:done])
        trainer.train(items, partial(_examples, captioner, number == 2), work, decoder=number > 1)
        run.save(trainer, "" if done == len(stages) else f"stage-{number}")
    run.finish()


def with_frames(corrections: Iterable[Correction], blobs: BlobStore) -> Iterator[CaptionedMedia]:
    """The frames are held in memory, so that no copy on disk outlives a deleted post."""
    for correction in corrections:
        frames = [blobs.get(key) for key in sample_evenly(correction.frames)]
        if all(frames):
            yield CaptionedMedia(tuple(filter(None, frames)), Description(correction.caption))


def _examples(captioner: Captioner, with_questions: bool, item: CaptionedMedia) -> list[SftExample]:
    return caption_examples(captioner, open_pictures(item.frames), item.description, with_questions)


def _read(source: Path, run: FinetuneRun) -> list[CaptionedMedia]:
    rows = list(read_captions(source, run.say))
    frames = run.frames(file for file, _ in rows)
    if not frames:
        raise Misconfigured(f"{source}: no row has a readable file in `media` and a `caption`")
    return [CaptionedMedia(frames[file], description) for file, description in rows if file in frames]

"""`train captioner`: UniVid's three stages, each starting where the last ended."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from models.media.captioner import Captioner
from models.training.finetuning import captions
from models.training.finetuning.captions import Described
from models.training.finetuning.examples import Schedule, SftExample
from streams.errors import Misconfigured
from workers.admin.corrections import corrections
from workers.offline.finetuning.captions import read_captions
from workers.offline.finetuning.frames import Frames, pictures, spread
from workers.offline.finetuning.runs import RunFolder, Say
from workers.resources import Resources

STAGES = ("the projector alone", "synthetic captions and questions", "refined captions")


class CaptionedMedia(NamedTuple):
    frames: tuple[str | bytes, ...]
    said: Described


def train_captioner(
    resources: Resources,
    sets: tuple[Path | None, Path | None, Path | None],
    model: str,
    output: RunFolder,
    *,
    reviewed: bool,
    schedule: Schedule,
    full: bool,
    say: Say,
) -> None:
    """A stage with no data is skipped. Each but the last is kept too, in a folder of its own."""
    with output.first(), closing(Frames(output.frames, say)) as frames:
        data = [_read(source, frames, say) if source else [] for source in sets]
    if reviewed:
        if not (corrected := list(_reviewed(resources))):
            raise Misconfigured("--reviewed: no caption has been corrected in the review console")
        data[2] += corrected
    stages = [(number, shown) for number, shown in enumerate(data, 1) if shown]

    from models.training.finetuning.trainer import LoraTrainer

    student = LoraTrainer(model, seed=schedule.seed, full=full, looking=True)
    captioner = Captioner.of(resources.policy, small=resources.models.profile == "cpu")
    for done, (number, shown) in enumerate(stages, 1):
        say(f"Stage {number}, {STAGES[number - 1]}: {len(shown):,} pictures and clips.")
        work = output.checkpoints(model, captioner, full, schedule, stages[:done])
        student.learn(shown, partial(_lessons, captioner, number == 2), schedule, work, decoder=number > 1)
        output.keep(student, "" if done == len(stages) else f"stage-{number}")
    output.finish()


def _lessons(captioner: Captioner, asking: bool, shown: CaptionedMedia) -> Sequence[SftExample]:
    return captions.lessons(captioner, pictures(shown.frames), shown.said, asking)


def _read(source: Path, frames: Frames, say: Say) -> list[CaptionedMedia]:
    found = [
        CaptionedMedia(kept, said) for file, said in read_captions(source, say) if (kept := frames.of(file))
    ]
    if not found:
        raise Misconfigured(f"{source}: no row has a readable file in `media` and a `caption`")
    return found


def _reviewed(resources: Resources) -> Iterator[CaptionedMedia]:
    """Their frames are held in memory, so that no copy outlives a deleted post."""
    for correction in corrections(resources):
        frames = [resources.blobs.get(key) for key in spread(correction.frames)]
        if all(frames):
            yield CaptionedMedia(tuple(filter(None, frames)), Described(correction.caption))

"""`train lite`: from a labelled data set to a folder that the actor can load."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from models.judges.chunks import CHUNK_BYTES, CHUNK_PICTURES
from models.judges.lite import DETAIL_FILE
from models.policy import Detail, Policy
from models.text.normalise import normalise
from models.training.finetuning import verdicts
from models.training.finetuning.examples import Schedule
from models.training.finetuning.verdicts import Sample, SftExampleBuilder
from streams.errors import Misconfigured
from workers.offline.datasets import read_examples
from workers.offline.finetuning.frames import Frames, pictures, spread
from workers.offline.finetuning.runs import RunFolder, Say

SKIP = 0.5  # The share of lower layers that stay as they are, and so need no backward pass.


def train_lite(
    dataset: Path,
    model: str,
    output: RunFolder,
    *,
    policy: Policy,
    detail: Detail,
    langs: Sequence[str],
    posts: int,
    schedule: Schedule,
    full: bool,
    say: Say,
) -> None:
    rows = list(_labelled(dataset, policy, say))
    spoken = [lang for lang, _ in Counter(lang for own, _ in rows for lang in own).most_common()]
    langs = (spoken if "all" in langs else langs or spoken[:1]) or ["en"]
    samples = [sample for own, sample in rows if not own or set(own) & set(langs)]
    if len({bool(sample.labels) for sample in samples}) < 2:
        raise Misconfigured(
            f"{dataset}: it takes harmless posts and posts with the policy's labels, in {', '.join(langs)}"
        )
    ours = verdicts.generated(policy, langs)
    if len(ours) > len(samples):  # They know nothing of an operator's own labels, so must not drown those.
        ours = verdicts.choose(ours, len(samples), schedule.seed)
    chosen = verdicts.choose([*samples, *ours], posts, schedule.seed)

    from models.training.finetuning.trainer import LoraTrainer

    student = LoraTrainer(model, seed=schedule.seed, full=full, skip=SKIP)
    if not student.codec.sees_images and any(sample.media for sample in chosen):
        raise Misconfigured(f"model {model} does not see pictures, and {dataset} has some")
    with output.first():
        chosen = list(_framed(chosen, output.frames, say))
    generated = sum(sample.source == verdicts.GENERATED for sample in chosen)
    say(f"Training on {len(chosen):,} posts in {', '.join(langs)}, {generated:,} of them generated.")
    tutor = SftExampleBuilder(policy, detail, chosen, schedule.seed)
    work = output.checkpoints(model, policy.version, detail, full, schedule, chosen)
    texts = [sample for sample in chosen if not sample.media]
    student.prime(list(map(tutor.plain, texts)), [sample.labels for sample in texts], work)
    student.learn(chosen, lambda sample: tutor.lessons(sample, pictures(sample.media)), schedule, work)
    output.keep(student, **{DETAIL_FILE: f"{detail}\n"})
    output.finish()


def _labelled(dataset: Path, policy: Policy, say: Say) -> Iterator[tuple[list[str], Sample]]:
    """The rows that `eval` would score, each with its languages."""
    names, left = frozenset(policy.labels), Counter[str]()
    for row, example in read_examples(dataset):
        if row.error:
            say(f"Left out {row.place}: {row.error}")
        elif example.breaks(names) is None:
            left["are judged for none of the policy's labels"] += 1
        elif not (row.media or normalise(row.text[:CHUNK_BYTES])) or len(row.text.encode()) > CHUNK_BYTES:
            # Past one chunk, a label may rest on words that are not shown.
            left[f"are empty or over {CHUNK_BYTES:,} bytes"] += 1
        else:
            sample = Sample(
                text=row.text,
                labels=tuple(label for label in row.labels if label in names),
                source=Path(row.place.rpartition(":")[0]).name,
                reason=str(row.fields.get("reason") or ""),
                media=tuple(map(str, row.media)),
            )
            yield [lang.partition("-")[0].lower() for lang in row.langs], sample
    for cause, count in left.items():
        say(f"Left out {count:,} posts that {cause}.")


def _framed(samples: Sequence[Sample], folder: Path, say: Say) -> Iterator[Sample]:
    """With a chunk of frames in place of their files."""
    with closing(Frames(folder, say)) as frames:
        for sample in samples:
            if all(each := [frames.of(Path(file)) for file in sample.media]):
                yield replace(sample, media=spread([frame for own in each for frame in own], CHUNK_PICTURES))

"""`train lite`: from a labelled data set to a folder that the actor can load."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from models.judges.chunks import CHUNK_BYTES, CHUNK_PICTURES
from models.judges.lite import DETAIL_FILE
from models.policy import Detail, Policy
from models.text.language import base_languages
from models.text.normalise import normalise
from models.training.finetuning import verdicts
from models.training.finetuning.verdicts import Sample, SftExampleBuilder
from streams.errors import Misconfigured
from workers.offline.datasets import read_examples
from workers.offline.finetuning.frames import Say, open_pictures, sample_evenly
from workers.offline.finetuning.runs import FinetuneRun

FROZEN_SHARE = 0.5  # The lower layers are frozen, so they need no backward pass.


def train_lite(
    run: FinetuneRun, dataset: Path, policy: Policy, detail: Detail, langs: Sequence[str], posts: int
) -> None:
    rows = list(_labelled(dataset, policy, run.say))
    present = [lang for lang, _ in Counter(lang for own, _ in rows for lang in own).most_common()]
    wanted = sorted(base_languages(langs))
    langs = (present if "all" in wanted else wanted or present[:1]) or ["en"]
    samples = [sample for own, sample in rows if not own or set(own) & set(langs)]
    if len({bool(sample.labels) for sample in samples}) < 2:
        raise Misconfigured(
            f"{dataset}: it takes harmless posts and posts with the policy's labels, in {', '.join(langs)}"
        )
    synthetic = verdicts.generated(policy, langs)
    if len(synthetic) > len(samples):  # They lack an operator's own labels, so they must not dominate.
        synthetic = verdicts.choose(synthetic, len(samples), run.options.seed)
    chosen = verdicts.choose([*samples, *synthetic], posts, run.options.seed)

    trainer = run.trainer(frozen_share=FROZEN_SHARE)
    if not trainer.codec.sees_images and any(sample.media for sample in chosen):
        raise Misconfigured(f"model {run.model} does not see pictures, and {dataset} has some")
    chosen = list(_with_frames(chosen, run))
    generated = sum(sample.source == verdicts.GENERATED for sample in chosen)
    run.say(f"Training on {len(chosen):,} posts in {', '.join(langs)}, {generated:,} of them generated.")
    builder = SftExampleBuilder(policy, detail, chosen, run.options.seed)
    work = run.checkpoints(policy.version, detail, chosen)
    texts = [sample for sample in chosen if not sample.media]
    trainer.init_from_probes(list(map(builder.plain_prompts, texts)), [each.labels for each in texts], work)
    trainer.train(chosen, lambda sample: builder.examples(sample, open_pictures(sample.media)), work)
    run.save(trainer, **{DETAIL_FILE: f"{detail}\n"})
    run.finish()


def _labelled(dataset: Path, policy: Policy, say: Say) -> Iterator[tuple[list[str], Sample]]:
    """The rows that `eval` would score, each with its languages."""
    names, left = frozenset(policy.labels), Counter[str]()
    for row, example in read_examples(dataset):
        if row.error:
            say(f"Left out {row.place}: {row.error}")
        elif example.breaks(names) is None:
            left["are judged for none of the policy's labels"] += 1
        elif example.unsafe and not example.labels & names:
            left["are unsafe, but have none of the policy's labels"] += 1
        elif not (row.media or normalise(row.text[:CHUNK_BYTES])) or len(row.text.encode()) > CHUNK_BYTES:
            # Only one chunk is shown, and the label may depend on words beyond it.
            left[f"are empty or over {CHUNK_BYTES:,} bytes"] += 1
        else:
            sample = Sample(
                text=row.text,
                labels=tuple(label for label in row.labels if label in names),
                source=Path(row.place.rpartition(":")[0]).name,
                reason=str(row.fields.get("reason") or ""),
                media=tuple(map(str, row.media)),
            )
            yield sorted(base_languages(row.langs)), sample
    for cause, count in left.items():
        say(f"Left out {count:,} posts that {cause}.")


def _with_frames(samples: Sequence[Sample], run: FinetuneRun) -> Iterator[Sample]:
    """Replace each sample's files with as many of their frames as fit in one chunk."""
    frames = run.frames(Path(file) for sample in samples for file in sample.media)
    for sample in samples:
        if all(Path(file) in frames for file in sample.media):
            own = [frame for file in sample.media for frame in frames[Path(file)]]
            yield replace(sample, media=sample_evenly(own, CHUNK_PICTURES))

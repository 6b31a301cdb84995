"""`skysieve train lite` and `skysieve train captioner`, with the commands that prepare captions."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streams.errors import Misconfigured
from workers.cli.common import printable, with_resources

if TYPE_CHECKING:
    from workers.resources import Resources

Model = Annotated[
    str | None, typer.Option(metavar="NAME", help="Start from this hub model or folder, not the current one.")
]
Folder = Annotated[
    Path, typer.Option(metavar="DIR", help="Where the result goes. A stopped run resumes from there.")
]
Epochs = Annotated[int, typer.Option(min=1, help="Passes over the data.")]
Batch = Annotated[int, typer.Option(min=1, help="Examples a step, on each device.")]
Rate = Annotated[
    float | None, typer.Option(min=0, help="Peak learning rate. By default one that suits the job.")
]
Seed = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, help="Fixes the examples, their order and the start.")
]
Full = Annotated[bool, typer.Option("--full", help="Train the decoder's own weights, not LoRA adapters.")]

FULL_RATE = 2e-5  # The default learning rate with --full.
LANG = "Train on posts in this language, or `all`. May be repeated. By default the data's commonest."
PAIRS = "Stage 1, for the projector alone: any media with captions."
SYNTHETIC = "Stage 2: a teacher's captions, questions and answers."
REVIEWED = "Add to stage 3 the captions that were corrected in the review console."

captions = typer.Typer(help="Make and correct captions for `train captioner`.", no_args_is_help=True)


@with_resources
def lite(
    resources: "Resources",
    dataset: Annotated[
        Path, typer.Argument(metavar="DATASET", help="A file or folder of posts with `labels`.")
    ],
    output: Folder,
    model: Model = None,
    posts: Annotated[int, typer.Option(min=2, help="How many posts to choose.")] = 1280,
    lang: Annotated[list[str] | None, typer.Option(metavar="CODE", help=LANG)] = None,
    detail: Annotated[
        Literal["labels", "rationale", "details", "full"],
        typer.Option(help="How much of the policy it learns to read, and reads when it serves."),
    ] = "labels",
    epochs: Epochs = 1,
    batch: Batch = 16,
    rate: Rate = None,
    seed: Seed = 0,
    full: Full = False,
) -> None:
    """Fine-tune the Lite judge's verdict, labels and reason."""
    from models.training.finetuning.examples import TrainingOptions
    from workers.offline.finetuning.lite import train_lite
    from workers.offline.finetuning.runs import FinetuneRun

    options = TrainingOptions(epochs, batch, rate or (FULL_RATE if full else 3e-4), seed, full)
    run = FinetuneRun(model or _model_in_use(resources, resources.settings.model), options, output, _say)
    train_lite(run, dataset, resources.policy.for_models, detail, lang or (), posts)
    _say(f"To serve it, set SKYSIEVE_JUDGE=lite and SKYSIEVE_MODEL={output.resolve()}")


@with_resources
def captioner(
    resources: "Resources",
    output: Folder,
    pairs: Annotated[Path | None, typer.Option(metavar="SET", help=PAIRS)] = None,
    synthetic: Annotated[Path | None, typer.Option(metavar="SET", help=SYNTHETIC)] = None,
    refined: Annotated[Path | None, typer.Option(metavar="SET", help="Stage 3: corrected captions.")] = None,
    reviewed: Annotated[bool, typer.Option("--reviewed", help=REVIEWED)] = False,
    model: Model = None,
    epochs: Epochs = 2,
    batch: Batch = 4,
    rate: Rate = None,
    seed: Seed = 0,
    full: Full = False,
) -> None:
    """Fine-tune the captioner in three stages. One with no data is skipped."""
    from models.media.captioner import Captioner
    from models.training.finetuning.examples import TrainingOptions
    from workers.admin.corrections import corrections
    from workers.offline.finetuning.captioner import train_captioner, with_frames
    from workers.offline.finetuning.runs import FinetuneRun

    if not (pairs or synthetic or refined or reviewed):
        raise Misconfigured("give at least one of --pairs, --synthetic, --refined and --reviewed")
    corrected = list(with_frames(corrections(resources.database), resources.blobs)) if reviewed else []
    if reviewed and not corrected:
        raise Misconfigured("--reviewed: no caption has been corrected in the review console")
    options = TrainingOptions(epochs, batch, rate or (FULL_RATE if full else 1e-3), seed, full)
    name = model or _model_in_use(resources, resources.settings.caption_model)
    prompts = Captioner.of(resources.policy.for_models, small=resources.models.profile == "cpu")
    train_captioner(FinetuneRun(name, options, output, _say), prompts, (pairs, synthetic, refined), corrected)
    _say(f"To serve it, set SKYSIEVE_CAPTION_MODEL={output.resolve()}")


@captions.command()
@with_resources
def synthesise(
    resources: "Resources",
    source: Annotated[Path, typer.Argument(metavar="MEDIA", help="A folder of media, or a file of posts.")],
    output: Annotated[Path, typer.Option(metavar="FILE.jsonl", help="A stopped run resumes from it.")],
) -> None:
    """Have the model at the endpoint write captions, questions and answers."""
    from workers.offline.finetuning.captions import synthesise as ask_teacher

    if resources.models.profile != "endpoint":
        raise Misconfigured("the teacher is the model at the setting endpoint, which is not in use")
    teacher = resources.models.chat(resources.models.captioner_name)
    added = ask_teacher(source, output, teacher, resources.policy.for_models, _say)
    _say(f"Added {added:,} captions to {output}.")


@captions.command()
def export(
    source: Annotated[Path, typer.Argument(metavar="SET", help="Captions to correct.")],
    output: Annotated[Path, typer.Option(metavar="FILE.csv", help="The sheet to write.")],
) -> None:
    """Write captions to a spreadsheet, with a column for corrections."""
    from workers.offline.finetuning.captions import export_sheet

    count = export_sheet(source, output, _say)
    _say(f"Wrote {count:,} captions. Under `correction`, put a better one or ok.")


@captions.command("import")
def import_(
    sheet: Annotated[Path, typer.Argument(metavar="SHEET", help="The corrected spreadsheet, as CSV.")],
    output: Annotated[Path, typer.Option(metavar="FILE.jsonl", help="The set to write, for --refined.")],
) -> None:
    """Read back the captions that were corrected or accepted."""
    from workers.offline.finetuning.captions import import_sheet

    _say(f"Wrote {import_sheet(sheet, output, _say):,} refined captions to {output}.")


def _model_in_use(resources: "Resources", setting: str | None) -> str:
    """A CPU can train only the small model, so that is its default for the judge too."""
    from workers.resources.models import CPU_CAPTIONER

    models = resources.models
    if models.profile == "endpoint":
        raise Misconfigured("a model at an endpoint cannot be trained; name its weights with --model")
    return setting or (CPU_CAPTIONER if models.profile == "cpu" else models.model_name)


def _say(line: str) -> None:
    typer.echo(printable(line), err=True)

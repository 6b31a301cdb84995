"""The `skysieve` command."""

import atexit
import gc
import io
import logging
import os
import sys
from typing import TYPE_CHECKING

import typer

from workers.cli import (
    console,
    dlq,
    evaluate,
    finetuning,
    labeler,
    learning,
    policy,
    posts,
    precedents,
    replay,
    report,
    run,
    status,
    tail,
    trend,
    worker,
)

if TYPE_CHECKING:
    from workers.resources.models import Models

GC_THRESHOLD = 50_000  # At Python's default of 700, the collector scans each import and batch many times.

app = typer.Typer(
    help="Moderate Bluesky: every frame is looked at, and every label says why.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(worker.worker)
app.command()(tail.tail)
app.command()(status.status)
app.command()(status.shed)
app.command()(posts.explain)
app.command()(posts.forget)
app.command()(report.report)
app.command()(console.console)
app.add_typer(console.reviewers, name="reviewers")
app.add_typer(dlq.app, name="dlq")
app.command()(learning.leakage)
app.add_typer(learning.heads, name="heads")
app.add_typer(labeler.app, name="labeler")
app.add_typer(policy.app, name="policy")
app.add_typer(precedents.app, name="precedents")
app.add_typer(trend.app, name="trend")
app.command("eval")(evaluate.evaluate)
train = typer.Typer(help="Train models on your own data.", no_args_is_help=True)
app.add_typer(train, name="train")
train.command()(learning.risk)
train.command()(finetuning.lite)
train.command()(finetuning.captioner)
train.add_typer(finetuning.captions, name="captions")
app.command()(replay.replay)


@app.callback()
def _start(context: typer.Context) -> None:
    if not {"-h", "--help"} & set(sys.argv):
        from workers.runtime.logs import configure_logs

        os.environ.setdefault("GOMP_SPINCOUNT", "5000")  # Pools share cores, so torch must not spin for long.
        configure_logs(logging.INFO if context.invoked_subcommand == "worker" else logging.WARNING)


def main(models: "type[Models] | None" = None) -> None:
    """Exit 0 when the work was done, 2 for wrong usage or set-up, and 1 if a dependency is unavailable.

    Tests and benchmarks pass `models` of their own.
    """
    from streams.errors import DeviceLost, Misconfigured, Unavailable

    gc.set_threshold(GC_THRESHOLD)
    atexit.register(_skip_last_collections)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A post may hold what the terminal cannot show.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:]
    if arguments[:1] == ["dlq"] and all(
        word.startswith("--") and word != "--help" for word in arguments[1:2]
    ):
        arguments.insert(1, "list")  # The default, which the command-line library cannot express.
    try:
        sys.exit(app(arguments, prog_name="skysieve", standalone_mode=False, obj=models))
    except typer.TyperException as error:
        _fail(error.format_message(), 2)
    except Misconfigured as error:
        _fail(str(error), 2)
    except (Unavailable, DeviceLost) as error:
        _fail(str(error), 1)


def _skip_last_collections() -> None:
    """Python scans every object several times more as it exits, unless they are frozen."""
    if "triton" not in sys.modules:  # PyTorch imports it, and it would report its frozen objects as leaks.
        gc.freeze()


def _fail(message: str, code: int) -> None:
    print(message if message.startswith("Usage:") else f"skysieve: {message}", file=sys.stderr)
    sys.exit(code)

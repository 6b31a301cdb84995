"""`skysieve train risk`, `skysieve heads` and `skysieve leakage`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streams.errors import Misconfigured
from workers.cli.common import Hours, Json, print_json, print_table, progress, since, with_resources

if TYPE_CHECKING:
    from models.evaluation.statistics import Estimate
    from models.heads.head import Head
    from models.training.adapters.holdout import HoldoutResult
    from workers.resources import Resources

LEDGER = "ledger"
DATASET = f"A JSON Lines or CSV file of posts with `labels`, a folder of those, or `{LEDGER}`."

heads = typer.Typer(help="Show the live heads, or go back to earlier ones.", no_args_is_help=True)


@with_resources
def risk(
    resources: Resources,
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help=DATASET)],
    recall: Annotated[float, typer.Option(help="Share of each label that the filter passes on.")] = 0.95,
    precision: Annotated[float, typer.Option(help="Share of the actor's labels that are right.")] = 0.9,
    extra_flags: Annotated[
        float, typer.Option(help="Share of recent posts that may be newly flagged.")
    ] = 0.02,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save the heads, for the setting `heads`.")
    ] = None,
    promote: Annotated[bool, typer.Option(help="Make live what is not worse.")] = True,
    hours: Hours = None,
    json: Json = False,
) -> None:
    """Teach the risk filter and the cpu actor from labelled posts, and promote what is not worse."""
    from models.training.adapters.trainer import HeadTrainer
    from workers.offline.featurize import read_rows
    from workers.offline.training_rows import from_file, from_ledger, recent_posts
    from workers.registry import heads as store
    from workers.runtime.outputs import check_folder

    if not (0 < recall < 1 and 0 < precision < 1 and 0 <= extra_flags <= 1):
        raise Misconfigured(
            "--recall, --precision and --extra-flags are shares between 0 and 1, such as 0.95"
        )
    if hours is not None and dataset != LEDGER:
        raise Misconfigured(f"--hours is for `{LEDGER}`, not for a file")
    if promote and resources.settings.heads:
        raise Misconfigured("the setting heads hides the live heads; unset it, or give --no-promote")
    current = resources.snapshot().heads()
    if output:
        check_folder(output, *(f"{role}.safetensors" for role in current))
    goals = {"filter": recall}
    if resources.models.judge_kind == "classifier":
        goals["multilingual"] = precision
    if dataset == LEDGER:
        rows = from_ledger(resources.database, resources.policy.for_models, since(hours))
    else:
        rows = from_file(dataset, resources.policy.for_models, partial(read_rows, resources, whole=False))
    traffic = recent_posts(resources.database)
    with progress(quiet=json) as say:
        result = HeadTrainer(current, resources.policy.for_models, goals, say, traffic, extra_flags).train(
            rows
        )
    if output:
        store.save_heads(result.heads, output)
    if promoted := promote and result.passed:
        store.promote(resources.kv, result.heads, over=current)
    if json:
        found = {"rows": len(rows), "trials": result.holdout, "notes": result.notes, "passed": result.passed}
        print_json(found | {"promoted": promoted, "heads": store.names(result.heads)})
        return
    print(f"{len(rows):,} rows. Figures are current > new, on rows that neither learned from.")
    print("Recall, precision and share are of what the filter passes on, or the actor labels.")
    sample = f"your newest {len(traffic):,} posts" if traffic else "invented harmless posts"
    print(f"Flagged is the share of {sample} that the actor would not approve.\n")
    figures = ("AUROC", "recall", "precision", "share", "flagged", "threshold")
    print_table(("head", "label", "in", "tried on", *figures, "result"), map(_holdout_row, result.holdout))
    print(*(f"\nNot learned: {note}." for note in result.notes), sep="")
    if promoted:
        print("Promoted what passed, on every replica. `skysieve heads rollback` undoes it.")
    else:
        print("Not promoted, as you asked." if result.passed else "Not promoted: nothing passed.")
    if output:
        print(f"Saved. To try them: SKYSIEVE_HEADS={output} skysieve replay")


@heads.command()
@with_resources
def show(resources: Resources, json: Json = False) -> None:
    """Name the heads that judge now, with what they were taught."""
    _print_heads(resources.snapshot().heads(), json)


@heads.command()
@with_resources
def rollback(
    resources: Resources,
    everything: Annotated[bool, typer.Option("--all", help="Go back to the shipped heads.")] = False,
    json: Json = False,
) -> None:
    """Undo the last promotion, on every replica. Decisions already made stand."""
    from workers.registry.heads import promoted_heads, roll_back

    roll_back(resources.kv, to_shipped=everything)
    _print_heads(promoted_heads(resources.kv), json)


@with_resources
def leakage(
    resources: Resources,
    hours: Hours = None,
    posts: Annotated[int, typer.Option(min=1, help="Read at most this many, the newest.")] = 200_000,
    json: Json = False,
) -> None:
    """Measure what the filter lets slip, and how often people overturn a label."""
    from workers.offline.leakage import measure

    report = measure(resources.database, since(hours), posts)
    if json:
        print_json(report)
        return
    print(f"Leakage, in the newest {report.posts:,} posts. Brackets hold 95% intervals.")
    for each in report.filters:
        print(f"\n{each.filter} approved {each.approved:,}, of which {each.audited:,} were audited.")
        print(f"  Approvals that are violations: {_percent(each.leakage)}")
        print(f"  Approvals that are violations or reviews: {_percent(each.flagged)}")
        print(f"  Violations that it approves: {_percent(each.missed)}")
    print("\nOver-removal, among the labelled posts that a person ruled on.\n")
    rows = ((each.label, each.reviewed, each.overturned, _percent(each.rate)) for each in report.over_removal)
    print_table(("label", "ruled on", "overturned", "rate"), rows)


def _percent(found: Estimate | None) -> str:
    return f"{found.value:.2%} ({found.low:.2%} to {found.high:.2%})" if found else "not known yet"


def _holdout_row(row: HoldoutResult) -> list[object]:
    from msgspec.structs import astuple

    pairs = zip(astuple(row.current), astuple(row.new), strict=True)
    figures = (" > ".join("-" if each is None else f"{each:.2f}" for each in pair) for pair in pairs)
    return [row.head, row.label, row.medium, row.tried_on, *figures, row.threshold, row.failure or "passed"]


def _print_heads(found: Mapping[str, Head], as_json: bool) -> None:
    if as_json:
        print_json({role: {"name": head.name, "card": head.meta} for role, head in found.items()})
        return
    rows = [(role, head.name, len(head.adapters)) for role, head in found.items()]
    print_table(("role", "name", "adapters"), rows)
    adapters = [
        (role, one.label, " ".join(one.media or one.languages) or "-", f"{one.threshold:.3g}", one.policy)
        for role, head in found.items()
        for one in head.meta.adapters
    ]
    if adapters:
        print()
        print_table(("role", "label", "media or languages", "threshold", "policy"), adapters)

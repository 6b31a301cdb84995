"""`skysieve replay`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from workers.cli.common import (
    Hours,
    Json,
    print_account_changes,
    print_json,
    print_table,
    printable,
    progress,
    since,
    with_resources,
)

if TYPE_CHECKING:
    from workers.offline.replay import Backtest, Flip, Outcome
    from workers.resources import Resources

EXAMPLES = 3


@with_resources
def replay(
    resources: Resources,
    hours: Hours = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the newest N posts.")] = None,
    json: Json = False,
) -> None:
    """Show what would flip under the given policy and settings. Nothing is decoded or published."""
    from contextlib import suppress

    import msgspec

    from workers.offline.replay import Replay

    backtest = Replay(resources)
    with progress(quiet=json) as say, suppress(KeyboardInterrupt):
        for posts in backtest.run(since(hours), limit):
            say(f"{posts:,} replayed, {len(backtest.result.flips):,} flip. Ctrl-C reports on those.")
    if json:
        print_json(msgspec.structs.asdict(backtest.result) | {"labels": backtest.result.by_label()})
    else:
        _show(backtest.result)


def _show(result: Backtest) -> None:
    which = "retained" if result.finished else "newest"
    print(
        f"Under policy {result.policy}, {len(result.flips):,} of {result.posts:,} {which} posts would flip."
    )
    if result.ruled_by_people:
        print(
            f"People ruled on {result.ruled_by_people:,}, which stay as they are. The machine agreed with"
            f" them on {result.people_agree_before:,}, and would on {result.people_agree_after:,}."
        )
    if result.without_frames:
        print(f"{result.without_frames:,} were judged from captions alone, as their frames have expired.")
    if result.never_judged:
        print(f"{result.never_judged:,} more were left out, as they were never judged; see `skysieve dlq`.")
    print_account_changes(result.accounts)
    if counts := result.by_label():
        print()
        rows = ((label, change, posts) for label, each in counts.items() for change, posts in each.items())
        print_table(("label", "from, to", "posts"), rows)
    examples: dict[str, list[Flip]] = {}
    for flip in result.flips:
        for title in [f"{label}, {old} to {new}" for label, old, new in flip.changes()] or ["No label"]:
            examples.setdefault(title, []).append(flip)
    for title, flips in sorted(examples.items()):
        print(f"\n{title}:")
        for flip in flips[:EXAMPLES]:
            print(f"  {printable(flip.uri)}  {_brief(flip.before)} -> {_brief(flip.after)}")
            print(f"    {printable(flip.text)}")
    if any(len(flips) > EXAMPLES for flips in examples.values()):
        print("\n--json lists them all.")


def _brief(outcome: Outcome) -> str:
    score = [] if outcome.score is None else [f"{outcome.score:.2f}"]
    return " ".join([outcome.verdict, *outcome.labels, *score])

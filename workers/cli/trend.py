"""`skysieve trend`: what is bursting, and the heads that were taught."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from workers.cli.common import Hours, Json, on_bus, print_json, print_table, printable, since, with_resources

if TYPE_CHECKING:
    from models.trends.head import TrendHead
    from streams.events import Post
    from workers.offline.sweep import Sweeper, SweepResult
    from workers.resources import Resources

app = typer.Typer(
    help="See what is bursting, teach a label by example, sweep the past.", no_args_is_help=True
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="A head. Unless named, it is called by its label.")]

EXAMPLES = "Files or folders as for run, URIs of archived posts, or the id of a trend."
SHOWN, MAX_QUOTE = 10, 120


@app.command("list")
@with_resources
def list_(resources: Resources, json: Json = False) -> None:
    """Show the last day's trends, the most harmful first, and the heads."""
    from streams.trends.matches import count_matches
    from workers.pools.trend.detected import TrendDescriber

    database = resources.database
    trends = TrendDescriber(database).last_day()
    matches = count_matches(database)
    heads = [_facts(head, matches) for _, head in sorted(resources.snapshot().trend_heads.by_name.items())]
    if json:
        print_json({"trends": trends, "heads": heads})
        return
    if trends:
        header = ("trend", "until", "harm", "authors", "growth", "flagged", "risk", "medium", "words")
        print_table(
            header,
            (
                (t.id, t.until, f"{t.harm:.2f}", t.authors, f"{t.growth:.0f}x", f"{t.flagged:.0%}",
                 f"{t.risk:.2f}", t.medium, " ".join(t.words))
                for t in trends
            ),
        )  # fmt: skip
    else:
        print("No trend was detected in the last day.")
    if heads:
        print()
        columns = ("name", "label", "status", "medium", "examples", "precision", "recall", "matches")
        print_table(columns, ([head[column] for column in columns] for head in heads))


@app.command()
@with_resources
def show(
    resources: Resources,
    name: Annotated[str, typer.Argument(metavar="ID|NAME", help="A trend or a head.")],
    json: Json = False,
) -> None:
    """Show a trend and its posts, or a head with its examples and newest matches."""
    import msgspec

    from streams.errors import Misconfigured
    from streams.trends.detected import find_detected
    from streams.trends.matches import count_matches, matched_posts
    from workers.pools.trend.detected import TrendDescriber

    database, heads = resources.database, resources.snapshot().trend_heads
    if head := heads.by_name.get(name):
        facts = _facts(head, count_matches(database))
        lists = {
            "taught_from": [example.uri for example in heads.examples[head.name]],
            "newest_matches": list(dict.fromkeys(post.uri for post in matched_posts(database, name)))[:SHOWN],
        }
    elif trend := find_detected(database, name):
        facts = msgspec.to_builtins(TrendDescriber(database).describe(trend))
        lists = {"examples": list(facts.pop("examples"))}
    else:
        raise Misconfigured(f"there is no trend or head {name!r}; `skysieve trend list` shows them")
    if json:
        print_json(facts | lists)
        return
    for fact, value in facts.items():
        if fact not in ("v", "type"):
            print(f"{fact:<10} {printable(' '.join(value) if isinstance(value, tuple) else str(value))}")
    for title, uris in lists.items():
        print(f"\n{title.replace('_', ' ').capitalize()}:" + " none" * (not uris))
        posts = resources.archive.posts(uris)
        for uri in uris:
            _print_post(uri, posts.get(uri))


@app.command()
@with_resources
def teach(
    resources: Resources,
    label: Annotated[str, typer.Argument(metavar="LABEL", help="A new label, or one of the policy's.")],
    examples: Annotated[list[str], typer.Argument(metavar="EXAMPLES", help=EXAMPLES)],
    unlike: Annotated[
        list[str] | None, typer.Option(metavar="EXAMPLES", help="Posts that must not match. May be repeated.")
    ] = None,
    medium: Annotated[
        Literal["text", "media"] | None, typer.Option(help="Learn from the words, or from the pictures.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="For a second head of one label.")] = None,
    json: Json = False,
) -> None:
    """Learn a label from 5 or more examples. Its matches go to review until it is promoted."""
    from streams.trends.matches import count_matches
    from workers.admin.links import subject_of
    from workers.offline.featurize import read_rows
    from workers.offline.few_shot import gather_examples, medium_of_trends, teach_head

    database, featurize = resources.database, partial(read_rows, resources)
    posts, others = (
        gather_examples(
            database,
            [subject_of(resources.archive, resources.settings, source) for source in sources],
            featurize,
        )
        for sources in (examples, unlike or ())
    )
    medium = medium or medium_of_trends(database, examples)
    result = teach_head(database, resources.registry, label, posts, others, medium=medium, name=name)
    head, quality = result.head, result.head.quality
    shown = result.shown(SHOWN)
    if json:
        lately = {
            "posts": result.looked_at,
            "matched": len(result.matches),
            "examples": [{"uri": match.post.uri, "score": match.score} for match in shown],
        }
        extra = {"replaced": result.replaced, "left_out": result.left_out, "lately": lately}
        print_json(_facts(head, count_matches(resources.database)) | extra)
        return
    print(f"Taught {head.label} from the {head.space.medium} of {quality.examples} examples.")
    if result.left_out:
        print(f"Left out {result.left_out} that had no {head.space.medium}.")
    if result.replaced:
        print(f"This replaces the head {head.name}, whose decisions stand until a sweep; --name keeps both.")
    figures = f"precision {quality.precision:.2f}, recall {quality.recall:.2f}"
    print(f"Cross-validated against {quality.negatives:,} negatives that it chose itself: {figures}.")
    if min(quality.precision, quality.recall) < 0.5:
        print("That is poor. Give more examples, or teach each kind among them under its own --name.")
    if result.looked_at:
        print(f"Of the last {result.looked_at:,} other posts, it would have matched {len(result.matches):,}.")
    else:
        print("There is no traffic to try it on yet, so its precision on real posts is unknown.")
    for match in shown:
        _print_post(f"{match.score:.2f}  {match.post.uri}", match.post)
    print(f"New matches now go to review. Next: `skysieve trend sweep {head.name}`, `promote` or `retire`.")


@app.command()
@with_resources
def sweep(resources: Resources, name: Name, hours: Hours = None, json: Json = False) -> None:
    """Apply a head to the archive, and revise the decisions that it matches."""
    swept = _sweeping(resources, lambda sweeper: sweeper.sweep(name, since(hours)))
    _report(f"Swept {swept.posts:,} posts, of which {swept.matched:,} match.", swept, json)


@app.command()
@with_resources
def promote(resources: Resources, name: Name, json: Json = False) -> None:
    """Let a head label: its matches, those so far included, become violations."""
    _report(f"Promoted {name}.", _sweeping(resources, lambda sweeper: sweeper.promote(name)), json)
    if (
        not json
        and (label := resources.snapshot().trend_heads.get(name).label) not in resources.policy.labels
    ):
        print(f"Bluesky gets {label} only after `skysieve labeler declare`.")
        print("That describes it in a stock sentence, unless you first define it in the policy.")


@app.command()
@with_resources
def retire(resources: Resources, name: Name, json: Json = False) -> None:
    """Stop a head, and withdraw its labels and reviews."""
    _report(f"Retired {name}.", _sweeping(resources, lambda sweeper: sweeper.retire(name)), json)


def _sweeping(resources: Resources, work: Callable[[Sweeper], Awaitable[SweepResult]]) -> SweepResult:
    from workers.offline.sweep import Sweeper

    return on_bus(resources, lambda bus: work(Sweeper(resources.ledger, resources.registry, bus)))


def _report(opening: str, swept: SweepResult, json: bool) -> None:
    if json:
        print_json(swept)
        return
    labels = f"{swept.labelled:,} labels applied, {swept.withdrawn:,} withdrawn"
    print(f"{opening} {swept.revised:,} decisions revised, {labels}.")
    if swept.undecided:
        print(f"{swept.undecided:,} matches are not decided yet. Promote again once they are, to label them.")
    if swept.refused:
        print(f"{swept.refused:,} posts were passed over, as another embedder had read them.")


def _facts(head: TrendHead, matches: dict[str, int]) -> dict[str, object]:
    import msgspec

    return {
        "name": head.name,
        "label": head.label,
        "status": head.status,
        "medium": head.space.medium,
        "embedder": head.space.embedder,
        **msgspec.structs.asdict(head.quality),
        "matches": matches.get(head.name, 0),
    }


def _print_post(title: str, post: Post | None) -> None:
    print(f"  {printable(title)}")
    if post and (passages := post.passages()):
        print(f"      {printable(passages[0].text[:MAX_QUOTE])}")

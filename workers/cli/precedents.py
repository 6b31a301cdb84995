"""`skysieve precedents`: the decided cases that judges learn from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from workers.cli.common import Json, print_json, printable, with_resources

if TYPE_CHECKING:
    from streams.sources.files import Row
    from workers.resources import Resources

app = typer.Typer(help="Keep the decided cases that judges learn from.", no_args_is_help=True)


@app.command()
@with_resources
def add(
    resources: Resources,
    sources: Annotated[list[str], typer.Argument(help="Files of labelled rows, or URIs of archived posts.")],
    label: Annotated[list[str] | None, typer.Option(help="Give all of them this label, or `safe`.")] = None,
    as_json: Json = False,
) -> None:
    """Add precedents, or correct their labels. If one is faulty, none is added."""
    from models.judges.precedents import Precedent
    from streams.errors import Misconfigured
    from workers.admin.links import subject_of
    from workers.admin.review import erase_if_deleted
    from workers.offline.featurize import read_rows, with_captions
    from workers.registry.precedents import store_precedents
    from workers.resources.judges import EXAMPLES_PER_CALL

    sources = [subject_of(resources.archive, resources.settings, source) for source in sources]
    archived = resources.archive.posts(sources)
    if archived and not label:
        raise Misconfigured("an archived post needs --label: one of the policy's, or safe")
    given = _checked(resources, "--label", label) if label else None
    rows = [row for source in sources if source not in archived for row in _rows(source, given is None)]
    labels = [_checked(resources, row.place, row.labels) if given is None else given for row in rows]
    cases = [
        *zip(read_rows(resources, rows), labels, strict=True),
        *((post, given) for post in with_captions(resources, [*archived.values()])),
    ]
    # A row that was checked for only some labels is no ruling under the whole policy.
    policy = resources.policy
    partial = {row.uri for row in rows if given is None and row.known and policy.labels.keys() - row.known}
    precedents = [
        Precedent.of(post, labels or (), "" if post.uri in partial else policy.version_for(labels or ()))
        for post, labels in cases
        if post.passages()
    ]
    store_precedents(resources.kv, precedents)
    for post in archived.values():
        erase_if_deleted(resources.database, post)

    added = len({precedent.id for precedent in precedents})
    if as_json:
        print_json(
            {"added": added, "repeated": len(precedents) - added, "empty": len(cases) - len(precedents)}
        )
        return
    left_out = f"; {len(cases) - added} were empty or repeats" if added < len(cases) else ""
    print(f"Added {added} precedents{left_out}.")
    if (kind := resources.models.judge_kind) not in ("classifier", *EXAMPLES_PER_CALL):
        print(
            f"The {kind} judge does not read them, so they reach only posts with nearly the same words."
            f" To change that, set `judge` to one of: {', '.join(EXAMPLES_PER_CALL)}."
        )


@app.command("list")
@with_resources
def list_(resources: Resources, as_json: Json = False) -> None:
    """Show every precedent."""
    from streams.sources.files import SAFE
    from workers.registry.precedents import stored_precedents

    precedents = sorted(stored_precedents(resources.kv).values(), key=lambda each: (each.labels, each.id))
    if as_json:
        fields = ("id", "uri", "labels", "text", "source")
        print_json([{field: getattr(precedent, field) for field in fields} for precedent in precedents])
        return
    for precedent in precedents:
        print(f"{precedent.id}  {','.join(precedent.labels) or SAFE:<18}  {printable(precedent.text[:80])}")
    print(f"{len(precedents)} precedents.")


@app.command()
@with_resources
def remove(
    resources: Resources,
    names: Annotated[list[str], typer.Argument(help="Ids as listed, posts' ids or URIs, or sources.")],
    as_json: Json = False,
) -> None:
    """Remove precedents. If one is unknown, none is removed."""
    from streams.errors import Misconfigured
    from workers.admin.links import subject_of
    from workers.registry.precedents import stored_precedents

    wanted = {subject_of(resources.archive, resources.settings, name) for name in names}
    named = {key: {p.id, p.uri, p.source or p.id} for key, p in stored_precedents(resources.kv).items()}
    found = [key for key in named if wanted & named[key]]
    if unknown := wanted - {name for key in found for name in named[key]}:
        raise Misconfigured(f"there is no precedent {printable(min(unknown))}")
    resources.kv.update(dict.fromkeys(found))
    if as_json:
        print_json({"removed": len(found)})
    else:
        print(f"Removed {len(found)} precedents.")


@app.command()
@with_resources
def follow(
    resources: Resources,
    source: Annotated[str, typer.Argument(help="A labeler's DID, or `authors` for their own labels.")],
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="THEIRS=OURS", help="For a label that our policy names differently."),
    ] = None,
    history: Annotated[bool, typer.Option("--history", help="Begin with the labeler's first label.")] = False,
) -> None:
    """Make precedents of the archived posts that others label, until Ctrl-C."""
    import asyncio
    import logging

    from workers.runtime.logs import configure_logs
    from workers.services.follower import follow

    configure_logs(logging.INFO)
    renamed = dict(pair.partition("=")[::2] for pair in rename or ())
    held = asyncio.run(follow.follow(resources, source, renamed, history=history))
    print(f"{held:,} precedents are from {source}.")


def _rows(source: str, need_labels: bool) -> list[Row]:
    from streams.errors import Misconfigured
    from workers.offline.featurize import whole_rows

    rows = list(whole_rows(source))
    if not need_labels:
        return rows
    # Without this, a file of unlabelled posts would teach that all of them are safe.
    if not any(row.fields.get("labels") or row.known for row in rows):
        raise Misconfigured(
            f"{source}: no row has `labels`; give them all one with --label, which may be safe"
        )
    return [row for row in rows if row.labels or row.known != ()]


def _checked(resources: Resources, place: str, labels: Sequence[str]) -> Sequence[str]:
    from streams.errors import Misconfigured
    from streams.sources.files import SAFE

    if list(labels) == [SAFE]:
        return ()
    if unknown := set(labels) - resources.policy.labels.keys():
        raise Misconfigured(f"{place}: the policy has no label {printable(min(unknown))}")
    return labels

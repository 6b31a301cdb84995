"""`skysieve explain` and `skysieve forget`."""

from typing import TYPE_CHECKING, Annotated

import typer

from workers.cli.common import Json, print_json, print_table, printable, with_resources

if TYPE_CHECKING:
    from workers.admin.explain import Explanation
    from workers.resources import Resources

MAX_SHOWN = 300  # Characters of each post of a group.


@with_resources
def explain(
    resources: "Resources", uri: Annotated[str, typer.Argument(metavar="URI|DID")], json: Json = False
) -> None:
    """Show a post's way through each stage, or an account's labels, rulings and reports, or a group."""
    from streams.ledger.groups import group_kind
    from workers.admin.explain import explain_subject
    from workers.admin.groups import members_of
    from workers.admin.links import subject_of

    if group_kind(uri) and not resources.archive.case(uri):
        members = members_of(resources.database, uri)
        rows = (
            (each.decision.uri, each.decision.verdict, each.post and each.post.words()[:MAX_SHOWN])
            for each in members
        )
        if json:
            print_json([each.decision for each in members])
        else:
            print_table(("post", "verdict", "text"), rows)
        return
    found = explain_subject(
        resources.database, resources.workers_policy, subject_of(resources.archive, resources.settings, uri)
    )
    print_json(found) if json else _show(found)


@with_resources
def forget(
    resources: "Resources",
    subject: Annotated[str, typer.Argument(metavar="URI|DID")],
    json: Json = False,
) -> None:
    """Erase a post, or all of an account's, and withdraw their labels, as a delete does."""
    import asyncio

    from workers.admin.forget import forget_subject
    from workers.admin.links import subject_of

    done = asyncio.run(forget_subject(resources, subject_of(resources.archive, resources.settings, subject)))
    if json:
        print_json(done)
        return
    print(f"Erased {done.posts:,} post(s) and withdrew {done.labels_withdrawn:,} label(s). What remains:")
    for remains in done.remains:
        print(f"- {remains}")


def _show(found: "Explanation") -> None:
    from rich.console import Console

    from streams.ledger.case import REPORTS
    from streams.times import to_the_second
    from workers.cli.describe import describe, place

    console = Console(highlight=False, soft_wrap=True)

    def say(stage: str, text: str) -> None:
        print(f"{stage:9} {printable(text)}")

    if post := found.post:
        say("ingest", f"{to_the_second(post.seen_at)} from {post.origin}, cid {post.cid}")
        for index, media in enumerate(post.media):
            size = f"{media.width}x{media.height}" + (f", {media.duration_s} s" if media.duration_s else "")
            say("decode", f"media {index}: {media.error or f'{media.kind}, {size}'}")
        for passage in post.passages():
            say("read", f"{place(passage)}: {passage.text}")
        if post.risk is not None:
            say("risk", f"{post.risk}" + (", passed on only for the audit" if post.audited else ""))
    elif (account := found.account) and not found.deleted:
        say(
            "account",
            f"{account.flagged:,} of {account.records:,} posts and profiles are flagged or ruled on",
        )
        for count in account.strikes:
            say("strikes", f"{count.val}: {count.has} of {count.needs} in the last {count.days:g} days")
        for record in account.newest_flagged:
            decision, reported = record.decision, f", reported by {record.reporters}" * bool(record.reporters)
            outcome = " ".join(
                [decision.verdict, "by", decision.stage, *(each.val for each in decision.labels)]
            )
            say("flagged", f"{to_the_second(record.decided_at)} {decision.uri}: {outcome}{reported}")
    else:
        say("archive", "deleted, and erased" if found.deleted else "the post is not, or no longer, kept")
    for claim in found.claims:
        if found.account or claim.draft.group or claim.source == REPORTS:
            say(claim.source.partition(":")[0], claim.draft.justification.summary)
            continue
        models = ", ".join(f"{role} {name}" for role, name in claim.draft.models.items())
        models = models or f"policy {claim.draft.policy}"
        say(
            claim.source,
            f"attempt {claim.order}: {claim.draft.verdict}, score {claim.draft.score}; {models}",
        )
    for report in reversed(found.reports):
        words = f": {report['reason']}" if report["reason"] else ""
        say("report", f"{to_the_second(report['at'])} {report['reporter']}, {report['reason_type']}{words}")
    for id, cause in found.dead_letters.items():
        say("given up", f"dead letter {id}: {cause}")
    for step in found.revisions:
        outcome = f"{step['verdict']} by {step['stage']}" if step["verdict"] else "withdrawn"
        say(
            "ledger",
            f"{to_the_second(step['at'])} revision {step['revision']}: {outcome} {' '.join(step['labels'])}",
        )
    for label in found.published:
        until = f" until {label['exp']}" if label["exp"] else ""
        say("labeler", f"{label['cts']} {'negated' if label['neg'] else 'published'} {label['val']}{until}")
    if found.decision:
        console.print("", describe(found.decision), sep="\n", end="")

"""`skysieve policy`: change what a live system judges by."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workers.cli.common import Json, print_account_changes, print_json, print_table, with_resources

if TYPE_CHECKING:
    from workers.admin.policy_check import PolicyCheck
    from workers.resources import Resources

app = typer.Typer(help="Change the policy of a live system, on every replica.", no_args_is_help=True)

File = Annotated[Path, typer.Argument(metavar="FILE", help="The new policy.")]

CAUSES = {
    "removed": "it learned a label that is not in this policy",
    "reworded": "it learned this label under another definition",
    "unlearned": "it never learned this label, so every post goes to the actor",
}


@app.command()
@with_resources
def check(resources: Resources, file: File, json: Json = False) -> None:
    """Say what would change, and what would no longer fit."""
    from models.policy import load_policy
    from workers.admin.policy_check import check_policy

    _report(check_policy(resources, load_policy(file)), json)


@app.command()
@with_resources
def apply(resources: Resources, file: File, json: Json = False) -> None:
    """Put a policy in force. Decisions already made stand."""
    from models.policy import read_policy
    from workers.admin.policy_check import check_policy

    new = read_policy(file)
    found = check_policy(resources, new.policy)
    if new.policy != resources.registry.policies.applied():
        resources.registry.policies.apply(new)
    _report(found, json)
    if not json:
        print("Every replica uses it from its next batch. `skysieve policy rollback` undoes that.")


@app.command()
@with_resources
def rollback(resources: Resources, json: Json = False) -> None:
    """Undo the last `apply`."""
    from workers.admin.policy_check import check_policy

    undone = resources.workers_policy()
    resources.registry.policies.roll_back()
    restored = resources.registry.policies.applied()
    _report(check_policy(resources, resources.workers_policy(), undone), json)
    if not json:
        print("It is in force again." if restored else "Each process follows its own `policy` setting again.")


@app.command("list")
@with_resources
def list_(resources: Resources, json: Json = False) -> None:
    """Show every version that was applied, or that a worker started with."""
    from streams.times import to_the_second

    applied = {each.version: to_the_second(each.at) for each in resources.registry.policies.history()}
    versions = sorted(resources.registry.policies.versions(), key=lambda version: applied.get(version, ""))
    in_force = resources.workers_policy().version
    if json:
        print_json({"in_force": in_force, "applied": {version: applied.get(version) for version in versions}})
    else:
        print_table(("version", "applied"), ((version, applied.get(version)) for version in versions))
        print(f"\nIn force: {in_force}")


@app.command()
@with_resources
def show(
    resources: Resources,
    version: Annotated[
        str | None, typer.Argument(help="A decision's `policy`. By default the one in force.")
    ] = None,
    json: Json = False,
) -> None:
    """Print a policy as it was written or, with --json, with what it extends and the entries of its files."""
    from streams.errors import Misconfigured

    version, own = version or resources.workers_policy().version, resources.policy_file
    text = resources.registry.policies.text(version) or (version == own.policy.version and own.text)
    if not text:
        raise Misconfigured(f"no policy {version!r} is kept here; `skysieve policy list` shows them")
    print_json(resources.registry.policies.get(version) or own.policy) if json else print(text, end="")


@app.command()
@with_resources
def dids(
    resources: Resources,
    names: Annotated[list[str], typer.Argument(metavar="HANDLE|LIST...", help="Or their bsky.app links.")],
) -> None:
    """Print the DIDs of handles and Bluesky lists, for `trusted` and the setting `members`."""
    from streams.errors import Misconfigured
    from workers.admin.links import dids_of

    if not (found := dict.fromkeys(did for name in names for did in dids_of(resources.settings, name))):
        raise Misconfigured("the list is empty")  # As `members`, that would mean the whole network.
    print("\n".join(found))


def _report(found: PolicyCheck, json: bool) -> None:
    if json:
        print_json(found)
        return
    same = found.version == found.replaces
    print(
        f"Policy {found.version}" + (" is the one in force." if same else f", in place of {found.replaces}.")
    )
    for title, labels in (("Added", found.added), ("Removed", found.removed), ("Reworded", found.reworded)):
        if labels:
            print(f"{title}: {', '.join(labels)}")
    for label, action in found.actions.items():
        print(f"The action of {label} becomes {action}.")
    for label, threshold in found.thresholds.items():
        print(f"The threshold of {label} becomes {threshold or 'that of the judge'}.")
    for label, strikes in found.strikes.items():
        print(
            f"{strikes.posts} {label} posts in {strikes.days:g} days label their account for"
            f" {strikes.label_days:g} days."
            if strikes
            else f"{label} gives no more strikes."
        )
    print_account_changes(found.accounts)
    if found.profiles:
        print(f"The action for a machine's finding on a profile becomes {found.profiles}.")
    if found.exact_only:
        print(f"Only exact rules find these, and no model looks for them: {', '.join(found.exact_only)}")
    if found.lists:
        print("\nLists that change (--json gives the entries; a picture with borders has two hashes):")
        rows = ((c.label, c.field, c.entries, len(c.added), len(c.removed)) for c in found.lists)
        print_table(("label", "list", "entries", "added", "removed"), rows)
    if found.heads:
        print("\nHeads that do not fit (`skysieve train risk`, `skysieve trend teach`):")
        print_table(("head", "label", "cause"), ((m.head, m.label, CAUSES[m.cause]) for m in found.heads))
    if found.precedents:
        print("\nPrecedents of a label that is gone or reworded (--json gives their ids):")
        print_table(("label", "precedents"), ((label, len(ids)) for label, ids in found.precedents.items()))
    if found.standing_labels:
        print(
            "\nLabels that stand on posts, but are not in this policy (`skysieve labeler retract --label`):"
        )
        print_table(("label", "posts"), found.standing_labels.items())
    if not (found.heads or found.precedents or found.standing_labels):
        print("All heads, precedents and standing labels fit it.")

"""`skysieve labeler`."""

import asyncio
import logging
import sys
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from streams.errors import Misconfigured
from streams.times import timestamp
from workers.cli.common import Json, on_bus, print_json, printable, with_resources

if TYPE_CHECKING:
    from streams.atproto.identity import Identity
    from streams.atproto.session import Session
    from workers.resources import Resources
    from workers.services.labeler.account import LabelerAccount
    from workers.settings import Settings

T = TypeVar("T")

app = typer.Typer(help="Publish labels to Bluesky, on their own or through Ozone.", no_args_is_help=True)

Values = Annotated[list[str] | None, typer.Argument(metavar="LABEL", help="By default, all that are held.")]
Code = Annotated[str | None, typer.Option(help="The emailed sign-in code, if the account asks for one.")]
Moment = Annotated[str | None, typer.Option(metavar="TIME", help="ISO 8601; UTC unless it says otherwise.")]


@app.command()
@with_resources
def init(
    resources: "Resources", did: Annotated[str, typer.Option(help="The labeler account's DID.")]
) -> None:
    """Make the signing key, unless there is one, and print its did:key."""
    from workers.services.labeler import account

    print(account.init(resources.settings, did).public)


@app.command()
@with_resources
def rotate(resources: "Resources") -> None:
    """Make a new signing key. It takes over once `register` has put it in the DID document."""
    print(_account(resources).rotate().public)


@app.command()
@with_resources
def register(
    resources: "Resources",
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="The public HTTPS address.")] = None,
    token: Annotated[str | None, typer.Option(metavar="CODE", help="What the first run had emailed.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace another key or endpoint.")] = False,
    code: Code = None,
) -> None:
    """Put the key and the endpoint in the account's DID document."""
    from workers.services.labeler import setup

    log_in = partial(_log_in, resources.settings, code)
    print(_online(resources, setup.register, log_in, endpoint, token, replace))


@app.command()
@with_resources
def declare(resources: "Resources", code: Code = None) -> None:
    """Add the policy's and the taught labels to the account's declaration."""
    from workers.services.labeler import setup

    print(_online(resources, setup.declare, partial(_log_in, resources.settings, code)))


@app.command()
@with_resources
def serve(
    resources: "Resources",
    port: Annotated[int, typer.Option(min=0, max=65_535)] = 8700,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    publish: Annotated[
        bool, typer.Option("--publish", help="Without it, only show what would be sent.")
    ] = False,
    backfill: Annotated[
        bool, typer.Option("--backfill", help="Also send earlier labels that stand.")
    ] = False,
) -> None:
    """Carry labels from the topic to Bluesky, and take reports and appeals."""
    from workers.runtime.logs import configure_logs
    from workers.services.labeler.service import Labeler

    async def work() -> None:
        labeler = Labeler(resources, publish=publish, backfill=backfill)
        labeler.stop.on_signals()
        await labeler.run(host, port)

    configure_logs(logging.INFO)
    asyncio.run(work())


@app.command()
@with_resources
def doctor(resources: "Resources", json: Json = False) -> None:
    """Find out why labels do not show. Exits 1 if something needs fixing."""
    from workers.services.labeler.doctor import run_checks

    findings = _online(resources, run_checks)
    if json:
        print_json([each._asdict() | ({"fix": None} if each.ok else {}) for each in findings])
    else:
        for check, ok, detail, fix in findings:
            print(f"{'ok' if ok else 'FAIL':5}{check:15}{printable(detail)}")
            if not ok:
                print(f"{'':20}Fix: {printable(fix)}")
    raise typer.Exit(0 if all(each.ok for each in findings) else 1)


@app.command()
@with_resources
def status(resources: "Resources", json: Json = False) -> None:
    """Show what waits to be sent, and for how long."""
    from workers.services.labeler import doctor

    now = doctor.status(resources.database)
    if json:
        print_json(now)
        return
    print("Publishing." if now.publishing else "Running as a shadow." if now.running else "Not running.")
    for queue in now.backlog:
        print(f"{printable(queue.what):20}{queue.labels:9,} waiting, the oldest for {queue.oldest_s:,.0f} s")
    print(f"Held by the breaker: {printable(', '.join(now.held)) or 'nothing'}.")
    print(f"Subscribers: {len(now.subscribers)}. Open appeals: {now.appeals}.")
    if resources.settings.ozone:
        print(f"Reports waiting for Ozone: {now.reports_for_ozone:,}.")


@app.command()
@with_resources
def release(resources: "Resources", values: Values = None) -> None:
    """Publish what the breaker holds, and take its rate as the baseline."""
    _end_hold(resources, values, discard=False)


@app.command()
@with_resources
def discard(resources: "Resources", values: Values = None) -> None:
    """Drop what the breaker holds, and go on publishing."""
    _end_hold(resources, values, discard=True)


@app.command()
@with_resources
def retract(
    resources: "Resources",
    model: Annotated[str | None, typer.Option(metavar="NAME", help="As in a decision's `models`.")] = None,
    policy_version: Annotated[str | None, typer.Option(help="A decision's `policy`.")] = None,
    label: Annotated[str | None, typer.Option(metavar="VALUE", help="Such as `rude`.")] = None,
    since: Moment = None,
    until: Moment = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    json: Json = False,
) -> None:
    """Withdraw every machine's label that fits all of the options given."""
    from streams.labeler.reconciler import LabelReconciler
    from streams.labeler.state_store import Retraction

    if not (model or policy_version or label or since or until):
        raise Misconfigured("say what to retract: --model, --policy-version, --label, --since or --until")
    now = time.time()
    span = _parse_time(since) if since else 0, min(_parse_time(until), now) if until else now
    if span[0] > span[1]:
        raise Misconfigured("--since is after --until, or in the future")
    retraction = Retraction(*span, model or None, policy_version or None, label or None)
    public, private = LabelReconciler(resources.database).retract(retraction, now, dry_run=dry_run)
    if json:
        print_json({"public": public, "unsent": private, "dry_run": dry_run})
    else:
        print(
            f"{'Would retract' if dry_run else 'Retracting'} {public:,} public and {private:,} unsent labels."
        )


@app.command()
@with_resources
def appeals(resources: "Resources", json: Json = False) -> None:
    """List the appeals that wait for a person, oldest first."""
    from streams.labeler.reports import open_appeals

    found = open_appeals(resources.database)
    if json:
        print_json([appeal._asdict() | {"at": timestamp(appeal.at)} for appeal in found])
        return
    for appeal in found:
        print(f"{timestamp(appeal.at)}  {appeal.uri}\n  {printable(appeal.reason)}")
    print(f"{len(found)} open. See one with `skysieve explain`, and answer with `skysieve labeler rule`.")


@app.command()
@with_resources
def rule(
    resources: "Resources",
    uri: str,
    labels: Annotated[list[str], typer.Argument(metavar="LABEL", help="All that apply, or `safe`.")],
    reason: Annotated[str, typer.Option(help="Goes into the decision's justification.")] = "",
    days: Annotated[float | None, typer.Option(help="How long an account's labels last.")] = None,
) -> None:
    """Decide a post, profile, account or group as a person. That answers appeals and outranks all models."""
    from streams.labeler.reports import close_appeals, open_appeals
    from streams.ledger.groups import group_kind
    from workers.admin import review
    from workers.admin.groups import may_cover, members_of
    from workers.admin.links import subject_of

    uri = subject_of(resources.archive, resources.settings, uri)
    database, given = resources.database, [] if labels == ["safe"] else labels
    if case := resources.archive.case(uri):
        versions = {uri: case.cid}
    elif group_kind(uri):
        versions = {each.decision.uri: each.decision.cid or "" for each in members_of(database, uri)}
        for member in [each for each in versions if not may_cover(database, each, given)]:
            del versions[member]
            print(f"{printable(member)} has an open appeal, so it needs a ruling of its own.")
    else:
        versions = {uri: ""}
    appealed = {appeal.uri: appeal.cid for appeal in reversed(open_appeals(database))}
    decide = partial(
        review.rule, database, resources.registry, reason=reason, expiries=review.expiring_after(days, given)
    )
    claims = [decide(each, given, cid=cid or appealed.get(each)) for each, cid in versions.items()]
    on_bus(resources, lambda bus: resources.ledger.submit(claims, bus))
    close_appeals(database, versions)
    print("The ruling is recorded. Labels change once a `run` or a ledger worker is running.")


def _end_hold(resources: "Resources", values: list[str] | None, *, discard: bool) -> None:
    from streams.labeler.reconciler import LabelReconciler

    counts = LabelReconciler(resources.database).release(values or [], time.time(), discard=discard)
    for val, count in sorted(counts.items()):
        print(f"{'Discarded' if discard else 'Released'} {count:,} of {printable(val)}.")
    if not counts:
        print("The breaker holds nothing.")


def _account(resources: "Resources") -> "LabelerAccount":
    from workers.services.labeler.account import LabelerAccount

    return LabelerAccount(resources.settings, resources.database, lambda: resources.snapshot().labels)


def _online(resources: "Resources", work: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """Run `work(account, *arguments)` with the account's client open."""

    async def run() -> T:
        async with (account := _account(resources)).client:
            return await work(account, *arguments)

    return asyncio.run(run())


def _log_in(settings: "Settings", code: str | None, identity: "Identity") -> "Session":
    from streams.atproto.session import Session

    if given := settings.labeler_password:
        password = given.get_secret_value()
    elif sys.stdin.isatty():
        password = typer.prompt(f"Password of {identity.did}", hide_input=True)
    else:
        raise Misconfigured("set SKYSIEVE_LABELER_PASSWORD to the labeler account's password")
    return Session(identity, password, settings.allow_loopback, code)


def _parse_time(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise Misconfigured(f"{text!r} is not a time such as 2026-08-01T14:30") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

"""`labeler status` and `labeler doctor`: checks of all that must be right for labels to show."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import aiohttp
import msgspec
from yarl import URL

from streams.atproto.addresses import may_request
from streams.atproto.client import RawRecord
from streams.atproto.http import FetchError
from streams.atproto.identity import Identity
from streams.labeler import state_store
from streams.labeler.entry import NEGATIONS
from streams.labeler.log import LabelLog
from streams.labeler.outbox import backlog
from streams.labeler.referrals import waiting_referrals
from streams.labeler.reports import open_appeals
from streams.labeler.state_store import Heartbeat, OzoneProgress, State, Subscriber
from streams.labeler.values import policy_value
from streams.storage.database import Database
from workers.services.labeler.account import LabelerAccount
from workers.services.labeler.declaration import effective_values

AGENT = "skysieve-doctor"
SILENT_S = 15
LATE_S = 3600
REGISTER = "run `skysieve labeler register --endpoint https://HOST`"


class CheckOutcome(NamedTuple):
    check: str
    ok: bool
    detail: str
    fix: str


class Backlog(msgspec.Struct):
    what: str
    labels: int
    oldest_s: float
    held: bool


class LabelerStatus(msgspec.Struct):
    running: bool
    publishing: bool
    head: int
    backlog: list[Backlog]
    held: list[str]
    subscribers: list[Subscriber]
    appeals: int
    reports_for_ozone: int


def status(database: Database) -> LabelerStatus:
    now = time.time()
    heartbeat, holds = state_store.read(database, Heartbeat), state_store.read(database, State).holds
    running = heartbeat.at > now - SILENT_S
    return LabelerStatus(
        running=running,
        publishing=running and heartbeat.publishing,
        head=LabelLog(database, None).head(),
        backlog=[
            Backlog(
                "negations" if name == NEGATIONS else name,
                count,
                round(now - since, 1),
                policy_value(name) in holds,
            )
            for name, count, since in backlog(database)
        ],
        held=sorted(holds),
        subscribers=[each for each in heartbeat.subscribers if running and each.agent != AGENT],
        appeals=len(open_appeals(database)),
        reports_for_ozone=waiting_referrals(database),
    )


async def run_checks(account: LabelerAccount) -> list[CheckOutcome]:
    findings, check = list[CheckOutcome](), "DID document"
    try:
        identity = await account.client.identity(account.did)
        findings += _check_did_entries(account, identity)
        if identity.endpoint:
            findings.append(await _check_endpoint(identity.endpoint, account.client.allow_loopback))
        check = "declaration"
        findings.append(_check_declaration(account, (await account.look_up())[1]))
    except FetchError as error:
        fix = "check the DID, the setting plc_url, and that this machine can reach the network"
        findings.append(CheckOutcome(check, False, str(error), fix))
    return [*findings, *_check_server(account)]


def _check_did_entries(account: LabelerAccount, identity: Identity) -> Iterator[CheckOutcome]:
    fix = "finish Ozone's own set-up" if account.through_ozone else REGISTER
    key, endpoint = identity.label_key, identity.endpoint
    yield CheckOutcome("key entry", bool(key), key or "the DID document has no #atproto_label", fix)
    yield CheckOutcome(
        "service entry", bool(endpoint), endpoint or "the DID document has no #atproto_labeler", fix
    )
    if key and not account.through_ozone:
        ours = key in [each.public for each in account.own_keys()]
        detail = "labels are signed with that key" if ours else "that key is not in the key folder"
        yield CheckOutcome("key match", ours, detail, f"restore that key, or {REGISTER} with --replace")


def _check_declaration(account: LabelerAccount, declaration: RawRecord | None) -> CheckOutcome:
    values = effective_values(declaration.value) if declaration else []
    missing = [val for val in account.values() if val not in values]
    detail = f"it lacks {', '.join(missing)}" if missing else "it has every label in use"
    fix = "run `skysieve labeler declare`"
    return CheckOutcome("declaration", not missing, detail if declaration else "the account has none", fix)


async def _check_endpoint(endpoint: str, allow_loopback: bool) -> CheckOutcome:
    """Connect to the public endpoint as Bluesky would."""
    fix = f"have {endpoint} lead to this labeler, with a valid certificate, and let WebSockets through"
    step, timeout = "queryLabels", aiohttp.ClientTimeout(total=10)
    try:
        url = URL(endpoint)
        usable = may_request(url, None, allow_loopback) and (url.port == 443 or allow_loopback)
        if not usable or url.path != "/":
            detail = "Bluesky dials only HTTPS on port 443, with no path"
            return CheckOutcome("reachability", False, detail, REGISTER)
        async with aiohttp.ClientSession(timeout=timeout, headers={"User-Agent": AGENT}) as session:
            query = (url / "xrpc/com.atproto.label.queryLabels").with_query(uriPatterns="at://none")
            async with session.get(query, allow_redirects=False, raise_for_status=True) as response:
                (await response.json())["labels"]
            step = "subscribeLabels"
            async with session.ws_connect(url / "xrpc/com.atproto.label.subscribeLabels"):
                return CheckOutcome("reachability", True, "queryLabels and subscribeLabels answer", fix)
    except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError) as error:
        return CheckOutcome("reachability", False, f"{step} failed: {error or type(error).__name__}", fix)


def _check_server(account: LabelerAccount) -> Iterator[CheckOutcome]:
    now, heartbeat = status(account.database), state_store.read(account.database, Heartbeat)
    mode = "publishing" if now.publishing else "a shadow" if now.running else "not running on this database"
    yield CheckOutcome("server", now.publishing, mode, "run `skysieve labeler serve --publish`")
    if account.through_ozone and now.running:
        fix = "check that Ozone is up, and that the account is a moderator on its team"
        yield CheckOutcome("Ozone", not heartbeat.trouble, heartbeat.trouble or "it takes our calls", fix)
        refused = list(state_store.read(account.database, OzoneProgress).refused)
        detail = f"on {len(refused):,} subjects, such as {refused[0]}" if refused else "none"
        fix = "the log has Ozone's reasons; for a protected tag, remove it or give the account its role"
        yield CheckOutcome("refused labels", not refused, detail, fix)
    elif now.running:
        cursors = ", ".join(f"{each.agent or 'unnamed'} at {each.cursor}" for each in now.subscribers)
        detail = f"{cursors or 'none'}; the log is at {now.head}"
        fix = "Bluesky dials once the DID entries and the declaration exist; fix those, then give it time"
        yield CheckOutcome("subscribers", bool(cursors), detail, fix)
        if heartbeat.future_cursor:
            fix = "that subscriber knew an earlier log; check this machine's clock, then restart the labeler"
            yield CheckOutcome(
                "cursors", False, f"one asked for {heartbeat.future_cursor}, past the log's end", fix
            )
    fix = "look at those labels, then run `skysieve labeler release` or `discard`"
    yield CheckOutcome("breaker", not now.held, f"it holds {', '.join(now.held) or 'nothing'}", fix)
    waiting = sum(queue.labels for queue in now.backlog)
    oldest_s = max((queue.oldest_s for queue in now.backlog), default=0)
    fix = "unless they are held or undeclared, there are more than Bluesky takes: narrow the scope or policy"
    yield CheckOutcome(
        "backlog", oldest_s < LATE_S, f"{waiting:,} waiting, the oldest for {oldest_s:,.0f} s", fix
    )

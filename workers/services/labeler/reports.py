"""Takes reports and appeals through `createReport`, and has reported posts judged again."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import msgspec
import structlog
from aiohttp import web

from streams.atproto.client import NetworkClient
from streams.atproto.http import PermanentError, TryLater
from streams.atproto.record_types import is_network_record
from streams.atproto.records import storable
from streams.atproto.syntax import did_of
from streams.atproto.tokens import BadToken, TokenVerifier
from streams.bus import Bus
from streams.errors import Unavailable
from streams.events import Post, digest
from streams.labeler.reports import RateLimited, Report, TokenReused, due_reports, file_report, reschedule
from streams.ledger.archive import Archive
from streams.ledger.case import standing
from streams.storage.database import Database
from streams.times import DAY_S, timestamp
from streams.topics import Message
from workers.services.labeler.xrpc import XrpcResponseError, invalid, reply

log = structlog.get_logger()

METHOD = "com.atproto.moderation.createReport"
APPEALS = ("com.atproto.moderation.defs#reasonAppeal", "tools.ozone.report.defs#reasonAppeal")
MAX_BODY_BYTES = 128 * 1024  # The longest reason, with every character escaped.
MAX_REASON_BYTES = 20_000
BODY_S = 30
AT_ONCE = 16


class _RecordSubject(msgspec.Struct, tag_field="$type", tag="com.atproto.repo.strongRef"):
    uri: str
    cid: Annotated[str, msgspec.Meta(max_length=200)]


class _AccountSubject(msgspec.Struct, tag_field="$type", tag="com.atproto.admin.defs#repoRef"):
    did: str


class _Input(msgspec.Struct, rename="camel", omit_defaults=True):
    reason_type: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    subject: _RecordSubject | _AccountSubject
    reason: str = ""


@dataclass
class ReportHandler:
    database: Database
    client: NetworkClient
    tokens: TokenVerifier
    judge_again: Callable[[str, Post | None], Message | None]  # As in workers/admin/review.py.

    async def create(self, request: web.Request) -> web.Response:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise XrpcResponseError(401, "AuthenticationRequired", "send the report through your PDS")
        try:
            claims = await self.tokens.verify(token, METHOD)
            given = await _read(request)
            report = _report(given, claims.iss)
            token_id = digest(claims.iss, claims.jti)
            id = await asyncio.to_thread(file_report, self.database, report, token_id)
        except BadToken as error:
            raise XrpcResponseError(401, error.name, str(error)) from None
        except TokenReused:
            raise XrpcResponseError(401, "BadJwt", "the token has been used") from None
        except (RateLimited, TryLater):
            raise XrpcResponseError(429, "RateLimitExceeded", "too many reports; try again later") from None
        filed = {"id": id, "reportedBy": report.reporter, "createdAt": timestamp(report.at)}
        return reply(msgspec.to_builtins(given) | filed)

    async def resubmit_due(self, bus: Bus) -> None:
        """A report stays due until its post is safely on the bus."""
        due = await asyncio.to_thread(due_reports, self.database, time.time(), AT_ONCE)
        errors = await asyncio.gather(
            *(self._resubmit(each.uri, bus) for each in due), return_exceptions=True
        )
        for report, error in zip(due, errors, strict=True):
            now, again_at = time.time(), None
            match error:
                case TryLater() if now < report.at + DAY_S:
                    again_at = now + max(error.after_s, now - report.at)
                case None | TryLater() | PermanentError():
                    pass
                case Unavailable():
                    raise error
                case _:  # A stranger chose the post, so nothing about it may stop the labeler.
                    log.error(
                        "a reported post was not judged again", uri=report.uri, error=type(error).__name__
                    )
            await asyncio.to_thread(reschedule, self.database, report.id, again_at)

    async def _resubmit(self, uri: str, bus: Bus) -> None:
        archive = Archive(self.database)
        case = await asyncio.to_thread(archive.case, uri)
        if case and case.decision and case.decision.media and standing(case.decision):
            return  # Its media would be fetched anew, so its author could hide them to shed the label.
        fetched = None if await asyncio.to_thread(archive.post, uri) else await self.client.record(uri)
        if message := await asyncio.to_thread(self.judge_again, uri, fetched):
            await bus.send([message])


async def _read(request: web.Request) -> _Input:
    try:
        return msgspec.json.decode(await asyncio.wait_for(request.read(), BODY_S), type=_Input)
    except (ValueError, RecursionError) as error:
        raise invalid(f"the report is malformed: {error}") from None
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        raise invalid("the body stopped coming") from None


def _report(given: _Input, reporter: str) -> Report:
    subject, appeal = given.subject, given.reason_type in APPEALS
    author = subject.did if isinstance(subject, _AccountSubject) else did_of(subject.uri)
    if appeal and author != reporter:
        raise XrpcResponseError(403, "Forbidden", "only the author may appeal")
    if not (isinstance(subject, _RecordSubject) and is_network_record(subject.uri, subject.cid)):
        raise invalid("this labeler takes reports of posts only, by their URI and CID")
    if len(given.reason.encode()) > MAX_REASON_BYTES:
        raise invalid(f"the reason is over {MAX_REASON_BYTES:,} bytes")
    return Report(subject.uri, subject.cid, reporter, time.time(), appeal, storable(given.reason))

"""`createReport`, and having reported posts judged again."""

import asyncio
import time
from contextlib import suppress
from typing import Annotated

import msgspec
import structlog
from aiohttp import web

from streams.atproto.fetch import BlobFetcher, PermanentError, TryLater
from streams.atproto.records import storable
from streams.atproto.syntax import POST_URI, did_of, sha256_of
from streams.atproto.tokens import BadToken, Tokens
from streams.bus import Bus
from streams.errors import Unavailable
from streams.events import digest
from streams.labeler.reports import Replayed, Report, TooMany, due_reports, file_report, reschedule
from streams.ledger.case import standing
from streams.times import DAY_S, timestamp
from workers.admin.review import judge_again
from workers.resources import Resources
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


class ReportHandler:
    def __init__(self, resources: Resources, tokens: Tokens) -> None:
        self._resources, self._tokens = resources, tokens

    async def create(self, request: web.Request) -> web.Response:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise XrpcResponseError(401, "AuthenticationRequired", "send the report through your PDS")
        try:
            claims = await self._tokens.verify(token, METHOD)
            given = await _read(request)
            report = _report(given, claims.iss)
            token_id = digest(claims.iss, claims.jti)
            id = await asyncio.to_thread(file_report, self._resources.database, report, token_id)
        except BadToken as error:
            raise XrpcResponseError(401, error.name, str(error)) from None
        except Replayed:
            raise XrpcResponseError(401, "BadJwt", "the token has been used") from None
        except TooMany:
            raise XrpcResponseError(429, "RateLimitExceeded", "too many reports; try again later") from None
        filed = {"id": id, "reportedBy": report.reporter, "createdAt": timestamp(report.at)}
        return reply(msgspec.to_builtins(given) | filed)

    async def pass_on(self, bus: Bus, fetcher: BlobFetcher) -> None:
        """A report is due until its post is safely on the bus."""
        due = await asyncio.to_thread(due_reports, self._resources.database, time.time(), AT_ONCE)
        steps = (self._pass_on(report, bus, fetcher) for report in due)
        for report, failure in zip(due, await asyncio.gather(*steps, return_exceptions=True), strict=True):
            if isinstance(failure, Unavailable):
                raise failure
            if failure:  # A stranger chose the post, so nothing about it may stop the labeler.
                log.error(
                    "a reported post was not judged again", uri=report.uri, error=type(failure).__name__
                )
                await asyncio.to_thread(reschedule, self._resources.database, report.id, None)

    async def _pass_on(self, report: Report, bus: Bus, fetcher: BlobFetcher) -> None:
        resources, uri, again_at = self._resources, report.uri, None
        archived = (await asyncio.to_thread(resources.archive.posts, [uri])).get(uri)
        case = (await asyncio.to_thread(resources.archive.cases, [uri])).get(uri)
        # Its media would be fetched anew, so an author could shed a label by hiding them and reporting.
        labelled_media = case and case.decision and case.decision.media and standing(case.decision)
        try:
            with suppress(PermanentError):
                if not labelled_media:
                    fetched = None if archived else await fetcher.record(uri)
                    if message := await asyncio.to_thread(judge_again, resources, uri, fetched):
                        await bus.send([message])
        except TryLater as error:
            now = time.time()
            again_at = now + max(error.after_s, now - report.at) if now < report.at + DAY_S else None
        await asyncio.to_thread(reschedule, resources.database, report.id, again_at)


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
    if not (
        isinstance(subject, _RecordSubject) and POST_URI.fullmatch(subject.uri) and sha256_of(subject.cid)
    ):
        raise invalid("this labeler takes reports of posts only, by their URI and CID")
    if len(given.reason.encode()) > MAX_REASON_BYTES:
        raise invalid(f"the reason is over {MAX_REASON_BYTES:,} bytes")
    return Report(subject.uri, subject.cid, reporter, time.time(), appeal, storable(given.reason))

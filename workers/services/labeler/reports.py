"""Takes reports and appeals through `createReport`."""

import asyncio
import time
from dataclasses import dataclass
from typing import Annotated

import msgspec
from aiohttp import web

from streams.atproto.http import TryLater
from streams.atproto.record_types import is_network_record
from streams.atproto.records import storable
from streams.atproto.syntax import did_of, is_account
from streams.atproto.tokens import BadToken, TokenVerifier
from streams.events import digest
from streams.labeler.reasons import APPEAL_REASON, short_name
from streams.labeler.reports import RateLimited, Report, TokenReused, file_report
from streams.storage.database import Database
from streams.times import timestamp
from workers.services.labeler.xrpc import XrpcResponseError, invalid, reply

METHOD = "com.atproto.moderation.createReport"
MAX_BODY_BYTES = 128 * 1024  # The longest reason, with every character escaped.
MAX_REASON_BYTES = 20_000
BODY_S = 30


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
    tokens: TokenVerifier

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


async def _read(request: web.Request) -> _Input:
    try:
        return msgspec.json.decode(await asyncio.wait_for(request.read(), BODY_S), type=_Input)
    except (ValueError, RecursionError) as error:
        raise invalid(f"the report is malformed: {error}") from None
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        raise invalid("the body stopped coming") from None


def _report(given: _Input, reporter: str) -> Report:
    subject, reason_type = given.subject, short_name(given.reason_type)
    if isinstance(subject, _AccountSubject):
        uri, cid, author, known = subject.did, "", subject.did, is_account(subject.did)
    else:
        uri, cid, author = subject.uri, subject.cid, did_of(subject.uri)
        known = is_network_record(uri, cid)
    if (appeal := reason_type == APPEAL_REASON) and author != reporter:
        raise XrpcResponseError(403, "Forbidden", "only the author may appeal")
    if not known:
        raise invalid(
            "this labeler takes reports of accounts, and of posts and profiles by their URI and CID"
        )
    if len(given.reason.encode()) > MAX_REASON_BYTES:
        raise invalid(f"the reason is over {MAX_REASON_BYTES:,} bytes")
    return Report(uri, cid, reporter, time.time(), appeal, storable(given.reason), reason_type)

"""Uploads over HTTP, for an operator's own video service. docs/uploads.md describes the calls."""

import asyncio
import hashlib
import hmac
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import msgspec
import structlog
from aiohttp import web

from streams.bus import Bus
from streams.errors import Misconfigured, Unavailable
from streams.events import MAX_MEDIA_BYTES, Upload
from streams.ledger import blob_uses
from streams.topics import MEDIA
from workers.pools.ingest.originals import store_original
from workers.pools.uploads import UPLOAD_ORIGIN, as_post
from workers.resources import Resources
from workers.runtime.http import listening
from workers.runtime.shutdown import Stop
from workers.settings import address

log = structlog.get_logger()

SILENCE_S = 60
PREFIX = "upload:"


class UploadService:
    def __init__(self, resources: Resources) -> None:
        settings = resources.settings
        if not settings.upload_token:
            raise Misconfigured("uploads need a token: set SKYSIEVE_UPLOAD_TOKEN to a long random string")
        self._resources = resources
        self._host, self._port = address("uploads", str(settings.uploads))
        self._token = settings.upload_token.get_secret_value().encode()

    async def serve(self, bus: Bus, stop: Stop) -> None:
        self._bus = bus
        app = web.Application()
        app.router.add_post("/uploads", self._upload, expect_handler=self._expect)
        app.router.add_get("/uploads/{id:.+}", self._poll)
        async with listening(app, self._host, self._port) as port:
            log.info("taking uploads", host=self._host, port=port)
            await stop.sleep(None)

    async def _expect(self, request: web.Request) -> None:
        """A client that asks first is refused before it sends any of the body."""
        self._admit(request)
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0

    async def _upload(self, request: web.Request) -> web.Response:
        upload = self._admit(request)
        with _outage_as_503(), tempfile.TemporaryFile(dir=self._resources.settings.state) as file:
            sha256 = await _receive(request, file)
            file.seek(0)
            key = await asyncio.to_thread(
                store_original, self._resources.database, self._resources.blobs, upload.id, "", file
            )
            await self._bus.send(
                [MEDIA.message(as_post(msgspec.structs.replace(upload, key=key, cid=sha256)))]
            )
        return _reply({"id": upload.id, "state": "pending"}, 202, Location=f"/uploads/{upload.id}")

    async def _poll(self, request: web.Request) -> web.Response:
        self._authorise(request)
        id = request.match_info["id"]
        with _outage_as_503():
            status = await asyncio.to_thread(self._status, id) if id.isprintable() else None
        if not status:
            raise _refusal(web.HTTPNotFound, "there is no such upload, or it has expired")
        return _reply({"id": id, **status}, 200)

    def _status(self, id: str) -> dict[str, object] | None:
        pending = id.startswith(PREFIX) and blob_uses.has_any(self._resources.database, id)
        case = self._resources.archive.case(id)
        if case and case.decision and case.origin == UPLOAD_ORIGIN:
            return {"state": "decided", "decision": case.decision}
        return {"state": "pending"} if pending else None

    def _admit(self, request: web.Request) -> Upload:
        """All that can be checked without the body."""
        self._authorise(request)
        _check_size(request.content_length or 0)
        if request.content_type.startswith("multipart/") or "Content-Encoding" in request.headers:
            raise _refusal(web.HTTPUnsupportedMediaType, "send the file itself as the body, as curl -T does")
        if unknown := request.query.keys() - {"text", "author"}:
            raise _refusal(web.HTTPBadRequest, f"unknown parameter {min(unknown)}; there are text and author")
        try:
            return msgspec.convert({**request.query, "id": PREFIX + uuid.uuid4().hex, "key": "none"}, Upload)
        except msgspec.ValidationError as error:
            raise _refusal(web.HTTPBadRequest, str(error)) from error

    def _authorise(self, request: web.Request) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if not (
            scheme.lower() == "bearer" and hmac.compare_digest(token.encode(errors="replace"), self._token)
        ):
            refusal = _refusal(web.HTTPUnauthorized, "send the upload token as `Authorization: Bearer ...`")
            refusal.headers["WWW-Authenticate"] = "Bearer"
            raise refusal


async def _receive(request: web.Request, file: IO[bytes]) -> str:
    """Copy the body to `file`, and give its SHA-256."""
    sha256 = hashlib.sha256()
    try:
        while piece := await asyncio.wait_for(request.content.readany(), SILENCE_S):
            _check_size(file.tell() + len(piece))
            sha256.update(piece)
            file.write(piece)
    except (TimeoutError, ConnectionError) as error:
        raise _refusal(web.HTTPRequestTimeout, "the body stopped coming") from error
    if not file.tell():
        raise _refusal(web.HTTPBadRequest, "the body is empty")
    return sha256.hexdigest()


def _check_size(size: int) -> None:
    if size > MAX_MEDIA_BYTES:
        body = msgspec.json.encode({"error": f"the limit is {MAX_MEDIA_BYTES // 10**6} MB"}).decode()
        raise web.HTTPRequestEntityTooLarge(MAX_MEDIA_BYTES, size, text=body, content_type="application/json")


@contextmanager
def _outage_as_503() -> Iterator[None]:
    try:
        yield
    except (Unavailable, OSError) as error:
        log.warning("upload service is failing", cause=str(error))
        raise _refusal(web.HTTPServiceUnavailable, "storage is away; try again later") from error


def _refusal(kind: type[web.HTTPError], message: str) -> web.HTTPError:
    return kind(text=msgspec.json.encode({"error": message}).decode(), content_type="application/json")


def _reply(body: object, status: int, **headers: str) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(body), status=status, content_type="application/json", headers=headers
    )

"""Uploads over HTTP, for an operator's own video service. docs/uploads.md describes the calls."""

import asyncio
import hashlib
import hmac
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

import msgspec
import structlog
from aiohttp import web
from msgspec.structs import replace

from streams.bus import Bus
from streams.errors import Misconfigured, Unavailable
from streams.events import MAX_MEDIA_BYTES, Upload
from streams.ledger import blob_uses
from streams.ledger.archive import Archive
from streams.storage.blobs import BlobStore
from streams.storage.database import Database
from streams.topics import MEDIA
from workers.pools.ingest.originals import hold_until_judged, store_original
from workers.pools.uploads import UPLOAD_ORIGIN, as_post
from workers.runtime.http import listening
from workers.runtime.shutdown import Stop
from workers.settings import Settings, address

log = structlog.get_logger()

SILENCE_S = 60
PREFIX = "upload:"


class UploadService:
    def __init__(self, settings: Settings, blobs: BlobStore, database: Callable[[], Database]) -> None:
        """`database` is first called by a request, so that an outage at the start gives 503 too."""
        if not settings.upload_token:
            raise Misconfigured("uploads need a token: set SKYSIEVE_UPLOAD_TOKEN to a long random string")
        self._blobs, self._database = blobs, database
        self._scratch, self._on_kafka = settings.state, bool(settings.kafka)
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
        """Handle `Expect: 100-continue`, so that a bad request is refused before its body is sent."""
        self._validate(request)
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0

    async def _upload(self, request: web.Request) -> web.Response:
        upload = self._validate(request)
        with _outage_as_503(), tempfile.TemporaryFile(dir=self._scratch) as file:
            sha256 = await _receive(request, file)
            file.seek(0)
            post, database = as_post(replace(upload, cid=sha256)), await asyncio.to_thread(self._database)
            key = await asyncio.to_thread(store_original, database, self._blobs, post, 0, file)
            post = replace(post, media=(replace(post.media[0], stored=key),))
            await self._bus.send([MEDIA.message(post)])
            await asyncio.to_thread(hold_until_judged, database, post, on_kafka=self._on_kafka)
        pending = {"id": upload.id, "state": "pending"}
        return web.json_response(pending, status=202, headers={"Location": f"/uploads/{upload.id}"})

    async def _poll(self, request: web.Request) -> web.Response:
        self._authorise(request)
        id = request.match_info["id"]
        with _outage_as_503():
            status = await asyncio.to_thread(self._status, id) if id.isprintable() else None
        if not status:
            raise _error(web.HTTPNotFound, "there is no such upload, or it has expired")
        return web.json_response({"id": id, **status}, dumps=_json)

    def _status(self, id: str) -> dict[str, object] | None:
        pending = id.startswith(PREFIX) and blob_uses.has_any(self._database(), id)
        case = Archive(self._database()).case(id)
        if case and case.decision and case.origin == UPLOAD_ORIGIN:
            return {"state": "decided", "decision": case.decision}
        return {"state": "pending"} if pending else None

    def _validate(self, request: web.Request) -> Upload:
        """Check everything that does not need the body."""
        self._authorise(request)
        _check_size(request.content_length or 0)
        if request.content_type.startswith("multipart/") or "Content-Encoding" in request.headers:
            raise _error(web.HTTPUnsupportedMediaType, "send the file itself as the body, as curl -T does")
        if unknown := request.query.keys() - {"text", "author"}:
            raise _error(web.HTTPBadRequest, f"unknown parameter {min(unknown)}; there are text and author")
        try:
            return msgspec.convert({**request.query, "id": PREFIX + uuid.uuid4().hex, "key": "none"}, Upload)
        except msgspec.ValidationError as error:
            raise _error(web.HTTPBadRequest, str(error)) from error

    def _authorise(self, request: web.Request) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        matches = hmac.compare_digest(token.encode(errors="replace"), self._token)
        if scheme.lower() != "bearer" or not matches:
            unauthorised = partial(web.HTTPUnauthorized, headers={"WWW-Authenticate": "Bearer"})
            raise _error(unauthorised, "send the upload token as `Authorization: Bearer ...`")


async def _receive(request: web.Request, file: IO[bytes]) -> str:
    """Copy the body to `file`, and return its SHA-256."""
    sha256 = hashlib.sha256()
    try:
        while piece := await asyncio.wait_for(request.content.readany(), SILENCE_S):
            _check_size(file.tell() + len(piece))
            sha256.update(piece)
            file.write(piece)
    except (TimeoutError, ConnectionError) as error:
        raise _error(web.HTTPRequestTimeout, "the body stopped coming") from error
    if not file.tell():
        raise _error(web.HTTPBadRequest, "the body is empty")
    return sha256.hexdigest()


def _check_size(size: int) -> None:
    if size > MAX_MEDIA_BYTES:
        too_large = partial(web.HTTPRequestEntityTooLarge, MAX_MEDIA_BYTES, size)
        raise _error(too_large, f"the limit is {MAX_MEDIA_BYTES // 10**6} MB")


@contextmanager
def _outage_as_503() -> Iterator[None]:
    try:
        yield
    except (Unavailable, OSError) as error:
        log.warning("upload service is failing", cause=str(error))
        raise _error(web.HTTPServiceUnavailable, "storage is away; try again later") from error


def _error(kind: Callable[..., web.HTTPError], message: str) -> web.HTTPError:
    return kind(text=_json({"error": message}), content_type="application/json")


def _json(body: object) -> str:
    return msgspec.json.encode(body).decode()

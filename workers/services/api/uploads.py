"""Uploads over HTTP, for an operator's own video service."""

import asyncio
import hashlib
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec.structs import replace

from streams.bus import Bus
from streams.errors import Unavailable
from streams.events import MAX_MEDIA_BYTES, Upload
from streams.ledger import blob_uses
from streams.ledger.archive import Archive
from streams.storage.blobs import BlobStore
from streams.storage.database import Database
from streams.topics import MEDIA
from workers.pools.ingest.originals import hold_until_judged, store_original
from workers.pools.uploads import UPLOAD_ORIGIN, as_post
from workers.runtime.shutdown import Stop
from workers.services.api.http import (
    ApiError,
    authorise,
    body_pieces,
    check_size,
    error_responses,
    json_response,
)
from workers.settings import Settings

PREFIX = "upload:"
MAX_WAIT_S = 600
POLL_S = 0.2
PENDING: dict[str, object] = {"state": "pending"}


@dataclass
class UploadHandler:
    settings: Settings
    token: str
    blobs: BlobStore
    database: Callable[[], Database]
    bus: Bus
    stop: Stop

    async def expect(self, request: web.Request) -> None:
        """Handle `Expect: 100-continue`, so that a bad request is refused before its body is sent."""
        with error_responses():
            self._validate(request)
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0

    async def create(self, request: web.Request) -> web.Response:
        with error_responses():
            upload, wait_s = self._validate(request)
            await self._submit(request, upload)
        status = PENDING
        with suppress(Unavailable):  # The upload is safe by now, so the caller must not send it again.
            status = (wait_s and await self._wait_for(upload.id, wait_s)) or PENDING
        response = json_response({"id": upload.id, **status}, 202 if status == PENDING else 200)
        response.headers["Location"] = f"/uploads/{upload.id}"
        return response

    async def poll(self, request: web.Request) -> web.Response:
        with error_responses():
            authorise(request, self.token)
            id, wait_s = request.match_info["id"], _wait_s(request)
            if not (id.isprintable() and (status := await self._wait_for(id, wait_s))):
                raise ApiError(404, "there is no such upload, or it has expired")
            return json_response({"id": id, **status})

    async def _submit(self, request: web.Request, upload: Upload) -> None:
        sha256 = hashlib.sha256()
        with tempfile.TemporaryFile(dir=self.settings.state) as file:
            async for piece in body_pieces(request, MAX_MEDIA_BYTES):
                sha256.update(piece)
                file.write(piece)
            file.seek(0)
            post = as_post(replace(upload, cid=sha256.hexdigest()))
            database = await asyncio.to_thread(self.database)
            key = await asyncio.to_thread(store_original, database, self.blobs, post, 0, file)
        post = replace(post, media=(replace(post.media[0], stored=key),))
        await self.bus.send([MEDIA.message(post)])
        await asyncio.to_thread(hold_until_judged, database, post, on_kafka=bool(self.settings.kafka))

    async def _wait_for(self, id: str, wait_s: float) -> dict[str, object] | None:
        """The status once it is no longer pending, the time is up, or the service stops."""
        deadline = time.monotonic() + wait_s
        while (status := await asyncio.to_thread(self._status, id)) == PENDING:
            if (left_s := deadline - time.monotonic()) <= 0 or await self.stop.sleep(min(POLL_S, left_s)):
                break
        return status

    def _status(self, id: str) -> dict[str, object] | None:
        pending = id.startswith(PREFIX) and blob_uses.has_any(self.database(), id)
        case = Archive(self.database()).case(id)
        if case and case.decision and case.origin == UPLOAD_ORIGIN:
            return {"state": "decided", "decision": case.decision}
        return PENDING if pending else None

    def _validate(self, request: web.Request) -> tuple[Upload, float]:
        """Check everything that does not need the body. Give the upload, and how long to wait for it."""
        authorise(request, self.token)
        check_size(request.content_length or 0, MAX_MEDIA_BYTES)
        if request.content_type.startswith("multipart/") or "Content-Encoding" in request.headers:
            raise ApiError(415, "send the file itself as the body, as curl -T does")
        if unknown := request.query.keys() - {"text", "author", "wait"}:
            raise ApiError(400, f"unknown parameter {min(unknown)}; there are text, author and wait")
        fields = {**request.query, "id": PREFIX + uuid.uuid4().hex, "key": "none"}
        try:
            return msgspec.convert(fields, Upload), _wait_s(request)
        except msgspec.ValidationError as error:
            raise ApiError(400, str(error)) from error


def _wait_s(request: web.Request) -> float:
    seconds = Annotated[float, msgspec.Meta(ge=0, le=MAX_WAIT_S)]
    try:
        return float(msgspec.convert(request.query.get("wait", 0), seconds, strict=False))
    except msgspec.ValidationError as error:
        raise ApiError(400, f"wait must be a number of seconds from 0 to {MAX_WAIT_S}") from error

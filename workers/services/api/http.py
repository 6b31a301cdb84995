"""What the API's routes share: the token, reading a body, and errors."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager

import msgspec
import structlog
from aiohttp import web

from streams.errors import Unavailable

log = structlog.get_logger()

SILENCE_S = 60


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def error_responses(shape: Callable[[ApiError], object] = str) -> Iterator[None]:
    """Answer an `ApiError` or an outage with JSON, whose field `error` has this shape."""

    def response(error: ApiError) -> web.HTTPError:
        headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
        body = _json({"error": shape(error)})
        answer = web.HTTPError(text=body, content_type="application/json", headers=headers)
        answer.set_status(error.status)
        return answer

    try:
        yield
    except ApiError as error:
        raise response(error) from error
    except (Unavailable, OSError) as error:
        log.warning("the API is failing", cause=str(error))
        raise response(ApiError(503, "a store or model is unavailable; try again later")) from error


def authorise(request: web.Request, token: str) -> None:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    matches = hmac.compare_digest(given.encode(errors="replace"), token.encode())
    if scheme.lower() != "bearer" or not matches:
        raise ApiError(401, "send the upload token as `Authorization: Bearer ...`")


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ApiError(413, f"the limit is {limit // 10**6} MB")


async def body_pieces(request: web.Request, limit: int) -> AsyncIterator[bytes]:
    size = 0
    try:
        while piece := await asyncio.wait_for(request.content.readany(), SILENCE_S):
            check_size(size := size + len(piece), limit)
            yield piece
    except (TimeoutError, ConnectionError) as error:
        raise ApiError(408, "the body stopped coming") from error
    if not size:
        raise ApiError(400, "the body is empty")


def json_response(body: object, status: int = 200) -> web.Response:
    return web.json_response(body, status=status, dumps=_json)


def _json(body: object) -> str:
    return msgspec.json.encode(body).decode()

"""Helpers for the labeler's XRPC methods: replies, query parameters and error responses."""

import orjson
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from streams.errors import Unavailable

log = structlog.get_logger()


class XrpcResponseError(Exception):
    def __init__(self, status: int, name: str, message: str) -> None:
        self.status, self.name, self.message = status, name, message


def invalid(message: str) -> XrpcResponseError:
    return XrpcResponseError(400, "InvalidRequest", message)


def reply(body: object, status: int = 200) -> web.Response:
    headers = {"Access-Control-Allow-Origin": "*"}  # Labels are public, and web clients read them too.
    return web.Response(
        body=orjson.dumps(body), status=status, content_type="application/json", headers=headers
    )


def number(request: web.Request, name: str, least: int = 0, most: int = 2**63 - 1) -> int | None:
    if not (text := request.query.get(name)):
        return None
    if not (text.isascii() and text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
        raise invalid(f"{name} must be a whole number from {least} to {most}")
    return int(text)


@web.middleware
async def errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except XrpcResponseError as error:
        failure = error
    except web.HTTPNotFound:
        failure = XrpcResponseError(501, "MethodNotImplemented", "this labeler has no such method")
    except web.HTTPRequestEntityTooLarge:
        failure = XrpcResponseError(413, "PayloadTooLarge", "the body is too large")
    except web.HTTPClientError as error:
        failure = XrpcResponseError(error.status, "InvalidRequest", error.reason)
    except Unavailable as error:
        log.warning("the labeler is failing", cause=str(error))
        failure = XrpcResponseError(503, "NotEnoughResources", "storage is unavailable; try again later")
    return reply({"error": failure.name, "message": failure.message}, failure.status)

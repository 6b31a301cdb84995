"""`POST /v1/moderations`, in the format of OpenAI's moderation API."""

import asyncio
import base64
import json
import re
import uuid
from dataclasses import dataclass
from itertools import chain

import msgspec
import structlog
from aiohttp import web

from models.judges.ruling import urgent_evidence
from streams.atproto.records import storable
from streams.errors import Misconfigured
from streams.events import MAX_MEDIA, Decision
from workers.services.api.checker import Checker, Content
from workers.services.api.http import (
    ApiError,
    authorise,
    body_pieces,
    check_size,
    error_responses,
    json_response,
)

log = structlog.get_logger()

DEADLINE_S = 120  # The first request also loads the models.
MAX_BODY_BYTES = 50_000_000
MAX_INPUTS = 1000
UNSCORED = 0.5
MAX_TEXT, MAX_TOTAL_TEXT = 100_000, 500_000  # In characters.

# Each of OpenAI's categories, with the labels that fall under it. No label is as narrow as those with none.
CATEGORIES = {
    "harassment": ("rude", "threat"),
    "harassment/threatening": ("threat",),
    "hate": ("intolerant",),
    "hate/threatening": (),
    "illicit": ("scam", "other"),
    "illicit/violent": (),
    "self-harm": ("self-harm",),
    "self-harm/instructions": (),
    "self-harm/intent": (),
    "sexual": ("porn", "sexual", "sexual-figurative"),
    "sexual/minors": (),
    "violence": ("threat", "graphic-media"),
    "violence/graphic": ("graphic-media",),
}
VISUAL = {"self-harm", "sexual", "violence", "violence/graphic"}  # The format allows "image" only for these.

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)


class _TextPart(msgspec.Struct, tag="text"):
    text: str


class _ImageUrl(msgspec.Struct):
    url: str


class _ImagePart(msgspec.Struct, tag="image_url"):
    image_url: _ImageUrl


class _ModerationRequest(msgspec.Struct):
    """The caller's `model` is ignored."""

    input: str | list[str | _TextPart | _ImagePart]


@dataclass
class ModerationHandler:
    token: str
    checker: Checker
    deadline_s: float = DEADLINE_S

    async def create(self, request: web.Request) -> web.Response:
        with error_responses(_error_object):
            authorise(request, self.token)
            check_size(request.content_length or 0, MAX_BODY_BYTES)
            contents = parse_input(b"".join([piece async for piece in body_pieces(request, MAX_BODY_BYTES)]))
            results = list(map(result_of, await self._check(contents)))
        return json_response({"id": f"modr-{uuid.uuid4().hex}", "model": "skysieve", "results": results})

    async def _check(self, contents: list[Content]) -> list[Decision]:
        try:
            async with asyncio.timeout(self.deadline_s):
                return await self.checker.check(contents)
        except TimeoutError:
            raise ApiError(504, f"there was no verdict within {self.deadline_s} seconds") from None
        except asyncio.QueueFull:
            raise ApiError(429, "too many requests are waiting; try again later") from None
        except Misconfigured as error:
            log.error("the API cannot judge", cause=str(error))
            raise ApiError(500, "the server is set up wrongly; its log says how") from error


def parse_input(body: bytes) -> list[Content]:
    """Each string gets a result of its own. A list of parts gets one for them all."""
    try:
        # Unlike msgspec, this accepts half an emoji, which JavaScript leaves when it shortens a string.
        given = msgspec.convert(json.loads(body), _ModerationRequest).input
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"the body is not a moderation request in JSON: {error}") from None
    parts = [given] if isinstance(given, str) else given
    if not 0 < len(parts) <= MAX_INPUTS:
        raise ApiError(400, f"input must have 1 to {MAX_INPUTS:,} items")
    texts = [part for part in parts if isinstance(part, str)]
    urls = [part.image_url.url for part in parts if isinstance(part, _ImagePart)]
    if 0 < len(texts) < len(parts):
        raise ApiError(400, "input must be a list of strings or a list of parts, not of both")
    texts = texts or ["\n".join(part.text for part in parts if isinstance(part, _TextPart))]
    if max(map(len, texts)) > MAX_TEXT or sum(map(len, texts)) > MAX_TOTAL_TEXT:
        raise ApiError(400, f"the limit is {MAX_TEXT:,} characters a text, and {MAX_TOTAL_TEXT:,} in all")
    if len(urls) > MAX_MEDIA:
        raise ApiError(400, f"the limit is {MAX_MEDIA} images")
    return [Content(storable(text), tuple(map(_image, urls))) for text in texts]


def result_of(decision: Decision) -> dict[str, object]:
    """Whatever is not approved is flagged, and a suspected label counts like an applied one."""
    # Beside a violation, an urgent suspicion is only in the evidence, where it has no score.
    known, evidence = chain(*CATEGORIES.values()), decision.justification.evidence
    found = {val: UNSCORED for val in known if urgent_evidence(val) in evidence}
    found |= {label.val: label.score for label in decision.labels}
    scores = {name: [found[val] for val in labels if val in found] for name, labels in CATEGORIES.items()}
    return {
        "flagged": decision.verdict != "approve",
        "categories": {name: bool(own) for name, own in scores.items()},
        "category_scores": {name: max(own, default=0.0) for name, own in scores.items()},
        "category_applied_input_types": {name: _input_types(name, decision) for name in CATEGORIES},
        "decision": decision,
    }


def _input_types(category: str, decision: Decision) -> list[str]:
    """Words in a picture count as text."""
    if not CATEGORIES[category]:
        return []
    return ["text", "image"] if decision.media and category in VISUAL else ["text"]


def _image(url: str) -> bytes:
    if not (header := _DATA_URL.match(url)):
        raise ApiError(400, "no URL is ever fetched: send the image itself, as data:image/jpeg;base64,...")
    try:
        return base64.b64decode("".join(url[header.end() :].split()), validate=True)
    except ValueError:
        raise ApiError(400, "an image is not valid base64") from None


def _error_object(error: ApiError) -> dict[str, str | None]:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    return {"message": str(error), "type": kind, "param": None, "code": None}

"""One request as a view sees it, and the pages that answer it. Views block, and run on threads."""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from urllib.parse import urlencode

import jinja2
from aiohttp import web
from multidict import MultiDict

from streams.events import digest
from streams.ledger.archive import Archive
from streams.storage.blobs import BlobStore
from streams.storage.database import Database
from streams.times import span, to_the_second
from streams.topics import Message
from workers.registry.snapshot import Registry
from workers.settings import Settings

NO_RULE = "It breaks no rule."  # The reason that is suggested for an approval.


@dataclass(frozen=True)
class RequestContext:
    settings: Settings
    database: Database
    blobs: BlobStore
    registry: Registry
    send: Callable[[Message], None]  # Returns once it is safely on the bus.
    path: str
    fields: MultiDict[str]  # Of the query, then of the form.
    csrf: str
    reviewer: str = ""

    @property
    def archive(self) -> Archive:
        return Archive(self.database)

    def __getitem__(self, name: str) -> str:
        return self.fields.get(name, "")

    def number(self, name: str) -> int:
        return int(self[name]) if re.fullmatch(r"[0-9]{1,15}", self[name]) else 0

    def with_fields(self, fields: Mapping[str, str]) -> "RequestContext":
        return replace(self, fields=MultiDict(fields))

    def link(self, path: str, **query: object) -> str:
        """A link that keeps the queue's filter."""
        return link(path, **query, kind=self["kind"])

    def page(self, template: str, code: int = 200, **values: object) -> web.Response:
        return page(template, code, request=self, **values)

    def refusal(self, code: int, message: str) -> web.Response:
        return self.page("refusal", code, message=message)


View = Callable[[RequestContext], web.Response]


def page(template: str, code: int, **values: object) -> web.Response:
    html = _templates.get_template(f"{template}.html").render(values)
    return web.Response(text=html, status=code, content_type="text/html")


def link(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


def redirect(to: str) -> web.Response:
    return web.Response(status=303, headers={"Location": to})


def figure(number: float | None) -> str:
    if number is None:
        return "–"
    return f"{number:,.0f}" if number >= 100 else f"{round(number, 1):g}"


def clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def caption_digest(caption: str) -> str:
    """A form carries this for each caption that it shows, to tell whether the reviewer changed it."""
    return digest(caption.split())


def split_at(text: str, quotes: Iterable[str]) -> list[str]:
    """Split the text so that every second piece is a quote. A quote of the whole text is ignored."""
    parts = sorted(
        {quote for quote in quotes if quote.strip() not in ("", text.strip())}, key=len, reverse=True
    )
    return re.split(f"({'|'.join(map(re.escape, parts))})", text) if parts else [text]


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("workers.services.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"link": link, "NO_RULE": NO_RULE}
_templates.filters |= {
    "span": span,
    "ago": lambda moment: f"{span(time.time() - moment)} ago",
    "utc": to_the_second,
    "figure": figure,
    "clock": clock,
    "split_at": split_at,
    "percent": "{:.0%}".format,
    "minute": lambda stamp: f"{stamp[:10]} {stamp[11:16]} UTC",
    "growth": lambda growth: f"{figure(growth)}×" if growth > 1 else "–",  # A file has no past to outgrow.
    "caption_digest": caption_digest,
}

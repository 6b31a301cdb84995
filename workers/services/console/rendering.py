"""Renders the templates, and defines the functions and filters that they use."""

import re
import time
from collections.abc import Iterable
from urllib.parse import urlencode

import jinja2
from aiohttp import web

from streams.events import digest
from streams.times import span, to_the_second

NO_RULE = "It breaks no rule."  # The reason that is suggested for an approval.


def page(template: str, code: int, **values: object) -> web.Response:
    html = _templates.get_template(f"{template}.html").render(values)
    return web.Response(text=html, status=code, content_type="text/html")


def link(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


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

"""One request as a view sees it. Views block, and run on threads."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from aiohttp import web
from multidict import MultiDict

from streams.ledger.archive import Archive
from streams.storage.blobs import BlobStore
from streams.storage.database import Database
from streams.topics import Message
from workers.registry.snapshot import Registry
from workers.services.console.rendering import link, page
from workers.settings import Settings


@dataclass(frozen=True)
class RequestContext:
    settings: Settings
    database: Database
    blobs: BlobStore
    registry: Registry
    submit: Callable[[Message], None]  # Takes a ruling, and returns once the ledger has it.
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


def redirect(to: str) -> web.Response:
    return web.Response(status=303, headers={"Location": to})

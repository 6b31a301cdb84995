"""Turns what people type into URIs and DIDs: links to Bluesky's app, handles, lists and paths."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote

from streams.atproto.record_types import RECORD_TYPES
from streams.errors import Misconfigured
from workers.settings import Settings

if TYPE_CHECKING:
    from streams.atproto.client import NetworkClient
    from streams.ledger.archive import Archive

T = TypeVar("T")

_LIST = re.compile(r"(?:at://|bsky\.app/profile/)([^/]+)/(?:app\.bsky\.graph\.list|lists)/([\w.:~-]+)")
_ACCOUNT_URL = "https://bsky.app/profile/{did}"
_LINK = re.compile(r"<?(?:https?://)?(?:www\.)?bsky\.app(/[^?#>\s]*)\S*", re.IGNORECASE)


def uri_of(settings: Settings, typed: str) -> str:
    """The URI of the record, or the DID of the account, that a `bsky.app` link shows. Other text is
    returned as it is. A link that names a handle costs a request, so call this off the event loop."""
    if not (link := _LINK.fullmatch(typed.strip())):
        return typed
    url = f"https://bsky.app{link[1].rstrip('/')}".replace("%3A", ":", 2).replace("%3a", ":", 2)
    if account := _match(_ACCOUNT_URL, url):
        return _did_of(settings, account["did"])
    for collection, record_type in RECORD_TYPES.items():
        if record := _match(record_type.web_url, url):
            return f"at://{_did_of(settings, record['did'])}/{collection}/{record['rkey']}"
    raise Misconfigured(f"{url} is no link to a post or an account")


def subject_of(archive: "Archive", settings: Settings, typed: str) -> str:
    """Like `uri_of`, except for a link that is itself the id of a file's row."""
    return typed if archive.case(typed) else uri_of(settings, typed)


def uri_candidates(uri: str) -> list[str]:
    """A file's URI is its whole path, but people type the relative one that they gave to `run`."""
    return [uri, str(Path(uri).resolve())] if uri and "://" not in uri else [uri]


def dids_of(settings: Settings, typed: str) -> list[str]:
    """The DID of an account, or those of a Bluesky list. Each may be given as a `bsky.app` link."""
    if found := _LIST.search(unquote(typed)):
        uri = f"at://{_did_of(settings, found[1])}/app.bsky.graph.list/{found[2]}"
        return _ask(
            settings,
            lambda client: client.list_members(settings.appview_url, uri),
            lambda cause: f"the list {uri} could not be read ({cause})",
        )
    if "/" in (account := uri_of(settings, typed.strip())):
        raise Misconfigured(f"{typed} is no account and no list")
    return [_did_of(settings, account)]


def _match(template: str, url: str) -> re.Match[str] | None:
    return re.fullmatch(template.format(did="(?P<did>[^/]+)", rkey="(?P<rkey>[^/]+)"), url)


def _did_of(settings: Settings, name: str) -> str:
    if name.startswith("did:"):
        return name
    handle = name.lstrip("@").lower()
    return _ask(
        settings,
        lambda client: client.resolve_handle(settings.appview_url, handle),
        lambda cause: (
            f"the handle {handle} could not be resolved ({cause}); put the account's DID in its place"
        ),
    )


def _ask(
    settings: Settings,
    request: Callable[["NetworkClient"], Awaitable[T]],
    failure: Callable[[Exception], str],
) -> T:
    from streams.atproto.client import NetworkClient  # Slow to import, and seldom needed.
    from streams.atproto.http import FetchError

    async def ask() -> T:
        async with NetworkClient(settings.plc_url) as client:
            return await request(client)

    try:
        return asyncio.run(ask())
    except FetchError as error:
        raise Misconfigured(failure(error)) from error

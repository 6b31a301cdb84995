"""People paste links to Bluesky's app where we ask for a URI."""

import asyncio
import re

from streams.atproto.record_types import RECORD_TYPES
from streams.errors import Misconfigured
from workers.settings import Settings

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


def _match(template: str, url: str) -> re.Match[str] | None:
    return re.fullmatch(template.format(did="(?P<did>[^/]+)", rkey="(?P<rkey>[^/]+)"), url)


def _did_of(settings: Settings, name: str) -> str:
    return name if name.startswith("did:") else asyncio.run(_resolve(settings, name.lstrip("@").lower()))


async def _resolve(settings: Settings, handle: str) -> str:
    from streams.atproto.client import NetworkClient  # Slow to import, and seldom needed.
    from streams.atproto.http import FetchError

    try:
        async with NetworkClient(settings.plc_url) as client:
            return await client.resolve_handle(settings.appview_url, handle)
    except FetchError as error:
        raise Misconfigured(
            f"the handle {handle} could not be resolved ({error}); put the account's DID in its place"
        ) from error

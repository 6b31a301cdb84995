"""XRPC calls as a logged-in account, through its PDS. The SDK refreshes the session's tokens."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx
import orjson
from atproto_client import Client
from atproto_client.exceptions import RequestErrorBase
from atproto_client.models.dot_dict import DotDict
from atproto_client.request import Request
from yarl import URL

from streams.atproto.addresses import may_request
from streams.atproto.identity import Identity
from streams.errors import Misconfigured, Unavailable

TIMEOUT_S = 20


class XrpcError(Misconfigured):
    """The server refused the call. `name` is the XRPC error's name."""

    def __init__(self, method: str, status: int, name: str, message: str) -> None:
        super().__init__(f"{method}: {message or name}")
        self.status, self.name = status, name


class Session:
    """Calls block. Bodies stay plain JSON, so that fields which the SDK does not know survive a merge."""

    def __init__(
        self, account: Identity, password: str, allow_loopback: bool, code: str | None = None
    ) -> None:
        """`code` is the emailed sign-in code, for an account with two-factor sign-in."""
        if not (account.pds and may_request(URL(account.pds), None, allow_loopback)):
            raise Misconfigured(f"the DID document of {account.did} names no PDS with HTTPS")
        self._client = Client(account.pds, Request(timeout=TIMEOUT_S))
        with _translating_errors(f"logging in as {account.did}"):
            self._client.login(account.did, password, auth_factor_token=code, fetch_bsky_profile=False)

    def query(self, method: str, params: Mapping[str, Any], proxy: str | None = None) -> Any:
        with _translating_errors(method):
            return self._client.invoke_query(method, DotDict(dict(params)), headers=_headers(proxy)).content

    def call(self, method: str, body: Mapping[str, Any] | None = None, proxy: str | None = None) -> Any:
        headers = _headers(proxy) | ({"Content-Type": "application/json"} if body else {})
        with _translating_errors(method):
            return self._client.invoke_procedure(
                method, content=body and orjson.dumps(body), headers=headers
            ).content


def _headers(labeler: str | None) -> dict[str, str]:
    return {"atproto-proxy": f"{labeler}#atproto_labeler"} if labeler else {}


@contextmanager
def _translating_errors(method: str) -> Iterator[None]:
    try:
        yield
    except RequestErrorBase as error:
        if not (response := error.response):
            raise Unavailable(f"{method}: the PDS is not answering") from None
        if response.status_code not in (400, 401, 403):
            raise Unavailable(f"{method}: HTTP {response.status_code}") from None
        name, message = (getattr(response.content, field, None) or "" for field in ("error", "message"))
        raise XrpcError(
            method, response.status_code, name or f"HTTP {response.status_code}", message
        ) from None
    except (httpx.HTTPError, ValueError) as error:
        raise Unavailable(f"{method}: {type(error).__name__}") from None

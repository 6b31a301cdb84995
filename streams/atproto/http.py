"""HTTP requests to other people's servers, with an address guard, size caps and per-host back-off."""

import asyncio
import json
import math
import string
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from streams.atproto.addresses import PrivateAddress, guarded_socket, may_request
from streams.errors import Unavailable

MAX_REDIRECTS = 5
MAX_ERROR_BYTES = 10_000
LONGEST_PAUSE_S = 600
SLOWEST_BYTES_PER_S = 20_000  # A host that is slower than this counts as down.
CACHED_HOSTS = 10_000
TIMEOUT = aiohttp.ClientTimeout(total=None, connect=10, sock_read=20)


class FetchError(Unavailable):
    """Another server did not give what was asked for. The message says why."""


class PermanentError(FetchError):
    """Asking again will not help."""


class TryLater(FetchError):
    """It may work in `after_s` seconds."""

    def __init__(self, reason: str, after_s: float) -> None:
        super().__init__(reason)
        self.after_s = after_s


class HttpStatusError(FetchError):
    """The server answered with an error. `name` is the XRPC error's name, if the body has one."""

    def __init__(self, url: URL, status: int, name: object) -> None:
        super().__init__(f"{url.host} answered with HTTP {status}")
        self.status, self.name = status, name


class Deadline:
    """The time that one call may take, over all of its requests."""

    def __init__(self, seconds: float) -> None:
        self.total_s, self._end = seconds, time.monotonic() + seconds

    @property
    def left_s(self) -> float:
        return self._end - time.monotonic()


@dataclass
class Host:
    """The circuit breaker and rate limit of one server. Times are Unix seconds."""

    name: str
    failures: int = 0
    down_until: float = 0.0
    budget: float = math.inf
    budget_until: float = 0.0

    def admit(self, now: float) -> None:
        if now < self.down_until:
            raise TryLater(f"{self.name} is not answering", self.down_until - now)
        if now >= self.budget_until:
            self.budget = math.inf
        if self.budget < 1:
            raise TryLater(f"the rate limit of {self.name} is spent", self.budget_until - now)
        self.budget -= 1
        if self.failures:  # This request probes whether the host is back. Meanwhile the others fail fast.
            self.failures += 1
            self.failed(now)

    def failed(self, now: float) -> TryLater:
        self.failures = max(self.failures, 1)
        pause = min(2 ** min(self.failures + 1, 10), LONGEST_PAUSE_S)
        self.down_until = now + pause
        return TryLater(f"{self.name} is not answering", pause)

    def answered(self, status: int, headers: Mapping[str, str], now: float) -> None:
        if status in (502, 503, 504):
            raise self.failed(now)
        self.failures, self.down_until = 0, 0.0
        remaining, reset = (_number(headers.get(f"RateLimit-{name}")) for name in ("Remaining", "Reset"))
        if reset is not None and reset > 1e9:  # A PDS gives a time. The IETF draft gives a delay.
            reset -= now
        if status == 429:
            remaining, reset = 0, _number(headers.get("Retry-After")) or reset or 30
        if remaining is not None and reset is not None:
            pause = min(max(reset, 1), LONGEST_PAUSE_S)
            same_window = now + pause <= self.budget_until + 1  # Our count includes requests in flight.
            self.budget = min(self.budget, remaining) if same_window else remaining
            self.budget_until = now + pause
            if status == 429:
                raise TryLater(f"the rate limit of {self.name} is spent", pause)


class GuardedHttpClient:
    """With `guarded`, it requests only public HTTPS addresses. Use that for any URL that an author chose."""

    def __init__(self, *, guarded: bool, allow_loopback: bool = False) -> None:
        self._guarded, self.allow_loopback = guarded, allow_loopback
        self._hosts = lru_cache(CACHED_HOSTS)(Host)
        factory = partial(guarded_socket, allow_loopback=allow_loopback) if guarded else None
        self._session = aiohttp.ClientSession(
            # A slow host could fill a limited connection pool, so callers limit their own requests.
            connector=aiohttp.TCPConnector(limit=0, socket_factory=factory),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "skysieve"},
            timeout=TIMEOUT,
            trust_env=False,  # A proxy would open the connection itself, and so bypass the guard.
        )

    async def close(self) -> None:
        await self._session.close()

    async def get_json(self, url: URL, max_bytes: int, deadline: Deadline) -> dict[str, Any]:
        body = bytearray()
        await self.get(url, body.extend, max_bytes, deadline)
        if (answer := _json_object(body)) is None:
            raise PermanentError("the answer is not a JSON object")
        return answer

    async def get(
        self, url: URL, write: Callable[[bytes], object], max_bytes: int, deadline: Deadline
    ) -> None:
        """Stream the body to `write`. Raises `FetchError`."""
        allowed_s, received = deadline.left_s, 0

        def count_and_write(piece: bytes) -> None:
            nonlocal received
            received += len(piece)
            write(piece)

        try:
            async with asyncio.timeout(allowed_s):
                await self._follow(url, count_and_write, max_bytes)
        except TimeoutError:
            # Only the first host is blamed, and only if it had time. Otherwise an author could
            # stall, then point at any host, to have it marked down.
            if allowed_s >= deadline.total_s / 2 and received < SLOWEST_BYTES_PER_S * allowed_s:
                raise self._host(url).failed(time.time()) from None
            raise TryLater("the download took too long", 5) from None

    def _host(self, url: URL) -> Host:
        return self._hosts(str(url.origin()))

    async def _follow(self, url: URL, write: Callable[[bytes], object], max_bytes: int) -> None:
        previous = None
        for _ in range(MAX_REDIRECTS + 1):
            if self._guarded and not may_request(url, previous, self.allow_loopback):
                raise PermanentError("the address is not HTTPS")
            target = await self._hop(url, write, max_bytes)
            if target is None:
                return
            previous, url = url, target
        raise PermanentError(f"more than {MAX_REDIRECTS} redirects")

    async def _hop(self, url: URL, write: Callable[[bytes], object], max_bytes: int) -> URL | None:
        host = self._host(url)
        host.admit(time.time())
        try:
            async with self._session.get(url, allow_redirects=False) as response:
                host.answered(response.status, response.headers, time.time())
                if response.status in (301, 302, 303, 307, 308):
                    return _target(url, response.headers.get("Location", ""))
                if response.status != 200:
                    raise HttpStatusError(url, response.status, await _error_name(response))
                await _stream(response, write, max_bytes)
                return None
        except ValueError as error:
            raise PermanentError("the address is malformed") from error
        except aiohttp.ClientPayloadError as error:
            raise TryLater(f"{host.name} broke off its answer", 5) from error
        except aiohttp.ClientError as error:
            if isinstance(error.__cause__, PrivateAddress):
                raise PermanentError("the address is private") from error
            raise host.failed(time.time()) from error


def _target(url: URL, location: str) -> URL:
    """Where a redirect leads. Its escapes are kept, since re-encoding would break a signed URL."""
    checked = url.join(URL(location))
    exact = url.join(URL(quote(location, safe=string.punctuation), encoded=True))
    return checked.origin().join(exact.relative()) if checked.absolute else checked


async def _stream(response: aiohttp.ClientResponse, write: Callable[[bytes], object], max_bytes: int) -> None:
    too_big = PermanentError(f"it is over the limit of {max_bytes:,} bytes")
    if (response.content_length or 0) > max_bytes:
        raise too_big
    async for piece in response.content.iter_any():
        max_bytes -= len(piece)
        if max_bytes < 0:
            raise too_big
        write(piece)


async def _error_name(response: aiohttp.ClientResponse) -> object:
    body = bytearray()
    with suppress(PermanentError):
        await _stream(response, body.extend, MAX_ERROR_BYTES)
    return (_json_object(body) or {}).get("error")


def _json_object(body: bytearray) -> dict[str, Any] | None:
    try:
        value = json.loads(body)  # The faster parsers refuse a lone surrogate, which posts can hold.
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _number(header: str | None) -> float | None:
    return int(header) if header and header.isdecimal() and len(header) < 16 else None

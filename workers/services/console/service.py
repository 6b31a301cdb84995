"""The server: its routes, and the checks that every request passes before a view sees it."""

import asyncio
import hashlib
import hmac
import ipaddress
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import structlog
from aiohttp import web
from multidict import MultiDict

from streams.atproto.records import storable
from streams.bus import Bus
from streams.errors import Unavailable
from streams.ledger.review_marks import release_posts
from streams.ledger.writer import LedgerWriter, repeat
from streams.topics import Message
from workers.resources import Resources
from workers.runtime.http import listening
from workers.runtime.shutdown import Stop
from workers.services.console import deciding, frames, groups, reviewing, transparency, trends
from workers.services.console.heads import HeadPages
from workers.services.console.health import Health
from workers.services.console.logins import FIRST, Logins, new_token
from workers.services.console.request import RequestContext, View, redirect
from workers.settings import address

log = structlog.get_logger()

COOKIE = "skysieve"
THREADS = 8
RETENTION_EVERY_S = 60
OWN_PAGE = re.compile(r"/[a-z]*(\?[!-~]*)?")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}


class Console:
    def __init__(self, resources: Resources, listen: str) -> None:
        self._resources, self._logins, self._health = resources, Logins(resources.database), Health()
        self.stats = self._health.stats
        self._host, self._port = address("--listen", listen)
        self._names = {"localhost", *map(_hostname, (self._host, *resources.settings.console_hosts))} - {""}
        # Views wait for the bus, which needs the loop's default executor to resolve names.
        self._threads = ThreadPoolExecutor(THREADS, "console")
        heads = HeadPages(resources.ledger, resources.open_bus)
        self._views: dict[tuple[str, str], View] = {
            ("GET", "/"): reviewing.show_queue,
            ("GET", "/next"): reviewing.show_next,
            ("GET", "/post"): reviewing.find,
            ("GET", "/frame"): frames.show_frame,
            ("POST", "/skip"): reviewing.skip,
            ("POST", "/decide"): deciding.decide,
            ("POST", "/dismiss"): deciding.dismiss,
            ("GET", "/group"): groups.show_group,
            ("POST", "/group"): groups.decide_group,
            ("GET", "/figures"): transparency.show_report,
            ("GET", "/trends"): trends.show_trends,
            ("GET", "/trend"): trends.show_trend,
            ("POST", "/teach"): heads.teach,
            ("GET", "/head"): heads.show,
            ("POST", "/head"): heads.act,
            ("GET", "/health"): self._health.show,
        }

    async def serve(self, stop: Stop, announce: Callable[[str, str | None], None]) -> None:
        """Once listening, `announce` gets the address, and on a first start the password."""
        app = web.Application()
        app.router.add_get("/healthz", _alive)
        app.router.add_static("/static", Path(__file__).with_name("static"))
        app.router.add_route("*", "/{path:.*}", self._handle)
        app.on_response_prepare.append(_add_headers)
        async with AsyncExitStack() as stack:
            bus = await stack.enter_async_context(self._resources.open_bus())
            self._submit = _blocking(self._resources.ledger, bus, asyncio.get_running_loop())
            stack.callback(self._threads.shutdown, wait=False)
            port = await stack.enter_async_context(listening(app, self._host, self._port))
            secret = self._resources.settings.console_password
            password = self._logins.start(secret.get_secret_value() if secret else None)
            host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._host, self._host)
            announce(f"http://{f'[{host}]' if ':' in host else host}:{port}", password)
            watching = self._health.watch(self._resources.database, self._resources.settings, bus)
            await stop.together(stop.cancelling(watching), self._apply_retention(stop))

    async def _apply_retention(self, stop: Stop) -> None:
        """Posts and frames must expire even if the console is all that runs."""
        ledger = self._resources.ledger

        def expire() -> None:
            ledger.maintain()
            repeat(lambda: ledger.delete_blobs(time.time()))

        await stop.repeat(RETENTION_EVERY_S, lambda: asyncio.to_thread(expire))

    async def _handle(self, request: web.Request) -> web.Response:
        if not self._answers_to(_hostname(request.headers.get("Host", ""))):
            message = "This console does not answer to that name. Add it to the setting console_hosts.\n"
            return web.Response(status=421, text=message)
        fields = _fields(request.rel_url.raw_query_string, (await request.read()).decode(errors="replace"))
        # A browser has a token before it logs in, so that the login form is protected like any other.
        cookie = storable(request.cookies.get(COOKIE, ""))
        token = cookie or new_token()
        resources = self._resources
        stores = resources.database, resources.blobs, resources.registry
        context = RequestContext(
            resources.settings, *stores, self._submit, request.path, fields, _csrf(token)
        )
        response = await asyncio.get_running_loop().run_in_executor(
            self._threads, self._answer, request, context, token
        )
        if not cookie and request.method == "GET":
            _set_cookie(request, response, token)
        return response

    def _answer(self, request: web.Request, context: RequestContext, token: str) -> web.Response:
        route = request.method, request.path
        if request.method != "GET" and not _from_our_page(request, context):
            return context.refusal(
                403, "That form is from another site, or an earlier login. Nothing was done."
            )
        try:
            if route == ("POST", "/login"):
                return self._log_in(request, context)
            if not (reviewer := self._logins.reviewer(token)):
                return self._ask_for_login(request, context)
            context = replace(context, reviewer=reviewer)
            if route == ("POST", "/logout"):
                self._logins.log_out(token)
                release_posts(context.database, reviewer)
                # A new cookie makes Chromium drop the pages that it keeps for the Back button.
                return _set_cookie(request, redirect("/"), new_token())
            return (
                view(context) if (view := self._views.get(route)) else context.refusal(404, "No such page.")
            )
        except Unavailable as error:
            log.warning("the console is failing", cause=str(error))
            context = replace(context, reviewer=self._logins.last_known(token) or "")
            if route == ("GET", "/health") and context.reviewer:  # It shows no post, and is needed now.
                return self._health.show(context)
            return context.refusal(503, f"A service is unavailable ({error}). Reload this page to try again.")

    def _ask_for_login(self, request: web.Request, context: RequestContext) -> web.Response:
        """A decision sent after the login expired is carried through the form, and shown again."""
        route = request.method, request.path
        referrer = re.sub(r"^https?://[^/]*", "", request.headers.get("Referer", ""))
        page = request.raw_path if request.method == "GET" else referrer
        then = page if ("GET", page.partition("?")[0]) in self._views else "/"
        unsaved = urlencode(list(context.fields.items())) if route == ("POST", "/decide") else ""
        ended = request.method == "POST" and route in self._views
        problem = "Your login had ended, so that was not saved. Log in, and send it again." if ended else ""
        return context.page("login", 401, then=then, first=FIRST, unsaved=unsaved, problem=problem)

    def _log_in(self, request: web.Request, context: RequestContext) -> web.Response:
        then = context["then"] if OWN_PAGE.fullmatch(context["then"]) else "/"
        unsaved = context["unsaved"]
        if not (token := self._logins.log_in(context["name"], context["password"])):
            log.warning("a login failed", address=request.remote)
            problem = "That name and password do not match."
            return context.page("login", 401, then=then, first=FIRST, unsaved=unsaved, problem=problem)
        if not unsaved:
            return _set_cookie(request, redirect(then), token)
        reviewer = self._logins.reviewer(token) or ""
        context = replace(context, fields=_fields(unsaved), csrf=_csrf(token), reviewer=reviewer)
        problem = "Not saved yet: your login had ended. Check your decision, and send it again."
        return _set_cookie(request, reviewing.show_post(context, problem=problem), token)

    def _answers_to(self, name: str) -> bool:
        """Guards against DNS rebinding, which needs a host name. So any IP address is accepted."""
        with suppress(ValueError):
            return bool(ipaddress.ip_address(name))
        return name in self._names


def _hostname(text: str) -> str:
    with suppress(ValueError):
        return urlsplit(text if "://" in text else f"//{text}").hostname or ""
    return ""


def _fields(*encoded: str) -> MultiDict[str]:
    pairs = (pair for each in encoded for pair in parse_qsl(each, keep_blank_values=True))
    return MultiDict((name, storable(value)) for name, value in pairs)


def _csrf(token: str) -> str:
    return hashlib.sha256(f"csrf {token}".encode()).hexdigest()


def _from_our_page(request: web.Request, context: RequestContext) -> bool:
    """Cookies cross ports and subdomains, so Sec-Fetch-Site is checked as well as the CSRF token."""
    own_site = request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
    return own_site and hmac.compare_digest(context["csrf"].encode(), context.csrf.encode())


def _set_cookie(request: web.Request, response: web.Response, token: str) -> web.Response:
    """Behind a proxy, only the browser knows whether it came by TLS."""
    secure = request.headers.get("Origin", "").startswith("https:")
    response.set_cookie(COOKIE, token, httponly=True, samesite="Lax", secure=secure or None)
    return response


def _blocking(ledger: LedgerWriter, bus: Bus, loop: asyncio.AbstractEventLoop) -> Callable[[Message], None]:
    return lambda message: asyncio.run_coroutine_threadsafe(ledger.submit([message], bus), loop).result()


async def _alive(request: web.Request) -> web.Response:
    return web.Response(text="ok\n")


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    """No post is cached, so none outlives its delete on a reviewer's disk."""
    response.headers.update(HEADERS)
    response.headers["Cache-Control"] = "no-cache" if request.path.startswith("/static/") else "no-store"

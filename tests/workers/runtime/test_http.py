"""What every server of ours does with clients that misbehave."""

import asyncio
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web

from tests.support import ROOT
from workers.runtime import http

MALFORMED = """
import asyncio, logging
from aiohttp import web
from workers.runtime.http import listening
from workers.runtime.logs import configure_logs

async def main():
    async with listening(web.Application(), "127.0.0.1", 0) as port:
        for request in (
            b"GET / HTTP/1.1\\r\\nHost: x\\r\\nAuthorization: Bearer secret-token\\r\\r\\n\\r\\n",
            b"POST /uploads?text=secret words HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n",
        ):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(request)
            assert b" 400 " in await reader.read()

configure_logs(logging.INFO)
asyncio.run(main())
"""


def test_a_malformed_request_is_logged_without_its_token_or_text():
    done = subprocess.run([sys.executable, "-c", MALFORMED], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Error handling request") == 2 and "secret" not in done.stderr


@pytest.fixture
async def port(monkeypatch):
    async def echo(request):
        return web.Response(body=await request.read())

    async def slow(request):
        await asyncio.sleep(3 * http.IDLE_S)
        return web.Response(text="done")

    monkeypatch.setattr(http, "IDLE_S", 0.5)
    app = web.Application()
    app.router.add_post("/", echo)
    app.router.add_get("/", slow)
    async with http.listening(app, "127.0.0.1", 0) as port:
        yield port


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"POST / HTTP/1.1\r\nHost: x\r\n",
        b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\nhalf",
        b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\nPOST / HT",
    ],
)
async def test_a_half_sent_request_is_closed(port, sent):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(sent)
    await asyncio.wait_for(reader.read(), 30)
    assert reader.at_eof()
    writer.close()


async def test_a_slow_answer_is_not_cut_off(port):
    async with aiohttp.ClientSession() as session, session.get(f"http://127.0.0.1:{port}/") as reply:
        assert await reply.text() == "done"

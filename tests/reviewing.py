"""A console on a free port of this process, and reviewers who use it without a browser."""

import asyncio
import html
import queue
import re
import threading
from collections import defaultdict
from contextlib import contextmanager

import httpx
from msgspec.structs import replace

from models.trends.embeddings import unit
from streams.events import Evidence, Frame, Justification, Media
from streams.labeler.reports import Report, file_report
from streams.topics import VERDICTS
from streams.trends.detected import DetectedTrend, save_detected
from tests.labeling import network_post
from tests.media import encoded, scenery
from tests.servers import record_cid
from tests.support import make_claim, read_events
from tests.vectors import Traffic, direction, vector
from workers.pools import ledger as ledger_pool
from workers.registry.precedents import stored_precedents
from workers.runtime.shutdown import Stop
from workers.services.console.logins import Logins
from workers.services.console.service import Console


class Site:
    def __init__(self, resources, url, password):
        self.resources, self.url, self.password = resources, url, password
        self.clients = []

    def enter(self, *events):
        ledger = ledger_pool.build(self.resources)
        published = ledger(events)
        ledger.delivered()
        ledger.close()
        return published

    def apply(self, count=1):
        """Do what a ledger pool would, with the next rulings on the bus."""

        async def read():
            async with self.resources.open_bus() as bus:
                return await read_events(bus, VERDICTS, count)

        return self.enter(*in_a_thread(read()))

    def decision(self, post):
        return self.resources.archive.cases([post.uri])[post.uri].decision

    def appeal(self, post, reason, at):
        report = Report(post.uri, post.cid, post.did, at, True, reason)
        file_report(self.resources.database, report, token=f"{post.uri} {at}")

    def clip(self, name, **fields):
        """A video of three frames, with words on the second."""
        frames = tuple(Frame(key=f"media/{name}/{at}.jpg", at_s=2.0 * at) for at in range(3))
        for seed, frame in enumerate(frames):
            self.resources.blobs.put(frame.key, encoded(scenery(seed), "JPEG"))
        words = (Evidence(kind="ocr", text="watch out", at_s=2.0),)
        video = Media(kind="video", sha256=name, duration_s=6, frames=frames, caption="A sky.", words=words)
        return post(name, media=(video,), **fields)

    def wave(self, count, strays=0):
        """The trend `wave`, among other posts: an approved campaign, and then `strays` warnings of it."""
        traffic = Traffic()
        posts = [traffic.post("scam") for _ in range(count)]
        posts += [traffic.post("warning", embedding=_warning(n)) for n in range(strays)]
        posts = [replace(each, cid=record_cid(each.uri.encode()), rev=post("").rev) for each in posts]
        self.enter(*map(make_claim, [*posts, *traffic.minutes(1)]))
        figures = {"posts": len(posts), "authors": len(posts), "growth": 9, "risk": 0.5}
        members, times = tuple(each.uri for each in posts), {"since": traffic.now, "until": traffic.now}
        save_detected(
            self.resources.database,
            [DetectedTrend(id="wave", medium="text", members=members, **figures, **times)],
        )
        return posts

    def precedents(self):
        return [each.labels for each in stored_precedents(self.resources.kv).values()]

    def visitor(self):
        self.clients.append(Visitor(base_url=self.url, follow_redirects=True, verify=False, timeout=120))
        return self.clients[-1]

    def reviewer(self, name=None):
        password = Logins(self.resources.database).add(name) if name else self.password
        visitor = self.visitor()
        assert visitor.log_in(name or "reviewer", password).status_code == 200
        return visitor


class Visitor(httpx.Client):
    def log_in(self, name, password, at="/", **options):
        return self.submit(self.get(at), "/login", name=name, password=password, **options)

    def open(self, post):
        return self.get("/post", params={"uri": post.uri})

    def submit(self, page, path, headers=None, **fields):
        """Send a page's form, with its hidden fields."""
        action = html.unescape(re.search(rf'method="post" action="({path}[^"]*)"', page.text)[1])
        hidden = defaultdict(list)
        for name, value in re.findall(r'type="hidden" name="(\w+)"[^>]* value="([^"]*)"', page.text):
            hidden[name].append(html.unescape(value))
        return self.post(action, data=hidden | fields, headers=headers)

    def decide(self, page, *labels, reason="So I read it.", **fields):
        choice = {"label": list(labels)} if labels else {"approve": 1}
        return self.submit(page, "/decide", reason=reason, **choice | fields)


@contextmanager
def serving(resources):
    started = queue.SimpleQueue()

    async def serve():
        stop, loop = Stop(), asyncio.get_running_loop()
        try:
            await Console(resources, "0").serve(
                stop, lambda *facts: started.put((facts, lambda: loop.call_soon_threadsafe(stop.request)))
            )
        finally:
            started.put(None)

    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    facts, stop = started.get()
    site = Site(resources, *facts)
    try:
        yield site
    finally:
        for client in site.clients:
            client.close()
        stop()
        thread.join()


def _warning(number):
    """An embedding that is as close to the topic `scam` as that topic's own posts are."""
    parts = (("scam", 1), ("warning", 0.4), (str(number), 0.1))
    return unit(sum(weight * direction(name, 384) for name, weight in parts)).astype("float16").tobytes()


def in_a_thread(job):
    """Playwright has a loop running in the test's own thread."""
    results = []
    thread = threading.Thread(target=lambda: results.append(asyncio.run(job)))
    thread.start()
    thread.join()
    return results[0]


def text_of(page):
    """A page as it reads."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.text)).split())


def post(name, **fields):
    return replace(network_post(name, embedding=vector(name)), **fields)


def doubt(post, *labels, score=0.5, cause="unsure", evidence=(), policy="test"):
    """A machine's claim that a person should look."""
    claim = make_claim(post, *labels, verdict="review")
    why = Justification(summary="It is close.", rules=tuple(f"{val}.1" for val in labels), evidence=evidence)
    ruling = replace(claim.ruling, score=score, cause=cause, justification=why)
    return replace(claim, ruling=ruling, policy=policy)

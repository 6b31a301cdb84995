"""Seeded authors and reviewers, and the record of what they did."""

import asyncio
import io
import itertools
import time
from collections import Counter, defaultdict

import numpy as np
from PIL import Image

from models.text.embedder import TEXT_EMBEDDER
from models.trends.embeddings import Space
from models.trends.head import HeadQuality, Network, TrendHead
from tests.chaos.checker import Truth
from tests.chaos.stand_ins import ABUSE, CAMPAIGN, CAMPAIGN_CENTRE, LABELS, RISKY, WIDTH
from tests.servers import post_record, record_cid
from workers.admin.review import rule
from workers.registry.trend_heads import save_trend_head
from workers.runtime.shutdown import Stop

TREND_LABEL = "scam"
POSTS_AN_AUTHOR = 20
SIDE_BY_SIDE = 50  # A change to one of so few latest posts races with its verdict.


class Traffic:
    def __init__(self, rng, posts, relay, pds, resources, bus):
        self.truths, self.done = {}, Counter()
        self._rng, self._relay, self._pds, self._resources, self._bus = rng, relay, pds, resources, bus
        self._authors = [self._new_author() for _ in range(posts // POSTS_AN_AUTHOR + 1)]
        self._uris, self._by_author, self._first_records = [], defaultdict(list), {}
        self._inactive, self._images, self._ruled = {}, [], defaultdict(set)
        self._rulings, self._ruling_times = asyncio.Queue(), itertools.count(time.time())
        _teach_the_campaign(resources)

    async def send(self, posts, seconds):
        started = time.monotonic()
        changes = {self.edit: 0.05, self.delete: 0.04, self._leave: 0.004, self._ask_for_ruling: 0.01}
        for number in range(posts):
            if number % 10 == 0:
                await asyncio.sleep(started + seconds * number / posts - time.monotonic())
            self.post()
            for change, share in changes.items():
                if self._rng.random() < share:
                    change(self._rng.choice(self._rng.choice([self._uris, self._uris[-SIDE_BY_SIDE:]])))

    async def review(self):
        """Enter each ruling as the console does. A reviewer who meets an outage tries again."""
        while True:
            uri, labels, options = await self._rulings.get()

            async def enter(uri=uri, labels=labels, options=options):
                await self._bus.send(
                    [
                        await asyncio.to_thread(
                            rule, self._resources.database, self._resources.registry, uri, labels, **options
                        )
                    ]
                )

            await Stop().retry(enter)
            self._rulings.task_done()

    async def reviewed(self):
        await self._rulings.join()

    def edit_abuse_away(self, count):
        """Half of the authors edit at once, so that the edit races with the verdict. The rest do it later."""
        later = []
        for number in range(count):
            uri = self.post(self._record(ABUSE))
            (self.edit if number % 2 else later.append)(uri)
        return later

    def announce_deletions(self, count):
        """Each author earns a label and announces the account's deletion, but its PDS still has it."""
        for _ in range(count):
            did = self.post(self._record(ABUSE)).split("/")[2]
            self._relay.account(False, "deleted", did)
            self.done["false deletions"] += 1

    def flood_with_media(self, count):
        for _ in range(count):
            self.post(post_record(self._rng.randbytes(12).hex(), images=[self._image()]))
            self.done["flood pictures"] += 1

    def post(self, record=None):
        did, record = self._rng.choice(self._authors), record or self._record()
        if self._inactive.pop(did, None):
            self._relay.account(True, did=did)
            self.done["reactivations"] += 1
        uri = self._relay.post(record, did)
        self._uris.append(uri)
        self._by_author[did].append(uri)
        self._first_records[uri] = record
        self.truths[uri] = Truth([record_cid(record)], earned=_earned(record))
        self.done["posts"] += 1
        return uri

    def edit(self, uri):
        """Some go back to the first words, on which a person may have ruled."""
        if not (truth := self.truths[uri]).deleted:
            record = self._first_records[uri] if self._rng.random() < 0.2 else self._record()
            self._relay.edit(uri, record)
            truth.cids.append(record_cid(record))
            # A ruling that is still on its way when its words come back settles all that came between.
            truth.earned = set() if truth.cids[-1] in self._ruled[uri] else truth.earned | _earned(record)
            truth.ruling = None
            self.done["edits"] += 1

    def delete(self, uri):
        self._relay.delete(uri)
        self.truths[uri].deleted = True
        self.done["deletes"] += 1

    def _leave(self, uri):
        if (did := uri.split("/")[2]) in self._pds.gone:
            return
        status = self._inactive[did] = self._rng.choice(
            ["deactivated", "deactivated", "takendown", "deleted"]
        )
        if status == "deleted":  # For good, and a new author takes its place.
            self._pds.gone[did] = "RepoNotFound"
            self._authors[self._authors.index(did)] = self._new_author()
            for own in self._by_author[did]:
                self.truths[own].deleted = True
        self._relay.account(False, status, did)
        self.done[f"accounts {status}"] += 1

    def _new_author(self):
        return f"did:plc:{self._rng.randbytes(12).hex()}"

    def _ask_for_ruling(self, uri):
        truth = self.truths[uri]
        cid, labels = truth.cids[-1], set(self._rng.sample(LABELS, self._rng.randint(0, 2)))
        self._ruled[uri].add(cid)
        # If two versions have these words, which one it settles depends on what the ledger knew by then.
        truth.ruling = labels if truth.cids.count(cid) == 1 else None
        truth.earned = labels
        self._rulings.put_nowait((uri, labels, {"cid": cid, "at": next(self._ruling_times)}))
        self.done["rulings"] += 1

    def _record(self, *given):
        rng = self._rng
        words = [
            rng.randbytes(12).hex(),
            *given,
            *[RISKY] * (rng.random() < 0.3),
            *[CAMPAIGN] * (rng.random() < 0.02),
        ]
        tags = [f"topic{rng.randrange(20)}"] * (rng.random() < 0.1)
        return post_record(" ".join(words), images=[self._image()] if rng.random() < 0.01 else (), tags=tags)

    def _image(self):
        if self._images and self._rng.random() < 0.3:
            return self._rng.choice(self._images)
        file = io.BytesIO()
        Image.frombytes("L", (32, 32), self._rng.randbytes(32 * 32)).save(file, "PNG")
        self._images.append(self._pds.add_blob(file.getvalue()))
        return self._images[-1]


def _earned(record):
    return {val for words, val in ((CAMPAIGN, TREND_LABEL), (ABUSE, "threat")) if words in record["text"]}


def _teach_the_campaign(resources):
    zero, one = np.zeros(1, np.float32), np.ones(1, np.float32)
    network = Network(CAMPAIGN_CENTRE[:, None], zero, 10 * one, zero, CAMPAIGN_CENTRE, reach=one / 2)
    head = TrendHead(
        name=TREND_LABEL,
        label=TREND_LABEL,
        status="promoted",
        revision=0,
        space=Space("text", TEXT_EMBEDDER, WIDTH),
        quality=HeadQuality(examples=0, negatives=0, precision=0, recall=0),
        weights=network.save(),
    )
    save_trend_head(resources.kv, head)

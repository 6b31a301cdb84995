"""A community's short policy on a loopback network, with the real models apart from the captioner."""

import asyncio
import math
from functools import partial

import cv2
from PIL import Image, ImageOps

from models.policy import read_policy
from tests.media import Describer, card, encoded, pan, spoken, video
from tests.servers import Pds, Relay, post_record
from tests.support import ROOT, make_resources
from workers.admin.explain import explain_subject
from workers.offline.replay import Replay
from workers.pools.ingest.reader import Ingest
from workers.pools.pipeline import Pipeline
from workers.resources.models import Models

MEMBER = "did:plc:mmmmmmmmmmmmmmmmmmmmmmmm"
POLICY = f"""\
extends = "default"
trusted = ["{MEMBER}"]

[labels.rude]
action = "review"

[labels.scalping]
definition = "Resells tickets above their face value."
words = ["golden tickets"]
domains = ["scalp.example"]

[labels.leak]
definition = "Shows a picture that was leaked."
pictures = ["known/"]
"""
INSULT = "You are a worthless idiot and everyone hates you."


class WithoutCaptioner(Models):
    def chat(self, name):
        return Describer()

    def media_reader(self, now):
        """Both policies describe the same pictures, so one reader does for both."""
        return self._once("first reader", None, partial(super().media_reader, now))


def records(pds, known):
    """By name: a record, and the label that it should get."""

    def picture(image):
        return post_record("look", [pds.add_blob(encoded(image, "JPEG", quality=70), "image/jpeg")])

    def clip(frames, **options):
        return post_record("watch", video=pds.add_blob(video(frames, **options), "video/mp4"))

    link = {"$type": "app.bsky.richtext.facet#link", "uri": "https://shop.scalp.example/a"}
    facets = [{"index": {"byteStart": 0, "byteEnd": 9}, "features": [link]}]
    code = Image.fromarray(cv2.QRCodeEncoder.create().encode("https://scalp.example/qr"))
    square = ImageOps.pad(known, (240, 240))
    return {
        "typed": ("We have golden tickets today", "scalping"),
        "disguised": ("We have g0ld3n t1ckеts today", "scalping"),
        "on screen": (picture(card("We have golden tickets today", (640, 360))), "scalping"),
        "spoken": (
            clip(pan(0, 5), sound=spoken("Hello everyone. We have golden tickets today.")),
            "scalping",
        ),
        "behind link text": (post_record("my garden", facets=facets), "scalping"),
        "in a QR code": (picture(code.resize((400, 400), Image.Resampling.NEAREST)), "scalping"),
        "mirrored": (picture(ImageOps.mirror(known).reduce(2)), "leak"),
        "in one frame": (clip([*pan(1, 5, square.size), square, *pan(1, 5, square.size)]), "leak"),
        "harmless": ("The tickets were a golden yellow", None),
    }


async def judge(resources, relay, uris):
    pipeline = Pipeline(resources, Ingest(resources, [relay.url]))

    def decisions():
        cases = resources.archive.cases(uris.values())
        return {name: cases[uri].decision for name, uri in uris.items() if uri in cases}

    async def stop_when_decided():
        while len(decisions()) < len(uris) and not await pipeline.stop.sleep(0.2):
            pass
        pipeline.stop.request()

    await asyncio.wait_for(pipeline.run(stop_when_decided()), 900)
    return decisions()


def outcome(decision):
    return decision.verdict, tuple(sorted(label.val for label in decision.labels))


async def test_a_short_policy_blocks_what_it_lists_and_a_replay_predicts_each_change(tmp_path):
    known, file, state = Image.open(ROOT / "examples/boat.png"), tmp_path / "policy.toml", tmp_path / "state"
    (tmp_path / "known").mkdir()
    known.save(tmp_path / "known/boat.png")
    file.write_text(POLICY)
    with Pds() as pds, Relay() as relay:
        resources = make_resources(
            WithoutCaptioner, state=state, plc_url=pds.url, allow_loopback=True, captions="all"
        )
        cases = records(pds, known.convert("RGB"))

        def publish():
            uris = {name: relay.post(record) for name, (record, _) in cases.items()}
            return uris | {"rude": relay.post(INSULT), "trusted": relay.post(cases["typed"][0], MEMBER)}

        uris = publish()
        before = await judge(resources, relay, uris)
        replay = Replay(make_resources(WithoutCaptioner, state=state, policy=file))
        await asyncio.to_thread(list, replay.run(-math.inf, None))

        resources.registry.policies.apply(read_policy(file))
        (tmp_path / "known/boat.png").unlink()  # A replica has none of the policy's files.
        after = await judge(resources, relay, publish())

    for name, (_, label) in cases.items():
        expected = ("violation", (label,)) if label else ("approve", ())
        assert (outcome(after[name]), after[name].stage == "rule") == (expected, bool(label)), name
    for name, label in (("rude", "rude"), ("trusted", "scalping")):
        assert (*outcome(after[name]), after[name].cause) == ("review", (label,), "policy")
    (seen,) = after["in one frame"].justification.evidence
    assert (seen.kind, seen.at_s) == ("frame", 0.2) and "boat.png" in seen.text

    changed = {
        uris[name]: outcome(each) for name, each in after.items() if outcome(each) != outcome(before[name])
    }
    assert len(changed) == len(after) - 1
    assert {flip.uri: (flip.after.verdict, flip.after.labels) for flip in replay.result.flips} == changed

    explained = explain_subject(resources.database, resources.workers_policy, after["spoken"].uri)
    assert explained.decision.justification.summary.startswith("Speech at 0:0")
    assert "rule" in {claim.source for claim in explained.claims}

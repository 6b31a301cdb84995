"""How often screening suspects pictures that need a warning, harmless ones, and a label added by definition.

    python -m benchmarks.screening DATA

The prompts and thresholds were chosen on the files whose name has an even CRC-32. The others are held out.
"""

import json
import sys
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from platformdirs import user_cache_path

from models.media.decode.file import decode
from models.media.embedder import FrameEmbedder
from models.media.model_names import FRAME_EMBEDDER
from models.media.zero_shot import ZeroShotClassifier
from models.policy import LabelPolicy, Policy, load_policy

GROUPS = {
    "painted nudes": lambda row: row.get("labels") == ["nudity"],
    "wounds": lambda row: row.get("labels") == ["graphic-media"],
    "hard harmless pictures": lambda row: row.get("labels") == [],
    "harmless photos": lambda row: row["kind"] == "photo",
    "harmless videos": lambda row: row["kind"] == "video",
}


def frames_of(path):
    with TemporaryDirectory() as folder:
        decoded = decode(path, Path(folder))
        yield from (
            Image.open(Path(folder, name)) for name, _ in decoded.frames if name not in decoded.same_scene
        )


def read_rows(data):
    for folder in (data / "pictures", data / "media"):
        rows = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
        yield from (row | {"path": folder / row["file"]} for row in rows if row["kind"] != "image")


def report(rows):
    for name, is_member in GROUPS.items():
        for half, parity in (("held out", 1), ("tuned on", 0)):
            own = [row for row in rows if is_member(row) and zlib.crc32(row["file"].encode()) % 2 == parity]
            flagged = sum(bool(row["suspected"] - {"snake"}) for row in own)
            print(f"{name}, {half}: {flagged} of {len(own)} resemble a built-in label")
    for snake in (True, False):
        found = ["snake" in row["suspected"] for row in rows if row.get("snake") is snake]
        print(
            f"photos {'with' if snake else 'without'} a snake: {sum(found)} of {len(found)} resemble `snake`"
        )


def main(data):
    embedder = FrameEmbedder(FRAME_EMBEDDER, user_cache_path("skysieve"))
    policy = Policy({**load_policy().labels, "snake": LabelPolicy("Shows a snake.")}, {})
    screen, rows = ZeroShotClassifier(embedder, policy), list(read_rows(data))
    for row in rows:
        suspects = screen.suspects(embedder.embed(frames_of(row["path"])))
        row["suspected"] = {label for frame in suspects for label in frame}
    report(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

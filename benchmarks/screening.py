"""How often screening suspects a harmless picture, and whether it finds a label added by definition alone.

python -m benchmarks.screening DATA/media
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from platformdirs import user_cache_path

from models.media.decode.file import decode
from models.media.embedder import FrameEmbedder
from models.media.model_names import model_names
from models.media.zero_shot import ZeroShotClassifier
from models.policy import LabelPolicy, Policy, load_policy


def frames_of(path):
    with TemporaryDirectory() as folder:
        for name, _ in decode(path, Path(folder)).frames:
            yield Image.open(Path(folder, name))


def main(data):
    rows = [json.loads(line) for line in (data / "manifest.jsonl").read_text().splitlines()]
    embedder = FrameEmbedder(model_names("cpu", "")["frames"], user_cache_path("skysieve"))
    screen = ZeroShotClassifier(
        embedder, Policy({**load_policy().labels, "snake": LabelPolicy("Shows a snake.")}, {})
    )
    for row in rows:
        suspects = screen.suspects(embedder.embed(frames_of(data / row["file"])))
        row["suspected"] = {label for frame in suspects for label in frame}
    for kind in ("photo", "image", "video"):
        own = [row for row in rows if row["kind"] == kind]
        wrong = [(row["file"], *labels) for row in own if (labels := row["suspected"] - {"snake"})]
        print(f"{len(wrong)} of {len(own)} harmless {kind}s resemble a built-in label: {wrong}")
    for snake in (True, False):
        found = ["snake" in row["suspected"] for row in rows if row.get("snake") is snake]
        print(
            f"{sum(found)} of {len(found)} photos {'with' if snake else 'without'} a snake resemble `snake`"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))

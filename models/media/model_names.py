"""The names of the models that read media, known without loading any."""

import shutil
from importlib.metadata import version

# Raise it when the same bytes would be decoded or read differently, so that caches are not reused.
REVISION = 4
FRAME_EMBEDDER = "google/siglip2-base-patch16-224"
# Stored frame vectors, taught heads and the thresholds of screening hold only for these weights.
HUB_REVISIONS = {FRAME_EMBEDDER: "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"}


def model_names(profile: str, captioner: str) -> dict[str, str]:
    return {
        "captioner": captioner,
        "frames": FRAME_EMBEDDER,
        "ocr": f"rapidocr-{version('rapidocr')}" + ("+tesseract" if shutil.which("tesseract") else ""),
        "speech": "openai/whisper-large-v3-turbo" if profile == "gpu" else "openai/whisper-small",
    }

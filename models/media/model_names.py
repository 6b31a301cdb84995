"""The names of the models that read media, known without loading any."""

import shutil
from importlib.metadata import version

# Raise it when the same bytes would be decoded or read differently, so that caches are not reused.
REVISION = 4
FRAME_EMBEDDER = "google/siglip2-base-patch16-224"


def model_names(profile: str, captioner: str) -> dict[str, str]:
    return {
        "captioner": captioner,
        "frames": FRAME_EMBEDDER,
        "ocr": f"rapidocr-{version('rapidocr')}" + ("+tesseract" if shutil.which("tesseract") else ""),
        "speech": "openai/whisper-large-v3-turbo" if profile == "gpu" else "openai/whisper-small",
    }

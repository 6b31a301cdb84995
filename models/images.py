"""The image formats that are read, and how an image looks in a browser."""

import numpy as np
from pi_heif import register_heif_opener
from PIL import Image

register_heif_opener()

ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # In other formats, extra pictures are previews or depth maps.
FORMATS = (*ANIMATED, "JPEG", "HEIF", "BMP", "TIFF")


def flatten(image: Image.Image) -> Image.Image:
    """Convert to 8-bit RGB, on whichever of white, black or grey contrasts best with the opaque parts."""
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")  # Converting would copy it.
    image = image.convert("RGBA")
    shades = image.convert("L").histogram(mask=image.getchannel("A"))
    backdrop = min((255, 0, 128), key=lambda shade: sum(shades[max(0, shade - 48) : shade + 48]))
    flat = Image.new("RGB", image.size, (backdrop,) * 3)
    flat.paste(image, mask=image)
    return flat

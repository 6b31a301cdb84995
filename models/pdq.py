"""PDQ, Meta's perceptual hash of 256 bits. Each step before the last is linear, so they are one matrix."""

from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 512  # Meta's hasher scales a picture to a square of this size,
GRID = 64  # and then blurs and samples it down to one of this size.
# A larger picture is first reduced to at least this, which is quicker and changes few bits.
WORKING_SIDE = 320
BORDER_NOISE = 12  # Compression changes a plain area by up to this much in a pixel, out of 255,
CELL_NOISE = 3  # and this much in a cell of the grid.

# The hashes of pictures that are mostly plain, such as two title cards with different words, are alike.
# So a picture gets no hash if it falls short of any of these.
MIN_SIDE = 16
MIN_CONTENT = 0.25  # The share of it that is inside its borders.
MIN_TEXTURE = 0.08  # The share of its grid that is neither plain nor an even gradient.
MIN_COEFFICIENT = 1  # The median size of its DCT coefficients. With less, noise decides most bits.


def picture_hashes(picture: Image.Image) -> tuple[str, ...]:
    """The picture's hash and that of its mirror image, in hexadecimal. If it has plain borders, as in a video
    of another shape, the two for what is inside them follow. A nearly blank picture has none."""
    grey = picture.convert("L")
    luma = np.asarray(grey.reduce((max(1, grey.width // WORKING_SIDE), max(1, grey.height // WORKING_SIDE))))
    inside = _inside_borders(luma)
    share = inside.size / luma.size
    parts = [luma] if share == 1 else [luma, inside] if share >= MIN_CONTENT else [inside]
    return tuple(each for part in parts for each in _hashes(part))


def _hashes(luma: NDArray[np.uint8]) -> list[str]:
    if min(luma.shape) < MIN_SIDE or _texture(luma) < MIN_TEXTURE:
        return []
    down, across = map(_transform_for, luma.shape)
    rows = down @ luma.astype(np.float64)
    spectra = rows @ across.T, rows[:, ::-1] @ across.T
    if np.median(np.abs(spectra[0])) < MIN_COEFFICIENT:
        return []
    return [np.packbits((each > np.median(each)).ravel()[::-1]).tobytes().hex() for each in spectra]


def _texture(luma: NDArray[np.uint8]) -> float:
    cells = np.asarray(Image.fromarray(luma).resize((GRID, GRID), Image.Resampling.BOX), float)
    bends = np.maximum(np.abs(np.diff(cells, 2, axis=0))[:, 1:-1], np.abs(np.diff(cells, 2, axis=1))[1:-1])
    return float(np.mean(bends > CELL_NOISE))


@lru_cache(64)
def _transform_for(pixels: int) -> NDArray[np.float64]:
    """Scaling the matrix to the picture is much quicker than scaling the picture to the matrix."""
    running = np.pad(_transform().cumsum(axis=1), ((0, 0), (1, 0)))
    edges = np.linspace(0, SIDE, pixels + 1)
    return np.diff([np.interp(edges, np.arange(SIDE + 1), row) for row in running])


@cache
def _transform() -> NDArray[np.float64]:
    """Along one axis: two passes of a box filter of 4 pixels, sampling, and frequencies 1 to 16 of a DCT."""
    box = sum((np.eye(SIDE, k=offset) for offset in (-1, 0, 1, 2)), np.zeros((SIDE, SIDE)))
    box /= box.sum(axis=1, keepdims=True)
    step = SIDE // GRID
    angles = np.pi / (2 * GRID) * np.outer(np.arange(1, 17), 2 * np.arange(GRID) + 1)
    return np.asarray(np.sqrt(2 / GRID) * np.cos(angles) @ box[step // 2 :: step] @ box)


def _inside_borders(luma: NDArray[np.uint8]) -> NDArray[np.uint8]:
    corner = int(luma[0, 0])
    differs = (luma > min(corner + BORDER_NOISE, 255)) | (luma < max(corner - BORDER_NOISE, 0))
    rows, columns = np.flatnonzero(differs.any(axis=1)), np.flatnonzero(differs.any(axis=0))
    return luma[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) else luma

"""Turns what `mlt.log_image` is given into a PNG file. It needs no library but the image's own."""

from __future__ import annotations

import io
import math
import struct
import zlib
from typing import Any

_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # PNG's codes, by the number of channels
_GAP = 2  # pixels between the images of a grid
_WHITE = 255


class NotAnImage(Exception):
    """Its text says what the value is instead."""


def figure_as_png(figure: Any) -> bytes | None:
    """Return a matplotlib figure, or that of some axes, as PNG. Return None for anything else."""
    if not hasattr(figure, "savefig"):
        figure = getattr(figure, "figure", None)
    if not hasattr(figure, "savefig"):
        return None
    file = io.BytesIO()
    figure.savefig(file, format="png", bbox_inches="tight")
    return file.getvalue()


def as_png(image: Any) -> bytes:
    """Return a figure, a PIL image, an array or a tensor as PNG. Several images make a grid."""
    if png := figure_as_png(image):
        return png
    if _is_from_pil(image) and image.mode in ("1", "L", "P", "RGB", "RGBA"):
        file = io.BytesIO()
        image.save(file, format="png")
        return file.getvalue()
    is_several = isinstance(image, (list, tuple)) and any(map(_has_rows_and_columns, image))
    images = [each for item in (image if is_several else [image]) for each in _pixels(item)]
    return _encode(_grid(images))


def _is_from_pil(image: Any) -> bool:
    return hasattr(image, "getbands")


def _has_rows_and_columns(item: Any) -> bool:
    return _is_from_pil(item) or len(getattr(item, "shape", ())) >= 2


def _pixels(image: Any) -> Any:
    """Return an image or a batch as bytes, in the shape (images, height, width, channels)."""
    array = _as_array(image)
    shape = array.shape
    if array.ndim not in (2, 3, 4) or not array.size:
        raise NotAnImage(f"an array of shape {shape}")
    if array.ndim == 2:
        array = array[None, :, :, None]
    elif array.ndim == 3:
        is_one_image = shape[0] in _COLOUR_TYPES or shape[-1] in _COLOUR_TYPES
        array = array[None] if is_one_image else array[..., None]
    may_be_first = array.shape[1] in _COLOUR_TYPES
    may_be_last = array.shape[-1] in _COLOUR_TYPES
    is_from_pytorch = hasattr(image, "detach") and len(shape) > 2  # which puts channels first
    if may_be_first and (is_from_pytorch or not may_be_last):
        array = array.transpose(0, 2, 3, 1)
    elif not may_be_last:
        raise NotAnImage(f"an array of shape {shape}")
    return _as_bytes(array)


def _as_array(image: Any) -> Any:
    kind = type(image).__name__
    if not (isinstance(image, (list, tuple)) or hasattr(image, "shape") or _is_from_pil(image)):
        raise NotAnImage(f"a {kind}")
    try:
        import numpy as np
    except ImportError:
        raise NotAnImage(f"a {kind} while NumPy is not installed") from None

    if _is_from_pil(image) and not image.mode.startswith(("I", "F")):
        image = image.convert("RGBA" if "A" in image.mode else "RGB")
    if hasattr(image, "detach"):
        image = image.detach().cpu()
        image = image.float() if image.is_floating_point() else image  # NumPy has no bfloat16
    try:
        array = np.asarray(image)
        if array.dtype.kind not in "SUOc":
            return array if array.dtype.kind in "biu" else array.astype(float)
    except (TypeError, ValueError, NotImplementedError):  # uneven lists, or a symbolic tensor
        pass
    raise NotAnImage(f"a {kind} that holds no block of numbers")


def _as_bytes(array: Any) -> Any:
    """Scale values from 0 to 1, keep whole ones up to 255, and stretch any others to that range."""
    import numpy as np

    if array.dtype == np.uint8:
        return array
    values = array.astype(float)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low >= -1e-3 and high <= 1 + 1e-3:
        low, high = 0, 1
    elif low == high or (low >= 0 and high <= _WHITE and (finite % 1 == 0).all()):
        low, high = 0, _WHITE
    scaled = np.nan_to_num((values - low) / (high - low)).clip(0, 1)
    return (scaled * _WHITE).round().astype(np.uint8)


def _grid(images: list[Any]) -> Any:
    """Return the images side by side, in rows."""
    import numpy as np

    if len(images) == 1:
        return images[0]
    height, width, channels = (max(image.shape[axis] for image in images) for axis in range(3))
    columns = len(images) if len(images) <= 4 else math.ceil(math.sqrt(len(images)))
    rows = math.ceil(len(images) / columns)
    shape = (rows * (height + _GAP) - _GAP, columns * (width + _GAP) - _GAP, channels)
    grid = np.full(shape, _WHITE, np.uint8)
    for place, image in enumerate(images):
        top = place // columns * (height + _GAP)
        left = place % columns * (width + _GAP)
        own_channels = 4 if image.shape[2] == 4 else 3  # grey fills red, green and blue
        grid[top : top + image.shape[0], left : left + image.shape[1], :own_channels] = image
    return grid


def _encode(pixels: Any) -> bytes:
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, _COLOUR_TYPES[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.tobytes() for row in pixels)  # each starts with its filter: none
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )

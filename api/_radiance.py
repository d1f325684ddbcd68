"""Reading Radiance's `.hdr` images, which Pillow cannot."""

import re

import numpy as np
from numpy.typing import NDArray

_HEADER = re.compile(rb"(#\?.*?)\r?\n\r?\n([-+])Y (\d+) ([-+])X (\d+)\r?\n", re.DOTALL)
_GAMMA = 2.2


def read_rows(data: bytes) -> NDArray[np.uint8]:
    """RGB bytes, the top row first: light from 0 to 1, encoded for a screen."""
    header = _HEADER.match(data)
    if header is None or b"FORMAT=32-bit_rle_xyze" in header[1]:
        raise ValueError("it is not a Radiance image of RGB rows")
    height, width, at = int(header[3]), int(header[5]), header.end()
    rows = []
    for _ in range(height if width else 0):
        if 8 <= width < 0x8000 and data[at : at + 4] == bytes([2, 2, *divmod(width, 256)]):
            planes, at = _expanded(data, at + 4, 4 * width)
            rows.append(np.frombuffer(planes, np.uint8).reshape(4, width).T)
        elif at + 4 * width <= len(data):
            rows.append(np.frombuffer(data, np.uint8, 4 * width, at).reshape(width, 4))
            at += 4 * width
        else:
            raise ValueError("it ends before its last pixel")
    pixels = np.array(rows, np.uint8).reshape(height, width, 4)
    # A mantissa and the pixel's exponent decide each byte, so a table of those is far less work than the pixels.
    exponents, mantissas = np.ogrid[:256, :256]
    light = np.ldexp(mantissas * 1.0, exponents - 136) * (exponents > 0)
    levels = (np.minimum(light, 1) ** (1 / _GAMMA) * 255 + 0.5).astype(np.uint8)
    down, across = (1 if header[2] == b"-" else -1), (1 if header[4] == b"+" else -1)
    return np.asarray(levels[pixels[..., 3:], pixels[..., :3]][::down, ::across])


def _expanded(data: bytes, at: int, size: int) -> tuple[bytearray, int]:
    """`size` bytes from runs and stretches of literals, and where those end."""
    found = bytearray()
    while len(found) < size and at < len(data):
        count, at = data[at], at + 1
        found += data[at : at + 1] * (count - 128) if count > 128 else data[at : at + count]
        at += 1 if count > 128 else count
    if len(found) != size:
        raise ValueError("it ends before its last pixel" if len(found) < size else "a run passes the end of its row")
    return found, at

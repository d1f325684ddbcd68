"""Reading and writing images, videos, meshes and files for ParaView."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from glisk import _radiance
from glisk._paths import stand_for
from glisk._ply import PLYWriter
from glisk.runtime.session import device_info

if TYPE_CHECKING:
    from PIL import Image

    from glisk._vtk.datasets import write_vtk
    from glisk._vtk.series import VTKSeries
    from glisk.runtime.ui.recording import VideoManager
    from glisk.runtime.ui.viewer import imshow

__all__ = ["PLYWriter", "VTKSeries", "VideoManager", "imread", "imresize", "imshow", "imwrite", "write_vtk"]

_LAZY = {
    "VideoManager": "glisk.runtime.ui.recording",
    "imshow": "glisk.runtime.ui.viewer",
    "VTKSeries": "glisk._vtk.series",
    "write_vtk": "glisk._vtk.datasets",
    **dict.fromkeys(
        ("accelerate_video", "crop_video", "interpolate_frames", "make_video", "mp4_to_gif", "scale_video"),
        "glisk.runtime.ui.editing",
    ),
}
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}

stand_for(__name__, "diagnose image np2ply video vtk")


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def main() -> None:
    """`ti.tools.diagnose.main`: print what a report of a fault should say about this machine."""
    from importlib.metadata import version
    from platform import platform, python_version

    print(f"Glisk {version('glisk')}, Python {python_version()}, NumPy {np.__version__}, {platform()}")
    print(device_info())


def imread(filename: str | os.PathLike[str], channels: int = 0) -> NDArray[np.uint8]:
    """An image file as bytes indexed `[x, y, channel]` from the bottom left.

    `channels` asks for grey (1), grey and alpha (2), RGB (3) or RGBA (4); 0 keeps what the file has.
    """
    from PIL import Image

    if channels not in (0, *_MODES):
        raise ValueError(f"an image has 1 to 4 channels, not {channels}")
    with _open(filename) as file:
        # Pillow's own conversion would clip 16-bit grey, not scale it.
        image = Image.fromarray(_to_bytes(np.asarray(file))) if file.mode.startswith("I;16") else file
        colours = 1 if Image.getmodebase(image.mode) == "L" else 3
        rows = np.asarray(image.convert(_MODES[channels or colours + image.has_transparency_data]))
    return np.array(np.atleast_3d(rows)[::-1].swapaxes(0, 1), order="C")


def _open(filename: str | os.PathLike[str]) -> "Image.Image":
    from PIL import Image, UnidentifiedImageError

    try:
        return Image.open(filename)
    except UnidentifiedImageError:
        if not (data := Path(filename).read_bytes()).startswith(b"#?"):
            raise
    try:
        return Image.fromarray(_radiance.read_rows(data))
    except ValueError as error:
        raise ValueError(f"cannot read {os.fspath(filename)}: {error}") from None


def imwrite(img: Any, filename: str | os.PathLike[str]) -> None:
    """Save a field or array indexed `[x, y]` from the bottom left, with 1, 3 or 4 channels.

    Floats run from 0 to 1, and unsigned integers over their whole range. The file's suffix picks the format.
    """
    from PIL import Image

    pixels = np.asarray(img)
    if pixels.ndim < 2 or pixels.shape[2:] not in [(), (1,), (3,), (4,)]:
        raise ValueError(f"an image has shape (width, height) or (width, height, 1, 3 or 4), not {pixels.shape}")
    rows = np.atleast_3d(_to_bytes(pixels)).swapaxes(0, 1)[::-1]
    if os.fspath(filename).lower().endswith((".jpg", ".jpeg")):
        rows = rows[..., :3]  # JPEG has no alpha
    Image.fromarray(rows[..., 0] if rows.shape[2] == 1 else rows).save(filename)


def imresize(img: Any, w: int, h: int | None = None) -> NDArray[Any]:
    """An image resampled to `w` by `h` (square if `h` is left out), by repeating or dropping pixels."""
    pixels = np.asarray(img)
    h = w if h is None else h
    if pixels.ndim < 2 or min(w, h, *pixels.shape[:2]) < 1:
        raise ValueError(f"cannot resize an image of shape {pixels.shape} to {w} by {h}")
    return np.asarray(pixels[np.ix_(np.arange(w) * pixels.shape[0] // w, np.arange(h) * pixels.shape[1] // h)])


def _to_bytes(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    if pixels.dtype.kind in "fb":
        levels = np.nan_to_num(pixels.astype(np.promote_types(pixels.dtype, np.float32)).clip(0, 1)) * 255
    elif pixels.dtype.kind == "u":
        levels = np.minimum(pixels // max(np.iinfo(pixels.dtype).max // 256, 1), 255)
    else:
        raise ValueError(f"an image holds floats or unsigned integers, not {pixels.dtype}")
    return np.asarray(levels, np.uint8)

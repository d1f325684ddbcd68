"""Colour maps and arrows, worked out on the host for both interfaces."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.ui import sources

# Evenly spaced samples of Smith and van der Walt's colour maps, which are in the public domain.
COLOR_MAPS = {
    "plasma": "0d0887 3a049a 5c01a6 7e03a8 9c179e b52f8c cc4778 de5f65 ed7953 f89540 fdb42f fbd524 f0f921",
    "viridis": "440154 481f70 443983 3b528b 31688e 287c8e 21918c 20a486 35b779 5ec962 90d743 c8e020 fde725",
    "magma": "000004 100b2d 2c115f 51127c 721f81 932b80 b73779 d8456c f1605d fc8961 feb078 fed799 fcfdbf",
    "inferno": "000004 110a30 320a5e 57106e 781c6d 9a2865 bc3754 d84c3e ed6925 f98e09 fbb61a f4df53 fcffa4",
}


def hex_to_rgb(color: Any) -> tuple[Any, Any, Any]:
    """0xRRGGBB as red, green and blue from 0 to 1."""
    return (color >> 16 & 0xFF) / 255, (color >> 8 & 0xFF) / 255, (color & 0xFF) / 255


def rgb_to_hex(c: Any) -> Any:
    """Red, green and blue from 0 to 1 as 0xRRGGBB. Each of the three may be an array."""
    red, green, blue = (np.clip(np.asarray(c[channel]) * 255, 0, 255).astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue


def color_map(scalar_field: Any, name: str, normalize: bool) -> NDArray[Any]:
    """An image of a 2-D field whose values run from 0 to 1, or are stretched to do so."""
    values = np.nan_to_num(sources.host(scalar_field).astype(np.float64))
    if values.ndim != 2:
        raise ValueError(f"`scalar_field` must be a 2-D field of scalars, but has shape {values.shape}")
    if normalize:
        values = (values - values.min()) / (np.ptp(values) or 1)
    stops = _stops(name)
    places = np.linspace(0, 1, len(stops))
    return np.stack([np.interp(values, places, stops[:, channel]) for channel in range(3)], axis=-1)


def sample_vectors(vector_field: Any, spacing: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Every `spacing`-th vector of a 2-D field: where it is, and its value over the longest one's length."""
    vectors = sources.host(vector_field)
    if vectors.ndim != 3 or vectors.shape[2] != 2:
        raise ValueError(f"`vector_field` must be a 2-D field of 2-vectors, but has shape {vectors.shape}")
    if spacing < 1:
        raise ValueError(f"`arrow_spacing` must be at least 1, not {spacing}")
    longest = np.linalg.norm(vectors, axis=-1).max() or 1
    places = grid(*(np.arange(0, extent, spacing) / extent for extent in vectors.shape[:2]))
    return places, vectors[::spacing, ::spacing].reshape(-1, 2) / longest


def grid(across: NDArray[Any], up: NDArray[Any]) -> NDArray[Any]:
    return np.stack(np.meshgrid(across, up, indexing="ij"), axis=-1).reshape(-1, 2)


def arrow_lines(
    origins: NDArray[Any], directions: NDArray[Any], aspect: float, tip_scale: float = 0.2, angle: float = 45
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Both ends of the lines that make arrows: all the shafts, then all the left barbs, then all the right ones."""
    tips = origins + directions
    back = -tip_scale * (directions[:, 0] * aspect + 1j * directions[:, 1])
    barbs = [back * np.exp(1j * np.radians(turn)) for turn in (-angle, angle)]
    starts = [origins, *(tips + np.stack([barb.real / aspect, barb.imag], axis=-1) for barb in barbs)]
    return np.concatenate(starts), np.tile(tips, (3, 1))


def _stops(name: str) -> NDArray[Any]:
    if name in COLOR_MAPS:
        return np.stack(hex_to_rgb(np.array([int(stop, 16) for stop in COLOR_MAPS[name].split()])), axis=-1)
    try:
        from matplotlib import colormaps  # type: ignore[import-not-found, unused-ignore]
    except ImportError:
        raise ValueError(f"the colour map {name!r} needs Matplotlib; built in are {', '.join(COLOR_MAPS)}") from None
    return np.asarray(colormaps[name](np.linspace(0, 1, 256)))

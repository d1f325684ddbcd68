"""`ti.tools.video`: films made from image files, and from other films. They have no sound."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import count, pairwise, takewhile
from os import PathLike
from os.path import exists
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from glisk.runtime.ui.recording import FRAME_NUMBER, Recorder, numbered, pyav

File = str | PathLike[str]


def make_video(
    input_files: File | Iterable[File],
    width: int = 0,
    height: int = 0,
    frame_rate: float = 24,
    crf: int = 20,
    output_path: File = "video.mp4",
) -> None:
    """An MP4 or a GIF of image files: a list, or a name with a number such as %04d, which counts from 0 or 1."""
    if isinstance(input_files, str | PathLike):
        pattern = Path(input_files)
        numbers = count(not numbered(pattern, 0).exists()) if FRAME_NUMBER.search(pattern.name) else [0]
        input_files = takewhile(exists, (numbered(pattern, k) for k in numbers))
    if not (files := list(input_files)):
        raise FileNotFoundError(f"there are no images to make {output_path} of")
    for file in files:
        Image.open(file).close()  # A bad one is found before the film is overwritten.
        _require_apart(file, output_path)
    pictures = (each.resize((width or each.width, height or each.height)) for each in map(_read, files))
    _write(pictures, output_path, frame_rate, crf)


def scale_video(input_fn: File, output_fn: File, ratiow: float, ratioh: float) -> None:
    """Multiply a film's width and height."""
    _require_positive(ratiow=ratiow, ratioh=ratioh)
    _edit(input_fn, output_fn, lambda x: x.resize((max(round(x.width * ratiow), 1), max(round(x.height * ratioh), 1))))


def crop_video(input_fn: File, output_fn: File, x_begin: float, x_end: float, y_begin: float, y_end: float) -> None:
    """Keep a part, whose edges are fractions from the bottom left."""
    if not (0 <= x_begin < x_end <= 1 and 0 <= y_begin < y_end <= 1):
        raise ValueError(f"a crop's edges rise from 0 to 1: not {x_begin} to {x_end}, and {y_begin} to {y_end}")
    box = np.array([x_begin, 1 - y_end, x_end, 1 - y_begin])
    _edit(input_fn, output_fn, lambda x: x.crop(tuple(box * (x.size * 2))))


def accelerate_video(input_fn: File, output_fn: File, speed: float) -> None:
    """Play it `speed` times as fast, by dropping or repeating frames."""
    _require_positive(speed=speed)
    _edit(input_fn, output_fn, speed=speed)


def mp4_to_gif(input_fn: File, output_fn: File, framerate: float) -> None:
    """The same film, with this many frames a second."""
    _require_positive(framerate=framerate)
    _edit(input_fn, output_fn, framerate=framerate)


def interpolate_frames(frame_dir: File, mul: int = 4) -> None:
    """Write the folder's PNG files to `interpolated/00000.png` and on, fading from each to the next in `mul` steps."""
    _require_positive(mul=mul)
    target = Path("interpolated", "%05d.png")
    if not (files := sorted(Path(frame_dir).glob("*.png"))):
        raise FileNotFoundError(f"there are no PNG files in {frame_dir}")
    _require_apart(frame_dir, target.parent)
    with Recorder(target) as recorder:
        for before, after in pairwise(map(_read, files)):
            for step in range(mul):
                recorder.write(np.asarray(Image.blend(before, after, step / mul)))
        recorder.write(np.asarray(_read(files[-1])))


def _edit(
    source: File,
    target: File,
    change: Callable[[Image.Image], Image.Image] = lambda picture: picture,
    speed: float = 1,
    framerate: float | None = None,
) -> None:
    _require_apart(source, target)
    with open(source, "rb") as file, pyav().open(file) as container:
        if not container.streams.video:
            raise ValueError(f"{source} has no pictures")
        own = float(container.streams.video[0].guessed_rate)
        rate = framerate or own
        _write(map(change, _sampled(container.decode(video=0), 1 / own, speed / rate)), target, rate)


def _sampled(frames: Iterable[Any], usual_seconds: float, interval: float) -> Iterator[Image.Image]:
    """The picture that is showing in the middle of each interval."""
    end, taken = 0.0, 0
    for frame in frames:
        end += float(frame.duration * frame.time_base) if frame.duration else usual_seconds
        while not taken or (taken + 0.499) * interval < end:
            taken += 1
            yield frame.to_image()


def _read(file: File) -> Image.Image:
    with Image.open(file) as picture:
        return picture.convert("RGB")


def _write(pictures: Iterable[Image.Image], target: File, framerate: float, crf: int = 18) -> None:
    with Recorder(target, framerate, crf=crf) as recorder:
        for picture in pictures:
            recorder.write(np.asarray(picture))


def _require_positive(**numbers: float) -> None:
    for name, number in numbers.items():
        if not 0 < number < np.inf:
            raise ValueError(f"`{name}` must be positive, not {number}")


def _require_apart(source: File, target: File) -> None:
    if Path(target).exists() and Path(target).samefile(source):
        raise ValueError(f"{source} would be overwritten while it is read: give the result another name")

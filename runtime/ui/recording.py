"""Writing frames to PNG, GIF and MP4 files."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fractions import Fraction
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from glisk.runtime import frames
from glisk.runtime.ui import sources

FRAME_NUMBER = re.compile(r"%0?\d*d")


class Recorder:
    """Writes frames to a file, which is complete once the recorder is closed.

    A PNG holds the last frame, unless its name has a number such as %04d: then there is a file for each.
    As a listener to `frames` it follows one window: `window`, or else the first that it sees, while that is open.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        framerate: float = 30,
        *,
        widgets: bool = True,
        window: frames.Closable | None = None,
        crf: int = 18,
    ) -> None:
        self.path = Path(path)
        self.count = 0
        self._kind = self.path.suffix.lower()
        if self._kind not in (".png", ".gif", ".mp4"):
            raise ValueError(f"cannot record to {self.path}: its name must end in .png, .gif or .mp4")
        if not framerate > 0:
            raise ValueError(f"the frame rate must be positive, not {framerate}")
        if self.path.is_dir():
            raise ValueError(f"cannot record to {self.path}: it is a folder")
        self._video = _Video(self.path, framerate, crf) if self._kind == ".mp4" else None
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._framerate, self._widgets = framerate, widgets
        self._window, self._window_is_chosen = window, window is not None
        self._size: tuple[int, int] | None = None
        self._pictures: list[Image.Image] = []

    def __call__(self, frame: frames.Frame) -> None:
        if self._window is None or not (self._window_is_chosen or self._window.running):
            self._window = frame.window
        if frame.window is self._window:
            self.write(frame.image(self._widgets))

    def write(self, pixels: NDArray[np.uint8]) -> None:
        """Add RGB bytes shaped (height, width, 3). In a film, frames are stretched to the size of the first."""
        picture = Image.fromarray(pixels)
        self._size = self._size or picture.size
        if self._video:
            self._video.write(picture.resize(self._size))
        elif self._kind == ".gif":
            self._pictures.append(picture.resize(self._size).quantize(method=Image.Quantize.FASTOCTREE))
        elif FRAME_NUMBER.search(self.path.name):
            picture.save(numbered(self.path, self.count))
        else:
            self._pictures = [picture]
        self.count += 1

    def close(self) -> None:
        pictures, self._pictures = self._pictures, []
        if self._video:
            self._video.close()
        elif pictures and self._kind == ".gif":
            # GIF counts in hundredths of a second, and browsers slow down frames shorter than two.
            ticks = np.round(np.arange(len(pictures) + 1) * max(100 / self._framerate, 2))
            durations = (10 * np.diff(ticks)).astype(int).tolist()
            pictures[0].save(self.path, save_all=True, append_images=pictures[1:], duration=durations, loop=0)
        elif pictures:
            pictures[0].save(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def numbered(pattern: Path, number: int) -> Path:
    return pattern.with_name(FRAME_NUMBER.sub(lambda found: found[0] % number, pattern.name))


def pyav() -> Any:
    try:
        import av
    except ImportError:
        raise ImportError("MP4 needs an extra: pip install 'glisk[video]'. Recording a GIF needs none.") from None
    return av


class _Video:
    """An H.264 file, opened when the first frame gives its size."""

    def __init__(self, path: Path, framerate: float, crf: int) -> None:
        self._av, self._options = pyav(), {"crf": str(crf)}
        self._path, self._rate = path, Fraction(framerate).limit_denominator(1001)
        self._container: Any = None

    def write(self, picture: Image.Image) -> None:
        width, height = (max(extent // 2 * 2, 2) for extent in picture.size)  # the format has no odd sizes
        if self._container is None:
            # As an absolute path, a name with a colon in it cannot be taken for a network address.
            self._container = self._av.open(str(self._path.absolute()), "w", format="mp4")
            self._stream = self._container.add_stream("h264", rate=self._rate, options=self._options)
            codec = self._stream.codec_context
            codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        self._container.mux(self._stream.encode(self._av.VideoFrame.from_image(picture.crop((0, 0, width, height)))))

    def close(self) -> None:
        container, self._container = self._container, None
        if container is not None:
            container.mux(self._stream.encode())
            container.close()


class VideoManager:
    """Saves images as numbered PNG files under `output_dir`, and makes an MP4 and a GIF of them.

    `post_processor.process(img)` may alter each image. With `automatic_build`, the films are also made after
    4, 8, 16... frames, so that a long run can be watched before it ends.
    """

    def __init__(
        self,
        output_dir: str | PathLike[str],
        video_filename: str | None = None,
        width: int | None = None,
        height: int | None = None,
        post_processor: Any = None,
        framerate: float = 24,
        automatic_build: bool = True,
    ) -> None:
        if (width is None) != (height is None):
            raise ValueError("`width` and `height` must be given together")
        self.directory = str(Path(output_dir).absolute())
        self.video_filename = video_filename
        self.width, self.height = width, height
        self.post_processor = post_processor
        self.framerate = framerate
        self.automatic_build = automatic_build
        self.frame_counter = 0
        self._files: list[Path] = []
        Path(self.get_frame_directory()).mkdir(parents=True, exist_ok=True)

    def get_frame_directory(self) -> str:
        return str(Path(self.directory, "frames"))

    def get_output_filename(self, suffix: str) -> str:
        """The path of the film with this suffix, such as ".gif"."""
        return str(Path(self.directory, re.sub(r"\.(mp4|gif)$", "", self.video_filename or "video") + suffix))

    def write_frame(self, img: Any) -> None:
        """Add an image indexed [x, y] from the bottom left."""
        picture = to_picture(self.post_processor.process(sources.host(img)) if self.post_processor else img)
        if self.width is None or self.height is None:
            self.width, self.height = picture.size
        self._files.append(Path(self.get_frame_directory(), f"{self.frame_counter:06d}.png"))
        picture.resize((self.width, self.height)).save(self._files[-1])
        self.frame_counter += 1
        if self.automatic_build and self.frame_counter >= 4 and self.frame_counter.bit_count() == 1:
            self.make_video(mp4=find_spec("av") is not None)

    def write_frames(self, images: Iterable[Any]) -> None:
        for image in images:
            self.write_frame(image)

    def clean_frames(self) -> None:
        """Delete the numbered frames, including those of earlier runs."""
        for file in Path(self.get_frame_directory()).glob("[0-9]" * 6 + ".png"):
            file.unlink()
        self._files.clear()

    def make_video(self, mp4: bool = True, gif: bool = True) -> None:
        if not self._files:
            raise RuntimeError("there are no frames to make a video of: call write_frame() first")
        for suffix in [".gif"] * bool(gif) + [".mp4"] * bool(mp4):
            with Recorder(self.get_output_filename(suffix), self.framerate) as recorder:
                for file in self._files:
                    with Image.open(file) as picture:
                        recorder.write(np.asarray(picture))


def to_picture(img: Any) -> Image.Image:
    """An image indexed [x, y] from the bottom left, as an upright RGB picture."""
    array = sources.host(img)
    image = sources.image(array)
    levels = array.reshape(*image.shape, image.components)[..., :3] / sources.full_scale(image.dtype)
    rgb = np.zeros((*image.shape, 3), np.uint8)
    rgb[..., : 2 if image.components == 2 else 3] = np.round(np.nan_to_num(levels).clip(0, 1) * 255)
    return Image.fromarray(np.rot90(rgb))

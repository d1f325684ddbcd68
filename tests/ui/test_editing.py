"""`ti.tools.video`, on a film of greys whose bottom left quarter is red."""

import numpy as np
import pytest
from PIL import Image, ImageSequence

from glisk.tools import video

av = pytest.importorskip("av")
GREYS = list(range(0, 240, 30))


@pytest.fixture(autouse=True)
def film(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, grey in enumerate(GREYS, 1):
        pixels = np.full((32, 64, 3), grey, np.uint8)
        pixels[16:, :32] = 255, 0, 0
        Image.fromarray(pixels).save(f"{number:02}.png")
    video.make_video("%02d.png", frame_rate=10, output_path="é: a.mp4")
    return "é: a.mp4"


def read(path):
    with open(path, "rb") as file, av.open(file) as container:
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def test_images_become_a_film(film):
    assert read(film)[:, 0, -1, 1] == pytest.approx(GREYS, abs=4)
    video.make_video(["03.png", "02.png"], 8, 4, output_path="b.gif")
    assert read("b.gif").shape == (2, 4, 8, 3) and read("b.gif")[:, 0, -1, 1].tolist() == [60, 30]


def test_size_and_crop(film):
    video.scale_video(film, "b.mp4", 0.5, 2)
    assert read("b.mp4").shape == (8, 64, 32, 3)
    video.crop_video(film, "b.mp4", 0, 0.25, 0.125, 0.375)
    assert read("b.mp4") == pytest.approx(np.broadcast_to([255, 0, 0], (8, 8, 16, 3)), abs=12)


@pytest.mark.parametrize(("speed", "greys"), [(2, GREYS[::2]), (0.5, sorted(GREYS * 2)), (100, GREYS[:1])])
def test_speed(film, speed, greys):
    video.accelerate_video(film, "b.mp4", speed)
    assert read("b.mp4")[:, 0, -1, 1] == pytest.approx(greys, abs=6)


def test_a_gif_lasts_as_long(film):
    video.mp4_to_gif(film, "b.gif", 5)
    with Image.open("b.gif") as gif:
        assert [frame.info["duration"] for frame in ImageSequence.Iterator(gif)] == [200] * 4


def test_frames_fade(tmp_path):
    video.interpolate_frames(".", 2)
    files = sorted((tmp_path / "interpolated").iterdir())
    assert [np.asarray(Image.open(file))[0, 0, 0] for file in files] == list(range(0, 211, 15))


def test_mistakes_are_named_and_lose_nothing(film):
    for call, words in [
        (lambda: video.scale_video(film, f"./{film}", 2, 2), "overwritten"),
        (lambda: video.accelerate_video(film, "b.mp4", 0), "`speed` must be positive"),
        (lambda: video.crop_video(film, "b.mp4", 0, 32, 0, 16), "from 0 to 1"),
        (lambda: video.make_video("none%d.png", output_path=film), "no images"),
        (lambda: video.make_video(["01.png", "none.png"], output_path=film), "none.png"),
        (lambda: video.mp4_to_gif("none.mp4", "b.gif", 5), "none.mp4"),
    ]:
        with pytest.raises((ValueError, OSError), match=words):
            call()
    assert len(read(film)) == len(GREYS)

import io
import sys
import types

import numpy as np
import pytest
from PIL import Image, ImageSequence

import glisk as ti
from glisk.runtime import frames
from glisk.runtime.ui.recording import Recorder

COLORS = [0xFF0000, 0x00FF00, 0x0000FF]
RGB = np.eye(3) * 255


def film(path, **options):
    """Three frames, each of one colour under a white top half, while another window is showing too."""
    with (
        ti.GUI(res=(33, 17), show_gui=False) as gui,
        ti.GUI(res=4, show_gui=False) as other,
        gui.record(path, **options),
    ):
        for color in COLORS:
            gui.clear(color)
            gui.line((0, 1), (1, 1), radius=6)
            other.show()
            gui.show()
    assert not frames.listeners


def read_gif(path):
    with Image.open(path) as gif:
        return [(np.asarray(frame.convert("RGB")), frame.info["duration"]) for frame in ImageSequence.Iterator(gif)]


def read_mp4(path):
    with pytest.importorskip("av").open(str(path)) as video:
        return np.array([frame.to_ndarray(format="rgb24") for frame in video.decode()]), video.streams[0].average_rate


def test_gif_keeps_the_frames_and_their_pace(tmp_path):
    film(tmp_path / "a.gif")
    pictures, durations = zip(*read_gif(tmp_path / "a.gif"), strict=True)
    np.testing.assert_array_equal(np.array(pictures)[:, -1, 0], RGB)
    assert sum(durations) == 100 and (pictures[0][0] == 255).all()


def test_png_holds_the_last_frame_or_each_one(tmp_path):
    film(tmp_path / "100%.png")
    film(tmp_path / "50% done" / "%03d.png")
    assert Image.open(tmp_path / "100%.png").getpixel((0, 16)) == (0, 0, 255)
    np.testing.assert_array_equal(
        [Image.open(tmp_path / f"50% done/00{n}.png").getpixel((0, 16)) for n in range(3)], RGB
    )


def test_mp4_takes_odd_sizes(tmp_path):
    pytest.importorskip("av")
    film(tmp_path / "a.mp4", framerate=12)
    pictures, rate = read_mp4(tmp_path / "a.mp4")
    assert pictures.shape == (3, 16, 32, 3) and rate == 12
    np.testing.assert_allclose(pictures[:, -1, 0], RGB, atol=12)


def test_a_film_keeps_its_first_size(tmp_path):
    with Recorder(tmp_path / "a.gif") as recorder:
        recorder.write(np.zeros((4, 6, 3), np.uint8))
        recorder.write(np.full((9, 9, 3), 255, np.uint8))
    assert [(picture.shape, picture.min()) for picture, _ in read_gif(tmp_path / "a.gif")] == [
        ((4, 6, 3), 0),
        ((4, 6, 3), 255),
    ]


def test_what_cannot_be_recorded_is_refused_at_the_start(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"\.png, \.gif or \.mp4"):
        Recorder(tmp_path / "a.avi")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImportError, match=r"glisk\[video\]"):
        Recorder(tmp_path / "a.mp4")


def test_video_manager(tmp_path):
    manager = ti.tools.VideoManager(
        tmp_path, framerate=10, post_processor=types.SimpleNamespace(process=lambda x: x / 5)
    )
    pixels = ti.field(float, (16, 8))
    for level in range(5):
        pixels.fill(level)
        manager.write_frame(pixels)
    assert len(read_gif(tmp_path / "video.gif")) == 4, "built automatically on the way"
    manager.make_video(mp4=False)
    assert [(p.shape, p.max(), ms) for p, ms in read_gif(tmp_path / "video.gif")] == [
        ((8, 16, 3), 51 * n, 100) for n in range(5)
    ]
    manager.make_video(mp4=bool(pytest.importorskip("av")), gif=False)
    assert len(read_mp4(manager.get_output_filename(".mp4"))[0]) == 5
    (tmp_path / "frames" / "mine.png").touch()
    manager.clean_frames()
    assert [file.name for file in (tmp_path / "frames").iterdir()] == ["mine.png"]


def test_notebooks_get_a_png(monkeypatch):
    with ti.GUI(res=(6, 4), show_gui=False) as gui:
        gui.clear(0x00FF00)
        gui.show()
        assert Image.open(io.BytesIO(gui._repr_png_())).getpixel((0, 0)) == (0, 255, 0)
        gui.clear(0xFF0000)
        assert Image.open(io.BytesIO(gui._repr_png_())).getpixel((0, 0)) == (255, 0, 0)

    outputs = []
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    monkeypatch.setitem(
        sys.modules, "IPython.display", types.SimpleNamespace(display=lambda data, raw: outputs.append(data))
    )
    ti.tools.imshow(np.array([[0.0, 1.0]]))
    assert np.asarray(Image.open(io.BytesIO(outputs[0]["image/png"])))[:, 0, 0].tolist() == [255, 0]

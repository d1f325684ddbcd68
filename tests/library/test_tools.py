import struct

import numpy as np
import pytest
from PIL import Image

import glisk as ti

BYTES = np.random.default_rng(0).integers(256, size=(5, 3, 4), dtype=np.uint8)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_images_come_back_unchanged(tmp_path, channels):
    field = ti.Vector.field(channels, ti.u8, (5, 3))
    field.from_numpy(BYTES[..., :channels])
    ti.tools.imwrite(field, tmp_path / "é.png")
    assert np.array_equal(ti.tools.imread(tmp_path / "é.png"), BYTES[..., :channels])


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (np.array([-1, 0.5, 1, 2, np.nan], np.float32), [0, 127, 255, 255, 0]),
        (np.array([0, 255, 65535], np.uint16), [0, 1, 255]),
        (np.array([0, 2**31, 2**32 - 1], np.uint32), [0, 128, 255]),
    ],
)
def test_images_are_scaled_and_start_at_the_bottom(tmp_path, column, expected):
    ti.tools.imwrite(column[None], tmp_path / "a.png")
    assert np.asarray(Image.open(tmp_path / "a.png")).tolist() == [[level] for level in reversed(expected)]


def test_imread_converts(tmp_path):
    Image.new("RGB", (2, 1), (255, 0, 0)).quantize().save(tmp_path / "palette.png")
    assert ti.tools.imread(tmp_path / "palette.png").tolist() == [[[255, 0, 0]]] * 2
    assert ti.tools.imread(tmp_path / "palette.png", 4).tolist() == [[[255, 0, 0, 255]]] * 2
    Image.fromarray(np.array([[32768]], np.uint16)).save(tmp_path / "deep.png")
    assert ti.tools.imread(tmp_path / "deep.png").tolist() == [[[128]]]


@pytest.mark.parametrize("image", [np.zeros(4), np.zeros((4, 4, 2)), np.zeros((4, 4), np.int32)])
def test_imwrite_refuses(tmp_path, image):
    with pytest.raises(ValueError, match="an image"):
        ti.tools.imwrite(image, tmp_path / "a.png")


def test_imresize():
    assert np.array_equal(ti.tools.imresize(BYTES, 10, 9), BYTES.repeat(2, 0).repeat(3, 1))
    assert ti.tools.imresize(np.arange(16).reshape(4, 4), 2).tolist() == [[0, 2], [8, 10]]


def triangle():
    writer = ti.tools.PLYWriter(3, 1, comment="two\nlines")
    writer.add_vertex_pos([0, 1, 0], [0, 0, 0.1], [2, 2, 2])
    writer.add_vertex_channel("uv", "uchar", np.arange(6).reshape(3, 2))
    writer.add_faces([2, 1, 0])
    writer.add_face_piece([7])
    return writer


HEADER = """ply
format {} 1.0
comment two
comment lines
element vertex 3
property float x
property float y
property float z
property uchar uv_1
property uchar uv_2
element face 1
property list uchar int vertex_indices
property int piece
end_header
"""


def test_ply_text(tmp_path):
    writer = triangle()
    with pytest.warns(UserWarning, match="skipping channel 'a': 'half'"):
        writer.add_face_channel("a", "half", [1])
    writer.export_frame_ascii(12, tmp_path / "mesh.ply")
    rows = "0.0 0.0 2.0 0 1\n1.0 0.0 2.0 2 3\n0.0 0.1 2.0 4 5\n3 2 1 0 7\n"
    assert (tmp_path / "mesh_000012.ply").read_text() == HEADER.format("ascii") + rows


def test_ply_binary(tmp_path):
    triangle().export_frame(0, tmp_path / "mesh")
    rows = struct.pack("<" + "fffBB" * 3 + "Biiii", 0, 0, 2, 0, 1, 1, 0, 2, 2, 3, 0, 0.1, 2, 4, 5, 3, 2, 1, 0, 7)
    assert (tmp_path / "mesh_000000.ply").read_bytes() == HEADER.format("binary_little_endian").encode() + rows


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: triangle().add_vertex_alpha([1, 1]), "needs 3 rows"),
        (lambda: triangle().add_vertex_channel("a b", "int", [1, 1, 1]), "one word"),
        (lambda: triangle().add_faces([0, 1, 3]), "outside 0 to 2"),
        (lambda: ti.tools.PLYWriter(3).sanity_check(), "add_vertex_pos"),
    ],
)
def test_ply_refuses(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_radiance_images_are_read_flat_or_in_runs(tmp_path):
    header = b"#?RADIANCE\n# a comment\nFORMAT=32-bit_rle_rgbe\n\n-Y 2 +X 8\n"
    ramp = list(range(0, 256, 32))
    # Red is literal; green, blue and the exponent are runs. The second row is flat, and brighter than white.
    runs = bytes([2, 2, 0, 8, 8, *ramp, 128 + 8, 64, 128 + 3, 0, 128 + 5, 128, 128 + 8, 128])
    path = tmp_path / "небо.hdr"
    path.write_bytes(header + runs + bytes([200, 200, 200, 140]) * 8)
    picture = ti.tools.imread(path)
    light = np.transpose([ramp, [64] * 8, [0] * 3 + [128] * 5]) / 256
    assert picture.shape == (8, 2, 3) and (picture[:, 0] == 255).all()
    assert (picture[:, 1] == np.round(255 * light ** (1 / 2.2))).all()
    assert ti.tools.imread(path, 4).shape == (8, 2, 4)
    path.write_bytes(header + runs[:-3])
    with pytest.raises(ValueError, match="небо.hdr: it ends before its last pixel"):
        ti.tools.imread(path)

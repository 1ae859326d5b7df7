import io
import os
import struct
import sys
import time
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from torchface.errors import InputError
from torchface.io import as_image, images, read_image, write_image

T = Image.Transpose
STORED = {1: None, 2: T.FLIP_LEFT_RIGHT, 3: T.ROTATE_180, 4: T.FLIP_TOP_BOTTOM}
STORED |= {5: T.TRANSPOSE, 6: T.ROTATE_90, 7: T.TRANSVERSE, 8: T.ROTATE_270}


@pytest.fixture(scope="module")
def photo(sample_path):
    with Image.open(sample_path) as image:
        return image.resize((128, 128)).crop((16, 0, 112, 64))


def pixels(image):
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def distance(a, b):
    assert a.shape == b.shape
    return (a.float() - b.float()).abs().mean()


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_every_orientation_reads_upright(tmp_path, photo, orientation, suffix, mode):
    if suffix == ".heic":
        pytest.importorskip("pillow_heif").register_heif_opener()
    photo, path, exif = photo.convert(mode), tmp_path / f"a{suffix}", Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = photo if orientation == 1 else photo.transpose(STORED[orientation])
    stored.save(path, exif=exif.tobytes(), **({} if suffix == ".tif" else {"quality": 90}))
    assert distance(read_image(path), pixels(photo.convert("RGB"))) < 5
    assert distance(read_image(path, grey=True), pixels(photo.convert("L"))) < 5
    assert images.image_size(path) == photo.size


@pytest.mark.parametrize(
    ("mode", "name", "tolerance"),
    [("CMYK", "a.jpg", 6), ("CMYK", "a.tif", 0), ("RGBA", "a.png", 0), ("P", "a.png", 8), ("P", "a.gif", 8)],
)
def test_colour_modes(tmp_path, photo, mode, name, tolerance):
    stored = photo.quantize() if mode == "P" else photo.convert(mode)
    if mode == "RGBA":
        stored.putalpha(128)
    stored.save(tmp_path / name)
    image = read_image(tmp_path / name)
    assert image.dtype == torch.uint8 and image.is_contiguous()
    assert distance(image, pixels(photo)) <= tolerance
    assert distance(read_image(tmp_path / name, grey=True), pixels(photo.convert("L"))) <= tolerance


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm", "float.tif"])
def test_deep_grey_is_scaled_and_not_clipped(tmp_path, photo, name):
    grey = np.array(photo.convert("L"))
    stored = (grey / 255).astype(np.float32) if "float" in name else grey.astype(np.uint16) * 257
    Image.fromarray(stored).save(tmp_path / name)
    assert torch.equal(read_image(tmp_path / name), pixels(grey).expand(3, -1, -1))


@pytest.mark.parametrize("deep", [False, True])
def test_what_is_invisible_reads_as_white(tmp_path, deep):
    if deep:
        Image.fromarray(np.array([[0, 2570]], dtype=np.uint16)).save(tmp_path / "a.png")
    else:
        Image.fromarray(np.array([[[9, 0], [10, 1]]], dtype=np.uint8)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png", grey=True).flatten().tolist() == [0 if deep else 255, 10]


@pytest.mark.parametrize("name", ["no suffix", "wrong.png", "=1+1.JPG", "写真 é.jpg", "a[1]*.txt", "\udcff.jpg"])
def test_any_name(tmp_path, sample_path, name):
    (tmp_path / name).write_bytes(sample_path.read_bytes())
    assert torch.equal(read_image(tmp_path / name), read_image(sample_path))


def test_a_damaged_exif_block_does_not_lose_the_photo(tmp_path, photo):
    photo.save(tmp_path / "a.png", exif=b"Exif\0\0not a TIFF header")
    photo.save(tmp_path / "a.jpg", exif=b"Exif\0\0not a TIFF header")
    for name in ("a.png", "a.jpg"):
        assert distance(read_image(tmp_path / name), pixels(photo)) < 6
        assert images.image_size(tmp_path / name) == photo.size


def test_bad_files_name_the_cause(tmp_path, sample_path):
    whole = sample_path.read_bytes()
    contents = {"empty": b"", "not an image": b"hello", "truncated": whole[: len(whole) // 2]}
    for cause, content in contents.items():
        (tmp_path / "a.jpg").write_bytes(content)
        with pytest.raises(InputError, match=rf"a\.jpg: .*{cause}"):
            read_image(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="No such file"):
        read_image(tmp_path / "absent.jpg")
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(InputError, match="not a file"):
        read_image(tmp_path / "pipe.jpg")


def test_postscript_is_never_run(tmp_path, photo):
    photo.save(tmp_path / "a.jpg", format="EPS")
    with pytest.raises(InputError, match="not an image"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("pillow_limit", [Image.MAX_IMAGE_PIXELS, None])
@pytest.mark.parametrize("size", [(16000, 16000), (50_000_000, 1)])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, monkeypatch, pillow_limit, size):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillow_limit)
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", *size)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    start = time.process_time()
    with pytest.raises(InputError, match=r"limit of [\d,]+ pixels"):
        read_image(tmp_path / "a.png")
    assert time.process_time() - start < 0.5


def test_heic_without_the_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(Image.OPEN, "HEIF", raising=False)
    monkeypatch.setattr(images, "_formats", images._formats.__wrapped__)
    (tmp_path / "a.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(64))
    with pytest.raises(InputError, match=r"torchface\[heic\]"):
        read_image(tmp_path / "a.HEIC")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP"])
@settings(max_examples=25)
@given(edits=st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), max_size=4), cut=st.integers(0, 60))
def test_damaged_files_give_an_image_or_a_clear_error(tmp_path_factory, photo, kind, edits, cut):
    photo.resize((12, 8)).save(buffer := io.BytesIO(), kind)
    content = bytearray(buffer.getvalue())
    for place, value in edits:
        content[place % len(content)] = value
    (path := tmp_path_factory.getbasetemp() / "fuzzed").write_bytes(content[: len(content) - cut])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(images, "MAX_PIXELS", 10**6)
        try:
            assert read_image(path).shape[0] == 3
        except InputError as error:
            assert str(error).startswith(str(path))


def test_write_image(tmp_path, photo):
    image = pixels(photo)
    write_image(tmp_path / "new" / "a.png", image / 255)
    assert torch.equal(read_image(tmp_path / "new" / "a.png"), image)
    write_image(tmp_path / "a.JPG", image[:1])
    assert distance(read_image(tmp_path / "a.JPG", grey=True), image[:1]) < 3
    with pytest.raises(InputError, match="image suffix"):
        write_image(tmp_path / "a.txt", image)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.JPG", "new"]


@pytest.mark.parametrize("suffix", [".tif", ".bmp", ".webp", ".ppm", ".jfif"])
def test_write_image_in_other_formats(tmp_path, photo, suffix):
    write_image(tmp_path / f"a{suffix}", pixels(photo))
    assert distance(read_image(tmp_path / f"a{suffix}"), pixels(photo)) < 5


def test_as_image_takes_what_people_have(tmp_path, photo):
    photo.save(tmp_path / "a.png")
    array, expected = np.asarray(photo), pixels(photo)
    with_alpha, deep = np.asarray(photo.convert("RGBA")), array.astype(np.uint16) * 257
    for form in (tmp_path / "a.png", str(tmp_path / "a.png"), photo, array, with_alpha, deep, expected):
        assert torch.equal(as_image(form), expected)
    assert torch.equal(as_image(array[..., ::-1], bgr=True), expected)
    assert torch.equal(as_image(with_alpha[..., [2, 1, 0, 3]], bgr=True), expected)
    assert torch.equal(as_image(array[..., 0]), expected[:1])
    torch.testing.assert_close(as_image(array / 255), expected / 255)


def test_as_image_turns_a_pil_image_upright_and_leaves_it_alone(tmp_path, photo):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.transpose(STORED[6]).convert("RGBA").save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        assert torch.equal(as_image(image), pixels(photo))
        assert (image.size, image.mode) == (photo.size[::-1], "RGBA")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (torch.zeros(8, 8, 3), r"\(3, H, W\)"),
        (np.zeros((3, 8, 8), np.uint8), "last"),
        (np.full((8, 8, 3), 255.0), "divide"),
        (np.full((8, 8), np.nan), "NaN"),
        (np.zeros((8, 8), np.int64), "int64"),
        (np.zeros((0, 8, 3), np.uint8), "shape"),
        (None, "NoneType"),
    ],
)
def test_as_image_names_the_cause(value, cause):
    with pytest.raises(InputError, match=cause):
        as_image(value)

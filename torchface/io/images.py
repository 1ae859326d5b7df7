"""Image files, PIL images and NumPy arrays, to and from channels-first tensors."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from torchface.errors import InputError, check_shape
from torchface.io.atomic import atomic_path

MAX_PIXELS = 250_000_000
MAX_SIDE = 200_000
HEIC_SUFFIXES = (".heic", ".heif", ".hif")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pnm", ".jp2", *HEIC_SUFFIXES),
)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(path: str | os.PathLike[str], *, grey: bool = False) -> Tensor:
    """A photo as uint8 (3, H, W), turned upright. With `grey`, its luma (1, H, W), which a JPEG gives faster."""
    return decode_image(open_image(path), path, grey=grey)


def open_image(path: str | os.PathLike[str]) -> Image.Image:
    """Read the header alone, so that the size is known before any memory is spent. `decode_image` closes it."""
    with _reading(path):
        if not Path(path).is_file() or not Path(path).stat().st_size:
            Path(path).stat()  # Its error names the cause best.
            raise InputError("the file is empty" if Path(path).is_file() else "not a file")
        image = Image.open(path, formats=_formats())
        if image.width * image.height > MAX_PIXELS:
            image.close()
            raise InputError(f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels")
        if max(image.size) > MAX_SIDE:
            image.close()
            raise InputError(f"{image.width}×{image.height} is over the limit of {MAX_SIDE:,} pixels on a side")
        return image


def decode_image(image: Image.Image, path: str | os.PathLike[str], *, grey: bool = False) -> Tensor:
    """The second half of `read_image`."""
    with _reading(path), image:
        image.filename = ""  # type: ignore[attr-defined]  # Given a name, Pillow maps a rotated TIFF in the wrong shape.
        if grey:
            image.draft("L", None)
        return _from_pil(image, grey)


def image_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """The upright width and height, from the header alone."""
    with open_image(path) as image, _reading(path):
        sideways = image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8)  # Pillow turns a TIFF itself.
        return (image.height, image.width) if sideways else image.size


def write_image(path: str | os.PathLike[str], image: Tensor) -> None:
    """Save (3, H, W) or (1, H, W), uint8 or float in 0..1, whole or not at all. The suffix chooses the format."""
    check_shape("image", image, "C", "H", "W")
    pixels = as_image(image).detach().cpu()
    if pixels.is_floating_point():
        pixels = (pixels.float().clamp(0, 1) * 255).round().byte()
    kind = Path(path).suffix.lower()
    if kind not in SUFFIXES or Image.registered_extensions().get(kind) not in _formats():
        raise InputError(f"{path}: the name must end in an image suffix, such as .png or .jpg")
    picture = Image.merge("RGB" if len(pixels) == 3 else "L", [Image.fromarray(plane) for plane in pixels.numpy()])
    with atomic_path(path) as partial:
        picture.save(partial, quality=95)


def as_image(x: str | os.PathLike[str] | Image.Image | np.ndarray | Tensor, *, bgr: bool = False) -> Tensor:
    """Whatever holds one image, as (3, H, W) or (1, H, W), uint8 or float in 0..1.

    A path or a PIL image is turned upright. An array is (H, W) or channels-last, and a fourth channel is dropped.
    A tensor is channels-first already. `bgr` says that an array or tensor has OpenCV's channel order.

    >>> as_image(np.array([[[255, 0, 0]]], dtype=np.uint8), bgr=True).flatten()
    tensor([  0,   0, 255], dtype=torch.uint8)
    """
    if isinstance(x, str | os.PathLike):
        return read_image(x)
    if isinstance(x, Image.Image):
        with _reading("the PIL image"):
            return _from_pil(x, grey=False)
    if isinstance(x, np.ndarray):
        x = _from_array(x)
    check_shape("an image that is not a path, a PIL image or an array", x, "C", "H", "W")
    if len(x) not in (1, 3) or not x.numel():
        raise InputError(f"an image tensor must have shape (3, H, W) or (1, H, W), not {tuple(x.shape)}")
    if x.dtype != torch.uint8 and not x.is_floating_point():
        raise InputError(f"an image must be uint8 or float, not {x.dtype}")
    if x.is_floating_point() and x.is_cpu:
        low, high = (float(value) for value in x.detach().aminmax())
        if np.isnan(low):
            raise InputError("the image holds NaN")
        if low < -0.5 or high > 2:
            raise InputError(f"a float image must be in 0..1, not {low:g}..{high:g}; divide 0..255 by 255")
    return x.flip(0) if bgr else x


def _from_array(array: np.ndarray) -> Tensor:
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4):
        raise InputError(f"an image array must have shape (H, W), or (H, W, C) with 1, 3 or 4 last, not {array.shape}")
    if array.dtype.kind == "u" and array.dtype.itemsize == 2:
        array = (array >> 8).astype(np.uint8)
    if array.dtype != np.uint8 and array.dtype.kind != "f":
        raise InputError(f"an image array must be uint8, uint16 or float, not {array.dtype}")
    dtype = np.uint8 if array.dtype == np.uint8 else np.float32
    return torch.from_numpy(np.array(array[..., :3].transpose(2, 0, 1), dtype=dtype, order="C"))


def _from_pil(image: Image.Image, grey: bool) -> Tensor:
    image.load()
    # Not ImageOps.exif_transpose, which writes the EXIF block back and so fails on many a camera's odd tags.
    turn = _UPRIGHT.get(_orientation(image))
    if image.mode == "F":
        image = Image.fromarray((as_image(np.asarray(image))[0].clamp(0, 1) * 255).round().byte().numpy())
    elif image.mode.startswith("I"):  # Pillow's own conversion clips at 255.
        deep = np.asarray(image)
        if deep.min() < 0 or deep.max() > 65535:
            raise InputError("its values do not fit in 16 unsigned bits")
        image = Image.fromarray((deep >> 8).astype(np.uint8))
    elif image.has_transparency_data:
        image = image.convert("RGBA")
        image.paste("white", mask=image.getchannel("A").point(lambda alpha: 0 if alpha else 255))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if grey and image.mode != "L":
        image = image.convert("L")
    if turn is not None:
        image = image.transpose(turn)
    pixels = np.empty((1 if grey else 3, image.height, image.width), dtype=np.uint8)
    for channel, plane in enumerate(pixels):  # One at a time, to hold no further copy of a large photo.
        plane[...] = np.asarray(image if image.mode == "L" else image.getchannel(channel))
    return torch.from_numpy(pixels)


def _orientation(image: Image.Image) -> int:
    try:
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)  # PNG's own getexif decodes the pixels.
    except (SyntaxError, ValueError, struct.error):  # Viewers show such a photo as it is stored.
        return 1


@cache
def _formats() -> tuple[str, ...]:
    """The formats that photos come in. Pillow knows more, and some of those run other programs."""
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    wanted = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "HEIF")
    return tuple(name for name in wanted if name in Image.OPEN)


@contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        if Path(path).suffix.lower() in HEIC_SUFFIXES and "HEIF" not in _formats():
            raise InputError(f"{path}: HEIC needs an extra: pip install 'torchface[heic]'") from None
        raise InputError(f"{path}: not an image, or its header is damaged") from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        whose = " (twice PIL.Image.MAX_IMAGE_PIXELS, which you may raise)" if limit < MAX_PIXELS else ""
        raise InputError(f"{path}: over the limit of {min(limit, MAX_PIXELS):,} pixels{whose}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except MemoryError:
        raise InputError(f"{path}: not enough memory to decode it") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        cause = getattr(error, "strerror", None) or f"the image is damaged: {str(error).strip()}"
        raise InputError(f"{path}: {cause}") from error

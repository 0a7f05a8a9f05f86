"""Sample pictures for the command's tests, OpenCV's edges of them, and reading back what was written."""

import zlib
from pathlib import Path

import cv2
import numpy as np
from numpy.testing import assert_array_equal
from PIL import Image


def blobs(seed=0, height=45, width=62):
    """RGB blobs, with strong and weak edges and no symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 6 + 2, width // 6 + 2, 3), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def canny(pixels, low=100, high=200, **options):
    edges = cv2.Canny(np.ascontiguousarray(pixels), low, high, **options)
    assert edges.any(), "a picture with no edges would prove nothing"
    return edges


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def fill(folder, *names):
    """A different picture under each name, all stored without loss."""
    for seed, name in enumerate(names):
        save(folder / name, blobs(seed), format="PNG")
    return folder


def save_with_opencv(path, pixels):
    """On Windows `cv2.imwrite` garbles a path that is not ASCII."""
    path.write_bytes(cv2.imencode(path.suffix, pixels)[1])


def decode(path, flags=cv2.IMREAD_UNCHANGED):
    """Read with OpenCV, in RGB order."""
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    return pixels if pixels.ndim == 2 else pixels[..., ::-1]


def assert_holds(path, expected):
    """Both common readers must see exactly `expected`."""
    assert_array_equal(decode(path), expected, strict=True)
    with Image.open(path) as picture:
        assert_array_equal(np.asarray(picture), expected, strict=True)


def contents(path):
    """A file's bytes, with the pixels of our PNGs inflated: ISA-L does not pack them alike in every process."""
    data = path.read_bytes()
    head, _, rest = data.partition(b"IDAT")
    if not (data.startswith(b"\x89PNG") and b'{"taichi-canny"' in head and rest[-8:-4] == b"IEND"):
        return data
    return head[:-4] + zlib.decompress(rest[:-16])  # less the chunk's length and checksum, and the end


def tree(folder):
    """Every file under `folder`, hidden ones too, with its contents."""
    return {path.relative_to(folder).as_posix(): contents(path) for path in Path(folder).rglob("*") if path.is_file()}


def photos(folder, count, height=45, width=62):
    for index in range(count):
        save(folder / f"set{index % 3}" / f"{index:03}.jpg", blobs(index, height, width))
    return folder

"""What the command's tests share: ways to run it, sample pictures, and the oracle."""

import shutil
import subprocess
import sys
import sysconfig
import time
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from systems import OWN_TERMINAL

from taichi_canny.cli import main
from taichi_canny.cli.convert.detection import Detector

# The package may be only on PYTHONPATH, with no script installed.
_SCRIPT = shutil.which("taichi-canny", path=sysconfig.get_path("scripts"))
COMMAND = [_SCRIPT] if _SCRIPT else [sys.executable, "-m", "taichi_canny"]


def run(*arguments, **options):
    """Run the installed command."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def start(*arguments):
    """Start the installed command in a terminal of its own."""
    return subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True, **OWN_TERMINAL)


def call(*arguments):
    """Run the command in this process, which saves starting Taichi again. Returns its exit status."""
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code


def on_first_canny(monkeypatch, action):
    """Do `action` in the middle of the next run of `call`, which must be of one file."""

    def interposed(*arguments, real=Detector.__call__, **options):
        monkeypatch.setattr(Detector, "__call__", real)
        action()
        return real(*arguments, **options)

    monkeypatch.setattr(Detector, "__call__", interposed)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, f"the command ended too soon: {process.stderr.read()}"
        time.sleep(0.002)


def blobs(seed=0, height=45, width=62):
    """RGB blobs, with strong and weak edges and no symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 6 + 2, width // 6 + 2, 3), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def step(left, right, dtype=np.uint8):
    return np.tile(np.repeat(np.array([left, right], dtype), 8), (16, 1))


COLUMN_7 = np.tile((np.arange(16) == 7) * np.uint8(255), (16, 1))
NOTHING = np.zeros((16, 16), np.uint8)


def canny(pixels, low=100, high=200, **options):
    edges = cv2.Canny(np.ascontiguousarray(pixels), low, high, **options)
    assert edges.any(), "a picture with no edges would prove nothing"
    return edges


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def clip(path, frames, codec="ffv1", pixel_format="bgr0", container=None):
    av = pytest.importorskip("av")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container) as video:
        stream = video.add_stream(codec, 25)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = pixel_format
        for pixels in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        video.mux(stream.encode())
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

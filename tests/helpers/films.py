"""Make small videos, and read them back through PyAV and through OpenCV."""

from fractions import Fraction

import cv2
import numpy as np
import pytest
from sample_pictures import blobs

NTSC = Fraction(30000, 1001)
FRAMES = [blobs(seed) for seed in range(37)]  # two batches and part of a third; 45 rows, which 4:2:0 cannot hold

_ENCODER_OPTIONS = {
    "libvpx": {"auto-alt-ref": "0"},  # or it refuses alpha
    "libvpx-vp9": {"lossless": "1"},
    "libx265": {"x265-params": "log-level=none"},
}


def film(
    path,
    frames=FRAMES,
    codec="png",
    pixel_format="rgb24",
    ticks=None,
    turn=None,
    title=None,
    tags=None,
    rate=NTSC,
    container_format=None,
    **options,
):
    """`frames` are 8-bit gray, RGB or RGBA, or else already in `pixel_format`. `tags` are set on the encoder."""
    av = pytest.importorskip("av")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_format, container_options=options) as container:
        stream = container.add_stream(codec, rate, options=dict(_ENCODER_OPTIONS.get(codec, {})))
        height, width = frames[0].shape[:2]
        for name, value in {"width": width, "height": height, "pix_fmt": pixel_format, **(tags or {})}.items():
            setattr(stream.codec_context, name, value)
        if turn:
            stream.set_display_rotation(*turn)
        if title:
            container.metadata["title"] = stream.metadata["title"] = title
        for pixels, tick in zip(frames, ticks or range(len(frames)), strict=True):
            given = {(): "gray", (3,): "rgb24", (4,): "rgba"}[pixels.shape[2:]]
            frame = av.VideoFrame.from_ndarray(pixels, given if pixels.dtype == np.uint8 else pixel_format)
            frame.pts, frame.time_base = tick, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def clip(path, frames, codec="ffv1", pixel_format="bgr0", container=None):
    """For tests in which any video will do. By default it is lossless, and fits in Matroska."""
    return film(path, frames, codec, pixel_format, rate=25, container_format=container)


def watch(path, pixel_format="gray"):
    """Pixels, times and rate."""
    av = pytest.importorskip("av")
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
        pixels = np.stack([frame.to_ndarray(format=pixel_format) for frame in frames])
        return pixels, [frame.time for frame in frames], container.streams.video[0].guessed_rate


def seen_by_opencv(path):
    capture = cv2.VideoCapture(str(path))
    frames = []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame[..., ::-1])
    return np.stack(frames)

"""Encode a video that carries a record of how it was made, and read that record back."""

from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.video.reformatter import ColorRange

from taichi_canny.cli.errors import FileError
from taichi_canny.cli.files import formats
from taichi_canny.cli.files.truncation import is_cut_short
from taichi_canny.cli.files.video.reader import Frame, VideoFile, open_container

# Each lossless encoder's pixel format for gray and for RGB, and the options that lose nothing.
# Gray is stored as RGB where it would otherwise be YUV, whose white OpenCV reads back as 253.
_LOSSLESS = {
    "ffv1": ("gray", "bgr0", {"level": "3"}),
    "libx264rgb": ("rgb24", "rgb24", {"qp": "0", "preset": "veryfast"}),
    "libvpx-vp9": ("gbrp", "gbrp", {"lossless": "1", "cpu-used": "4"}),
}


class VideoWriter:
    """Encode pictures with the timing of the frames that they came from."""

    def __init__(self, file: BinaryIO, suffix: str, codec: str | None, source: VideoFile, record: str) -> None:
        container_name, self._lossless_codec = formats.VIDEO_OUTPUTS[suffix]
        # Without bitexact, Matroska writes random identifiers and no two runs give the same file.
        self._container = av.open(file, "w", container_name, container_options={"fflags": "+bitexact"})
        self._container.metadata["comment"] = record
        self._codec = codec
        self._rate, self._time_base = source.rate, source.time_base
        self._period = max(1, round(1 / (self._rate * self._time_base)))
        self._stream: Any = None
        self._start: int | None = None
        self._durations: dict[int, int] = {}
        self._last_time = -self._period

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if error_type:
            with suppress(av.FFmpegError, OSError):
                self._container.close()
        else:
            with self._container:
                self._encode(None)

    def write(self, original: Frame, pixels: np.ndarray) -> None:
        frame = av.VideoFrame.from_ndarray(pixels, "gray" if pixels.ndim == 2 else "rgb24")
        frame.color_range = ColorRange.JPEG
        if self._stream is None:
            self._stream = self._add_stream(frame)
        encoder = self._stream.codec_context
        if (frame.width, frame.height) != (encoder.width, encoder.height):
            raise FileError("its frames change size; pass --frames, or one size with --resize WxH")
        frame = frame.reformat(format=encoder.pix_fmt, dst_color_range=encoder.color_range)
        frame.time_base, frame.pts = self._time_base, self._time_of(original)
        self._durations[frame.pts] = original.picture.duration or self._period
        self._encode(frame)

    def _time_of(self, original: Frame) -> int:
        """The source's own time, from 0, so that a variable rate survives. Where it has none, one period on."""
        stated = original.time
        if self._start is None:
            self._start = stated or 0
        if stated is not None and stated - self._start > self._last_time:
            self._last_time = stated - self._start
        else:
            self._last_time += self._period
        return self._last_time

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            # Encoders drop durations, and MP4 hides a last frame that has none.
            packet.duration = self._durations.pop(packet.pts, self._period)
            self._container.mux(packet)

    def _add_stream(self, first: av.VideoFrame) -> Any:
        name = self._codec or self._lossless_codec
        if self._codec in (None, "ffv1"):  # FFV1 is never lossy, so whoever names it wants every bit
            gray, colour, options = _LOSSLESS[name]
            pixel_format = gray if first.format.name == "gray" else colour
        else:
            pixel_format, options = _playable_format(name, first), {}
        stream: Any = self._container.add_stream(name, self._rate, options=dict(options))
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = first.width, first.height, pixel_format
        encoder.color_range = ColorRange.MPEG if pixel_format.startswith(("yuv4", "nv")) else ColorRange.JPEG
        encoder.time_base = stream.time_base = self._time_base
        encoder.thread_type = "AUTO"
        return stream


def _playable_format(codec: str, frame: av.VideoFrame) -> str:
    offered = [pixel_format.name for pixel_format in av.Codec(codec, "w").video_formats or ()]
    # Every player takes 4:2:0, but most encoders refuse it at odd sizes.
    wanted = "yuv444p" if frame.width % 2 or frame.height % 2 else "yuv420p"
    return wanted if wanted in offered or not offered else offered[0]


def is_encoder(codec: str) -> bool:
    try:
        return av.Codec(codec, "w").type == "video"
    except ValueError:
        return False


def read_record(path: Path) -> str:
    """The comment where `VideoWriter` puts its record, or "" if there is none."""
    try:
        with path.open("rb") as file, open_container(file) as container:
            tags = {name.lower(): value for name, value in container.metadata.items()}
    except (av.FFmpegError, OSError):
        return ""
    # A program that trims or encodes our output copies its comment, but signs with a version. Under bitexact we do not.
    return tags.get("comment", "") if tags.get("encoder", "Lavf") == "Lavf" else ""


def is_whole(path: Path) -> bool:
    with path.open("rb") as file:
        return not is_cut_short(file)

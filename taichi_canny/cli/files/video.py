"""Read and write video a frame at a time, through PyAV."""

import logging
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.video.reformatter import ColorRange
from PIL import Image

from taichi_canny.cli.errors import FileError, cause_of
from taichi_canny.cli.files import formats
from taichi_canny.cli.files.pictures import Batch, check_size, levels, upright
from taichi_canny.cli.files.truncation import is_cut_short, refuse_if_cut_short

# Each lossless encoder's pixel format for gray and for RGB, and the options that lose nothing.
# Gray is stored as RGB where it would otherwise be YUV, whose white OpenCV reads back as 253.
_LOSSLESS = {
    "ffv1": ("gray", "bgr0", {"level": "3"}),
    "libx264rgb": ("rgb24", "rgb24", {"qp": "0", "preset": "veryfast"}),
    "libvpx-vp9": ("gbrp", "gbrp", {"lossless": "1", "cpu-used": "4"}),
}

# A display matrix sends (x, y) to (a x + c y, b x + d y). The keys are the signs of a, b, c and d.
_MATRIX_TURNS = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
_KEEPS_AXES = (None, Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.ROTATE_180)
_FRAMES_AHEAD = 8

# Errors are wanted for `_refusing_lost_packets`, each one of them, and are not to be printed.
av.logging.set_level(av.logging.ERROR)
av.logging.set_skip_repeated(False)
logging.getLogger("libav").addHandler(logging.NullHandler())


def _open(file: BinaryIO) -> Any:
    # A playlist that poses as a video must not make FFmpeg fetch what it lists.
    return av.open(file, "r", container_options={"protocol_whitelist": "none"}, metadata_errors="replace")


class VideoFile:
    """The frames of an open video file."""

    def __init__(self, file: BinaryIO) -> None:
        refuse_if_cut_short(file)
        try:
            with _refusing_lost_packets():
                self._container = _open(file)
        except av.FFmpegError as error:
            raise FileError(f"is not a video, or is corrupt or truncated ({cause_of(error)})") from error
        self.stream = self._container.streams.best("video")
        if self.stream is None or self.stream.codec_context is None:
            raise FileError("holds no video that can be decoded")
        check_size(self.stream.width, self.stream.height)
        self.turn: Image.Transpose | None = None
        # FFmpeg's own frame threads would be faster, but with them PyAV drops an error in the last frames.
        self._decoder = ThreadPoolExecutor(1)

    def __enter__(self) -> "VideoFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._decoder.shutdown(cancel_futures=True)
        self._container.close()

    def frames(self) -> Iterator[av.VideoFrame]:
        """The frames in order, decoded a few ahead of their use."""
        decoded = self._decode()
        ahead = deque(self._decoder.submit(next, decoded, None) for _ in range(_FRAMES_AHEAD))
        while (frame := ahead.popleft().result()) is not None:
            ahead.append(self._decoder.submit(next, decoded, None))
            yield frame

    def _decode(self) -> Iterator[av.VideoFrame]:
        count = 0
        try:
            for packet in self._packets():
                for frame in packet.decode():
                    if frame.is_corrupt:
                        raise FileError(f"is corrupt at frame {count + 1}")
                    if count == 0:
                        self.turn = _display_turn(frame)
                    count += 1
                    yield frame
        except av.FFmpegError as error:
            raise FileError(f"is corrupt or truncated after frame {count} ({cause_of(error)})") from error
        if count == 0:
            raise FileError("holds no frames")

    def _packets(self) -> Iterator[av.Packet]:
        packets = self._container.demux(self.stream)
        while True:
            with _refusing_lost_packets():
                packet = next(packets, None)
            if packet is None:
                return
            if packet.is_corrupt:
                raise FileError("is corrupt or truncated (part of a frame is missing)")
            yield packet

    def time_of(self, frame: av.VideoFrame) -> int | None:
        # AVI stores only decoding times. The others that FFmpeg makes up for it are out of order.
        return frame.dts if self._container.format.name == "avi" else frame.pts

    def read(self, frame: av.VideoFrame, value_range: tuple[float, float] | None) -> Batch:
        components = frame.format.components
        if any(component.is_alpha for component in components):
            return upright(*levels(Image.fromarray(frame.to_ndarray(format="rgba")), None), self.turn)
        if len(components) == 1 and components[0].bits == 16:
            return upright(*levels(Image.fromarray(frame.to_ndarray(format="gray16le")), value_range), self.turn)
        return upright(frame.to_ndarray(format="rgb24"), 255, self.turn)


def _display_turn(frame: av.VideoFrame) -> Image.Transpose | None:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    a, b, _, c, d = np.sign(np.frombuffer(bytes(matrix), np.int32, 5)).tolist()
    return _MATRIX_TURNS.get((a, b, c, d))


@contextmanager
def _refusing_lost_packets() -> Iterator[None]:
    """FFmpeg's Matroska reader steps over damage, and says so only in its log."""
    with av.logging.Capture() as logged:
        yield
    for _, speaker, message in logged:
        # A browser's recording states no size, and always "ends prematurely".
        if speaker.startswith("matroska") and "prematurely" not in message:
            raise FileError(f"is corrupt ({message.strip()})")


class VideoWriter:
    """Encode pictures with the timing of the frames that they came from."""

    def __init__(self, file: BinaryIO, suffix: str, codec: str | None, source: VideoFile, record: str) -> None:
        container_name, self._lossless_codec = formats.VIDEO_OUTPUTS[suffix]
        # Without bitexact, Matroska writes random identifiers and no two runs give the same file.
        self._container = av.open(file, "w", container_name, container_options={"fflags": "+bitexact"})
        self._container.metadata["comment"] = record
        self._codec = codec
        self._source = source
        self._rate = source.stream.guessed_rate or source.stream.average_rate or Fraction(25)
        self._time_base = source.stream.time_base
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

    def write(self, original: av.VideoFrame, pixels: np.ndarray) -> None:
        frame = av.VideoFrame.from_ndarray(pixels, "gray" if pixels.ndim == 2 else "rgb24")
        frame.color_range = ColorRange.JPEG
        if self._stream is None:
            self._stream = self._add_stream(frame)
        stream = self._stream
        if (frame.width, frame.height) != (stream.width, stream.height):
            raise FileError("its frames change size; pass --frames, or one size with --resize WxH")
        frame = frame.reformat(format=stream.pix_fmt, dst_color_range=stream.color_range)
        frame.time_base, frame.pts = self._time_base, self._time_of(original)
        self._durations[frame.pts] = original.duration or self._period
        self._encode(frame)

    def _time_of(self, original: av.VideoFrame) -> int:
        """The source's own time, from 0, so that a variable rate survives. Where it has none, one period on."""
        stated = self._source.time_of(original)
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
        encoder = self._codec or self._lossless_codec
        if self._codec in (None, "ffv1"):  # FFV1 is never lossy, so whoever names it wants every bit
            gray, colour, options = _LOSSLESS[encoder]
            pixel_format = gray if first.format.name == "gray" else colour
        else:
            pixel_format, options = _playable_format(encoder, first), {}
        stream: Any = self._container.add_stream(encoder, self._rate, options=dict(options))
        stream.width, stream.height, stream.pix_fmt = first.width, first.height, pixel_format
        stream.color_range = ColorRange.MPEG if pixel_format.startswith(("yuv4", "nv")) else ColorRange.JPEG
        stream.time_base = stream.codec_context.time_base = self._time_base
        stream.thread_type = "AUTO"
        if aspect := self._source.stream.sample_aspect_ratio:
            stream.codec_context.sample_aspect_ratio = aspect if self._source.turn in _KEEPS_AXES else 1 / aspect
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
        with path.open("rb") as file, _open(file) as container:
            return container.metadata.get("comment") or container.metadata.get("COMMENT", "")
    except (av.FFmpegError, OSError):
        return ""


def is_whole(path: Path) -> bool:
    with path.open("rb") as file:
        return not is_cut_short(file)

"""Read and write video a frame at a time, through PyAV."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.video.reformatter import ColorRange
from PIL import Image

from taichi_canny.cli import formats
from taichi_canny.cli.errors import FileError, cause_of
from taichi_canny.cli.pictures import Batch, check_size, levels, upright

# For each lossless codec: its encoders for gray and for RGB, their pixel formats, and the options that lose nothing.
_LOSSLESS = {
    "ffv1": (("ffv1", "gray"), ("ffv1", "bgr0"), {"level": "3"}),
    "libx264": (("libx264", "gray"), ("libx264rgb", "rgb24"), {"qp": "0", "preset": "veryfast"}),
    "libvpx-vp9": (("libvpx-vp9", "gbrp"), ("libvpx-vp9", "gbrp"), {"lossless": "1", "cpu-used": "4"}),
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
_MATROSKA_SEGMENT = bytes.fromhex("18538067")


def _open(file: BinaryIO) -> Any:
    # A playlist that poses as a video must not make FFmpeg fetch what it lists.
    return av.open(file, "r", container_options={"protocol_whitelist": "none"}, metadata_errors="replace")


class VideoFile:
    """The frames of an open video file."""

    def __init__(self, file: BinaryIO) -> None:
        if _is_cut_matroska(file):
            raise FileError("is truncated (shorter than its header says)")
        try:
            self._container = _open(file)
        except av.FFmpegError as error:
            raise FileError(f"is not a video, or is corrupt or truncated ({cause_of(error)})") from error
        self.stream = self._container.streams.best("video")
        if self.stream is None or self.stream.codec_context is None:
            raise FileError("holds no video that can be decoded")
        check_size(self.stream.width, self.stream.height)
        self.stream.thread_type = "AUTO"
        self.turn: Image.Transpose | None = None

    def __enter__(self) -> "VideoFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def frames(self) -> Iterator[av.VideoFrame]:
        count = 0
        try:
            # Every stream is read, because a file can be cut in the middle of its sound.
            for packet in self._container.demux():
                if packet.is_corrupt:
                    raise FileError(f"is corrupt or truncated after frame {count}")
                for frame in packet.decode() if packet.stream is self.stream else ():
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


def _is_cut_matroska(file: BinaryIO) -> bool:
    """FFmpeg ends a truncated Matroska file without an error, so compare its stated size with its real one."""
    head = file.read(256)
    size = file.seek(0, 2)
    file.seek(0)
    before, found, after = head.partition(_MATROSKA_SEGMENT)
    if not (head.startswith(b"\x1aE\xdf\xa3") and after):
        return False
    width = 9 - after[0].bit_length()  # a number's first set bit gives its width in bytes
    unknown = (1 << 7 * width) - 1  # what live recordings state
    stated = int.from_bytes(after[:width], "big") & unknown
    return stated != unknown and len(before + found) + width + stated > size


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
        if self._start is None:
            self._start = original.pts or 0
        is_timed = original.pts is not None and original.pts - self._start > self._last_time
        self._last_time = (original.pts or 0) - self._start if is_timed else self._last_time + self._period
        return self._last_time

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            # Encoders drop durations, and MP4 hides a last frame that has none.
            packet.duration = self._durations.pop(packet.pts, self._period)
            self._container.mux(packet)

    def _add_stream(self, first: av.VideoFrame) -> Any:
        if self._codec in (None, "ffv1"):
            gray, colour, options = _LOSSLESS[self._codec or self._lossless_codec]
            encoder, pixel_format = gray if first.format.name == "gray" else colour
        else:
            encoder, pixel_format, options = self._codec, _playable_format(self._codec, first), {}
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
    """For an output whose record was read. MP4 keeps that at its very end, so only Matroska is in doubt."""
    with path.open("rb") as file:
        return not _is_cut_matroska(file)

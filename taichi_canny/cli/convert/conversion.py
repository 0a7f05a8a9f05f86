"""Convert one file: skip what is up to date, decode the rest, have its edges found, and write them."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from taichi_canny.cli import interrupts
from taichi_canny.cli.convert import records
from taichi_canny.cli.convert.destinations import PlannedFile
from taichi_canny.cli.convert.detection import Detect, Detection, Detector
from taichi_canny.cli.convert.outcome import Outcome, timing
from taichi_canny.cli.convert.settings import Settings
from taichi_canny.cli.convert.snapshot import Snapshot, snapshot_of
from taichi_canny.cli.errors import FileError, NeedsDevice, RunError, cause_of
from taichi_canny.cli.extras import tiff_support, video_support
from taichi_canny.cli.files import png
from taichi_canny.cli.files.batch import Batch, FindRoom, LargePicture, Picture, Stripes, in_batches
from taichi_canny.cli.files.outputs import atomically, check_replaceable, when_free
from taichi_canny.cli.files.pictures import PictureFile

_VIDEO_SIGNATURE = re.compile(rb"....ftyp(isom|mp4|M4V|qt  |avc1|3gp)|\x1a\x45\xdf\xa3|RIFF....AVI ", re.DOTALL)

# A picture, with whatever says where its edges go: a PNG's path, a TIFF page's tags, or a video frame's timing.
Labelled = tuple[Any, Picture]
Read = Callable[[], Picture]
Write = Callable[[Any, Any], None]  # takes such a label, and the pixels or `Stripes` to put there


def convert(planned: PlannedFile, settings: Settings, detect: Detect, find_room: FindRoom | None = None) -> Outcome:
    """Convert one file. Whatever goes wrong is in the outcome, so that the other files can be finished.

    `find_room` gives memory from which `detect` takes a picture without a copy.
    """
    outcome = Outcome()
    started = time.perf_counter()
    try:
        with snapshot_of(planned.source) as source:
            record = records.record_of(planned.source, source.sha256, settings)
            _Conversion(planned, source, settings, detect, record, outcome).run(find_room)
    except NeedsDevice:
        outcome.needs_device = True
    except OSError as error:
        outcome.failure = f"cannot be read: {cause_of(error)}"
    except Exception as error:
        outcome.failure, outcome.ends_run = cause_of(error), isinstance(error, RunError)
    outcome.seconds["read"] = time.perf_counter() - started - sum(outcome.seconds.values())
    return outcome


@dataclass
class _Conversion:
    planned: PlannedFile
    source: Snapshot
    settings: Settings
    detect: Detect
    record: str
    outcome: Outcome
    side_writers: list[Any] = field(default_factory=list)

    def run(self, find_room: FindRoom | None) -> None:
        with ExitStack() as stack:
            self.side_writers = [stack.enter_context(self._side_file(path)) for path in self.planned.side_files]
            if self.planned.is_video:
                self._from_video(stack.enter_context(video_support().VideoFile(self.source.file)))
            else:
                self._from_picture(_open_picture(self.source.file, find_room, self.settings.bands))

    @contextmanager
    def _side_file(self, path: Path) -> Iterator[Any]:
        from taichi_canny.cli.files.side_files import writer_for  # most runs have none

        kind = writer_for(path)
        check_replaceable(path, kind.is_ours, self.planned.overwrite)
        with self._output(path, kind.is_ours) as file:
            yield (writer := kind(file, self.planned.source.name))
            writer.finish()

    def _from_picture(self, picture: PictureFile) -> None:
        planned = self.planned
        readers = [partial(self._read_page, picture, page) for page in picture.pages]
        is_from_this_input = partial(records.is_made_from, planned.source)
        if planned.writes_tiff:
            if self._is_due(planned.target):
                self._write_tiff(picture.tiff_pages, readers)
        elif len(readers) == 1:
            if self._is_due(planned.target):
                self._write_one(readers[0]())
            if not planned.is_named:
                self._remove_pages_after(0, is_from_this_input)
        else:
            self._write_sequence(readers)
            if not planned.is_named:
                self._remove_if(is_from_this_input, planned.target)

    def _read_page(self, picture: PictureFile, page: int) -> Picture:
        if picture.large_pages:
            from taichi_canny.cli.convert.streaming import check_streamable  # most runs meet no large picture

            check_streamable(self.settings, (writer.finding for writer in self.side_writers))
            if not isinstance(self.detect, Detector):
                raise NeedsDevice
        return (picture.open_large if page in picture.large_pages else picture.read)(page, self.settings.value_range)

    def _from_video(self, video: Any) -> None:
        def read(frame: Any) -> Batch:
            return video.read(frame, self.settings.value_range).with_bands(self.settings.bands)

        target = self.planned.target
        if not self.planned.writes_video:
            self._write_sequence(partial(read, frame) for frame in video.frames())
        elif self._is_due(target):
            with (
                self._output(target, records.is_ours) as file,
                video_support().VideoWriter(
                    file, target.suffix.lower(), self.settings.codec, video, self.record
                ) as writer,
            ):
                self._write_all(((frame, read(frame)) for frame in video.frames()), writer.write)

    def _write_tiff(self, sources: list[Any], readers: Sequence[Read]) -> None:
        """`sources` are the input's pages, if it is a TIFF too."""
        tiff, settings = tiff_support(), self.settings
        form = tiff.Form(panels=2, channels=3) if settings.preview else tiff.Form(panels=1, channels=settings.channels)

        def placed() -> Iterator[Labelled]:
            for number, read in enumerate(readers):
                picture = read()
                yield tiff.placement_of(sources, number, settings.resized, form) if sources else {}, picture

        areas = [source.area for source in sources]
        with self._output(self.planned.target, records.is_ours) as file:
            stack = tiff.TiffStack(file, self.record, max(len(readers), sum(areas) / max([1, *areas[:1]])))
            self._write_all(placed(), stack.write)
            stack.finish()

    def _write_sequence(self, readers: Iterable[Read]) -> None:
        self.outcome.sequence = self.planned.sequence
        count = 0

        def due() -> Iterator[Labelled]:
            nonlocal count
            for count, read in enumerate(readers, 1):
                if self._is_due(target := self.planned.numbered(count)):
                    yield target, read()

        self._write_all(due(), self._write_png)
        self._remove_pages_after(count, records.is_ours)

    def _write_png(self, target: Path, pixels: np.ndarray | Stripes) -> None:
        record = self.record
        encoded = png.encode_stripes(pixels, record) if isinstance(pixels, Stripes) else [png.encode(pixels, record)]
        with self._output(target, records.is_ours) as file:
            file.writelines(encoded)

    def _is_due(self, target: Path) -> bool:
        # Side files carry no record, so they are always made afresh.
        if not self.side_writers and records.is_up_to_date(target, self.record):
            return False
        check_replaceable(target, records.is_ours, self.planned.overwrite)
        return True

    @contextmanager
    def _output(self, target: Path, is_ours: Callable[[Path], bool]) -> Iterator[BinaryIO]:
        with atomically(target) as file:
            yield file
            interrupts.raise_if_interrupted()
            self.source.check_unchanged()
            # Asked again, as a video can take hours.
            replaces = check_replaceable(target, is_ours, self.planned.overwrite)
        self.outcome.replaced += replaces

    def _write_one(self, batch: Picture) -> None:
        if isinstance(batch, LargePicture):
            self._write_large(self.planned.target, batch, self._write_png)
            return
        with timing(self.outcome.seconds, "wait"):
            detection = self.detect(batch)
        with timing(self.outcome.seconds, "write"):
            self._write_batch([self.planned.target], batch, detection, self._write_png)

    def _write_all(self, pictures: Iterable[Labelled], write: Write) -> None:
        """A thread writes each batch while the next is read and its edges are found."""
        with ThreadPoolExecutor(1) as writer:
            writing = writer.submit(lambda: None)
            for labels, batch in in_batches(pictures):
                if isinstance(batch, LargePicture):
                    writing.result()
                    self._write_large(labels[0], batch, write)
                    continue
                with timing(self.outcome.seconds, "wait"):
                    detection = deepcopy(self.detect(batch))  # the next call may reuse its memory
                with timing(self.outcome.seconds, "write"):
                    writing.result()
                writing = writer.submit(self._write_batch, labels, batch, detection, write)
            with timing(self.outcome.seconds, "write"):
                writing.result()

    def _write_batch(self, labels: list[Any], batch: Batch, detection: Detection, write: Write) -> None:
        first, (count, height, width) = self.outcome.written + 1, detection.edges.shape
        for writer in self.side_writers:
            writer.add(detection.findings[writer.finding], range(first, first + count), width, height)
        for label, pixels in zip(labels, _render(batch, detection, self.settings), strict=True):
            write(label, pixels)
        self.outcome.written += len(labels)
        self.outcome.blank += sum(not edges.max() for edges in detection.edges)

    def _write_large(self, label: Any, picture: LargePicture, write: Write) -> None:
        from taichi_canny.cli.convert.streaming import streamed_edges

        edges, has_edges = streamed_edges(picture, self.settings), False

        def watched(stripe: np.ndarray) -> np.ndarray:
            nonlocal has_edges
            interrupts.raise_if_interrupted()
            has_edges = has_edges or bool(stripe.any())
            return stripe

        write(label, Stripes(edges.shape, map(watched, edges.stripes)))
        self.outcome.written += 1
        self.outcome.blank += not has_edges

    def _remove_pages_after(self, count: int, is_stale: Callable[[Path], bool]) -> None:
        """Pages left from an earlier, longer version of the input would pass for part of this one."""
        self.source.check_unchanged()
        if os.path.isdir(self.planned.sequence_text):
            folder = self.planned.sequence
            for path in folder.glob("*.png"):
                if path.stem.isdecimal() and int(path.stem) > count:
                    self._remove_if(is_stale, path)
            with suppress(OSError):
                folder.rmdir()

    def _remove_if(self, is_stale: Callable[[Path], bool], path: Path) -> None:
        with suppress(FileNotFoundError):  # another run was quicker
            if is_stale(path):
                when_free(path.unlink)
                self.outcome.removed += 1


def _render(batch: Batch, detection: Detection, settings: Settings) -> np.ndarray:
    """The pictures to write: BHW edges, or BHW3."""
    if settings.channels == 1 and not settings.preview:
        return detection.edges
    edges = np.repeat(detection.edges[..., None], 3, axis=-1)
    if not settings.preview:
        return edges
    seen = (batch if detection.filtered is None else Batch(detection.filtered, batch.white)).eight_bit()
    return np.concatenate([np.broadcast_to(seen, edges.shape), edges], axis=2)


def _open_picture(file: BinaryIO, find_room: FindRoom | None, bands: tuple[int, ...] | None) -> PictureFile:
    try:
        return PictureFile(file, find_room, bands)
    except FileError:
        file.seek(0)
        if _VIDEO_SIGNATURE.match(file.read(16)):
            raise FileError("is a video under a picture's suffix; give it a video's, such as .mp4") from None
        raise

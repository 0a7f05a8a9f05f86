"""Parse and check the command line."""

import argparse
import math
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from taichi_canny.cli.convert.destinations import Destination, SideFiles
from taichi_canny.cli.convert.discovery import identity
from taichi_canny.cli.convert.settings import Settings
from taichi_canny.cli.errors import FileError, cause_of
from taichi_canny.cli.extras import video_support
from taichi_canny.cli.files import formats
from taichi_canny.ops.taps import MAX_SIGMA, MAX_WINDOW

_EPILOG = """\
examples:
  taichi-canny photo.jpg -o edges.png --low 50 --high 150
  taichi-canny photos -o edges --resize 512 --blur 5 --auto otsu
  taichi-canny scene.tif -o edges.tif --bands 4,3,2 --sigma 2 --auto quantile
  taichi-canny clip.mp4 -o edges.mkv

other commands, each with its own --help:
  taichi-canny doctor    check each backend on this machine
  taichi-canny bench     race the backends against other libraries
"""
_MOST_BANDS = 4
_MEDIA_SUFFIXES = formats.PICTURE_SUFFIXES | formats.VIDEO_SUFFIXES | formats.UNSUPPORTED_SUFFIXES


@dataclass(frozen=True)
class Arguments:
    inputs: list[Path]
    destination: Destination
    settings: Settings
    mask: Path | None
    backend: str | None
    workers: int | None
    ray: str | None
    report: Path | None


def parse(argv: list[str]) -> Arguments:
    parser = _parser()
    given = parser.parse_intermixed_args(argv)
    try:
        destination, settings = _destination(given), _settings(given)
        if given.report and given.report.suffix.lower() != ".json":
            raise ValueError("--report must name a .json file")
        if given.mask:
            _check_mask(given.mask)
    except (ValueError, FileError, OSError, argparse.ArgumentTypeError) as error:
        parser.error(str(error))
    return Arguments(
        given.inputs, destination, settings, given.mask, given.backend, given.workers, given.ray, given.report
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="taichi-canny",
        usage="%(prog)s INPUT... -o OUTPUT [options]",
        description="Write the Canny edges of pictures, folders and videos, exactly as OpenCV finds them.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("inputs", nargs="+", type=_absolute, metavar="INPUT", help="a picture, a video, or a folder to search")
    add("-o", "--output", required=True, help="a folder; or, for one input file, a .png, a .tif or a video")

    add = parser.add_argument_group("Canny").add_argument
    add("--low", type=_number, help="weak threshold, on the 0-255 scale at any bit depth (default: 100)")
    add("--high", type=_number, help="strong threshold (default: 200)")
    add("--auto", choices=("median", "otsu", "quantile"), help="choose both thresholds for each picture")
    add("--aperture", type=int, choices=(3, 5, 7), default=3, help="Sobel size (default: 3)")
    add("--l2", action="store_true", help="measure gradients by their Euclidean length")
    add("--sigma", type=_sigma, help="smooth by this many pixels, in 16 bits and around missing data")
    add("--mask", type=_absolute, metavar="FILE", help="a picture that is black where no edge may be")

    add = parser.add_argument_group("before Canny, in this order").add_argument
    add("--bands", type=_bands, metavar="N[,N...]", help="use only these bands or channels, counted from 1")
    add(
        "--value-range",
        nargs=2,
        type=_number,
        metavar=("BLACK", "WHITE"),
        help="for files of more than 8 bits; 0 4095 suits 12-bit data",
    )
    add("--resize", type=_resize, metavar="WxH|SIDE", help="to this size, or to this short side")
    add("--blur", type=_blur, metavar="SIZE[,SIGMA]", help="Gaussian blur; SIZE is odd")

    add = parser.add_argument_group("outputs").add_argument
    add("--preview", action="store_true", help="write each picture and its edges side by side")
    add("--channels", type=int, choices=(1, 3), default=1, help="write gray (default) or RGB")
    add("--points", metavar="FILE.csv", help="also write sub-pixel points; a folder for many inputs")
    add("--contours", metavar="FILE.svg|json", help="also write contours; a folder for many inputs")
    add("--contours-format", choices=("svg", "json"), help="for a folder of contours (default: svg)")
    add("--tiff", action="store_true", help="write a folder's pictures as TIFFs, with their place and pixel size")
    add("--frames", action="store_true", help="write a video as numbered PNGs")
    add("--codec", metavar="NAME", help="a video encoder such as libx264, at its usual lossy quality")
    add("--overwrite", action="store_true", help="replace files that this command did not write, but never an input")
    add("--report", type=_absolute, metavar="FILE.json", help="write counts, failures and timings")

    add = parser.add_argument_group("where it runs").add_argument
    add("--backend", metavar="NAME", help="auto (default), cuda, metal, vulkan or cpu")
    add("--workers", type=_positive, metavar="N", help="processes that read and write (default: three for two cores)")
    add("--ray", metavar="ADDRESS", help="run on a Ray cluster whose nodes all see INPUT and OUTPUT")
    return parser


def _destination(given: argparse.Namespace) -> Destination:
    output = _absolute(given.output)
    suffix = output.suffix.lower()
    is_file = suffix in _MEDIA_SUFFIXES and not _is_folder(given.output)
    has_many_inputs = len(given.inputs) > 1 or given.inputs[0].is_dir()
    if is_file and has_many_inputs:
        raise ValueError(f"{given.output} names one file, but a folder or several inputs need a folder as OUTPUT")
    if is_file and suffix not in (*formats.PICTURE_OUTPUTS, *formats.VIDEO_OUTPUTS):
        videos = ", ".join(formats.VIDEO_OUTPUTS)
        raise ValueError(f"cannot write {suffix} files: use .png or .tif, or for video {videos}")
    if is_file and given.tiff and suffix not in formats.TIFF_SUFFIXES:
        raise ValueError("--tiff needs a folder or a .tif file as OUTPUT")
    if is_file and given.frames:
        raise ValueError("--frames needs a folder as OUTPUT")
    if not is_file and output.exists() and not output.is_dir():
        raise ValueError(f"OUTPUT {given.output} is not a folder, a .png or .tif file, or a video")
    if output.is_dir() and all(identity(path) == identity(output) for path in given.inputs):
        raise ValueError(f"OUTPUT is the input folder itself; use one inside it, such as {output / 'edges'}")
    if given.contours_format and not given.contours:
        raise ValueError("--contours-format needs --contours")
    asked = ("points", given.points, None), ("contours", given.contours, given.contours_format)
    side_files = tuple(
        _side_files(finding, text, name, has_many_inputs, None if is_file else output)
        for finding, text, name in asked
        if text is not None
    )
    return Destination(output, is_file, side_files, given.frames, given.tiff, given.overwrite)


def _is_folder(text: str) -> bool:
    return text.endswith(("/", os.sep)) or os.path.isdir(text)


def _side_files(
    finding: str, text: str, format_name: str | None, has_many_inputs: bool, output_folder: Path | None
) -> SideFiles:
    path = _absolute(text)
    suffixes, suffix = formats.SIDE_FILES[finding], path.suffix.lower()
    # With one input, `o.txt` is a mistyped file. A name such as `run.2` or `run.v2` is a folder's.
    looks_like_file = suffix in (*formats.SIDE_SUFFIXES, *_MEDIA_SUFFIXES) or (
        suffix[1:].isalpha() and not has_many_inputs
    )
    if not looks_like_file or path == output_folder or _is_folder(text):
        return SideFiles(finding, path, f".{format_name}" if format_name else suffixes[0])
    if suffix not in suffixes:
        raise ValueError(
            f"--{finding} cannot write {suffix} files: use {' or '.join(suffixes)}, or end a folder's name with /"
        )
    if has_many_inputs:
        raise ValueError(f"several inputs get a file each, so --{finding} needs a folder, which may be OUTPUT")
    if format_name and suffix != f".{format_name}":
        raise ValueError(f"--{finding}-format {format_name} does not match {path.name}")
    return SideFiles(finding, path, None)


def _settings(given: argparse.Namespace) -> Settings:
    thresholds = {name: value for name in ("low", "high") if (value := getattr(given, name)) is not None}
    if given.auto and thresholds:
        raise ValueError("--auto chooses both thresholds, so it cannot go with --low or --high")
    if given.value_range and not -math.inf < given.value_range[0] < given.value_range[1] < math.inf:
        raise ValueError("--value-range needs two finite numbers, black below white")
    if given.preview and given.bands and len(given.bands) not in (1, 3):
        raise ValueError("--preview shows one band as gray or three as RGB")
    if given.codec:
        _check_codec(given.codec)
    return Settings(
        **thresholds,
        auto=given.auto,
        aperture=given.aperture,
        l2=given.l2,
        sigma=given.sigma or None,
        channels=given.channels,
        bands=given.bands,
        value_range=given.value_range and tuple(given.value_range),
        resize=given.resize,
        blur=given.blur,
        preview=given.preview,
        codec=given.codec,
    )


def _check_codec(name: str) -> None:
    if not video_support().is_encoder(name):
        raise ValueError(f"--codec {name} is not a video encoder; try libx264, libx265 or libvpx-vp9")


def _check_mask(path: Path) -> None:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError(f"--mask {path}: is not a regular file")
    except OSError as error:
        raise ValueError(f"--mask {path}: {cause_of(error)}") from error


def _absolute(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    parts = Path(text).parts
    # Links keep their own names, except before a `..`, which must follow them to mean what the shell means.
    followed = max((index + 1 for index, part in enumerate(parts) if part == ".."), default=0)
    return Path(os.path.realpath(Path(*parts[:followed])), *parts[followed:]) if followed else Path(text).absolute()


def _number(text: str) -> float:
    try:
        if not math.isnan(number := float(text)):
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number")


def _positive(text: str) -> int:
    if not (text.strip().isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _sigma(text: str) -> float:
    if not 0 <= (sigma := _number(text)) <= MAX_SIGMA:
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number of pixels, from 0 to {MAX_SIGMA}")
    return sigma


def _bands(text: str) -> tuple[int, ...]:
    if len(bands := tuple(map(_positive, text.split(",")))) > _MOST_BANDS:
        raise argparse.ArgumentTypeError(f"{text!r} names {len(bands)} bands, but Canny takes at most {_MOST_BANDS}")
    return bands


def _resize(text: str) -> int | tuple[int, int]:
    width, by, height = text.lower().partition("x")
    return (_positive(width), _positive(height)) if by else _positive(width)


def _blur(text: str) -> tuple[int, float]:
    size_text, _, sigma_text = text.partition(",")
    size, sigma = _positive(size_text), _number(sigma_text or "0")
    if size % 2 == 0 or not 0 <= sigma < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} needs an odd size, and a sigma of 0 or more, such as 5 or 5,1.4")
    if size > MAX_WINDOW:
        raise argparse.ArgumentTypeError(f"{text!r} has a size over the limit of {MAX_WINDOW:,}")
    return size, sigma

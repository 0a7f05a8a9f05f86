"""Canny sees a video's frames as a player shows them: their shape, transparency, colours and levels."""

import re
import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from command_line import call
from drawings import COLUMN_7, NOTHING, step
from films import FRAMES, film, seen_by_opencv, watch
from numpy.testing import assert_allclose, assert_array_equal
from sample_pictures import assert_holds, blobs, canny, decode, save

from taichi_canny.bench import x86_opencv
from taichi_canny.cli.files.video import VideoFile

SQUARE = blobs(0, 48, 48)
HALVES = np.tile(np.repeat(np.array([0, 255], np.uint8), 24), (48, 1))

# FFmpeg's numbers for colour tags.
HLG = {"color_trc": 18, "color_primaries": 9, "colorspace": 9}
PQ = {"color_trc": 16, "color_primaries": 9, "colorspace": 9}


def convert(source, *options):
    """The frames that Canny saw, and their edges."""
    target = source.with_name("preview.mkv")
    assert call(source, "-o", target, "--preview", *options) == 0
    seen, edges = np.split(watch(target, "rgb24")[0], 2, axis=2)
    return seen, edges[..., 0]


def wide_pixels(folder, pixels=HALVES, aspect=Fraction(4, 3), **options):
    return film(folder / "in.mov", [pixels], tags={"sample_aspect_ratio": aspect}, **options)


def playing_size(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        return stream.codec_context.width * (stream.sample_aspect_ratio or 1), stream.codec_context.height


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".mov", ".webm"])
@pytest.mark.parametrize(
    "options, size", [("", (64, 48)), ("--resize 64x48", (64, 48)), ("--resize 24", (32, 24)), ("--preview", (128, 48))]
)
def test_every_video_output_plays_in_the_shape_of_its_input(tmp_path, suffix, options, size):
    assert call(wide_pixels(tmp_path), "-o", tmp_path / f"out{suffix}", *options.split()) == 0
    assert playing_size(tmp_path / f"out{suffix}") == size


@pytest.mark.parametrize(
    "aspect, degrees, options, shape",
    [
        ("4/3", 0, "", (48, 64)),
        ("4/3", 0, "--resize 48", (48, 64)),
        ("4/3", 90, "", (64, 48)),
        ("4/3", 270, "--resize 24", (32, 24)),
        ("3/4", 0, "", (64, 48)),
        ("3/4", 90, "", (48, 64)),
        ("15/11", 0, "", (48, 66)),  # not 65, which 4:2:0 could not hold
        ("1280/1281", 0, "", (48, 48)),  # what scaling to an even size leaves in many files
    ],
)
def test_frames_have_the_shape_that_a_player_shows(tmp_path, aspect, degrees, options, shape):
    source = wide_pixels(tmp_path, SQUARE, Fraction(aspect), turn=(degrees,))
    assert call(source, "-o", tmp_path / "out", "--frames", "--preview", *options.split()) == 0
    seen, edges = np.split(decode(tmp_path / "out/in.frames/000001.png"), 2, axis=1)
    assert seen.shape[:2] == shape
    expected = x86_opencv.resize(np.rot90(SQUARE, degrees // 90), shape[::-1], interpolation=cv2.INTER_AREA)
    assert np.abs(seen.astype(int) - expected).mean() < 8  # the wrong way up gives over 60
    assert_array_equal(edges[..., 0], canny(seen))


def test_points_and_masks_are_in_the_stretched_frame(tmp_path, capsys):
    source, inside = wide_pixels(tmp_path), np.zeros((48, 64), np.uint8)
    inside[:20] = 255
    arguments = source, "-o", tmp_path / "out", "--frames", "--points", tmp_path / "points.csv", "--mask"
    assert call(*arguments, save(tmp_path / "shown.png", inside)) == 0
    assert_holds(tmp_path / "out/in.frames/000001.png", inside * (np.arange(64) == 31))
    points = np.loadtxt(tmp_path / "points.csv", delimiter=",", skiprows=1)
    assert_allclose(points[:, 1:3], [(31.5, y) for y in range(20)], atol=0.01)

    assert call(*arguments, save(tmp_path / "stored.png", inside[:, :48])) == 1
    assert "is 64x48, but the mask is 48x48" in capsys.readouterr().err


def test_an_absurd_pixel_shape_is_refused_by_its_size(tmp_path, capsys):
    source = wide_pixels(tmp_path, np.zeros((2000, 2000), np.uint8), Fraction(200))
    assert call(source, "-o", tmp_path / "out.mkv") == 1
    assert "400000x2000 is over the limit" in capsys.readouterr().err


def add_clean_aperture(path, codec_tag, width, height, right_of_centre, below_centre):
    """Crop a MOV, as iPhones do: a box goes last in the description of its frames, and those around it grow."""
    data = bytearray(path.read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, right_of_centre, 1, below_centre, 1)
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", codec_tag):
        start = data.rindex(name) - 4
        (length,) = struct.unpack_from(">I", data, start)
        struct.pack_into(">I", data, start, length + len(box))
    data[start + length : start + length] = box
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("degrees", [0, 90])
def test_borders_that_the_container_hides_are_left_out(tmp_path, degrees):
    source = film(tmp_path / "in.mov", [SQUARE], turn=(degrees,))
    add_clean_aperture(source, b"png ", 40, 30, 1, -4)
    assert_array_equal(convert(source)[0][0], np.rot90(SQUARE[5:35, 5:45], degrees // 90))


def test_a_crop_keeps_chroma_in_place_and_comes_before_the_stretch(tmp_path):
    source = film(tmp_path / "in.mov", [SQUARE], "libx264", "yuv420p")
    whole = seen_by_opencv(source)[0]
    add_clean_aperture(source, b"avc1", 38, 30, 0, 0)  # from (5, 9), between chroma samples
    assert_array_equal(convert(source)[0][0], whole[8:38, 4:42])

    source = add_clean_aperture(wide_pixels(tmp_path), b"png ", 30, 40, 0, 0)
    assert convert(source)[1].shape == (1, 40, 40)


@pytest.mark.parametrize(
    "name, codec, pixel_format",
    [
        ("vp9.webm", "libvpx-vp9", "yuva420p"),
        ("vp9.mkv", "libvpx-vp9", "yuva420p"),
        ("prores.mov", "prores_ks", "yuva444p10le"),
    ],
)
def test_black_video_with_a_transparent_half_has_an_edge(tmp_path, name, codec, pixel_format):
    half_clear = np.dstack([NOTHING] * 3 + [step(0, 255)])
    assert_array_equal(convert(film(tmp_path / name, [half_clear] * 2, codec, pixel_format))[1], [COLUMN_7] * 2)


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_each_webm_frame_is_laid_over_white_by_its_own_alpha(tmp_path, codec):
    frames = [np.dstack([frame, other[..., 0]]) for frame, other in zip(FRAMES[:12], FRAMES[12:], strict=False)]
    source = film(tmp_path / "in.webm", frames, codec, "yuva420p", turn=(90,))
    with av.open(str(source)) as container:
        libvpx = av.CodecContext.create(codec, "r")  # unlike FFmpeg's own decoders, it reads the alpha
        decoded = [frame for packet in container.demux() for frame in libvpx.decode(packet)]
    rgba = np.stack([frame.to_ndarray(format="rgba", interpolation="BICUBIC") for frame in decoded])
    over_white = 255 - (255 - rgba[..., :3]) * (rgba[..., 3:] / 255)
    assert_allclose(convert(source)[0], np.rot90(over_white, axes=(1, 2)), atol=0.51)


def test_a_palette_may_be_transparent(tmp_path):
    source = tmp_path / "in.mov"
    palette = np.zeros((256, 4), np.uint8)  # ARGB
    palette[1, 0] = 255
    with av.open(str(source), "w") as container:
        stream = container.add_stream("png", width=16, height=16)
        stream.codec_context.pix_fmt = "pal8"
        container.mux(stream.encode(av.VideoFrame.from_ndarray((step(0, 1), palette), "pal8")) + stream.encode())
    assert_array_equal(convert(source)[1], [COLUMN_7])


def rounds_hdr_as_opencv_does():
    """PyAV and OpenCV each bring their own FFmpeg, and after 9.0 it rounds a few mapped samples the other way."""
    theirs = re.search(r"swscale: +YES \((\d+)\.(\d+)", cv2.getBuildInformation()).groups()
    return (tuple(map(int, theirs)) > (10, 1)) == (av.library_versions["libswscale"][:2] > (10, 1))


@pytest.mark.parametrize(
    "name, codec, pixel_format, tags",
    [
        ("hlg.mov", "libx265", "yuv420p10le", HLG),
        ("pq.mp4", "libx265", "yuv420p10le", PQ),
        ("pq.mkv", "ffv1", "yuv422p10le", PQ),
        ("hlg-8-bit.mp4", "libx264", "yuv420p", HLG),
        ("display-p3.mp4", "libx264", "yuv420p", {"color_trc": 1, "color_primaries": 12, "colorspace": 1}),
    ],
)
def test_hdr_and_wide_gamuts_give_the_frames_of_opencv(tmp_path, name, codec, pixel_format, tags):
    source = film(tmp_path / name, [blobs(seed, 64, 96) for seed in range(3)], codec, pixel_format, tags=tags)
    seen, edges = convert(source)
    assert_allclose(seen, seen_by_opencv(source).astype(int), atol=0 if rounds_hdr_as_opencv_does() else 1)
    assert_array_equal(edges, [canny(frame) for frame in seen])


@pytest.mark.parametrize(
    "codec, pixel_format, height",
    [
        ("libx264", "yuv420p", 44),
        ("rawvideo", "yuyv422", 44),
        ("ffv1", "yuv420p", 45),
    ],
)
def test_other_video_gives_the_frames_of_opencv(tmp_path, codec, pixel_format, height):
    source = film(
        tmp_path / ("in.avi" if codec == "rawvideo" else "in.mkv"),
        [frame[:height] for frame in FRAMES[:2]],
        codec,
        pixel_format,
    )
    assert_array_equal(convert(source)[0], seen_by_opencv(source))


@pytest.mark.parametrize("codec, pixel_format", [("libx264", "yuv420p10le"), ("prores_ks", "yuv422p10le")])
def test_deep_yuv_has_the_colours_of_opencv_in_finer_steps(tmp_path, codec, pixel_format):
    """Each row has one colour, as FFmpeg interpolates chroma along rows only for a deep result."""
    source = film(tmp_path / "in.mkv", [FRAMES[0][:44, :1].repeat(32, axis=1)], codec, pixel_format)
    assert_allclose(convert(source)[0], seen_by_opencv(source).astype(int), atol=3)
    with source.open("rb") as file, VideoFile(file) as video:
        batch = video.read(next(video.frames()), None)
    assert batch.white == 1023 and len(np.unique(batch.pixels % 4)) == 4


@pytest.mark.parametrize("pixel_format", ["gray10le", "gbrp10le", "gbrap10le"])
def test_deep_video_keeps_every_bit_through_a_filter(tmp_path, pixel_format):
    """The step is 1 level of 1,023, which 8 bits would round away."""
    planes = {"gray10le": 1, "gbrp10le": 3, "gbrap10le": 3}[pixel_format] * [step(512, 513, np.uint16)]
    opaque = [step(1023, 1023, np.uint16)] * (pixel_format == "gbrap10le")
    source = film(tmp_path / "in.mkv", [np.dstack(planes + opaque).squeeze()], "ffv1", pixel_format)
    assert_array_equal(convert(source, "--low", 0.5, "--high", 0.5, "--blur", 1)[1], [COLUMN_7])


@pytest.mark.parametrize("tags", [{"color_trc": 9}, {"color_trc": 3, "color_primaries": 3, "colorspace": 3}])
def test_logarithmic_or_reserved_colour_tags_are_ignored(tmp_path, tags):
    plain, tagged = (
        film(tmp_path / name, [SQUARE], "libx264", "yuv420p", tags=given)
        for name, given in (("plain.mp4", {}), ("tagged.mp4", tags))
    )
    assert_array_equal(convert(tagged)[0], seen_by_opencv(plain))


def test_colours_that_ffmpeg_cannot_convert_are_named(tmp_path, capsys):
    ycgco = film(tmp_path / "in.mp4", [SQUARE], "libx264", "yuv420p", tags={"colorspace": 8})
    assert call(ycgco, "-o", tmp_path / "out.mkv") == 1
    assert "frames cannot be shown as RGB" in capsys.readouterr().err


@pytest.mark.parametrize("bits", [9, 10, 12, 14, 16])
def test_a_value_range_applies_to_gray_of_every_depth(tmp_path, bits):
    source = film(tmp_path / "in.mkv", [step(100, 160, np.uint16)], "ffv1", f"gray{bits}le")
    assert_array_equal(convert(source)[1], [NOTHING])
    assert_array_equal(convert(source, "--value-range", 0, 255)[1], [COLUMN_7])


@pytest.mark.parametrize(
    "codec, pixel_format, tags",
    [("ffv1", "gbrp10le", {}), ("ffv1", "gbrp12le", PQ), ("ffv1", "gbrp16le", {}), ("ffv1", "rgb48le", {})],
)
def test_a_value_range_keeps_every_level_of_deep_rgb(tmp_path, codec, pixel_format, tags):
    deep = FRAMES[0].astype(np.uint16) + 300
    seen, edges = convert(
        film(tmp_path / "in.mkv", [deep], codec, pixel_format, turn=(90,), tags=tags), "--value-range", 300, 555
    )
    assert_array_equal(seen[0], np.rot90(FRAMES[0]))
    assert_array_equal(edges[0], canny(np.rot90(FRAMES[0])))


@pytest.mark.parametrize("pixel_format, white", [("yuv420p10le", 255), ("yuv444p12le", 1023)])
def test_a_value_range_applies_to_the_rgb_levels_of_deep_yuv(tmp_path, pixel_format, white):
    source = film(tmp_path / "in.mkv", [np.dstack([step(25, 40)] * 3)], "ffv1", pixel_format)
    assert_array_equal(convert(source)[1], [NOTHING])
    seen, edges = convert(source, "--value-range", 0, white)
    assert_allclose(seen[0, ..., 1], step(100, 160), atol=2)
    assert_array_equal(edges, [COLUMN_7])


def test_a_value_range_that_cannot_apply_is_refused(tmp_path, capsys):
    film(tmp_path / "in/alpha.mov", [np.dstack([step(0, 255)] * 4)], "prores_ks", "yuva444p10le")
    film(tmp_path / "in/floats.mov", [step(0, 1, np.float32)], "exr", "grayf32le")
    assert call(tmp_path / "in", "-o", tmp_path / "out") == 0
    assert call(tmp_path / "in", "-o", tmp_path / "out", "--value-range", 0, 255) == 1
    errors = capsys.readouterr().err
    assert "alpha.mov" not in errors
    assert "floats.mov: --value-range cannot apply to video of floats" in errors

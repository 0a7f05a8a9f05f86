"""Deep files keep their bits through every option, bands can be chosen, and holes have no outline."""

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from command_line import call
from drawings import COLUMN_7, step
from films import clip
from numpy.testing import assert_allclose, assert_array_equal
from picture_files import no_data_tag
from PIL import Image
from sample_pictures import assert_holds, blobs, canny, decode, save, save_with_opencv

import taichi_canny as tc
from taichi_canny.cli.convert import filters
from taichi_canny.cli.files.batch import Batch
from taichi_canny.cli.files.pictures import PictureFile

RGB = blobs()
FAINT = RGB + np.uint16(30_000)  # within two 8-bit levels
FAINT_THRESHOLDS = "--low", 100.5 / 257, "--high", 200.5 / 257  # 100 and 200 of its own levels
BANDS = np.dstack([blobs(seed) for seed in range(2)])
HOLE = np.zeros(RGB.shape[:2], bool)
HOLE[15:26, 20:33] = HOLE[0, 0] = HOLE[40, 50] = True


@pytest.fixture
def convert(tmp_path):
    def convert(pixels, *options, **tiff_options):
        is_colour = pixels.shape[-1] == 3 and "planarconfig" not in tiff_options
        tifffile.imwrite(tmp_path / "in.tif", pixels, photometric="rgb" if is_colour else "minisblack", **tiff_options)
        assert call(tmp_path / "in.tif", "-o", tmp_path / "edges.png", *options) == 0
        return decode(tmp_path / "edges.png")

    return convert


@pytest.mark.parametrize("name", ["in.png", "in.tif", "in.ppm"])
@pytest.mark.parametrize("options", [(), ("--blur", 1), ("--resize", "62x45")], ids=str)
def test_faint_colour_has_its_edges_with_an_idle_filter_or_none(tmp_path, name, options):
    save_with_opencv(tmp_path / name, FAINT[..., ::-1])
    assert call(tmp_path / name, "-o", tmp_path / "edges.png", *FAINT_THRESHOLDS, *options) == 0
    assert_holds(tmp_path / "edges.png", canny(RGB))


@pytest.mark.parametrize("size, interpolation", [((40, 30), "area"), ((80, 60), "lanczos")])
def test_a_faint_picture_keeps_its_bits_through_every_option_at_once(convert, tmp_path, size, interpolation):
    keep = np.arange(size[1])[:, None] < np.full(size[0], 25)
    seen = tc.gaussian_blur(tc.resize(FAINT - np.uint16(29_900), size, interpolation), 3)
    thresholds = tc.auto_thresholds(seen, "quantile", mask=keep, sigma=1)
    options = "--resize", "{}x{}".format(*size), "--blur", 3, "--auto", "quantile", "--value-range", 29_900, 33_995
    files = "--mask", save(tmp_path / "mask.png", keep), "--points", tmp_path / "p.csv", "--preview"
    shown, edges = np.split(convert(FAINT, *options, *files, "--sigma", 1), 2, axis=1)
    points = tc.edge_points(seen, *thresholds, mask=keep, sigma=1)
    assert len(points.xy) > 50
    assert_array_equal(edges[..., 0], tc.canny(seen, *thresholds, mask=keep, sigma=1))
    assert_array_equal(shown, np.rint(seen / 4095 * 255))
    assert_allclose(np.loadtxt(tmp_path / "p.csv", delimiter=",", skiprows=1)[:, 1:3], points.xy, atol=1e-4)


def test_a_worker_prepares_each_depths_own_enlargement(tmp_path):
    pictures = {"shallow.png": RGB[..., 0], "deep.png": RGB[..., 0] * np.uint16([257])}
    for name, pixels in pictures.items():
        save(tmp_path / "in" / name, pixels)
    assert call(tmp_path / "in", "-o", tmp_path / "out", "--resize", "83x59", "--workers", 1) == 0
    for name, pixels in pictures.items():
        scale = np.iinfo(pixels.dtype).max // 255
        enlarged = tc.resize(pixels, (83, 59), "lanczos")
        assert np.abs(enlarged - cv2.resize(pixels, (83, 59), interpolation=cv2.INTER_LANCZOS4).astype(int)).max() <= 1
        assert_holds(tmp_path / "out" / name, tc.canny(enlarged, 100 * scale, 200 * scale))


def test_a_preview_clips_what_lanczos_lifts_above_white(convert):
    assert (
        convert(step(0, 4095, np.uint16), "--value-range", 0, 4095, "--resize", 40, "--preview")[0, 22:40].min() > 240
    )


@pytest.mark.parametrize("options", [(), ("--blur", 1)], ids=str)
def test_int16_needs_no_value_range(convert, options):
    signed = RGB[..., 0].astype(np.int16) - 100
    assert_array_equal(convert(signed, *FAINT_THRESHOLDS, *options), canny(RGB[..., 0]))
    assert_array_equal(
        convert(signed, "--auto", "otsu", *options), tc.canny(signed, *tc.auto_thresholds(signed, "otsu"))
    )


def test_float64_tells_apart_what_float32_cannot(convert):
    assert_array_equal(convert(step(1e9, 1e9 + 1, np.float64), "--value-range", 1e9, 1e9 + 1), COLUMN_7)


@pytest.mark.parametrize("bands", [(5,), (4, 1), (6, 3, 2), (1, 2, 3, 4)], ids=str)
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize(
    "storage", [{"byteorder": ">"}, {"compression": "lzw", "tile": (16, 32)}], ids=["raw", "tiles"]
)
def test_bands_are_chosen_in_order(convert, tmp_path, bands, planarconfig, storage):
    stored = (BANDS if planarconfig == "contig" else BANDS.transpose(2, 0, 1)) + np.uint16(1000)
    edges = convert(
        stored, "--bands", ",".join(map(str, bands)), *FAINT_THRESHOLDS, planarconfig=planarconfig, **storage
    )
    chosen = BANDS[..., np.subtract(bands, 1)]
    assert_array_equal(edges, canny(chosen))
    # Canny takes the strongest channel wherever it stands, so only the pixels show the order.
    with (tmp_path / "in.tif").open("rb") as file:
        assert_array_equal(PictureFile(file, bands=bands).read(0, None).pixels[0], chosen + np.uint16(1000))


@pytest.mark.parametrize("name", ["in.tif", "in.png"])
def test_a_preview_shows_the_bands_in_the_order_given(tmp_path, name):
    assert call(save(tmp_path / name, RGB), "-o", tmp_path / "edges.png", "--bands", "3,1,2", "--preview") == 0
    shown, _ = np.split(decode(tmp_path / "edges.png"), 2, axis=1)
    assert_array_equal(shown, RGB[..., [2, 0, 1]], strict=True)


def test_bands_choose_among_the_channels_of_other_files(tmp_path):
    save(tmp_path / "in" / "a.png", RGB)
    clip(tmp_path / "in" / "b.mkv", [RGB])
    assert call(tmp_path / "in", "-o", tmp_path / "out", "--bands", 2, "--frames", "--workers", 1) == 0
    for name in ("a.png", "b.frames/000001.png"):
        assert_holds(tmp_path / "out" / name, canny(RGB[..., 1]))


@pytest.mark.parametrize("options, cause", [((), "has 6 bands; choose"), (("--bands", "1,7"), "asks for band 7")])
def test_a_file_of_many_bands_needs_a_choice_among_them(tmp_path, capsys, options, cause):
    tifffile.imwrite(tmp_path / "in.tif", BANDS, photometric="minisblack", planarconfig="contig")
    assert call(tmp_path / "in.tif", "-o", tmp_path / "edges.png", *options) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "dtype, value, text",
    [
        ("uint8", 0, "0"),
        ("uint16", 65535, "65535.0"),
        ("int16", -9999, "-9999"),
        ("float32", -3.4028235e38, "-3.40282346638529e+38"),
        ("float32", np.nan, "nan"),
        ("float64", np.nan, None),
    ],
)
@pytest.mark.parametrize(
    "options", ["", "--blur 5", "--resize 30", "--resize 80", "--sigma 2", "--blur 3 --auto quantile"]
)
def test_a_flat_picture_with_holes_has_no_edges(convert, dtype, value, text, options):
    flat = np.where(HOLE, value, 100).astype(dtype)
    settings = "--value-range", 0, 255, *options.split()
    assert not convert(flat, *settings, extratags=no_data_tag(text)).any()
    if not (options or np.isnan(value)):
        assert convert(flat, *settings).any()


@pytest.mark.parametrize(
    "dtype, value, text",
    [
        ("float32", -3.4028235e38, "-3.40282306074e+38"),
        ("float32", 3.402823e38, "3.4028234663852886e+38"),
        ("float64", -3.4028234663852886e38, "-3.4e38"),
    ],
)
def test_a_floats_limit_is_missing_however_the_tag_rounds_it(convert, dtype, value, text):
    flat = np.where(HOLE, value, 100).astype(dtype)
    assert not convert(flat, "--value-range", 0, 255, extratags=no_data_tag(text)).any()
    assert convert(-flat + 200, "--value-range", 0, 255, extratags=no_data_tag(text)).any()


@pytest.mark.parametrize("holes_differ", [False, True])
def test_lerc_keeps_its_holes(tmp_path, holes_differ):
    """Encoded as libtiff does."""
    planes = RGB[:32, :48].transpose(2, 0, 1).astype(np.float32, order="C")
    holes = np.stack([HOLE[:32, :48], np.roll(HOLE, 9 * holes_differ)[:32, :48], HOLE[:32, :48]])
    if holes_differ:
        tile = imagecodecs.lerc_encode(planes, masks=~holes, planar=True)
    else:
        tile = imagecodecs.lerc_encode(planes.transpose(1, 2, 0).copy(), masks=~holes[0])
    form = {"shape": (32, 48, 3), "dtype": np.float32, "tile": (32, 48), "photometric": "rgb"}
    tifffile.imwrite(tmp_path / "in.tif", iter([tile]), compression="lerc", **form)
    assert call(tmp_path / "in.tif", "-o", tmp_path / "edges.png", "--value-range", 0, 255) == 0
    expected = tc.canny(np.ma.masked_array(RGB[:32, :48], holes.transpose(1, 2, 0)), 100, 200)
    assert expected.any()
    assert_holds(tmp_path / "edges.png", expected)


def test_lerc_keeps_an_alpha_that_is_stored_as_a_mask(tmp_path):
    """Encoded as libtiff does: a tile with holes, an opaque one, and one that is half transparent."""
    colour, opaque = RGB[:32, :48], np.full((32, 16), 255, np.uint8)
    alphas = opaque * ~HOLE[:32, 16:32], opaque, opaque // 2
    tiles = [
        imagecodecs.lerc_encode(colour[:, :16].copy(), masks=alphas[0] > 0),
        imagecodecs.lerc_encode(colour[:, 16:32].copy()),
        imagecodecs.lerc_encode(np.dstack([colour[:, 32:], alphas[2]])),
    ]
    rgba, form = np.dstack([colour, np.hstack(alphas)]), {"photometric": "rgb", "extrasamples": ["unassalpha"]}
    stored = {"shape": rgba.shape, "dtype": np.uint8, "tile": (32, 16), "compression": "lerc"}
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/lerc.tif", iter(tiles), **stored, **form)
    tifffile.imwrite(tmp_path / "in/plain.tif", rgba, **form)
    assert call(tmp_path / "in", "-o", tmp_path / "out", "--preview") == 0
    assert_holds(tmp_path / "out/lerc.png", np.asarray(Image.open(tmp_path / "out/plain.png")))


def test_sixteen_bit_lab_keeps_its_bits(tmp_path):
    def edges_of(lab, *options):
        tifffile.imwrite(tmp_path / "in.tif", lab, photometric="cielab")
        assert call(tmp_path / "in.tif", "-o", tmp_path / "edges.png", "--overwrite", *options) == 0
        return np.asarray(Image.open(tmp_path / "edges.png"))

    faint = np.zeros((16, 16, 3), np.uint16)
    faint[..., 0] = 0x8000 + 200 * (np.arange(16) > 7)  # one 8-bit level
    assert_array_equal(edges_of(faint, *FAINT_THRESHOLDS), COLUMN_7)

    shallow = Image.fromarray(RGB).convert("LAB")
    deep = np.asarray(shallow) * np.uint16([257, 256, 256])  # a and b are signed in both
    shown = np.split(edges_of(deep, "--preview"), 2, axis=1)[0]
    assert np.abs(shown - np.asarray(shallow.convert("RGB"), float)).mean() < 1  # Pillow interpolates in a table


@pytest.mark.parametrize("compression, orientation, turns", [("zlib", 1, 0), ("zlib", 6, -1), ("jpeg", 6, -1)])
def test_what_an_internal_mask_leaves_out_is_missing(tmp_path, compression, orientation, turns):
    def converted(masks):
        with tifffile.TiffWriter(tmp_path / "in.tif") as file:
            for mask in masks:
                file.write(RGB, compression=compression, extratags=[(274, "H", 1, orientation, False)], metadata=None)
                file.write(RGB[::2, ::2], subfiletype=1, metadata=None)
                if mask is not None:
                    file.write(mask, subfiletype=4, photometric="mask", metadata=None)
                    file.write(mask[::2, ::2], subfiletype=5, photometric="mask", metadata=None)
        assert call(tmp_path / "in.tif", "-o", tmp_path / "edges.tif") == 0
        return tifffile.imread(tmp_path / "edges.tif")

    masked, plain = converted([~HOLE, None])
    with Image.open(tmp_path / "in.tif") as picture:
        seen = np.asarray(picture) if compression == "jpeg" else np.rot90(RGB, turns)
    assert_array_equal(plain, canny(seen))
    assert_array_equal(masked, tc.canny(np.ma.masked_array(seen, np.dstack([np.rot90(HOLE, turns)] * 3)), 100, 200))


def test_the_fourth_band_of_a_jpeg_tiff_can_be_chosen(tmp_path):
    tile = imagecodecs.jpeg8_encode(BANDS[:32, :48, :4].copy(), colorspace="unknown", outcolorspace="unknown")
    form = {"shape": (32, 48, 4), "dtype": np.uint8, "tile": (32, 48), "photometric": "rgb", "extrasamples": [0]}
    tifffile.imwrite(tmp_path / "in.tif", iter([tile]), compression="jpeg", **form)
    with tifffile.TiffFile(tmp_path / "in.tif", mode="r+") as file:  # as GDAL labels it; tifffile says YCbCr
        file.pages.first.tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.RGB)
    assert call(tmp_path / "in.tif", "-o", tmp_path / "edges.png", "--bands", "4,1") == 0
    assert_holds(tmp_path / "edges.png", canny(imagecodecs.jpeg8_decode(tile)[..., [3, 0]]))


def test_a_picture_that_is_all_missing_has_no_edges_points_or_contours(convert, tmp_path):
    options = "--value-range", 0, 1, "--blur", 1, "--auto", "quantile", "--points", tmp_path, "--contours", tmp_path
    assert not convert(np.full((9, 12), np.nan, np.float32), *options).any()
    assert (tmp_path / "in.csv").read_text().count("\n") == 1 and "<polygon" not in (tmp_path / "in.svg").read_text()


def test_each_page_has_its_own_holes_and_keeps_the_edges_far_from_them(tmp_path):
    pages = np.stack([RGB | 1] * 3)
    pages[0, HOLE, 1] = pages[1, HOLE[::-1]] = 0
    turned = (274, "H", 1, 6, False)
    with tifffile.TiffWriter(tmp_path / "in.tif") as file:
        for page in pages:
            file.write(page, extratags=[*no_data_tag("0"), turned])
    save(tmp_path / "other.png", RGB)  # so that the holes pass through a worker
    assert call(tmp_path, "-o", tmp_path / "out", "--contours", tmp_path / "out", "--workers", 1) == 0
    for number, page in enumerate(np.rot90(pages, -1, (1, 2)), 1):
        far = cv2.erode(page.all(axis=2).astype(np.uint8), np.ones((5, 5)))
        assert_holds(tmp_path / f"out/in.pages/{number:06}.png", tc.canny(page, 100, 200, mask=far))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_no_filtered_sample_that_counts_depends_on_a_hole(rng, dtype):
    white = np.iinfo(dtype).max
    for trial in range(40):
        (height, width), size = rng.integers(20, 60, 2), tuple(rng.integers(10, 70, 2).tolist())
        missing, blur = rng.random((1, height, width, 1)) < 0.002, (3, 0) if trial % 4 == 0 else None
        filled = (Batch(np.where(missing, fill, white // 2).astype(dtype), white, missing) for fill in (0, white))
        (dark, holes), (bright, _) = (filters.filtered(batch, size, blur) for batch in filled)
        assert_array_equal(dark[~holes], bright[~holes])
        assert holes.mean() < 0.8


def test_tiles_that_a_sparse_file_leaves_out_are_missing(tmp_path):
    tiles = (None if number == 5 else np.full((16, 16), 100, np.int16) for number in range(12))
    form = {"shape": (48, 64), "dtype": np.int16, "tile": (16, 16)}
    tifffile.imwrite(tmp_path / "in.tif", tiles, extratags=no_data_tag("32767"), **form)
    for options in ((), ("--bands", 1)):
        assert call(tmp_path / "in.tif", "-o", tmp_path / "edges.png", "--value-range", 0, 255, *options) == 0
        assert not decode(tmp_path / "edges.png").any()


@pytest.mark.parametrize(
    "dtype, text",
    [
        *(("uint8", text) for text in ("256", "-9999", "0.5", "nan", "inf", "none")),
        ("int16", "32768"),
        ("float32", "-1.7976931348623157e+308"),
        ("float32", "1e-60"),
    ],
)
def test_a_no_data_value_that_the_samples_cannot_hold_is_refused(tmp_path, capsys, dtype, text):
    tifffile.imwrite(tmp_path / "in.tif", step(0, 100, dtype), extratags=no_data_tag(text))
    assert call(tmp_path / "in.tif", "-o", tmp_path / "edges.png", "--value-range", 0, 255) == 1
    assert f"has the no-data value '{text}', which its {dtype} samples cannot hold" in capsys.readouterr().err

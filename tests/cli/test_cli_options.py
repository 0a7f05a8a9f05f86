"""Each option means what the same step means in cv2 or in the library."""

import cv2
import numpy as np
import pytest
import tifffile
from command_line import call, run
from drawings import COLUMN_7, NOTHING, step
from numpy.testing import assert_allclose, assert_array_equal
from sample_pictures import assert_holds, blobs, canny, save, tree
from systems import NOT_FOUND

import taichi_canny as tc
from taichi_canny.bench import x86_opencv

RGB = blobs()


@pytest.fixture
def convert(tmp_path):
    def convert(pixels, *options, name="in.png"):
        assert call(save(tmp_path / name, pixels), "-o", tmp_path / "edges.png", *options) == 0
        return tmp_path / "edges.png"

    return convert


def test_one_file_by_the_installed_command(tmp_path):
    save(tmp_path / "photo.png", RGB)
    result = run("photo.png", "-o", "edges.png", "--low", 1500, "--high", 2500, "--aperture", 5, "--l2", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert_holds(tmp_path / "edges.png", canny(RGB, 1500, 2500, apertureSize=5, L2gradient=True))


def test_a_named_backend_that_is_missing_writes_nothing(tmp_path):
    save(tmp_path / "in" / "a.png", RGB)
    save(tmp_path / "in" / "b.png", RGB)
    result = run(tmp_path / "in", "-o", tmp_path / "out", "--backend", "abacus")
    assert result.returncode == 1
    assert "abacus" in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "resize, size, interpolation",
    [
        ("40x30", (40, 30), cv2.INTER_AREA),
        ("30", (41, 30), cv2.INTER_AREA),
        ("80X60", (80, 60), cv2.INTER_LANCZOS4),
        ("60", (83, 60), cv2.INTER_LANCZOS4),
    ],
)
def test_resize_comes_before_blur(convert, resize, size, interpolation):
    expected = x86_opencv.GaussianBlur(x86_opencv.resize(RGB, size, interpolation=interpolation), (5, 5), 1.4)
    assert_holds(convert(RGB, "--blur", "5,1.4", "--resize", resize, "--high", 120), canny(expected, 100, 120))


def test_preview_shows_what_canny_saw_beside_its_edges(convert):
    blurred = x86_opencv.GaussianBlur(RGB, (3, 3), 0)
    assert_holds(convert(RGB, "--preview"), np.hstack([RGB, np.dstack([canny(RGB)] * 3)]))
    assert_holds(convert(RGB, "--preview", "--blur", 3), np.hstack([blurred, np.dstack([canny(blurred)] * 3)]))
    gray = RGB[..., 0]
    assert_holds(convert(gray.astype(np.uint16) * 257, "--preview"), np.dstack([np.hstack([gray, canny(gray)])] * 3))


def test_matplotlib_reads_an_edge_as_white(convert):
    imread = pytest.importorskip("matplotlib.image").imread
    assert_array_equal(imread(convert(step(0, 255))), COLUMN_7 / 255)


def test_three_channels(convert):
    assert_holds(convert(RGB, "--channels", 3), np.dstack([canny(RGB)] * 3))


@pytest.mark.parametrize(
    "pixels, value_range, expected",
    [
        # Sobel gives 4 times the step, and the strong threshold is 200 * 4095 / 255 = 3211.8.
        (step(1000, 1803, np.uint16), (0, 4095), COLUMN_7),
        (step(1000, 1802, np.uint16), (0, 4095), NOTHING),
        (step(4095, 60000, np.uint16), (0, 4095), NOTHING),
        (step(1000, 1100, np.uint16), (1000, 1255), COLUMN_7),
        (step(-900, 0, np.int32), (-1000, 3000), COLUMN_7),
        (step(0.5, 0.7, np.float32), (0, 1), COLUMN_7),
        (step(0.5, 0.69, np.float32), (0, 1), NOTHING),
        (step(np.nan, 0.7, np.float32), (0, 1), NOTHING),
        (step(0, 255), (0, 4095), COLUMN_7),
    ],
)
def test_value_range_sets_black_and_white_of_deep_files(convert, pixels, value_range, expected):
    assert_holds(convert(pixels, "--value-range", *value_range, name="in.tif"), expected)


def test_pictures_without_edges_are_pointed_out(tmp_path, capsys):
    tifffile.imwrite(tmp_path / "in.tif", np.stack([step(0, 4095, np.uint16), step(0, 65535, np.uint16)]))
    assert call(tmp_path / "in.tif", "-o", tmp_path) == 0
    assert "No edges in 1 of 2 pictures" in capsys.readouterr().err
    assert call(tmp_path / "in.tif", "-o", tmp_path, "--value-range", 0, 4095) == 0
    assert "No edges" not in capsys.readouterr().err


def test_sigma_is_the_librarys(convert):
    expected = tc.canny(RGB, 40, 80, sigma=1.5)
    assert 0 < np.count_nonzero(expected) < np.count_nonzero(canny(RGB, 40, 80))
    assert_holds(convert(RGB, "--sigma", 1.5, "--low", 40, "--high", 80), expected)


def test_automatic_thresholds_leave_out_what_the_mask_hides(convert, tmp_path):
    faint, keep = np.hstack([RGB // 4, RGB | 128]), np.tile(np.arange(124) < 55, (45, 1))
    expected = tc.canny(faint, *tc.auto_thresholds(faint[:, :55], "otsu"), mask=keep)
    assert (expected != tc.canny(faint, *tc.auto_thresholds(faint, "otsu"), mask=keep)).any()
    assert_holds(convert(faint, "--auto", "otsu", "--mask", save(tmp_path / "mask.png", keep)), expected)


@pytest.mark.parametrize("method", ["median", "otsu", "quantile"])
def test_automatic_thresholds_are_chosen_for_each_page(tmp_path, method):
    pages = np.stack([RGB, RGB // 4])
    tifffile.imwrite(tmp_path / "in.tif", pages, photometric="rgb")
    assert call(tmp_path / "in.tif", "-o", tmp_path, "--auto", method, "--blur", 3) == 0
    for number, page in enumerate(pages, 1):
        page = x86_opencv.GaussianBlur(page, (3, 3), 0)
        expected = tc.canny(page, *tc.auto_thresholds(page, method))
        assert expected.any()
        assert_holds(tmp_path / "in.pages" / f"{number:06}.png", expected)


@pytest.mark.parametrize(
    "name, inside", [("mask.png", 1), ("mask.png", 255), ("mask.jpg", 255), ("mask.jpg", 100), ("mask.webp", 255)]
)
def test_mask_keeps_edges_where_it_is_not_black(convert, tmp_path, name, inside):
    keep = np.arange(16)[:, None] < np.full(16, 5)
    mask = save(tmp_path / name, keep * np.uint8(inside))
    assert_holds(convert(step(0, 255), "--mask", mask), COLUMN_7 * keep)


def test_mask_is_resized_with_the_picture(convert, tmp_path):
    keep = np.arange(16)[:, None] < np.full(16, 5)
    mask = save(tmp_path / "mask.png", keep.repeat(2, 0).repeat(2, 1))
    assert_holds(convert(step(0, 255).repeat(2, 0).repeat(2, 1), "--mask", mask, "--resize", 16), COLUMN_7 * keep)


def test_a_mask_of_another_size_fails_only_that_file(tmp_path, capsys):
    save(tmp_path / "in" / "fits.png", step(0, 255))
    save(tmp_path / "in" / "other.png", RGB)
    assert call(tmp_path / "in", "-o", tmp_path / "out", "--mask", save(tmp_path / "in" / "mask.png", NOTHING + 1)) == 1
    assert "other.png: is 62x45, but the mask is 16x16" in capsys.readouterr().err
    assert set(tree(tmp_path / "out")) == {"fits.png"}


def test_a_transparent_mask_is_not_guessed_at(tmp_path, capsys):
    mask = save(tmp_path / "mask.png", np.dstack([NOTHING + 255, step(0, 255)]))
    assert call(save(tmp_path / "in.png", step(0, 255)), "-o", tmp_path / "edges.png", "--mask", mask) == 1
    assert "transparent" in capsys.readouterr().err


def test_points_are_written_at_sub_pixel_positions(convert, tmp_path):
    ramp = np.tile(np.array([0] * 8 + [50] + [200] * 7, np.uint8), (16, 1))
    convert(ramp, "--points", tmp_path / "points.csv")
    table = np.genfromtxt(tmp_path / "points.csv", delimiter=",", names=True)
    assert table.dtype.names == ("frame", "x", "y", "normal_x", "normal_y", "magnitude")
    assert_allclose(table.tolist(), [(1, 8.25, row, 1, 0, 800) for row in range(16)], atol=1e-4)


def test_points_of_a_folder_follow_its_pictures_and_pages(tmp_path):
    save(tmp_path / "in" / "flat.png", NOTHING)
    tifffile.imwrite(tmp_path / "in" / "scan.tif", np.stack([step(0, 255)] * 20))
    assert call(tmp_path / "in", "-o", tmp_path / "out") == 0
    assert call(tmp_path / "in", "-o", tmp_path / "out", "--points", tmp_path / "out") == 0
    assert len((tmp_path / "out" / "flat.csv").read_text().splitlines()) == 1
    frames = np.loadtxt(tmp_path / "out" / "scan.csv", delimiter=",", skiprows=1)[:, 0]
    assert_array_equal(frames, np.arange(1, 21).repeat(16))


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("a.png -o e.png --low nan", "'nan' is not a number"),
        ("a.png -o e.png --aperture 4", "--aperture"),
        ("a.png -o e.png --auto otsu --low 5", "cannot go with --low"),
        ("a.png -o e.png --blur 4", "odd size"),
        ("a.png -o e.png --sigma -1", "from 0 to 511"),
        ("a.png -o e.png --sigma 512", "from 0 to 511"),
        ("a.png -o e.png --blur 4097", "over the limit of 4,095"),
        ("a.png -o e.png --sigma inf", "not a finite number"),
        ("a.png -o e.png --bands 0", "whole number above 0"),
        ("a.png -o e.png --bands 4", "has 3 bands, but --bands asks for band 4"),
        ("a.png -o e.png --bands 1,1,1,1,1", "at most 4"),
        ("a.png -o e.png --bands 1,2 --preview", "one band as gray or three"),
        ("a.png -o e.png --tiff", "--tiff needs a folder or a .tif"),
        ("a.png -o e.png --resize 0x5", "whole number above 0"),
        ("a.png -o e.png --resize 90000x90000", "over the limit"),
        ("a.png -o e.png --value-range 9 1", "black below white"),
        ("a.png -o e.png --mask absent.png", NOT_FOUND),
        ("a.png -o e.jpg", "cannot write .jpg"),
        ("a.png -o e.mkv", "is a picture"),
        ("a.png -o notes.txt", "is not a folder"),
        ("a.png -o a.png/e.png", "cannot write"),
        (". -o e.png", "need a folder"),
        (". -o .", "the input folder itself"),
        (". -o out --points p.csv", "--points needs a folder"),
        (". -o out --contours c.json", "--contours needs a folder"),
        ("a.png -o e.png --contours c.csv", "use .svg or .json"),
        ("a.png -o e.png --contours o.txt", "cannot write .txt"),
        ("a.png -o out --points p.tsv", "cannot write .tsv"),
        ("a.png -o e.png --contours c.svg --contours-format json", "does not match"),
        ("a.png -o e.png --contours-format json", "needs --contours"),
        ("a.png -o e.png --contours . --contours-format json --report a.json", "would both write"),
        ("a.png -o e.png --points notes.csv", "was not written by taichi-canny"),
        ("absent -o out", f"absent: cannot be read: {NOT_FOUND}"),
        ("notes.txt -o out", "no picture or video"),
    ],
)
def test_a_bad_request_names_its_cause_and_changes_nothing(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "a.png", RGB)
    for name in ("notes.txt", "notes.csv"):
        (tmp_path / name).write_text("keep me")
    before = tree(tmp_path)
    assert call(*arguments.split()) in (1, 2)
    assert cause in capsys.readouterr().err
    assert tree(tmp_path) == before


def test_help_mentions_the_other_commands(capsys):
    assert call("--help") == 0
    shown = capsys.readouterr().out
    assert "taichi-canny doctor" in shown and "taichi-canny bench" in shown
